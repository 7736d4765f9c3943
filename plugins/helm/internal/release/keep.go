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

// keepUnrendered keeps those of the children outside the sequence that must not be pruned.
func (r *release) keepUnrendered(sequence *sequence, output *render.Output) {
	isHook := map[object.Key]bool{}
	for _, hook := range output.Hooks {
		isHook[hook.Key(r.namespace)] = true
	}
	lookedUp := map[object.Key]bool{}
	for _, observed := range r.request.Children {
		key := object.KeyOf(observed.Ref, r.namespace)
		switch {
		case sequence.children[key] != nil:
		case isHook[key] || isLastingHook(observed):
			// It belongs to another event, so its state says nothing about this revision.
			sequence.response.Keep(observed).Ready = new(true)
		case r.lookedUp[key] || groupServedBy(key) != "":
			lookedUp[key] = true
		}
	}

	// A child that the chart renders only while `lookup` does not find it, or while .Capabilities lacks
	// the API that it brings, would otherwise come and go.
	for _, key := range r.renderedWithout(lookedUp) {
		sequence.response.Keep(r.observed[key])
	}
}

// isLastingHook reports whether Helm would leave the child alone once the chart has stopped rendering
// it, as it does a password that is made only at the install.
func isLastingHook(observed *oarlock.Observed) bool {
	live, _ := object.FromJSON(observed.Object())
	isTransient := isJobOrPod(live) || strings.Contains(live.Annotation("helm.sh/hook-delete-policy"), "hook-succeeded")
	return live.Annotation("helm.sh/hook") != "" && !isTransient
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
	for _, observed := range r.request.Children {
		// If the chart cannot do without them, they stay too.
		if key := object.KeyOf(observed.Ref, r.namespace); objects[key] && (err != nil || rendered[key] != nil) {
			keys = append(keys, key)
		}
	}
	return keys
}
