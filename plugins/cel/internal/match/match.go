// Package match says which requests a policy's matchConstraints, or a binding's matchResources, are for.
package match

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"oarlock.dev/plugins/internal/document"
)

// NameLabel is the label that the API server gives each Namespace.
const NameLabel = "kubernetes.io/metadata.name"

// Resources is Kubernetes' MatchResources. Check must be called before its other methods.
type Resources struct {
	NamespaceSelector    *meta.LabelSelector
	ObjectSelector       *meta.LabelSelector
	ResourceRules        []Rule
	ExcludeResourceRules []Rule
	MatchPolicy          string

	// NeedsNamespace says that the namespaceSelector looks at more than a Namespace's name.
	NeedsNamespace bool `json:"-"`

	namespaces, objects labels.Selector
}

// A Rule is Kubernetes' NamedRuleWithOperations.
type Rule struct {
	APIGroups     []string
	APIVersions   []string
	Resources     []string
	Operations    []string
	ResourceNames []string
	Scope         string
}

// A Resource is a group, a version and a plural.
type Resource struct{ Group, Version, Resource string }

// A Request is what a match looks at.
type Request struct {
	Operation, SubResource, Name string
	// Resource is the one in whose version the objects are. The client has asked for Original.
	Resource, Original Resource
	// Namespace is empty for an object that has none, which includes a Namespace.
	Namespace string
	// Labels are those of the object and of the old one, as far as they exist and can have labels.
	Labels []labels.Set
	// NamespaceLabels returns those of the Namespace. It may return nil, which matches every selector.
	NamespaceLabels func() (labels.Set, error)
}

// Check refuses what the API server would. path leads to the match in source.
func (r *Resources) Check(source *document.Document, path []string) (err error) {
	if r.namespaces, err = Selector(r.NamespaceSelector); err != nil {
		return source.Fault(document.Below(path, "namespaceSelector"), "its namespaceSelector is invalid: %v", err)
	}
	if r.objects, err = Selector(r.ObjectSelector); err != nil {
		return source.Fault(document.Below(path, "objectSelector"), "its objectSelector is invalid: %v", err)
	}
	requirements, _ := r.namespaces.Requirements()
	r.NeedsNamespace = slices.ContainsFunc(requirements, func(each labels.Requirement) bool { return each.Key() != NameLabel })
	if !slices.Contains([]string{"", "Equivalent", "Exact"}, r.MatchPolicy) {
		return source.Fault(document.Below(path, "matchPolicy"), "its matchPolicy is neither Equivalent nor Exact")
	}
	for list, rules := range map[string][]Rule{"resourceRules": r.ResourceRules, "excludeResourceRules": r.ExcludeResourceRules} {
		for index, rule := range rules {
			if fault := rule.fault(); fault != "" {
				return source.Fault(document.Below(path, list, strconv.Itoa(index)), "%s", fault)
			}
		}
	}
	return nil
}

// Selector compiles a label selector. A missing one selects everything.
func Selector(selector *meta.LabelSelector) (labels.Selector, error) {
	if selector == nil {
		return labels.Everything(), nil
	}
	return meta.LabelSelectorAsSelector(selector)
}

func (r Rule) fault() string {
	if len(r.APIGroups) == 0 || len(r.APIVersions) == 0 || len(r.Resources) == 0 || len(r.Operations) == 0 {
		return "a rule needs apiGroups, apiVersions, resources and operations"
	}
	for _, operation := range r.Operations {
		if !slices.Contains([]string{"CREATE", "UPDATE", "DELETE", "CONNECT", "*"}, operation) {
			return fmt.Sprintf("%q is not an operation", operation)
		}
	}
	for _, resource := range r.Resources {
		if resource != strings.ToLower(resource) {
			return fmt.Sprintf("the resource %q would match nothing; give the plural, in lower case", resource)
		}
	}
	if !slices.Contains([]string{"", "*", "Cluster", "Namespaced"}, r.Scope) {
		return fmt.Sprintf("the scope %q is not Cluster, Namespaced or *", r.Scope)
	}
	return ""
}

// Matches fails if the answer depends on what cannot be had: the Namespace, or the object in another version.
func (r *Resources) Matches(request *Request) (bool, error) {
	isExact := r.MatchPolicy == "Exact"
	resource := request.Resource
	if isExact {
		resource = request.Original
	}
	inAnyVersion := func(rule Rule) bool { return rule.matches(request, resource) }
	inThisVersion := func(rule Rule) bool { return inAnyVersion(rule) && has(rule.APIVersions, resource.Version) }
	fits := inAnyVersion
	if isExact {
		fits = inThisVersion
	}
	if slices.ContainsFunc(r.ExcludeResourceRules, fits) || len(r.ResourceRules) > 0 && !slices.ContainsFunc(r.ResourceRules, fits) {
		return false, nil
	}
	isSelected := func(set labels.Set) bool { return r.objects.Matches(set) }
	if !r.objects.Empty() && !slices.ContainsFunc(request.Labels, isSelected) {
		return false, nil
	}
	return r.matchesNamespace(request)
}

// NamesVersion says whether a rule that matches the request has the version in which its objects are.
func (r *Resources) NamesVersion(request *Request) bool {
	return slices.ContainsFunc(r.ResourceRules, func(rule Rule) bool {
		return rule.matches(request, request.Resource) && has(rule.APIVersions, request.Resource.Version)
	})
}

func (r *Resources) matchesNamespace(request *Request) (bool, error) {
	switch {
	case r.namespaces.Empty():
		return true, nil
	case request.Resource.Group == "" && request.Resource.Resource == "namespaces" && len(request.Labels) > 0:
		return r.namespaces.Matches(request.Labels[0]), nil
	case request.Namespace == "":
		return true, nil
	case !r.NeedsNamespace:
		return r.namespaces.Matches(labels.Set{NameLabel: request.Namespace}), nil
	}
	set, err := request.NamespaceLabels()
	return err == nil && (set == nil || r.namespaces.Matches(set)), err
}

// matches does not look at the version.
func (r Rule) matches(request *Request, resource Resource) bool {
	namesResource := func(entry string) bool {
		plural, part, _ := strings.Cut(entry, "/")
		return (plural == "*" || plural == resource.Resource) && (part == "*" || part == request.SubResource)
	}
	isOtherScope := r.Scope == "Cluster" && request.Namespace != "" || r.Scope == "Namespaced" && request.Namespace == ""
	return has(r.APIGroups, resource.Group) && has(r.Operations, request.Operation) && !isOtherScope &&
		slices.ContainsFunc(r.Resources, namesResource) &&
		(len(r.ResourceNames) == 0 || slices.Contains(r.ResourceNames, request.Name))
}

func has(list []string, wanted string) bool {
	return slices.Contains(list, wanted) || slices.Contains(list, "*")
}
