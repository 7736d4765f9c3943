package release

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"oarlock.dev/plugins/helm/internal/generated"
	"oarlock.dev/plugins/helm/internal/object"
	"oarlock.dev/plugins/helm/internal/render"
	"oarlock.dev/sdk"
)

// TakeOverAnnotation on a parent lets it take over the release of Helm's that has its name.
const TakeOverAnnotation = "charts.oarlock.dev/take-over"

// helmRelease is what Helm has made of a release.
type helmRelease struct {
	// recorded has the manifests that Helm has applied, and hooks those of its hooks.
	recorded map[object.Key]object.Object
	hooks    map[object.Key]object.Object
	// live has those of both that exist.
	live map[object.Key]object.Object
}

// takeOver answers in place of an install while Helm has a release of the parent's name. It reports a
// preview until the parent is annotated. Then it adopts the objects, and last retires Helm's record.
func (r *release) takeOver(record *record, response *oarlock.Response) error {
	helm, err := r.readHelmRelease(record)
	if err != nil {
		return err
	}
	r.status.Revision = record.revision
	r.status.HelmRevision = record.revision
	state, output, err := r.renderOver(helm)
	if err != nil {
		return err
	}
	if err := r.refuseForeign(output.Objects, helm.recorded); err != nil {
		return err
	}

	if r.request.Parent.Metadata.Annotations[TakeOverAnnotation] != "true" && record.status() != statusUninstalled {
		r.status.Preview, err = r.preview(helm, output.Objects)
		r.reportPreview(response)
		r.report(response, output, false)
		return err
	}

	isAdopted, err := r.answer(response, state, output)
	if err != nil {
		return err
	}
	isAdopted = r.adoptHooks(response, helm, output) && isAdopted
	isRetired := record.status() == statusUninstalled
	if isAdopted && !isRetired {
		secret, err := record.uninstalled(fmt.Sprintf("Taken over by the %s %s", r.request.Parent.Kind, r.name))
		if err != nil {
			return err
		}
		// Being retained, it stays when later answers leave it out.
		response.Add(secret).Retain = true
	}
	if !isRetired {
		waiting := oarlock.Condition{Type: "Ready", Status: oarlock.ConditionFalse, Reason: "TakingOver"}
		response.Conditions = append(response.Conditions, waiting)
	}
	r.report(response, output, isAdopted && isRetired)
	return nil
}

func (r *release) readHelmRelease(record *record) (*helmRelease, error) {
	objects, hooks, err := record.manifests()
	if err != nil {
		return nil, err
	}
	helm := &helmRelease{recorded: r.byKey(objects), hooks: r.byKey(hooks), live: map[object.Key]object.Object{}}
	for _, manifest := range slices.Concat(objects, hooks) {
		// What the grant does not cover is not taken over, and the preview says that it stays behind.
		if live, err := r.readLive(manifest); live != nil && err == nil {
			helm.live[manifest.Key(r.namespace)] = live
		}
	}
	return helm, nil
}

func (r *release) byKey(objects []object.Object) map[object.Key]object.Object {
	all := map[object.Key]object.Object{}
	for _, each := range objects {
		all[each.Key(r.namespace)] = each
	}
	return all
}

// readLive returns nil if the object does not exist.
func (r *release) readLive(manifest object.Object) (object.Object, error) {
	var data json.RawMessage
	if exists, err := r.request.Get(manifest.Ref(), &data); !exists {
		return nil, err
	}
	return object.FromJSON(data)
}

// renderOver renders with the generated values of Helm's release.
func (r *release) renderOver(helm *helmRelease) (*generated.State, *render.Output, error) {
	state, err := r.storedState()
	if err != nil {
		return nil, nil, err
	}
	// A state from before the takeover was allowed has values of its own, which must not be used.
	if state != nil && state.IsTakenOver {
		output, err := r.renderer().Render(state)
		return state, output, r.renderFailure(err)
	}

	existing := map[object.Key]object.Object{}
	for _, source := range []map[object.Key]object.Object{helm.hooks, helm.recorded, helm.live} {
		maps.Copy(existing, source)
	}
	state, output, err := r.renderer().Recover(slices.Collect(maps.Values(existing)))
	if err != nil {
		return nil, nil, r.renderFailure(err)
	}
	state.IsTakenOver = true
	return state, output, nil
}

// refuseForeign fails if an object exists and belongs neither to this parent nor to Helm's release
// of its name. The grant lets the host adopt any, and another release's would be stolen.
func (r *release) refuseForeign(manifests []object.Object, recorded map[object.Key]object.Object) error {
	for _, manifest := range manifests {
		if r.observedAs(manifest) != nil {
			continue
		}
		// If it cannot be read it cannot be written either, and the host says so.
		live, _ := r.readLive(manifest)
		isOfThisRelease := live.Annotation("meta.helm.sh/release-name") == r.name &&
			live.Annotation("meta.helm.sh/release-namespace") == r.namespace
		if recorded[manifest.Key(r.namespace)] != nil && (isOfThisRelease || live.Annotation("meta.helm.sh/release-name") == "") {
			continue
		}
		// Helm replaces a hook's object whoever has made it, and leaves no mark of the release on it.
		isHook := live.Annotation("helm.sh/hook") != "" && live.Annotation("oarlock.dev/parent") == ""
		isAllowed := r.request.Parent.Metadata.Annotations[TakeOverAnnotation] == "true"
		if live != nil && !(isAllowed && (isOfThisRelease || isHook)) {
			return oarlock.Stalled("NameTaken", "%s exists, and is not part of a running release %s", manifest.Key(r.namespace), r.name)
		}
	}
	return nil
}

// adoptHooks adopts what Helm's hooks have left, unchanged, and reports whether that is done.
func (r *release) adoptHooks(response *oarlock.Response, helm *helmRelease, output *render.Output) bool {
	isDone := true
	seen := r.byKey(output.Objects)
	for _, hook := range output.Hooks {
		key := hook.Key(r.namespace)
		if helm.live[key] != nil && seen[key] == nil && r.observed[key] == nil {
			child := response.Add(asItIs(helm.live[key]))
			child.Once = isJobOrPod(hook.Object)
			// Only a child that the host has written can be run again when its content changes.
			child.CreateOnly = !child.Once
			child.Retain = isKept(hook.Object)
			seen[key] = hook.Object
			isDone = false
		}
	}
	return isDone
}

// asItIs returns a manifest that changes nothing in a live object.
func asItIs(live object.Object) object.Object {
	manifest := maps.Clone(live)
	metadata := map[string]any{}
	for _, name := range []string{"name", "namespace", "labels", "annotations"} {
		metadata[name] = live.At("metadata", name)
	}
	manifest["metadata"] = metadata
	return manifest
}
