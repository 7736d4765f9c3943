package library

import (
	"encoding/json"
	"errors"
	"path"
	"slices"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"oarlock.dev/plugins/cel/internal/match"
	"oarlock.dev/plugins/internal/document"
	"oarlock.dev/plugins/internal/validation"
	"oarlock.dev/sdk"
)

type object = map[string]any

type paramKind struct{ APIVersion, Kind string }

type paramRef struct {
	Name, Namespace         string
	Selector                *meta.LabelSelector
	ParameterNotFoundAction string
}

// params finds a binding's parameters: among the packed files if any there fits, and otherwise in the cluster.
type params struct {
	paramKind
	paramRef
	selector labels.Selector
	packed   []object
}

// newParams takes the packed objects that are no rules. It returns nil if the policy is given no parameters.
func newParams(source *document.Document, kind *paramKind, ref *paramRef, packed []*document.Document) (*params, error) {
	if kind == nil || ref == nil {
		return nil, nil
	}
	refPath := document.Below(specPath, "paramRef")
	if (ref.Name == "") == (ref.Selector == nil) {
		return nil, source.Fault(refPath, "its paramRef needs either a name or a selector")
	}
	if !slices.Contains([]string{"", "Allow", "Deny"}, ref.ParameterNotFoundAction) {
		return nil, source.Fault(refPath, "its parameterNotFoundAction is neither Allow nor Deny")
	}
	selector, err := match.Selector(ref.Selector)
	if err != nil {
		return nil, source.Fault(refPath, "its paramRef's selector is invalid: %v", err)
	}

	found := &params{paramKind: *kind, paramRef: *ref, selector: selector}
	places := map[string]*document.Document{}
	for _, candidate := range packed {
		if candidate.Kind != kind.Kind || path.Join(candidate.Group, candidate.Version) != kind.APIVersion {
			continue
		}
		var fields object
		if err := validation.Decode(candidate.Content(), &fields); err != nil {
			return nil, candidate.Fault(nil, "%v", err)
		}
		if !found.refersTo(fields, ref.Namespace) {
			continue
		}
		key := namespaceOf(fields) + "/" + candidate.Name
		if first := places[key]; first != nil {
			return nil, candidate.Fault(nil, "it is also at %s:%d", first.File, first.Line())
		}
		places[key] = candidate
		validation.AddDefaults(fields, candidate.Group, candidate.Kind)
		addSchemaDefaults(fields, schemaOf(candidate, packed))
		found.packed = append(found.packed, fields)
	}
	return found, nil
}

// refersTo says whether this packed object is one of the parameters. A namespace that is empty, here or in the object,
// fits any.
func (p *params) refersTo(fields object, namespace string) bool {
	candidate := unstructured.Unstructured{Object: fields}
	return (p.Name == "" || p.Name == candidate.GetName()) && p.selector.Matches(labels.Set(candidate.GetLabels())) &&
		(namespace == "" || candidate.GetNamespace() == "" || candidate.GetNamespace() == namespace)
}

func namespaceOf(fields object) string {
	return (&unstructured.Unstructured{Object: fields}).GetNamespace()
}

// find returns the parameters for a request in this namespace, which is empty for a cluster-scoped object.
func (p *params) find(context *oarlock.Context, namespace string) ([]object, error) {
	if p == nil {
		return []object{nil}, nil
	}
	if p.Namespace != "" {
		namespace = p.Namespace
	}
	var found []object
	for _, fields := range p.packed {
		switch own := namespaceOf(fields); {
		case own == "" || own == namespace:
			found = append(found, fields)
		case namespace == "":
			return nil, errors.New("cannot use namespaced paramRef in policy binding that matches cluster-scoped resources")
		}
	}
	if p.packed == nil {
		var err error
		if found, err = p.read(context, namespace); err != nil {
			return nil, readError{err}
		}
	}
	if len(found) == 0 && p.ParameterNotFoundAction != "Allow" {
		return nil, errors.New("no params found for policy binding with `Deny` parameterNotFoundAction")
	}
	return found, nil
}

func (p *params) read(context *oarlock.Context, namespace string) ([]object, error) {
	kind := oarlock.Kind[json.RawMessage]{APIVersion: p.APIVersion, Kind: p.Kind}
	var contents []json.RawMessage
	var err error
	if p.Name == "" {
		contents, err = kind.Select(context, namespace, p.selector.String())
	} else if content, getErr := kind.Get(context, namespace, p.Name); content != nil {
		contents = append(contents, *content)
	} else {
		err = getErr
	}
	found := make([]object, len(contents))
	for index, content := range contents {
		err = errors.Join(err, validation.Decode(content, &found[index]))
	}
	return found, err
}

// readRule asks for the parameters that are read from the cluster.
func (p *params) readRule() oarlock.Rule {
	rule := oarlock.Rule{APIVersion: p.APIVersion, Kind: p.Kind, Namespaces: []string{"*"}}
	if p.Namespace != "" {
		rule.Namespaces = []string{p.Namespace}
	}
	if p.Name != "" {
		rule.Names = []string{p.Name}
	}
	return rule
}

// schemaOf returns the schema of an object's kind and version, or nil if its CRD is not packed.
func schemaOf(subject *document.Document, packed []*document.Document) any {
	for _, candidate := range packed {
		var crd object
		if candidate.Kind != "CustomResourceDefinition" || validation.Decode(candidate.Content(), &crd) != nil {
			continue
		}
		if at(crd, "spec", "group") != subject.Group || at(crd, "spec", "names", "kind") != subject.Kind {
			continue
		}
		versions, _ := at(crd, "spec", "versions").([]any)
		for _, version := range versions {
			if at(version, "name") == subject.Version {
				return at(version, "schema", "openAPIV3Schema")
			}
		}
	}
	return nil
}

func addSchemaDefaults(value, schema any) {
	if items, isList := value.([]any); isList {
		for _, item := range items {
			addSchemaDefaults(item, at(schema, "items"))
		}
	}
	fields, isObject := value.(object)
	if !isObject {
		return
	}
	properties, _ := at(schema, "properties").(object)
	for name, property := range properties {
		if fallback := at(property, "default"); fields[name] == nil && fallback != nil {
			fields[name] = fallback
		}
		addSchemaDefaults(fields[name], property)
	}
	for _, field := range fields {
		addSchemaDefaults(field, at(schema, "additionalProperties"))
	}
}

// at returns the value at a path, or nil.
func at(value any, path ...string) any {
	for _, name := range path {
		fields, _ := value.(object)
		value = fields[name]
	}
	return value
}
