// Package reconciler makes a module a plugin that computes the children of a parent.
package reconciler

import (
	"oarlock.dev/sdk"
	"oarlock.dev/sdk/internal/abi"
	"oarlock.dev/sdk/internal/warm"
)

// Register must be called in init. If reconcile returns an error, its response is not used.
func Register[P any](description oarlock.Describer, reconcile func(*oarlock.Request[P], *oarlock.Response) error) {
	warm.JSON[P]()
	abi.Describer = description
	abi.Reconcile = func(host oarlock.Host, parent []byte, children []*oarlock.Observed, response *oarlock.Response) (bool, error) {
		request, err := oarlock.NewRequest[P](host, parent, children)
		if err != nil {
			return false, err
		}
		return false, reconcile(request, response)
	}
}
