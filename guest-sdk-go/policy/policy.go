// Package policy makes a module a plugin that accepts, rejects or amends objects.
package policy

import (
	"oarlock.dev/sdk"
	"oarlock.dev/sdk/internal/abi"
	"oarlock.dev/sdk/internal/warm"
)

// Register must be called in init. For a policy that judges several kinds, T can be map[string]any.
func Register[T any](description oarlock.Describer, evaluate func(*oarlock.Review[T], *oarlock.Verdict) error) {
	warm.JSON[T]()
	warm.JSON[oarlock.Attributes]()
	abi.Describer = description
	abi.Evaluate = func(host oarlock.Host, object, oldObject, attributes []byte, verdict *oarlock.Verdict) error {
		review, err := oarlock.NewReview[T](host, object, oldObject, attributes)
		if err != nil {
			return err
		}
		return evaluate(review, verdict)
	}
}
