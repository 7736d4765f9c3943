package render

import (
	"slices"
	"strings"

	helmrelease "helm.sh/helm/v4/pkg/release/v1"
	"oarlock.dev/plugins/helm/internal/object"
	"oarlock.dev/plugins/helm/internal/patch"
	"sigs.k8s.io/yaml"
)

// applyPatches patches the objects and the hooks together, as a post-renderer of Helm 4 does.
func (o *Output) applyPatches(patches []patch.Patch, namespace string) error {
	rendered := o.All()
	patched, err := patch.Apply(patches, rendered, namespace)
	if err != nil {
		return err
	}
	isDeleted := func(each object.Object) bool { return each == nil }
	for index, each := range patched {
		if !isDeleted(each) && sortKeyOf(each) != sortKeyOf(rendered[index]) {
			return o.sortAgain(slices.DeleteFunc(patched, isDeleted))
		}
	}

	hooks := patched[copy(o.Objects, patched):]
	for index, each := range hooks {
		o.Hooks[index].Object = each
	}
	o.Objects = slices.DeleteFunc(o.Objects, isDeleted)
	o.Hooks = slices.DeleteFunc(o.Hooks, func(hook Hook) bool { return isDeleted(hook.Object) })
	return nil
}

// sortKeyOf returns what decides whether an object is a hook, and when its turn is.
func sortKeyOf(manifest object.Object) [4]string {
	return [...]string{
		manifest.Kind(), manifest.Name(),
		manifest.Annotation(helmrelease.HookAnnotation), manifest.Annotation(helmrelease.HookWeightAnnotation),
	}
}

// sortAgain has Helm tell these objects from the hooks among them, and put both in order.
func (o *Output) sortAgain(all []object.Object) error {
	var documents strings.Builder
	for _, each := range all {
		document, err := yaml.Marshal(each)
		if err != nil {
			return err
		}
		documents.WriteString("---\n" + string(document) + "# This line keeps Helm from trimming a block of text.\n")
	}
	sorted, err := parse(map[string]string{"the patched objects": documents.String()})
	if err != nil {
		return err
	}
	o.Objects, o.Hooks = sorted.Objects, sorted.Hooks
	return nil
}
