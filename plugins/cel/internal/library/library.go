// Package library is the policy that the packed files make.
package library

import (
	"errors"
	"fmt"
	"strings"

	"oarlock.dev/plugins/internal/document"
	"oarlock.dev/sdk"
)

const (
	admissionGroup = "admissionregistration.k8s.io"
	policyKind     = "ValidatingAdmissionPolicy"
	bindingKind    = "ValidatingAdmissionPolicyBinding"
)

// A Library is the bindings, each with its compiled policy and its parameters.
type Library struct {
	bindings []*binding
	settings oarlock.Description
}

// Load reports the faults of all files together. As in the API server, a policy with no binding has no effect, so it is not
// compiled.
func (l *Library) Load(files document.Files) error {
	pack, err := document.ReadPack(files, func(source *document.Document) bool { return source.Group == admissionGroup })
	l.settings = pack.Settings
	faults := []error{err}

	var bindings, others []*document.Document
	sources := map[string]*document.Document{}
	for _, source := range pack.Documents {
		if source.Group != admissionGroup || source.Kind != policyKind && source.Kind != bindingKind {
			faults = append(faults, refuseStrayRule(source))
			others = append(others, source)
			continue
		}
		key := source.Kind + " " + source.Name
		if source.Name == "" {
			faults = append(faults, source.Fault([]string{"metadata"}, "it has no metadata.name"))
		} else if first := sources[key]; first != nil {
			faults = append(faults, source.Fault(nil, "it is also at %s:%d", first.File, first.Line()))
		}
		sources[key] = source
		if source.Kind == bindingKind {
			bindings = append(bindings, source)
		}
	}
	if err := errors.Join(faults...); err != nil {
		return err
	}
	if len(bindings) == 0 {
		return fmt.Errorf("it has no %s, without which a policy has no effect; add policies and bindings with `oarlock pack cel.wasm FOLDER -o FILE`", bindingKind)
	}

	// A policy that has failed to compile is nil here.
	policies := map[string]*policy{}
	for _, source := range bindings {
		added, err := newBinding(source)
		if err != nil {
			faults = append(faults, err)
			continue
		}
		name := added.PolicyName
		if _, isKnown := policies[name]; !isKnown {
			if policySource := sources[policyKind+" "+name]; policySource == nil {
				err = source.Fault([]string{"spec", "policyName"}, "no %s here is named %q", policyKind, name)
			} else {
				policies[name], err = newPolicy(policySource)
			}
			faults = append(faults, err)
		}
		if added.policy = policies[name]; added.policy != nil {
			added.params, err = newParams(source, added.policy.ParamKind, added.ParamRef, others)
			faults = append(faults, err)
			l.bindings = append(l.bindings, added)
		}
	}
	return errors.Join(faults...)
}

// refuseStrayRule fails if an object that is neither a policy nor a binding looks like a rule. Passing it over would leave
// a hole that nobody knows of.
func refuseStrayRule(source *document.Document) error {
	kind := strings.ToLower(source.Kind)
	switch {
	case strings.HasPrefix(kind, "validatingadmission") || strings.HasPrefix(kind, "validationadmission"):
		return source.Fault([]string{"kind"}, "it must be a %s or a %s of %s/v1", policyKind, bindingKind, admissionGroup)
	case strings.HasSuffix(source.Group, ".gatekeeper.sh"):
		return source.Fault([]string{"kind"}, "it is Gatekeeper's; pack it with gatekeeper.wasm")
	case source.Group == admissionGroup || strings.HasSuffix(source.Group, "kyverno.io"):
		return source.Fault([]string{"kind"}, "it would not be enforced, since only a %s is; take it out", policyKind)
	}
	return nil
}
