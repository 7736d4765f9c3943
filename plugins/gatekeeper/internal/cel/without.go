//go:build !cel

// Package cel refuses the templates that have only CEL, since this build lacks the tag cel. See with.go.
package cel

import (
	"encoding/json"
	"errors"

	"oarlock.dev/plugins/internal/document"
	"oarlock.dev/sdk"
)

type (
	Program struct{}
	Request struct{}
	Check   func(request Request, namespace map[string]any) ([]string, error)
)

func Compile(template *document.Document, path []string, _ json.RawMessage) (*Program, error) {
	return nil, template.Fault(path, "it has only CEL; pack these files with gatekeeper-cel.wasm, which runs both Rego and CEL")
}

func NewRequest(*oarlock.Review[json.RawMessage]) Request { return Request{} }

func (*Program) ReadsNamespace() bool { return false }

func (*Program) Bind(string, any) (Check, error) { return nil, errors.ErrUnsupported }
