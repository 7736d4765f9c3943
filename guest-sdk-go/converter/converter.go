// Package converter lets a reconciler's parent kind have several versions.
package converter

import (
	"oarlock.dev/sdk"
	"oarlock.dev/sdk/internal/abi"
)

// Register must be called in init. convert changes parent, in place, into the version apiVersion.
// Afterwards its "apiVersion" is set for it.
//
// The parent is a map because any field may be missing, and must then stay missing. Its numbers are
// json.Numbers. The context can give the config and the files, and nothing else.
func Register(convert func(context *oarlock.Context, parent map[string]any, apiVersion string) error) {
	abi.Convert = convert
}
