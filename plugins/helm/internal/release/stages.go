package release

import (
	"slices"
	"time"

	"oarlock.dev/plugins/helm/internal/generated"
	"oarlock.dev/plugins/helm/internal/object"
	"oarlock.dev/plugins/helm/internal/render"
	"oarlock.dev/sdk"
)

// addInStages is for a release that has hooks. last is its status before any new revision was started.
//
// In every stage the answer lists all of the revision's objects, though they may be held back. So the host, which checks
// only the first answer for deletes that no rehearsal has shown, sees all that the revision deletes.
func (a *answer) addInStages(last Status, state *generated.State, output *render.Output) error {
	if err := a.addState(state, true); err != nil {
		return err
	}
	a.addObjects(output.Objects)

	isNew := a.status.Digest != last.Digest
	if !isNew && len(a.parent.Status.Charts) == 0 {
		a.resumeUnstaged(output.Hooks)
	}
	if isNew || (a.status.Stage == stageNone && a.status.AppliedRevision < a.status.Revision) {
		return a.announce(last, output)
	}

	before, after := a.events(output.Hooks)
	switch a.status.Stage {
	case stagePreHooks:
		a.holdObjects()
		if err := a.addRecordLast(output); err != nil || a.awaitsEarlierHook(before) {
			return err
		}
		if a.runHooks(before) {
			a.status.enter(stageApplying)
			a.waitFor("the objects to be written")
		}
	case stageApplying:
		if err := a.apply(output, after); err != nil {
			return err
		}
	default:
		if err := a.keepRecord(output); err != nil {
			return err
		}
		if a.status.Stage == stagePostHooks && !a.awaitsObjects(after, output) && a.runHooks(after) {
			a.status.enter(stageNone)
			a.waitForTidying(after)
		}
		a.addRenewedHooks(state, output)
	}
	a.tidyHooks(output.Hooks)
	return nil
}

// awaitsObjects reports whether the first post- hook must wait for an object to go or to become ready.
func (a *answer) awaitsObjects(after event, output *render.Output) bool {
	if len(after.hooks) == 0 || len(a.status.HooksDone) > 0 || a.status.Failure != nil || a.startedAs(after.hooks[0]) != nil {
		return false
	}
	return a.awaitsPruning(output) || (a.inputs.Waits && a.awaitsReadiness())
}

// awaitsPruning reports whether the host is still pruning, which it does in several rounds. Like Helm, it does not wait
// for a finalizer. Nor does it wait for an object whose deletion needs a person.
func (a *answer) awaitsPruning(output *render.Output) bool {
	rendered := a.byKey(output.All())
	var next *child
	for _, each := range a.children {
		key := each.key
		mayStay := rendered[key] != nil || a.added[key] != nil || a.lookedUp[key] || groupServedBy(key) != ""
		switch {
		case mayStay || holdsData(key) || each.Kind == "VolumeSnapshot" || each.isRetained() || each.isKept() || each.isHook():
		case each.isTerminating():
			return false
		default:
			next = each
		}
	}
	if next != nil {
		a.waitFor(next.key.String() + " to go")
	}
	return next != nil
}

// awaitsReadiness reports whether an object is not ready yet. The host says which.
func (a *answer) awaitsReadiness() bool {
	return slices.ContainsFunc(a.objects, func(added *oarlock.Child) bool {
		existing := a.observedAs(added.Object.(object.Object))
		return existing != nil && !existing.Ready()
	})
}

// announce is the first answer for a revision. It only stores the revision in the status, and lists all its hooks,
// behind the gate.
func (a *answer) announce(last Status, output *render.Output) error {
	a.holdObjects()
	if err := a.addRecordLast(output); err != nil {
		return err
	}
	if isFinishing, err := a.finishPostHooks(last); isFinishing || err != nil {
		return err
	}

	a.status.enter(stagePreHooks)
	if a.hasHostRecordOfHooks() {
		a.status.Attempt = 1
	}
	a.chooseAttempt(output.Hooks)
	before, after := a.events(output.Hooks)
	for _, each := range slices.Concat(before.hooks, after.hooks) {
		if a.added[each.key] == nil {
			a.behindGate(a.addUnstartedHook(each))
		}
	}
	a.waitFor("the " + string(before.name) + " hooks")
	return nil
}

