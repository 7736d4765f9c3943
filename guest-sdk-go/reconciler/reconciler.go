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
	abi.Reconcile = func(host oarlock.Host, asked oarlock.HostRequest, response *oarlock.Response) (bool, error) {
		request, err := oarlock.NewRequest[P](host, asked)
		if err != nil {
			return false, err
		}
		return false, reconcile(request, response)
	}
}

// RegisterLazy is like Register, for a function that reads only the parts of the request that it needs.
func RegisterLazy[P any](description oarlock.Describer, reconcile func(*oarlock.LazyRequest[P], *oarlock.Response) error) {
	warm.JSON[P]()
	abi.Describer = description
	abi.Reconcile = func(host oarlock.Host, asked oarlock.HostRequest, response *oarlock.Response) (bool, error) {
		return false, reconcile(oarlock.NewLazyRequest[P](host, asked), response)
	}
}
