// Package preparer lets a plugin do costly work on its files once, and not in every call.
package preparer

import (
	"oarlock.dev/sdk"
	"oarlock.dev/sdk/internal/abi"
)

// Register must be called in init. prepare runs when the module is loaded, before the plugin is
// described, and every call starts from the memory that it leaves. That may be up to 256 MiB, and
// counts towards the call's limit. An error fails the load.
//
// The context can give the files, and nothing else.
func Register(prepare func(context *oarlock.Context) error) {
	abi.Prepare = prepare
}

// Warm must be called in init. work runs once, after prepare. Have it do what a typical call does, on made-up input, so that
// every call finds its stack grown and the caches of Go and of its libraries filled. It must not call the host.
func Warm(work func()) {
	abi.Warm = work
}
