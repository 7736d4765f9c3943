package release

import (
	"maps"
	"slices"
	"strings"

	"oarlock.dev/plugins/helm/internal/generated"
	"oarlock.dev/plugins/helm/internal/object"
	"oarlock.dev/plugins/helm/internal/render"
	"oarlock.dev/sdk"
)

// keepUnrendered keeps those of the children outside the answer that must not be pruned.
func (a *answer) keepUnrendered(output *render.Output) {
	isHook := map[object.Key]bool{}
	for _, hook := range output.Hooks {
		isHook[hook.Key(a.namespace)] = true
	}
	lookedUp := map[object.Key]bool{}
	for _, each := range a.children {
		switch key := each.key; {
		case a.added[key] != nil || slices.Contains(a.response.Deletes, each.Ref) || each.isRetained():
		case isHook[key] || each.isHook() || each.isKept():
			// Helm leaves it alone from now on, so its state says nothing about the release.
			kept := a.keep(each)
			kept.Retain = true
			kept.Ready = new(true)
		case a.lookedUp[key] || groupServedBy(key) != "":
			lookedUp[key] = true
		}
	}

	// A child that the chart renders only while `lookup` does not find it, or while .Capabilities lacks
	// the API that it brings, would otherwise come and go.
	for _, key := range a.renderedWithout(lookedUp) {
		a.keep(a.observed[key])
	}
}

// groupServedBy returns the API group that a CRD or an APIService adds to the cluster, or "" for any
// other object.
func groupServedBy(key object.Key) string {
	if key.Kind != "CustomResourceDefinition" && key.Kind != "APIService" {
		return ""
	}
	_, group, _ := strings.Cut(key.Name, ".")
	return group
}

// withoutAPIsOf returns the cluster as it would be without these objects.
func withoutAPIsOf(objects map[object.Key]bool, cluster *oarlock.ClusterInfo) *oarlock.ClusterInfo {
	if cluster == nil {
		return nil
	}
	without := *cluster
	without.APIVersions = slices.Clone(cluster.APIVersions)
	for key := range objects {
		isServedByIt := func(entry string) bool { return strings.HasPrefix(entry, groupServedBy(key)+"/") }
		without.APIVersions = slices.DeleteFunc(without.APIVersions, isServedByIt)
	}
	return &without
}

// renderedWithout returns those of the objects that the chart renders if none of them exists.
func (r *release) renderedWithout(objects map[object.Key]bool) []object.Key {
	if len(objects) == 0 {
		return nil
	}
	options := r.renderer().Options
	options.IsLenient = true
	options.Cluster = withoutAPIsOf(objects, options.Cluster)
	maps.Copy(options.Functions, generated.Placeholders())
	r.hidden = objects
	output, err := r.chart.Render(options)
	r.hidden = nil

	var rendered map[object.Key]object.Object
	if err == nil {
		rendered = r.byKey(output.All())
	}
	var keys []object.Key
	for _, each := range r.children {
		// If the chart cannot do without them, they stay too.
		if objects[each.key] && (err != nil || rendered[each.key] != nil) {
			keys = append(keys, each.key)
		}
	}
	return keys
}
