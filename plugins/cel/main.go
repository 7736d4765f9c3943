// The CEL runtime. `oarlock pack` adds ValidatingAdmissionPolicies, their bindings and their parameters to it, and
// together they are one policy.
//
// Package match says which requests a policy or a binding is for, and library reads the files and answers the host.
// The CEL itself is in ../internal/validation.
package main

import (
	"encoding/json"

	"oarlock.dev/plugins/cel/internal/library"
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
