// Package constraint reads a Constraint: which requests it matches, its parameters, and what follows
// from a violation.
package constraint

import (
	"encoding/json"
	"slices"
	"strconv"

	"github.com/open-policy-agent/opa/v1/ast"

	"oarlock.dev/plugins/gatekeeper/internal/cel"
	"oarlock.dev/plugins/gatekeeper/internal/template"
	"oarlock.dev/plugins/internal/document"
)

// An Action is what follows from a violation. A greater one is stricter.
type Action int

const (
	// Skip means that the constraint is not evaluated.
	Skip Action = iota
	DryRun
	Warn
	Deny
)

var actions = map[string]Action{"dryrun": DryRun, "warn": Warn, "deny": Deny}

// A Constraint is a template with parameters and a match.
type Constraint struct {
	Name       string
	Template   *template.Template
	Match      Match
	Parameters *ast.Term
	// CEL is set if the template has no Rego.
	CEL cel.Check
	// AtAdmission also holds for children and for `oarlock check`.
	AtAdmission Action
	InAudit     Action
}

// IsAdvisory says whether the constraint denies no request.
func (c *Constraint) IsAdvisory() bool {
	return c.AtAdmission != Deny
}

type spec struct {
	Match                    json.RawMessage
	Parameters               any
	EnforcementAction        string
	ScopedEnforcementActions []struct {
		Action            string
		EnforcementPoints []struct{ Name string }
	}
}

// New fails with the file and the line of what does not fit.
func New(source *document.Document, template *template.Template) (*Constraint, error) {
	if source.Name == "" {
		return nil, source.Fault([]string{"metadata"}, "it has no metadata.name")
	}
	var whole struct{ Spec, Match, Parameters, EnforcementAction json.RawMessage }
	if err := source.Decode(&whole); err != nil {
		return nil, err
	}
	if whole.Match != nil || whole.Parameters != nil || whole.EnforcementAction != nil {
		return nil, source.Fault([]string{"spec"}, "match, parameters and enforcementAction belong below spec; indent them")
	}
	var spec spec
	if err := source.DecodeStrictly(whole.Spec, []string{"spec"}, &spec); err != nil {
		return nil, err
	}

	constraint := &Constraint{Name: source.Name, Template: template}
	if err := source.DecodeStrictly(spec.Match, matchPath, &constraint.Match); err != nil {
		return nil, err
	}
	if err := constraint.Match.check(source); err != nil {
		return nil, err
	}
	for _, kinds := range constraint.Match.Kinds {
		if slip := kinds.slip(); slip != "" {
			return nil, source.Fault([]string{"spec", "match", "kinds"}, "%s, so it would match nothing", slip)
		}
	}
	if err := constraint.setActions(source, spec); err != nil {
		return nil, err
	}
	var err error
	constraint.Parameters, err = parametersOf(source, template, spec.Parameters)
	if err != nil || template.CEL == nil {
		return constraint, err
	}
	parameters, err := ast.JSON(constraint.Parameters.Value)
	if err == nil {
		constraint.CEL, err = template.CEL.Bind(source.Name, parameters)
	}
	return constraint, err
}

func (c *Constraint) setActions(source *document.Document, spec spec) error {
	path := []string{"spec", "enforcementAction"}
	if spec.EnforcementAction == "" {
		spec.EnforcementAction = "deny"
	}
	if spec.EnforcementAction != "scoped" {
		action, isKnown := actions[spec.EnforcementAction]
		if !isKnown {
			return source.Fault(path, "%q is not deny, warn, dryrun or scoped", spec.EnforcementAction)
		}
		c.AtAdmission = action
		c.InAudit = action
		return nil
	}

	if len(spec.ScopedEnforcementActions) == 0 {
		return source.Fault(path, "scoped needs spec.scopedEnforcementActions")
	}
	// A ValidatingAdmissionPolicy would judge at admission, and here the template's Rego does that.
	admission := []string{"*", "validation.gatekeeper.sh", "vap.k8s.io"}
	audit := []string{"*", "audit.gatekeeper.sh"}
	for index, scoped := range spec.ScopedEnforcementActions {
		path := []string{"spec", "scopedEnforcementActions", strconv.Itoa(index)}
		action, isKnown := actions[scoped.Action]
		if !isKnown {
			return source.Fault(path, "the action %q is not deny, warn or dryrun", scoped.Action)
		}
		for _, point := range scoped.EnforcementPoints {
			if !slices.Contains(slices.Concat(admission, audit, []string{"gator.gatekeeper.sh"}), point.Name) {
				return source.Fault(path, "%q is not an enforcement point", point.Name)
			}
			if slices.Contains(admission, point.Name) {
				c.AtAdmission = max(c.AtAdmission, action)
			}
			if slices.Contains(audit, point.Name) {
				c.InAudit = max(c.InAudit, action)
			}
		}
	}
	return nil
}
