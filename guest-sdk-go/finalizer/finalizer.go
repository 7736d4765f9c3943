// Package finalizer gives a reconciler work to do before its parent may go. If a module imports it,
// the host puts a finalizer on every parent.
package finalizer

import (
	"oarlock.dev/sdk"
	"oarlock.dev/sdk/internal/abi"
)

// Register must be called in init. finalize is called in place of reconcile while the parent is being
// deleted, until it is done. Children that its response leaves out stay until then.
func Register[P any](finalize func(*oarlock.Request[P], *oarlock.Response) (done bool, err error)) {
	abi.Finalize = func(host oarlock.Host, asked oarlock.HostRequest, response *oarlock.Response) (bool, error) {
		request, err := oarlock.NewRequest[P](host, asked)
		if err != nil {
			return false, err
		}
		return finalize(request, response)
	}
}

// RegisterLazy is like Register, for a function that reads only the parts of the request that it needs.
func RegisterLazy[P any](finalize func(*oarlock.LazyRequest[P], *oarlock.Response) (done bool, err error)) {
	abi.Finalize = func(host oarlock.Host, asked oarlock.HostRequest, response *oarlock.Response) (bool, error) {
		return finalize(oarlock.NewLazyRequest[P](host, asked), response)
	}
}
