package library

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"oarlock.dev/plugins/gatekeeper/internal/constraint"
	"oarlock.dev/plugins/gatekeeper/internal/inventory"
	"oarlock.dev/sdk"
)

var namespaceKind = inventory.Kind{Version: "v1", Kind: "Namespace"}

// Describe asks for the requests that some constraint can match, and the kinds that some rule reads.
func (l *Library) Describe(*oarlock.Context) (any, error) {
	description := l.settings
	description.Name = cmp.Or(description.Name, "gatekeeper")
	description.Description = cmp.Or(description.Description, fmt.Sprintf("Gatekeeper constraints: %d", len(l.constraints)))
	if description.Match == nil {
		description.Match = new(oarlock.Match)
	}
	description.Match.Rules = l.matchRules(description.Match.Rules)
	description.HandlesReadFailures = true
	description.SeparatesAdvice = true
	description.FixedClock = true
	description.Rules = nil
	for _, each := range l.constraints {
		description.Rules = append(description.Rules, each.Name)
		description.FixedClock = description.FixedClock && !each.Template.ReadsTime
	}
	if description.Limits == nil {
		description.Limits = &oarlock.Limits{Memory: "256Mi"}
	}

	read := l.read
	needsNamespaces := func(each *constraint.Constraint) bool {
		return each.Match.NamespaceSelector != nil || each.Template.ReadsNamespace
	}
	if slices.ContainsFunc(l.constraints, needsNamespaces) {
		read = append(slices.Clip(read), namespaceKind)
	}
	for _, kind := range read {
		isSet := func(rule oarlock.Rule) bool { return rule.APIVersion == kind.APIVersion() && rule.Kind == kind.Kind }
		if !slices.ContainsFunc(description.Reads, isSet) {
			rule := oarlock.Rule{APIVersion: kind.APIVersion(), Kind: kind.Kind, Namespaces: []string{"*"}}
			description.Reads = append(description.Reads, rule)
		}
	}
	return description, nil
}

// A subresource is one whose requests Gatekeeper judges, with the kind of their objects.
type subresource struct {
	objectGroup string
	objectKind  string
	group       string
	resource    string
}

var subresources = []subresource{
	{"", "Pod", "", "pods/ephemeralcontainers"},
	{"", "Pod", "", "pods/resize"},
	{"", "Service", "", "services/status"},
	{"", "Binding", "", "pods/binding"},
	{"", "PodExecOptions", "", "pods/exec"},
	{"", "PodAttachOptions", "", "pods/attach"},
	{"", "PodPortForwardOptions", "", "pods/portforward"},
	{"", "PodProxyOptions", "", "pods/proxy"},
	{"", "ServiceProxyOptions", "", "services/proxy"},
	{"", "NodeProxyOptions", "", "nodes/proxy"},
	{"policy", "Eviction", "", "pods/eviction"},
	{"autoscaling", "Scale", "", "replicationcontrollers/scale"},
	{"autoscaling", "Scale", "apps", "deployments/scale"},
	{"autoscaling", "Scale", "apps", "replicasets/scale"},
	{"autoscaling", "Scale", "apps", "statefulsets/scale"},
}

// matchRules returns rules for the constraints that deny, and advisory rules for the others. So a
// constraint that cannot deny is no reason to refuse a request, even if it fails or no host runs. given are
// the rules of the settings, if those have any.
func (l *Library) matchRules(given []oarlock.MatchRule) []oarlock.MatchRule {
	var all []oarlock.MatchRule
	for _, isAdvisory := range []bool{false, true} {
		isOther := func(each *constraint.Constraint) bool { return each.IsAdvisory() != isAdvisory }
		constraints := slices.DeleteFunc(slices.Clone(l.constraints), isOther)
		rules := given
		if given == nil || len(constraints) == 0 {
			rules = rulesFor(constraints)
		}
		for _, rule := range rules {
			rule.Advisory = isAdvisory
			all = append(all, rule)
		}
	}
	return all
}

// rulesFor returns one rule for each API group and set of operations.
func rulesFor(constraints []*constraint.Constraint) []oarlock.MatchRule {
	type key struct{ group, operations string }
	wanted := map[key][]string{}
	for _, each := range constraints {
		operations := strings.Join(each.Template.Operations, " ")
		for group, resources := range resourcesOf(&each.Match) {
			wanted[key{group, operations}] = append(wanted[key{group, operations}], resources...)
		}
	}

	var rules []oarlock.MatchRule
	byText := func(a, b key) int {
		return cmp.Or(cmp.Compare(a.group, b.group), cmp.Compare(a.operations, b.operations))
	}
	for _, key := range slices.SortedFunc(maps.Keys(wanted), byText) {
		resources := slices.Compact(slices.Sorted(slices.Values(wanted[key])))
		// The API server refuses a rule that has both "*" and a resource that it covers.
		if slices.Contains(resources, "*") {
			resources = slices.DeleteFunc(resources, func(name string) bool { return name != "*" && !strings.Contains(name, "/") })
		}
		rules = append(rules, oarlock.MatchRule{APIGroups: []string{key.group}, Resources: resources, Operations: strings.Fields(key.operations)})
	}
	return rules
}

// resourcesOf returns the resources of each API group whose requests may have one of the match's kinds.
func resourcesOf(match *constraint.Match) map[string][]string {
	orAll := func(list []string) []string {
		if len(list) == 0 {
			return []string{"*"}
		}
		return list
	}
	all := match.Kinds
	if len(all) == 0 {
		all = []constraint.Kinds{{}}
	}

	resources := map[string][]string{}
	for _, kinds := range all {
		for _, group := range orAll(kinds.APIGroups) {
			for _, kind := range orAll(kinds.Kinds) {
				resources[group] = append(resources[group], pluralOf(group, kind))
			}
		}
		for _, sub := range subresources {
			if kinds.Have(sub.objectGroup, sub.objectKind) {
				resources[sub.group] = append(resources[sub.group], sub.resource)
			}
		}
	}
	return resources
}

// pluralOf returns "*" where the plural cannot be known, since a CRD may choose any.
func pluralOf(group, kind string) string {
	isBuiltIn := group != "*" && (!strings.Contains(group, ".") || slices.Contains(builtInGroups, strings.TrimSuffix(group, ".k8s.io")))
	if kind == "*" || !isBuiltIn {
		return "*"
	}
	name := strings.ToLower(kind)
	switch {
	case name == "endpoints":
		return name
	case strings.HasSuffix(name, "s"):
		return name + "es"
	case strings.HasSuffix(name, "y"):
		return strings.TrimSuffix(name, "y") + "ies"
	default:
		return name + "s"
	}
}

// builtInGroups are Kubernetes' own groups that end in .k8s.io, without that ending.
var builtInGroups = []string{
	"admissionregistration", "apiextensions", "apiregistration", "certificates", "coordination", "discovery", "events",
	"flowcontrol.apiserver", "networking", "node", "rbac.authorization", "resource", "scheduling", "storage",
}