// finishPostHooks puts a new revision off until the last one's post- hooks have run, as Helm does. They run as they
// were rendered for that revision. It reports whether it has put the revision off.
func (a *answer) finishPostHooks(last Status) (bool, error) {
	if last.Stage != stagePostHooks || last.Failure != nil {
		return false, nil
	}
	hooks, exists, err := a.recordedHooks()
	if !exists {
		return false, err
	}

	next := a.status
	a.status = last
	a.status.GeneratedValues = next.GeneratedValues
	_, after := a.events(hooks)
	if !a.areWorthFinishing(after) {
		a.status = next
		return false, nil
	}
	if a.runHooks(after) {
		a.status.enter(stageNone)
		a.waitFor("the next revision")
	}
	return true, nil
}

// areWorthFinishing reports whether the post- hooks of a superseded revision are still getting on.
func (a *answer) areWorthFinishing(after event) bool {
	now := a.request.Now().UTC().Truncate(time.Second)
	if a.status.SupersededAt.IsZero() {
		a.status.SupersededAt = now
	}
	for _, each := range after.hooks {
		started := a.startedAs(each)
		switch {
		case slices.Contains(a.status.HooksDone, each.id()):
			continue
		case started != nil && started.hasSucceeded():
			a.status.SupersededAt = now
			continue
		case started != nil && started.isUnfinished():
			a.status.Awaited = each.id()
			return a.isWorthWaiting(started, a.status.SupersededAt)
		case a.status.Awaited == each.id():
			// It has failed, or someone has given up on it by deleting it.
			return false
		}
		break
	}
	return a.isWorthWaiting(nil, a.status.SupersededAt)
}

// apply writes the objects and then the record, and goes on when it sees that record.
func (a *answer) apply(output *render.Output, after event) error {
	if a.confirmRecord(output.Hooks) {
		a.noteApplied(output)
		if len(after.hooks) == 0 {
			a.status.enter(stageNone)
		} else {
			a.status.enter(stagePostHooks)
			a.waitFor("the " + string(after.name) + " hooks")
		}
		return a.keepRecord(output)
	}

	// The record waits until the objects are up to date, and not until they are ready.
	for _, added := range a.objects {
		if !added.Once && !isPrerequisite(added.Object.(object.Object)) {
			added.Ready = new(true)
		}
	}
	a.report(oarlock.Condition{Type: "Reconciling", Reason: "Progressing", Message: "waiting for the objects to be written"})
	return a.addRecordLast(output)
}

// addRecordLast adds the record of the present revision, to be written after its objects.
func (a *answer) addRecordLast(output *render.Output) error {
	manifest, err := a.newRecord(output.Hooks)
	record := a.behindGate(a.add(manifest))
	for _, added := range a.objects {
		// A Job is ready only when it has succeeded, and Helm does not wait for that.
		if !added.Once {
			record.After = append(record.After, added)
		}
	}
	return err
}

// keepRecord is for a revision that has been applied. Its record is written only if it is lost.
func (a *answer) keepRecord(output *render.Output) error {
	a.noteApplied(output)
	if a.confirmRecord(output.Hooks) {
		a.keep(a.observed[a.recordKey()])
		return nil
	}
	manifest, err := a.newRecord(output.Hooks)
	a.behindGate(a.add(manifest))
	return err
}

// addRenewedHooks updates the lasting hooks, such as a Secret, that hold a certificate which has been renewed. A hook
// is otherwise written only for its event, and there may be none before the certificate expires.
func (a *answer) addRenewedHooks(state *generated.State, output *render.Output) {
	for _, each := range output.Hooks {
		key := each.Key(a.namespace)
		existing := a.observed[key]
		isLasting := existing != nil && isPassive(key) && !isSpent(existing) && !existing.isTerminating()
		if isLasting && a.added[key] == nil && a.running.indexOf(key) < 0 && slices.Contains(state.RenewedObjects(), key) {
			a.behindGate(a.addHook(hook{each.Object, key, existing.run()}))
		}
	}
}

// waitForTidying keeps the release from being ready before its last hooks have been deleted. That takes another call,
// since the hooks must stay until their success is stored.
func (a *answer) waitForTidying(finished event) {
	for _, each := range finished.hooks {
		if existing := a.observed[each.key]; existing != nil && isSpent(existing) {
			a.waitFor("the hook " + each.key.String() + " to go")
		}
	}
}
