package library

import (
	"encoding/json"
	"strings"

	"oarlock.dev/plugins/gatekeeper/internal/template"
	"oarlock.dev/plugins/internal/document"
)

const constraintsGroup = "constraints.gatekeeper.sh"

// refuseStrayRule fails if an object that is neither a template nor a constraint looks like a rule. Passing
// it over would leave a hole that nobody knows of.
func refuseStrayRule(source *document.Document, templates map[string]*template.Template) error {
	var parsed struct {
		APIVersion string
		Spec       struct{ EnforcementAction, Parameters, Match, Targets, CRD json.RawMessage }
	}
	// What does not fit is left empty.
	_ = source.Decode(&parsed)
	spec := parsed.Spec
	apiVersion := strings.ToLower(parsed.APIVersion)
	place := []string{"apiVersion"}

	switch {
	case strings.EqualFold(source.Kind, "ConstraintTemplate") || (spec.Targets != nil && spec.CRD != nil):
		return source.Fault([]string{"kind"}, "it looks like a template, whose kind must be ConstraintTemplate")
	case templates[source.Kind] != nil || strings.HasPrefix(apiVersion, "constraint"):
		return source.Fault(place, "it looks like a constraint, whose apiVersion must be %s/v1beta1", constraintsGroup)
	case strings.HasSuffix(source.Group, ".gatekeeper.sh"):
		return nil
	case strings.Contains(apiVersion, "gatekeeper") || spec.EnforcementAction != nil || (spec.Match != nil && spec.Parameters != nil):
		return source.Fault(place, "it looks like Gatekeeper's, but its apiVersion %q is not", parsed.APIVersion)
	case source.Kind == "ValidatingAdmissionPolicy":
		return source.Fault([]string{"kind"}, "it is a rule for another engine; pack it with cel.wasm")
	case strings.HasSuffix(source.Group, "kyverno.io") || strings.HasSuffix(source.Kind, "AdmissionPolicy"):
		return source.Fault([]string{"kind"}, "it is a rule for another engine, and would not be enforced; take it out")
	}
	return nil
}
