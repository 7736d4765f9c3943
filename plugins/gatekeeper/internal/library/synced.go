package library

import (
	"slices"

	"oarlock.dev/plugins/gatekeeper/internal/inventory"
	"oarlock.dev/plugins/gatekeeper/internal/template"
)

// addInventory works out which kinds a template finds in data.inventory. They are those that its Rego
// can reach, among the kinds that its annotation or the library asks to have synced.
func (l *Library) addInventory(template *template.Template) error {
	if _, isKnown := l.inventories[template]; isKnown {
		return nil
	}
	var reached []inventory.Kind
	// A version that the library names comes before the one in the template's annotation.
	for _, kind := range slices.Concat(l.granted, l.synced, template.Synced) {
		canReach := template.ReadsAnyKind || slices.Contains(template.NamedKinds, kind.Kind)
		if canReach && !slices.ContainsFunc(reached, kind.IsSame) {
			reached = append(reached, kind)
		}
	}
	l.inventories[template] = reached

	const remedy = "add a SyncSet, or the annotation " + inventory.Annotation
	if template.ReadsAnyKind && len(reached) == 0 {
		return template.Source.Fault(nil, "it reads data.inventory, but no kind is synced; %s", remedy)
	}
	for _, name := range template.NamedKinds {
		if !slices.ContainsFunc(reached, func(kind inventory.Kind) bool { return kind.Kind == name }) {
			return template.Source.Fault(nil, "it reads %s from data.inventory, but that is not synced; %s", name, remedy)
		}
	}

	for _, kind := range reached {
		index := slices.IndexFunc(l.read, kind.IsSame)
		if index < 0 {
			l.read = append(l.read, kind)
		} else if other := l.read[index]; other != kind {
			const cause = "it reads %s in %s and another template in %s, but a policy reads one version; choose it in a SyncSet"
			return template.Source.Fault(nil, cause, kind.Kind, kind.Version, other.Version)
		}
	}
	return nil
}
