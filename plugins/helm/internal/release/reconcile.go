package release

import (
	"slices"

	helmrelease "helm.sh/helm/v4/pkg/release/v1"
	"oarlock.dev/plugins/helm/internal/generated"
	"oarlock.dev/plugins/helm/internal/render"
	"oarlock.dev/sdk"
)

// Reconcile does what `helm upgrade --install` does, each time that anything changes.
func Reconcile(request *oarlock.Request[Parent], response *oarlock.Response) error {
	r, err := open(request)
	if err != nil {
		return err
	}
	if err := r.advance(); err != nil {
		return err
	}
	settings, err := render.ReadSettings(request.Context)
	if err != nil {
		return err
	}
	if settings.TakeOver && r.status.AppliedRevision == 0 {
		record, err := r.helmRecord()
		if err != nil {
			return err
		}
		if record != nil {
			return r.takeOver(record, response)
		}
	}
	// Helm's release was uninstalled during the preview, so this is an install after all.
	if r.status.AppliedRevision == 0 && r.status.HelmRevision > 0 && len(request.Children) == 0 {
		r.status.Revision = 1
		r.status.HelmRevision = 0
	}

	state, output, err := r.render(r.renderer())
	if err != nil {
		return err
	}
	if settings.TakeOver {
		if err := r.refuseForeign(output.All(), nil); err != nil {
			return err
		}
	}
	isApplied, err := r.answer(response, state, output)
	r.report(response, output, isApplied)
	return err
}

func (r *release) report(response *oarlock.Response, output *render.Output, isApplied bool) {
	if isApplied {
		r.status.AppliedRevision = r.status.Revision
	}
	r.status.Chart = output.Chart
	r.status.HasDeleteHooks = r.status.AppliedRevision > 0 && hasDeleteHooks(output)
	response.Status = r.status
}

// events returns those whose hooks belong to the current revision.
func (r *release) events() (before, after helmrelease.HookEvent) {
	switch r.status.Revision {
	case r.status.HelmRevision:
		return "", ""
	case 1:
		return helmrelease.HookPreInstall, helmrelease.HookPostInstall
	default:
		return helmrelease.HookPreUpgrade, helmrelease.HookPostUpgrade
	}
}

// answer adds the release's children, and reports whether they all exist and every hook has started.
func (r *release) answer(response *oarlock.Response, state *generated.State, output *render.Output) (bool, error) {
	sequence := r.newSequence(response)
	if err := sequence.addState(state); err != nil {
		return false, err
	}

	// Helm applies the later of two objects with one name, also over a hook.
	objects := r.byKey(output.Objects)
	before, after := r.events()
	for _, hook := range hooksOf(output, before) {
		if manifest := objects[hook.Key(r.namespace)]; manifest != nil {
			sequence.addObject(manifest)
		} else {
			sequence.addHook(hook, r.runOfRevision())
		}
	}
	isApplied := true
	for _, manifest := range output.Objects {
		child := sequence.addObject(objects[manifest.Key(r.namespace)])
		isApplied = isApplied && (child.Once || r.observedAs(manifest) != nil)
	}

	lastHooks := slices.DeleteFunc(hooksOf(output, after), sequence.has)
	if len(lastHooks) > 0 && r.status.AppliedRevision != r.status.Revision {
		if !r.hasStarted(lastHooks[len(lastHooks)-1], r.runOfRevision()) {
			isApplied = false
			sequence.awaitWrites()
		}
	}
	for _, hook := range lastHooks {
		sequence.addHook(hook, r.runOfRevision())
	}

	r.keepUnrendered(sequence, output)
	return isApplied, nil
}
