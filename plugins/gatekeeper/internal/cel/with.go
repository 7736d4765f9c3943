//go:build cel

// Package cel runs the templates that have only CEL. That doubles the module's size, and the memory that a host needs to
// compile it, so it is left out unless the build has the tag cel.
package cel

import (
	"encoding/json"
	"sync"

	"oarlock.dev/plugins/internal/document"
	"oarlock.dev/plugins/internal/validation"
	"oarlock.dev/sdk"
)

// variables are those that Gatekeeper gives every template.
var variables = []validation.Named{
	{Name: "anyObject", Expression: "object == null ? oldObject : object"},
	{Name: "params", Expression: "params.spec.parameters"},
}

// A Program is a template's compiled CEL.
type Program struct {
	compiled *validation.Program
}

// Compile takes the source of the engine K8sNativeValidation, which is at path.
func Compile(template *document.Document, path []string, source json.RawMessage) (*Program, error) {
	var spec struct {
		validation.Spec
		GenerateVAP bool
	}
	if err := template.DecodeStrictly(source, path, &spec); err != nil {
		return nil, err
	}
	compiled, err := validation.Compile(template, path, spec.Spec, validation.Options{HasParams: true, Variables: variables})
	return &Program{compiled}, err
}

// ReadsNamespace says whether it may refer to namespaceObject.
func (p *Program) ReadsNamespace() bool {
	return p.compiled.ReadsNamespace
}

// A Request is decoded when the first program needs it.
type Request func() (*validation.Request, error)

// NewRequest is called once for a review.
func NewRequest(review *oarlock.Review[json.RawMessage]) Request {
	return sync.OnceValues(func() (*validation.Request, error) { return validation.NewRequest(review) })
}

// Bind returns the check of one constraint.
func (p *Program) Bind(name string, parameters any) (Check, error) {
	encoded, err := json.Marshal(map[string]any{"metadata": map[string]any{"name": name}, "spec": map[string]any{"parameters": parameters}})
	if err != nil {
		return nil, err
	}
	var constraint map[string]any
	if err := validation.Decode(encoded, &constraint); err != nil {
		return nil, err
	}
	return func(request Request, namespace map[string]any) ([]string, error) {
		values, err := request()
		if err != nil {
			return nil, err
		}
		return p.compiled.Evaluate(values, namespace, constraint).Violations, nil
	}, nil
}

// A Check returns the message of each violation.
type Check func(request Request, namespace map[string]any) ([]string, error)
