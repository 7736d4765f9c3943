// The Gatekeeper runtime. `oarlock pack` adds ConstraintTemplates and their Constraints to it, and
// together they are one policy.
//
// Package template compiles Rego with OPA, cel runs the templates that have no Rego, constraint checks parameters and
// matches requests, inventory serves data.inventory, and library joins those and answers the host.
package main

import (
	"encoding/json"

	"oarlock.dev/plugins/gatekeeper/internal/library"
	"oarlock.dev/plugins/internal/sample"
	"oarlock.dev/sdk"
	"oarlock.dev/sdk/policy"
	"oarlock.dev/sdk/preparer"
)

var packed = new(library.Library)

func init() {
	preparer.Register(func(context *oarlock.Context) error {
		return packed.Load(context)
	})
	preparer.Warm(func() { sample.Judge(packed.Evaluate) })
	policy.Register[json.RawMessage](packed, packed.Evaluate)
}

func main() {}
