package library

import (
	"encoding/json"
	"slices"

	"oarlock.dev/plugins/cel/internal/match"
	"oarlock.dev/plugins/internal/document"
	"oarlock.dev/plugins/internal/validation"
	"oarlock.dev/sdk"
)

var specPath = []string{"spec"}

// A policy is a compiled ValidatingAdmissionPolicy.
type policy struct {
	validation.Spec
	ParamKind        *paramKind
	MatchConstraints match.Resources

	name    string
	program *validation.Program
}

// A binding is a ValidatingAdmissionPolicyBinding.
type binding struct {
	PolicyName        string
	ParamRef          *paramRef
	MatchResources    match.Resources
	ValidationActions []string

	action oarlock.Action
	policy *policy
	// params is nil if the policy is given none.
	params *params
}

func decodeSpec(source *document.Document, spec any) error {
	var whole struct{ Spec json.RawMessage }
	if err := source.Decode(&whole); err != nil {
		return err
	}
	return source.DecodeStrictly(whole.Spec, specPath, spec)
}

// newPolicy returns nil with an error.
func newPolicy(source *document.Document) (*policy, error) {
	parsed := &policy{name: source.Name}
	if err := decodeSpec(source, parsed); err != nil {
		return nil, err
	}
	path := document.Below(specPath, "matchConstraints")
	if len(parsed.MatchConstraints.ResourceRules) == 0 {
		return nil, source.Fault(path, "it has no spec.matchConstraints.resourceRules")
	}
	if err := parsed.MatchConstraints.Check(source, path); err != nil {
		return nil, err
	}
	for _, rule := range parsed.MatchConstraints.ResourceRules {
		if slices.Contains(rule.APIGroups, admissionGroup) {
			return nil, source.Fault(path, "the API server asks no webhook about %s; leave this policy with the API server", admissionGroup)
		}
	}
	if kind := parsed.ParamKind; kind != nil && (kind.APIVersion == "" || kind.Kind == "") {
		return nil, source.Fault(document.Below(specPath, "paramKind"), "its paramKind needs an apiVersion and a kind")
	}
	program, err := validation.Compile(source, specPath, parsed.Spec, validation.Options{HasParams: parsed.ParamKind != nil})
	if err != nil {
		return nil, err
	}
	parsed.program = program
	return parsed, nil
}

var actions = map[string]oarlock.Action{"Deny": oarlock.Deny, "Warn": oarlock.Warn, "Audit": oarlock.Log}

func newBinding(source *document.Document) (*binding, error) {
	parsed := &binding{action: oarlock.Log}
	if err := decodeSpec(source, parsed); err != nil {
		return nil, err
	}
	path := document.Below(specPath, "validationActions")
	if len(parsed.ValidationActions) == 0 {
		return nil, source.Fault(path, "it has no spec.validationActions")
	}
	if slices.Contains(parsed.ValidationActions, "Deny") && slices.Contains(parsed.ValidationActions, "Warn") {
		return nil, source.Fault(path, "its validationActions must not have both Deny and Warn")
	}
	for _, name := range parsed.ValidationActions {
		action, isKnown := actions[name]
		if !isKnown {
			return nil, source.Fault(path, "the action %q is not Deny, Warn or Audit", name)
		}
		// The host logs every denial and warning, so Audit adds nothing to either.
		parsed.action = min(parsed.action, action)
	}
	return parsed, parsed.MatchResources.Check(source, document.Below(specPath, "matchResources"))
}

func (b *binding) isAdvisory() bool {
	return b.action != oarlock.Deny
}

func (b *binding) needsNamespace() bool {
	return b.MatchResources.NeedsNamespace || b.policy.MatchConstraints.NeedsNamespace || b.policy.program.ReadsNamespace
}
