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
	abi.Finalize = func(host oarlock.Host, parent []byte, children []*oarlock.Observed, response *oarlock.Response) (bool, error) {
		request, err := oarlock.NewRequest[P](host, parent, children)
		if err != nil {
			return false, err
		}
		return finalize(request, response)
	}
}
