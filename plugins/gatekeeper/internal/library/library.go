// Package library is the policy that the packed files make.
package library

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"oarlock.dev/plugins/gatekeeper/internal/constraint"
	"oarlock.dev/plugins/gatekeeper/internal/inventory"
	"oarlock.dev/plugins/gatekeeper/internal/template"
	"oarlock.dev/plugins/internal/document"
	"oarlock.dev/sdk"
)

// A Library is templates and their constraints, compiled.
type Library struct {
	constraints []*constraint.Constraint
	// synced are the kinds that any template may find in the inventory. So are the granted ones, which the
	// settings name, and whose versions come first.
	synced  []inventory.Kind
	granted []inventory.Kind
	// inventories has the kinds that each template does find there, and read has all of those.
	inventories map[*template.Template][]inventory.Kind
	read        []inventory.Kind
	// excluded are the namespaces that each of Gatekeeper's processes leaves out.
	excluded map[string][]constraint.Glob
	settings oarlock.Description
}

// Load reports the faults of all files together. Objects that are not Gatekeeper's are passed over.
func (l *Library) Load(files document.Files) error {
	l.inventories = map[*template.Template][]inventory.Kind{}
	l.excluded = map[string][]constraint.Glob{}
	isRule := func(source *document.Document) bool {
		return source.Group == constraintsGroup || source.Kind == "ConstraintTemplate"
	}
	pack, err := document.ReadPack(files, isRule)
	faults := []error{err}
	l.useSettings(pack.Settings)

	templates := map[string]*template.Template{}
	var constraints, others []*document.Document
	for _, source := range pack.Documents {
		switch {
		case source.Group == constraintsGroup:
			constraints = append(constraints, source)
		case source.Kind == "ConstraintTemplate":
			faults = append(faults, addTemplate(templates, source))
		default:
			others = append(others, source)
		}
	}
	for _, source := range others {
		faults = append(faults, cmp.Or(refuseStrayRule(source, templates), l.addOther(source)))
	}
	if err := errors.Join(faults...); err != nil {
		return err
	}

	places := map[string]string{}
	for _, source := range constraints {
		key := source.Kind + " " + source.Name
		if place, isKnown := places[key]; isKnown {
			faults = append(faults, source.Fault(nil, "it is also at %s", place))
		}
		places[key] = fmt.Sprintf("%s:%d", source.File, source.Line())
		faults = append(faults, l.addConstraint(source, templates[source.Kind]))
	}
	if len(constraints) == 0 {
		return errors.New("it has no Constraint; add templates and constraints with `oarlock pack gatekeeper.wasm FOLDER -o FILE`")
	}
	if err := errors.Join(faults...); err != nil {
		return err
	}
	l.nameRules()
	return nil
}

// nameRules puts the kind in front where constraints have one name, so that an exception waives only one of them.
func (l *Library) nameRules() {
	counts := map[string]int{}
	for _, each := range l.constraints {
		counts[each.Name]++
	}
	for _, each := range l.constraints {
		if counts[each.Name] > 1 {
			each.Name = each.Template.Kind + "/" + each.Name
		}
	}
}

func addTemplate(templates map[string]*template.Template, source *document.Document) error {
	if source.Group != "templates.gatekeeper.sh" {
		return source.Fault([]string{"apiVersion"}, "its apiVersion must be templates.gatekeeper.sh/v1")
	}
	compiled, err := template.Compile(source)
	if err != nil {
		return err
	}
	if other := templates[compiled.Kind]; other != nil {
		return source.Fault(nil, "%s:%d also defines %s", other.Source.File, other.Source.Line(), compiled.Kind)
	}
	templates[compiled.Kind] = compiled
	return nil
}

func (l *Library) addConstraint(source *document.Document, template *template.Template) error {
	if template == nil {
		return source.Fault([]string{"kind"}, "no ConstraintTemplate here defines its kind")
	}
	if err := l.addInventory(template); err != nil {
		return err
	}
	added, err := constraint.New(source, template)
	l.constraints = append(l.constraints, added)
	return err
}

func (l *Library) useSettings(settings oarlock.Description) {
	l.settings = settings
	for _, rule := range l.settings.Reads {
		group, version := path.Split(rule.APIVersion)
		l.granted = inventory.AddStablest(l.granted, inventory.Kind{Group: strings.TrimSuffix(group, "/"), Version: version, Kind: rule.Kind})
	}
}

// addOther takes what a Config or a SyncSet says, and refuses the rest of Gatekeeper's kinds.
func (l *Library) addOther(source *document.Document) error {
	switch source.Group {
	case "config.gatekeeper.sh", "syncset.gatekeeper.sh":
	case "test.gatekeeper.sh":
		return nil
	default:
		if strings.HasSuffix(source.Group, "gatekeeper.sh") {
			return source.Fault([]string{"kind"}, "only ConstraintTemplates, Constraints, Configs and SyncSets are honoured, and not %s", source.Group)
		}
		return nil
	}

	var parsed struct {
		Spec struct {
			GVKs  []inventory.Kind
			Sync  struct{ SyncOnly []inventory.Kind }
			Match []struct {
				Processes          []string
				ExcludedNamespaces []constraint.Glob
			}
		}
	}
	if err := source.Decode(&parsed); err != nil {
		return err
	}
	for _, kind := range slices.Concat(parsed.Spec.GVKs, parsed.Spec.Sync.SyncOnly) {
		l.synced = inventory.AddStablest(l.synced, kind)
	}

	for _, entry := range parsed.Spec.Match {
		for _, process := range entry.Processes {
			l.excluded[process] = append(l.excluded[process], entry.ExcludedNamespaces...)
		}
	}
	return nil
}

// judges says whether a template is for requests of this operation.
func (l *Library) judges(template *template.Template, operation string) bool {
	if len(template.Operations) > 0 {
		return slices.Contains(template.Operations, operation)
	}
	if operation == "CREATE" || operation == "UPDATE" {
		return true
	}
	// If another template asks for deletes, this one must not begin to deny them too. Otherwise the
	// request comes from a match that was widened by hand, as Gatekeeper's webhook can be.
	asksForIt := func(other *constraint.Constraint) bool { return slices.Contains(other.Template.Operations, operation) }
	return !slices.ContainsFunc(l.constraints, asksForIt)
}

// excludes says whether the process, which is webhook, audit or sync, leaves out a namespace.
func (l *Library) excludes(process, namespace string) bool {
	globs := slices.Concat(l.excluded[process], l.excluded["*"])
	return namespace != "" && constraint.AnyMatches(globs, namespace)
}
