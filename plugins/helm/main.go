// The Helm runtime. `oarlock pack` adds a chart to it, and each parent is then a release of that chart.
//
// Package render turns a chart into objects with Helm's engine, generated keeps random values the
// same from call to call, describe works out the CRD and the grant, and release answers the host.
package main

import (
	"oarlock.dev/plugins/helm/internal/describe"
	"oarlock.dev/plugins/helm/internal/generated"
	"oarlock.dev/plugins/helm/internal/release"
	"oarlock.dev/plugins/helm/internal/render"
	"oarlock.dev/sdk/finalizer"
	"oarlock.dev/sdk/reconciler"
)

func init() {
	render.WarmUp(generated.Placeholders())
	reconciler.RegisterLazy(describe.Describer{}, release.Reconcile)
	finalizer.RegisterLazy(release.Finalize)
}

func main() {}
