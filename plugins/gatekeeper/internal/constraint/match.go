package constraint

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"oarlock.dev/plugins/internal/document"
)

var matchPath = []string{"spec", "match"}

// A Match is a Constraint's spec.match. An object must meet every part that is set.
type Match struct {
	Kinds              []Kinds
	Scope              string
	Namespaces         []Glob
	ExcludedNamespaces []Glob
	LabelSelector      *Selector
	NamespaceSelector  *Selector
	Name               Glob
	Source             string
}

// Kinds match every one of their kinds in every one of their groups. An empty list is like "*".
type Kinds struct {
	APIGroups []string
	Kinds     []string
}

var (
	notAGroup = regexp.MustCompile(`^(core|v\d+|.*/.*)$`)
	notAKind  = regexp.MustCompile(`^([a-z].*|(Pod|Service|Deployment|StatefulSet|DaemonSet|Job|CronJob|Namespace|Secret|ConfigMap)s|Ingresses)$`)
)

// slip says why no object can have one of these kinds, or returns "" if one can.
func (k Kinds) slip() string {
	areAll := func(pattern *regexp.Regexp, list []string) bool {
		return len(list) > 0 && !slices.ContainsFunc(list, func(each string) bool { return !pattern.MatchString(each) })
	}
	switch {
	case areAll(notAGroup, k.APIGroups):
		return fmt.Sprintf(`%q is no API group; a group has no version, and the core group is ""`, k.APIGroups[0])
	case areAll(notAKind, k.Kinds):
		return fmt.Sprintf("%q is no kind; a kind is singular and starts with a capital, as Pod does", k.Kinds[0])
	}
	return ""
}

// Have says whether a kind is among them.
func (k Kinds) Have(group, kind string) bool {
	return isListed(k.APIGroups, group) && isListed(k.Kinds, kind)
}

// An Object has what a match looks at.
type Object struct {
	Group        string
	Kind         string
	Namespace    string
	Name         string
	GenerateName string
	Labels       map[string]string
}

// IsNamespace says whether the object is itself a Namespace.
func (o *Object) IsNamespace() bool {
	return o.Group == "" && o.Kind == "Namespace"
}

// EffectiveNamespace is the object's namespace, or its own name if it is a Namespace.
func (o *Object) EffectiveNamespace() string {
	if o.IsNamespace() {
		return o.Name
	}
	return o.Namespace
}

func (m *Match) check(source *document.Document) error {
	if !slices.Contains([]string{"", "*", "Cluster", "Namespaced"}, m.Scope) {
		return source.Fault(document.Below(matchPath, "scope"), "the scope %q is not *, Cluster or Namespaced", m.Scope)
	}
	if !slices.Contains([]string{"", "All", "Original"}, m.Source) {
		return source.Fault(document.Below(matchPath, "source"), "the source %q matches nothing here, since workloads are not expanded", m.Source)
	}
	for field, selector := range map[string]*Selector{"labelSelector": m.LabelSelector, "namespaceSelector": m.NamespaceSelector} {
		if err := selector.check(); err != nil {
			return source.Fault(document.Below(matchPath, field), "%v", err)
		}
	}
	globs := map[string][]Glob{"namespaces": m.Namespaces, "excludedNamespaces": m.ExcludedNamespaces, "name": {m.Name}}
	for field, list := range globs {
		for _, glob := range list {
			if strings.Contains(strings.Trim(string(glob), "*"), "*") {
				return source.Fault(document.Below(matchPath, field), "%q may have a * only at its start or its end", glob)
			}
		}
	}
	return nil
}

// Holds checks every part but the NamespaceSelector, which may take a read.
func (m *Match) Holds(object *Object) bool {
	hasKind := func(kinds Kinds) bool { return kinds.Have(object.Group, object.Kind) }
	if len(m.Kinds) > 0 && !slices.ContainsFunc(m.Kinds, hasKind) {
		return false
	}

	isNamespaced := object.Namespace != "" && !object.IsNamespace()
	if (m.Scope == "Cluster" && isNamespaced) || (m.Scope == "Namespaced" && !isNamespaced) {
		return false
	}
	if namespace := object.EffectiveNamespace(); namespace != "" {
		if (len(m.Namespaces) > 0 && !AnyMatches(m.Namespaces, namespace)) || AnyMatches(m.ExcludedNamespaces, namespace) {
			return false
		}
	}

	// A generated name is not known yet, so only a glob with an open end can match it.
	byPrefix := object.GenerateName != "" && strings.HasSuffix(string(m.Name), "*") && m.Name.Matches(object.GenerateName)
	if m.Name != "" && !m.Name.Matches(object.Name) && !byPrefix {
		return false
	}
	return m.LabelSelector.Matches(object.Labels)
}

func isListed(list []string, value string) bool {
	return len(list) == 0 || slices.Contains(list, "*") || slices.Contains(list, value)
}

// A Glob is a name that may have a * at its start, at its end, or at both.
type Glob string

// Matches says whether the name fits.
func (g Glob) Matches(name string) bool {
	text, hasOpenStart := strings.CutPrefix(string(g), "*")
	text, hasOpenEnd := strings.CutSuffix(text, "*")
	switch {
	case hasOpenStart && hasOpenEnd:
		return strings.Contains(name, text)
	case hasOpenStart:
		return strings.HasSuffix(name, text)
	case hasOpenEnd:
		return strings.HasPrefix(name, text)
	default:
		return name == text
	}
}

// AnyMatches says whether the name fits one of the globs.
func AnyMatches(globs []Glob, name string) bool {
	return slices.ContainsFunc(globs, func(glob Glob) bool { return glob.Matches(name) })
}
