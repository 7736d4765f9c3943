package constraint

import (
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"oarlock.dev/plugins/gatekeeper/internal/template"
	"oarlock.dev/plugins/internal/document"
)

var (
	parametersPath = []string{"spec", "parameters"}
	schemaPath     = []string{"spec", "crd", "spec", "validation", "openAPIV3Schema"}
)

// parametersOf treats the parameters as the API server would: it drops nulls, sets defaults, and refuses
// unknown fields and values that do not fit.
func parametersOf(source *document.Document, template *template.Template, given any) (*ast.Term, error) {
	parameters := given
	if parameters == nil {
		parameters = template.Schema["default"]
	}
	if parameters != nil && template.Schema != nil {
		shaper := shaper{source: source, template: template}
		if err := shaper.shape(parameters, template.Schema, parametersPath); err != nil {
			return nil, err
		}
		if err := validate(source, template, parameters); err != nil {
			return nil, err
		}
	}
	if parameters == nil {
		return ast.ObjectTerm(), nil
	}
	value, err := ast.InterfaceToValue(parameters)
	return ast.NewTerm(value), err
}

type shaper struct {
	source   *document.Document
	template *template.Template
}

// shape drops nulls and sets defaults in place, and fails on a field that the schema does not have.
func (s shaper) shape(value, schemaValue any, path []string) error {
	schema, _ := schemaValue.(map[string]any)
	if schema == nil {
		return nil
	}
	if _, hasRules := schema["x-kubernetes-validations"]; hasRules {
		return s.template.Source.Fault(schemaPath, "x-kubernetes-validations cannot be checked here; remove them")
	}

	if items, isList := value.([]any); isList {
		for index, item := range items {
			if err := s.shape(item, schema["items"], document.Below(path, strconv.Itoa(index))); err != nil {
				return err
			}
		}
	}
	fields, isMap := value.(map[string]any)
	if !isMap {
		return nil
	}

	properties, _ := schema["properties"].(map[string]any)
	for name, property := range properties {
		property, _ := property.(map[string]any)
		if given, isGiven := fields[name]; given != nil || (isGiven && property["nullable"] == true) {
			continue
		}
		delete(fields, name)
		if fallback := property["default"]; fallback != nil {
			fields[name] = fallback
		}
	}

	keepsUnknown := s.template.HasLegacySchema || schema["x-kubernetes-preserve-unknown-fields"] == true
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		below := document.Below(path, name)
		property, isKnown := properties[name]
		if !isKnown {
			property, isKnown = schema["additionalProperties"]
		}
		if !isKnown && !keepsUnknown && schema["type"] == "object" {
			return s.source.Fault(below, "its template has no field %s", strings.Join(below, "."))
		}
		if err := s.shape(fields[name], property, below); err != nil {
			return err
		}
	}
	return nil
}

func validate(source *document.Document, template *template.Template, parameters any) error {
	const location = "urn:parameters"
	compiler := jsonschema.NewCompiler()
	// OpenAPI 3.0 is closest to this draft.
	compiler.DefaultDraft(jsonschema.Draft4)
	if err := compiler.AddResource(location, allowingNulls(template.Schema)); err != nil {
		return err
	}
	schema, err := compiler.Compile(location)
	if err != nil && template.HasLegacySchema {
		// Gatekeeper, too, accepts a legacy schema that is malformed.
		return nil
	}
	if err != nil {
		return template.Source.Fault(schemaPath, "its schema is not valid: %v", err)
	}

	fault, isFault := errors.AsType[*jsonschema.ValidationError](schema.Validate(parameters))
	if !isFault {
		return nil
	}
	for len(fault.Causes) > 0 {
		fault = fault.Causes[0]
	}
	path := document.Below(parametersPath, fault.InstanceLocation...)
	return source.Fault(path, "%s does not fit its template: %v", strings.Join(path, "."), fault.BasicOutput().Error)
}

// allowingNulls returns a copy of an OpenAPI schema in which nullable becomes the JSON Schema type "null".
func allowingNulls(value any) any {
	schema, isMap := value.(map[string]any)
	if !isMap {
		return value
	}
	copied := map[string]any{}
	for name, field := range schema {
		copied[name] = allowingNulls(field)
	}
	if name, hasType := schema["type"].(string); hasType && schema["nullable"] == true {
		copied["type"] = []any{name, "null"}
	}
	return copied
}
