package patch

import (
	"fmt"
	"regexp"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"oarlock.dev/plugins/helm/internal/object"
	"sigs.k8s.io/kustomize/kyaml/resid"
)

// A Target selects the objects that meet all of its conditions. The first five are regular
// expressions for the whole text.
type Target struct {
	Group              string `json:"group,omitempty"`
	Version            string `json:"version,omitempty"`
	Kind               string `json:"kind,omitempty"`
	Name               string `json:"name,omitempty"`
	Namespace          string `json:"namespace,omitempty"`
	LabelSelector      string `json:"labelSelector,omitempty"`
	AnnotationSelector string `json:"annotationSelector,omitempty"`
}

// chooser returns the `choose` of an edit. To match nothing is no error.
func (t *Target) chooser() (func([]*subject) ([]*subject, error), error) {
	var conditions []func(*subject) bool
	for _, part := range []struct {
		field, pattern string
		of             func(resid.ResId) string
		// hasHistory is set if what the chart rendered still matches after a patch has changed it.
		hasHistory bool
	}{
		{"group", t.Group, func(id resid.ResId) string { return id.Group }, false},
		{"version", t.Version, func(id resid.ResId) string { return id.Version }, false},
		{"kind", t.Kind, func(id resid.ResId) string { return id.Kind }, false},
		{"name", t.Name, func(id resid.ResId) string { return id.Name }, true},
		{"namespace", t.Namespace, resid.ResId.EffectiveNamespace, true},
	} {
		if part.pattern == "" {
			continue
		}
		pattern, err := regexp.Compile("^(?:" + part.pattern + ")$")
		if err != nil {
			return nil, fmt.Errorf("target.%s: %w", part.field, err)
		}
		conditions = append(conditions, func(s *subject) bool {
			return pattern.MatchString(part.of(s.ids[len(s.ids)-1])) || (part.hasHistory && pattern.MatchString(part.of(s.ids[0])))
		})
	}
	for _, part := range []struct{ field, selector, of string }{
		{"labelSelector", t.LabelSelector, "labels"},
		{"annotationSelector", t.AnnotationSelector, "annotations"},
	} {
		selector, err := labels.Parse(part.selector)
		if err != nil {
			return nil, fmt.Errorf("target.%s: %w", part.field, err)
		}
		conditions = append(conditions, func(s *subject) bool { return selector.Matches(metadataSet(s.object, part.of)) })
	}

	return func(all []*subject) ([]*subject, error) {
		chosen := slices.Clone(all)
		for _, holds := range conditions {
			chosen = slices.DeleteFunc(chosen, func(s *subject) bool { return !holds(s) })
		}
		return chosen, nil
	}, nil
}

// metadataSet returns an object's labels or annotations.
func metadataSet(manifest object.Object, name string) labels.Set {
	set := labels.Set{}
	fields, _ := manifest.At("metadata", name).(map[string]any)
	for key, value := range fields {
		set[key] = fmt.Sprint(value)
	}
	return set
}

// named returns the `choose` of an edit for the object that has, or has had, this identity. A hook may
// have that of another object, and both are then chosen.
func named(id resid.ResId) func([]*subject) ([]*subject, error) {
	return func(all []*subject) ([]*subject, error) {
		chosen := slices.DeleteFunc(slices.Clone(all), func(s *subject) bool { return !slices.ContainsFunc(s.ids, id.Equals) })
		if len(chosen) > 0 {
			return chosen, nil
		}
		for _, other := range all {
			if ref := other.object.Ref(); ref.Kind == id.Kind && ref.Name == id.Name {
				return nil, fmt.Errorf("the chart renders the %s %s with the apiVersion %q and the namespace %q; the patch must have the same, or a target",
					ref.Kind, ref.Name, ref.APIVersion, ref.Namespace)
			}
		}
		return nil, fmt.Errorf("the chart renders no %s %s, other than as a test", id.Kind, id.Name)
	}
}
