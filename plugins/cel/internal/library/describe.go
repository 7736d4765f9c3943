package library

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"

	"oarlock.dev/sdk"
)

// Describe asks for the requests that some policy can match, and for what is read from the cluster.
func (l *Library) Describe(*oarlock.Context) (any, error) {
	description := l.settings
	match := *cmp.Or(description.Match, new(oarlock.Match))
	given := match.Rules
	match.Rules = nil
	description.Match = &match
	description.Rules = nil

	for _, each := range l.bindings {
		description.Rules = appendNew(description.Rules, each.policy.name)
		rules := given
		if given == nil {
			rules = each.policy.matchRules()
		}
		// A binding that cannot deny is no reason to refuse a request, even if it fails or no host runs.
		for _, rule := range rules {
			rule.Advisory = each.isAdvisory()
			match.Rules = appendNew(match.Rules, rule)
		}
		if each.needsNamespace() {
			description.Reads = appendNew(description.Reads, oarlock.Rule{APIVersion: "v1", Kind: "Namespace", Namespaces: []string{"*"}})
		}
		if each.params != nil && each.params.packed == nil {
			description.Reads = appendNew(description.Reads, each.params.readRule())
		}
	}

	description.Name = cmp.Or(description.Name, "cel")
	description.Description = cmp.Or(description.Description, fmt.Sprintf("ValidatingAdmissionPolicies: %d", len(description.Rules)))
	description.Limits = cmp.Or(description.Limits, &oarlock.Limits{Memory: "256Mi"})
	description.HandlesReadFailures = true
	description.SeparatesAdvice = true
	description.FixedClock = true
	return description, nil
}

// matchRules sorts each list, so that many policies have equal rules.
func (p *policy) matchRules() []oarlock.MatchRule {
	sorted := func(list []string) []string { return slices.Sorted(slices.Values(list)) }
	var rules []oarlock.MatchRule
	for _, rule := range p.MatchConstraints.ResourceRules {
		rules = append(rules, oarlock.MatchRule{
			APIGroups:   sorted(rule.APIGroups),
			APIVersions: sorted(rule.APIVersions),
			Resources:   sorted(rule.Resources),
			Operations:  sorted(rule.Operations),
		})
	}
	return rules
}

func appendNew[T any](list []T, item T) []T {
	if slices.ContainsFunc(list, func(known T) bool { return reflect.DeepEqual(known, item) }) {
		return list
	}
	return append(slices.Clip(list), item)
}
