// Package abi connects a plugin's functions to the host, by the component model's canonical ABI. Only
// this file is part of a native build, in which registering has no effect.
package abi

import "oarlock.dev/sdk"

// An Answerer is a plugin's reconcile or finalize, whatever its type of request.
type Answerer func(host oarlock.Host, asked oarlock.HostRequest, response *oarlock.Response) (done bool, err error)

// The functions that the plugin has registered.
var (
	Describer oarlock.Describer
	Prepare   func(context *oarlock.Context) error
	Warm      func()
	Reconcile Answerer
	Finalize  Answerer
	Convert   func(context *oarlock.Context, parent map[string]any, apiVersion string) error
	Evaluate  func(host oarlock.Host, object, oldObject, attributes []byte, verdict *oarlock.Verdict) error
)
