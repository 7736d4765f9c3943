package release

import (
	"maps"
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
		case r.lookedUp[key]:
			lookedUp[key] = true
		}
	}

	// A child that the chart renders only while `lookup` does not find it would otherwise come and go.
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

// renderedWithout returns those of the objects that the chart renders if `lookup` finds none of them.
func (r *release) renderedWithout(objects map[object.Key]bool) []object.Key {
	if len(objects) == 0 {
		return nil
	}
	options := r.renderer().Options
	options.IsLenient = true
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
