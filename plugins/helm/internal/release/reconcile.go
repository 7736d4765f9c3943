package release

import (
	"slices"

	"oarlock.dev/plugins/helm/internal/generated"
	"oarlock.dev/plugins/helm/internal/object"
	"oarlock.dev/plugins/helm/internal/render"
	"oarlock.dev/sdk"
)

// Reconcile does what `helm upgrade --install` or `helm rollback` does, each time that anything changes.
func Reconcile(request *oarlock.LazyRequest[Parent], response *oarlock.Response) error {
	r, err := open(request)
	if err != nil {
		return err
	}
	if err := r.readInputs(); err != nil {
		return err
	}
	a := r.newAnswer(response)
	if !r.isBackWithHelm() {
		r.restoreStatus()
	}
	if r.settings.TakeOver && r.status.AppliedRevision == 0 {
		if isAnswered, err := a.takeOver(); isAnswered || err != nil {
			return err
		}
	}

	last := r.status
	if err := r.advance(); err != nil {
		return err
	}
	state, output, err := r.render(r.renderer())
	if err != nil {
		return err
	}
	r.noteChart(output.Chart)
	if r.settings.TakeOver {
		if err := r.refuseForeign(output.All(), nil); err != nil {
			return err
		}
	}

	// A release that has had hooks keeps its record, since some of them may still be running.
	if len(output.Hooks) > 0 || r.observed[r.recordKey()] != nil || last.Stage != stageNone {
		err = a.addInStages(last, state, output)
	} else {
		err = a.addAtOnce(state, output)
	}
	a.keepUnrendered(output)
	a.spareForFinalize(output)
	return err
}

// addAtOnce is for a release that has no hooks.
func (a *answer) addAtOnce(state *generated.State, output *render.Output) error {
	if err := a.addState(state, false); err != nil {
		return err
	}
	a.addObjects(output.Objects)
	a.status.enter(stageNone)
	if a.areObjectsThere() {
		a.noteApplied(output)
	}
	return nil
}

func (a *answer) noteApplied(output *render.Output) {
	a.status.AppliedRevision = a.status.Revision
	a.status.AppliedChart = output.Chart
	a.status.HasDeleteHooks = hasDeleteHooks(output.Hooks)
}

// spareForFinalize keeps the garbage collector, which a foreground deletion starts at once, from taking what the
// delete hooks need, or an operator that has yet to remove its finalizer from one of the release's objects.
func (a *answer) spareForFinalize(output *render.Output) {
	isOperated := func(each *child) bool {
		return !object.IsBuiltIn(each.key.Group, each.key.Kind) && each.awaitsOperator()
	}
	if a.status.HasDeleteHooks || hasDeleteHooks(output.Hooks) || slices.ContainsFunc(a.children, isOperated) {
		for _, added := range a.response.Children {
			added.NeededByFinalize = true
		}
	}
}
