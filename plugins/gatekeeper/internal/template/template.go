// Package template compiles and runs the Rego of a ConstraintTemplate, with OPA.
package template

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/metrics"
	"github.com/open-policy-agent/opa/v1/storage"
	"github.com/open-policy-agent/opa/v1/topdown"

	"oarlock.dev/plugins/gatekeeper/internal/cel"
	"oarlock.dev/plugins/gatekeeper/internal/inventory"
	"oarlock.dev/plugins/internal/document"
)

const admissionTarget = "admission.k8s.gatekeeper.sh"

// A Template is a compiled ConstraintTemplate.
type Template struct {
	Source *document.Document
	// Kind is that of its Constraints.
	Kind string
	// Schema is the OpenAPI schema of their parameters, or nil.
	Schema map[string]any
	// HasLegacySchema says that parameters may have fields that the schema does not name.
	HasLegacySchema bool
	// Operations are those of the requests that it judges, if it names any.
	Operations []string
	// NamedKinds are those that its Rego names in paths into data.inventory.
	NamedKinds []string
	// ReadsAnyKind says that one such path leaves the kind open.
	ReadsAnyKind bool
	// ReadsNamespace says that it may refer to input.review.namespaceObject.
	ReadsNamespace bool
	// ReadsTime says that it calls a function whose result depends on the time.
	ReadsTime bool
	// Synced are the kinds that its annotation asks for.
	Synced []inventory.Kind
	// CEL is set if it has no Rego.
	CEL *cel.Program

	compiler      *ast.Compiler
	queryCompiler ast.QueryCompiler
	query         ast.Body
	// shortQuery has the same results as query, but may repeat one.
	shortQuery ast.Body
	shared     []sharedRule
}

type manifest struct {
	Metadata struct{ Annotations map[string]string }
	Spec     struct {
		CRD struct {
			Spec struct {
				Names      struct{ Kind string }
				Validation struct {
					OpenAPIV3Schema map[string]any
					LegacySchema    *bool
				}
			}
		}
		Targets []target
	}
}

type target struct {
	Target     string
	Operations []string
	code
	Code []struct {
		Engine string
		Source json.RawMessage
	}
}

type code struct {
	Rego    string
	Libs    []string
	Version string
}

// Compile fails with the file and the line of each fault.
func Compile(source *document.Document) (*Template, error) {
	var parsed manifest
	if err := source.Decode(&parsed); err != nil {
		return nil, err
	}
	spec := parsed.Spec.CRD.Spec
	if spec.Names.Kind == "" {
		return nil, source.Fault([]string{"spec", "crd", "spec", "names"}, "it has no spec.crd.spec.names.kind")
	}
	targets := parsed.Spec.Targets
	if len(targets) != 1 || targets[0].Target != admissionTarget {
		return nil, source.Fault([]string{"spec", "targets"}, "it must have one target, %s", admissionTarget)
	}

	template := &Template{
		Source:          source,
		Kind:            spec.Names.Kind,
		Schema:          spec.Validation.OpenAPIV3Schema,
		HasLegacySchema: source.Version != "v1",
	}
	if spec.Validation.LegacySchema != nil {
		template.HasLegacySchema = *spec.Validation.LegacySchema
	}

	var err error
	if template.Operations, err = operationsOf(source, targets[0]); err != nil {
		return nil, err
	}
	if template.Synced, err = inventory.Required(parsed.Metadata.Annotations[inventory.Annotation]); err != nil {
		return nil, source.Fault([]string{"metadata", "annotations", inventory.Annotation}, "%v", err)
	}
	return template, template.compileCode(targets[0])
}

var targetPath = []string{"spec", "targets", "0"}

func operationsOf(source *document.Document, target target) ([]string, error) {
	all := []string{"CREATE", "UPDATE", "DELETE", "CONNECT"}
	if slices.Contains(target.Operations, "*") {
		return all, nil
	}
	for _, operation := range target.Operations {
		if !slices.Contains(all, operation) {
			return nil, source.Fault(document.Below(targetPath, "operations"), "%q is not an operation", operation)
		}
	}
	return target.Operations, nil
}

// compileCode prefers Rego, in which a template can also read the inventory.
func (t *Template) compileCode(target target) (err error) {
	if target.Rego != "" {
		return t.compile(code{Rego: target.Rego, Libs: target.Libs}, targetPath)
	}
	for _, engine := range []string{"Rego", "K8sNativeValidation"} {
		for index, entry := range target.Code {
			if entry.Engine != engine {
				continue
			}
			path := document.Below(targetPath, "code", strconv.Itoa(index), "source")
			if engine != "Rego" {
				t.CEL, err = cel.Compile(t.Source, path, entry.Source)
				t.ReadsNamespace = err == nil && t.CEL.ReadsNamespace()
				return err
			}
			var rego code
			if err := json.Unmarshal(entry.Source, &rego); err != nil {
				return t.Source.Fault(path, "%v", err)
			}
			return t.compile(rego, path)
		}
	}
	return t.Source.Fault(document.Below(targetPath, "code"), "it has no code for the engine Rego or K8sNativeValidation")
}

// Violations returns the message of each violation, sorted. The input has review and parameters. If shared is nil, it takes
// no short cut, and asks OPA as Gatekeeper does.
func (t *Template) Violations(input *ast.Term, shared SharedValues, store storage.Store, now time.Time) ([]string, error) {
	body := t.shortQuery
	if shared == nil {
		body = t.query
	}
	query := topdown.NewQuery(body).
		WithCompiler(t.compiler).
		WithQueryCompiler(t.queryCompiler).
		WithStore(store).
		WithTransaction(inventory.Transaction{}).
		WithInput(input).
		WithVirtualCache(&sharingCache{VirtualCache: topdown.NewVirtualCache(), rules: t.shared, values: shared}).
		WithMetrics(metrics.NoOp()).
		WithTime(now)

	var violations []*ast.Term
	err := query.Iter(context.Background(), func(result topdown.QueryResult) error {
		violations = append(violations, result[resultVariable])
		return nil
	})
	if err != nil {
		return nil, err
	}
	slices.SortFunc(violations, ast.TermValueCompare)

	var messages []string
	for _, violation := range slices.CompactFunc(violations, (*ast.Term).Equal) {
		message := violation.Get(messageKey)
		// Gatekeeper reads the msg of each, and so finds no violation where that is undefined.
		if message == nil {
			continue
		}
		text, isText := message.Value.(ast.String)
		if !isText {
			err = fmt.Errorf("the msg of a violation is %v, which is not a string", message)
			break
		}
		messages = append(messages, string(text))
	}
	slices.Sort(messages)
	return messages, err
}
