package describe

import (
	"cmp"
	"maps"
	"slices"

	"oarlock.dev/sdk"
)

const (
	ownNamespace = "."
	anyName      = "*"
)

type kindKey struct {
	apiVersion string
	kind       string
}

// A ruleSet gathers one rule for each kind.
type ruleSet map[kindKey]*oarlock.Rule

func (s ruleSet) add(apiVersion, kind, namespace, name string) {
	key := kindKey{apiVersion, kind}
	if s[key] == nil {
		s[key] = &oarlock.Rule{APIVersion: apiVersion, Kind: kind}
	}
	s[key].Namespaces = append(s[key].Namespaces, namespace)
	s[key].Names = append(s[key].Names, name)
}

// rules are sorted, and leave out what is the default.
func (s ruleSet) rules() []oarlock.Rule {
	byKind := func(a, b *oarlock.Rule) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.APIVersion, b.APIVersion))
	}
	var rules []oarlock.Rule
	for _, rule := range slices.SortedFunc(maps.Values(s), byKind) {
		rule.Namespaces = slices.Compact(slices.Sorted(slices.Values(rule.Namespaces)))
		rule.Names = slices.Compact(slices.Sorted(slices.Values(rule.Names)))
		if slices.Equal(rule.Namespaces, []string{ownNamespace}) {
			rule.Namespaces = nil
		}
		// A rule for Namespaces must list names.
		if slices.Contains(rule.Names, anyName) && rule.Kind != "Namespace" {
			rule.Names = nil
		}
		rules = append(rules, *rule)
	}
	return rules
}
