package release

import (
	"errors"
	"slices"

	"oarlock.dev/plugins/helm/internal/object"
	"oarlock.dev/plugins/helm/internal/render"
	"oarlock.dev/plugins/helm/internal/values"
	"oarlock.dev/sdk"
)

// Finalize does what `helm uninstall` does: the pre-delete hooks run, the objects go, and then the
// post-delete hooks run. When it is done, the host removes what is left and is not retained.
func Finalize(request *oarlock.LazyRequest[Parent], response *oarlock.Response) (bool, error) {
	r, err := open(request)
	if err != nil {
		return false, err
	}
	a := r.newAnswer(response)
	r.restoreStatus()
	hooks, err := a.installedHooks()
	if err != nil {
		return false, err
	}
	// The host drops the children of an answer that is done.
	if a.retainWhatIsKept() {
		return false, nil
	}

	if !r.status.Stage.isOfDeletion() {
		if a.awaitsEarlierHook(event{}) {
			return false, nil
		}
		if hasDeleteHooks(hooks) {
			a.announceDeletion(hooks)
			return false, nil
		}
		r.status.Operation = Operation{Stage: stageDeleted}
	}

	stage := r.status.Stage
	before, after := r.events(hooks)
	switch {
	case stage == stagePreDeleteHooks:
		if a.runHooks(before) {
			r.status.HasRunPreDelete = true
			r.status.enter(stageDeleting)
		}
	case stage == stageDeleting && slices.ContainsFunc(a.children, isSpentHook):
		// The pre-delete hooks go before the objects do.
	case stage == stageDeleting && len(after.hooks) > 0:
		if !a.deleteObjects() {
			r.status.enter(stagePostDeleteHooks)
		}
	case stage == stagePostDeleteHooks:
		if a.runHooks(after) {
			r.status.enter(stageDeleted)
		}
	default:
		a.deleteLastHooks(hooks)
		return true, nil
	}
	a.tidyHooks(nil)
	return false, nil
}

func (a *answer) announceDeletion(hooks []render.Hook) {
	a.status.Operation = Operation{Stage: stagePreDeleteHooks}
	if a.status.HasRunPreDelete {
		a.status.Stage = stageDeleting
	}
	a.chooseAttempt(hooks)
}

// installedHooks returns the hooks as the applied revision has rendered them. So values that no longer render, or that
// have come from a Secret which is gone, cannot hold a deletion up.
func (a *answer) installedHooks() ([]render.Hook, error) {
	hooks, isRecorded, err := a.recordedHooks()
	if err != nil || !a.status.HasDeleteHooks {
		return hooks, err
	}
	// With a record, the inputs are needed only for the number of retries.
	err = a.readInputs()
	if isRecorded {
		return hooks, nil
	}
	// The deletion of a namespace takes the record and the sources, and nobody can make them again there.
	if failure, isFailure := errors.AsType[*oarlock.Failure](err); isFailure && failure.Reason == values.NotFound {
		message := "the delete hooks cannot run, since both their record and their values are gone: " + failure.Message
		a.response.Events = append(a.response.Events, oarlock.Event{Warning: true, Reason: "HooksSkipped", Message: message})
		return nil, nil
	}
	if err != nil {
		return nil, err
	}

	// Some charts refuse an upgrade once their Secrets are gone.
	renderer := a.renderer()
	renderer.Options.Release.IsUpgrade = false
	renderer.Options.IsLenient = true
	state, output, err := a.render(renderer)
	if err != nil {
		return nil, err
	}
	if err := a.addState(state, false); err != nil {
		return nil, err
	}
	return output.Hooks, nil
}

// retainWhatIsKept retains the children that were annotated to be kept, and reports whether there were any to retain.
func (a *answer) retainWhatIsKept() bool {
	hasRetained := false
	for _, each := range a.children {
		if a.added[each.key] == nil && each.isKept() && !each.isRetained() && !each.isTerminating() {
			a.keep(each).Retain = true
			hasRetained = true
		}
	}
	return hasRetained
}

// deleteObjects deletes the children that Helm would delete, and reports whether any is still there. The containers
// are left to the host, which knows whether they hold something that must stay.
func (a *answer) deleteObjects() bool {
	var objects, operated []*child
	for _, each := range a.children {
		isOwn := each.key == a.stateKey() || each.key == a.recordKey()
		if isOwn || isContainer(each.key) || each.isRetained() || each.isHook() {
			continue
		}
		objects = append(objects, each)
		if !object.IsBuiltIn(each.key.Group, each.key.Kind) && each.awaitsOperator() {
			operated = append(operated, each)
		}
	}
	// The operator that must remove a finalizer may be among the other objects.
	if len(operated) > 0 {
		objects = operated
	}
	for _, each := range objects {
		a.delete(each)
	}
	if len(objects) > 0 {
		a.report(oarlock.Condition{Type: "Reconciling", Reason: "Deleting", Message: "waiting for " + objects[0].key.String() + " to go"})
	}
	return len(objects) > 0
}

// deleteLastHooks deletes the hooks that would not last under Helm, or that would keep an object from going.
func (a *answer) deleteLastHooks(all []render.Hook) {
	manifests := map[object.Key]object.Object{}
	for _, each := range all {
		manifests[each.Key(a.namespace)] = each.Object
	}
	isGoing := func(key object.Key) bool { return a.observed[key] != nil && !a.observed[key].isRetained() }
	for _, each := range a.children {
		if !each.isHook() || a.added[each.key] != nil {
			continue
		}
		namespace := object.Key{Kind: "Namespace", Namespace: a.namespace, Name: each.Namespace}
		goesWithNamespace := isGoing(namespace) && !each.isKept()
		holdsUpClaim := isJobOrPod(each.key) && slices.ContainsFunc(each.claims(), isGoing)
		if isSpent(each) || hasTimeToLive(manifests[each.key]) || goesWithNamespace || holdsUpClaim {
			a.delete(each)
		}
	}
}
