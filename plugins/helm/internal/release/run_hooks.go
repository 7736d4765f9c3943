package release

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	helmrelease "helm.sh/helm/v4/pkg/release/v1"
	"oarlock.dev/plugins/helm/internal/object"
)

const (
	// RetryAnnotation on a parent tries a failed hook again, if its value is the failure's Run.
	RetryAnnotation = "charts.oarlock.dev/retry"

	// patience is how long a hook of a superseded revision gets to start its Pod. It is Helm's default timeout.
	patience = 5 * time.Minute
	// The pause before a failed hook is tried again by itself doubles each time.
	firstPause   = 10 * time.Second
	longestPause = 10 * time.Minute
)

// runHooks takes the next step in running an event's hooks, one at a time. It reports whether all have succeeded.
func (a *answer) runHooks(current event) bool {
	// A Job whose Pod could not start goes on by itself when the cause ends.
	if next, exists := a.nextRun(current); exists {
		if started := a.startedAs(next); started != nil && started.hasSucceeded() {
			a.status.Failure = nil
		}
	}
	if a.status.Failure != nil {
		a.awaitRetry(current)
		return false
	}
	a.running = current
	for _, each := range current.hooks {
		if slices.Contains(a.status.HooksDone, each.id()) {
			continue
		}
		started := a.startedAs(each)
		switch {
		case a.standsInFor(each):
			continue
		case started == nil:
			a.start(each)
		case started.hasSucceeded():
			a.status.HooksDone = append(slices.Clip(a.status.HooksDone), each.id())
			continue
		case started.hasFailed():
			a.noteFailure(current, started)
			return false
		default:
			a.keep(started).Retain = true
		}
		a.waitFor(fmt.Sprintf("the %s hook %s", current.name, each.key))
		return false
	}
	return true
}

// start adds a hook whose turn has come.
func (a *answer) start(h hook) {
	old := a.observed[h.key]
	switch {
	case !a.isStateStored:
		// The hook may hold a generated value.
	case old == nil && a.adoptsLeftOverOf(h):
	case old != nil && mustBeDeletedFirst(h, old):
		a.delete(old)
	default:
		a.addUnstartedHook(h).After = a.standIns
	}
}

// mustBeDeletedFirst reports whether an earlier run's object is in the way. Helm deletes every such object. Here the
// host replaces a Job or a Pod, and a passive object is changed in place if it can be, so that it keeps its data.
func mustBeDeletedFirst(h hook, old *child) bool {
	policy := h.manifest.Annotation(deletePolicyAnnotation)
	isReplacedByHelm := policy == "" || hasPolicy(policy, helmrelease.HookBeforeHookCreation)
	switch {
	case isJobOrPod(h.key) || !isReplacedByHelm || !old.isHook():
		return false
	case isOneOf(h.key, "RoleBinding ClusterRoleBinding"):
		role := fieldOf[map[string]any](old, "/roleRef")
		return role["kind"] != h.manifest.At("roleRef", "kind") || role["name"] != h.manifest.At("roleRef", "name")
	case isOneOf(h.key, "ConfigMap Secret"):
		newType := h.manifest["type"]
		return fieldOf[bool](old, "/immutable") || (newType != nil && !reflect.DeepEqual(newType, fieldOf[any](old, "/type")))
	default:
		return !isPassive(h.key)
	}
}

// standsInFor is for a hook that has the name of one of the release's objects. Helm would replace the hook by the
// object. So the object is written in the hook's place, ahead of the other objects.
func (a *answer) standsInFor(h hook) bool {
	added := a.added[h.key]
	if added == nil || added.Kept {
		return false
	}
	if a.status.Stage == stagePreHooks && a.isStateStored && isPrerequisite(added.Object.(object.Object)) {
		added.After = nil
		a.standIns = append(a.standIns, added)
	}
	return true
}

func (a *answer) noteFailure(current event, failed *child) {
	message := fmt.Sprintf("the %s hook %s failed", current.name, failed.key)
	if cause := failed.causeOfFailure(); cause != "" {
		message += ": " + cause
	}
	a.status.Failure = &HookFailure{
		Run:     fmt.Sprintf("%s-%d.%d", current.name, a.status.Revision, a.status.Attempt),
		Message: message,
		Time:    a.request.Now().UTC().Truncate(time.Second),
	}
	a.reportFailure()
}

// awaitRetry is for an event whose next hook has failed. It starts a new attempt when that is asked for or due.
func (a *answer) awaitRetry(current event) {
	isAskedFor := a.parent.Metadata.Annotations[RetryAnnotation] == a.status.Failure.Run || a.wasDeletedByHand(current)
	pause, isAutomatic := a.pauseLeft()
	if !isAskedFor && (!isAutomatic || pause > 0) {
		a.reportFailure()
		return
	}

	if !isAskedFor {
		a.status.Retries++
	}
	a.status.Attempt++
	a.status.Failure = nil
	// What has run to its end does not run again. The other hooks may have been deleted, and the failed one may need them.
	var done []string
	for _, each := range current.hooks {
		if isJobOrPod(each.key) && slices.Contains(a.status.HooksDone, each.id()) {
			done = append(done, each.id())
		}
	}
	a.status.HooksDone = done
	a.running = current
	a.waitFor(fmt.Sprintf("the %s hooks", current.name))
}

// wasDeletedByHand reports whether the failed hook is gone, though its policy does not delete it.
func (a *answer) wasDeletedByHand(current event) bool {
	failed, exists := a.nextRun(current)
	return exists && a.observed[failed.key] == nil && !hasPolicy(failed.manifest.Annotation(deletePolicyAnnotation), helmrelease.HookFailed)
}

// nextRun returns the event's first Job or Pod that has not succeeded.
func (a *answer) nextRun(current event) (hook, bool) {
	for _, each := range current.hooks {
		if isJobOrPod(each.key) && !slices.Contains(a.status.HooksDone, each.id()) {
			return each, true
		}
	}
	return hook{}, false
}

// pauseLeft returns how long it is until the failed hook is tried again by itself, if it ever is.
func (a *answer) pauseLeft() (time.Duration, bool) {
	if a.inputs == nil || a.status.Retries >= a.inputs.HookRetries {
		return 0, false
	}
	pause := min(firstPause<<min(a.status.Retries, 10), longestPause)
	return a.status.Failure.Time.Add(pause).Sub(a.request.Now()), true
}

func (a *answer) reportFailure() {
	failure := a.status.Failure
	if pause, isAutomatic := a.pauseLeft(); isAutomatic {
		a.requeueWithin(pause)
		a.waitFor(fmt.Sprintf("retry %d of %d, since %s", a.status.Retries+1, a.inputs.HookRetries, failure.Message))
		return
	}
	a.stall("ChildFailed", fmt.Sprintf("%s; to try it again, run `kubectl annotate %s %s -n %s --overwrite %s=%s`",
		failure.Message, strings.ToLower(a.parent.Kind), a.name, a.namespace, RetryAnnotation, failure.Run))
}

// awaitsEarlierHook reports whether a hook that is not of this event is still at work. Replacing a migration, or
// changing the objects under it, could leave the data half migrated. A hook that cannot start its Pod is given up on,
// since the new revision may be its fix.
func (a *answer) awaitsEarlierHook(current event) bool {
	for _, each := range a.children {
		if !isJobOrPod(each.key) || !each.isHook() || !each.isUnfinished() {
			continue
		}
		if index := current.indexOf(each.key); index >= 0 && a.startedAs(current.hooks[index]) != nil {
			continue
		}
		if a.isWorthWaiting(each, each.createdAt()) {
			a.waitFor(fmt.Sprintf("the earlier hook %s to finish; to give up on it, delete it", each.key))
			return true
		}
	}
	return false
}

// isWorthWaiting reports whether a hook may be at work, or has had less than its time to start. The hook may be nil.
func (a *answer) isWorthWaiting(unfinished *child, since time.Time) bool {
	if unfinished != nil && unfinished.mayBeAtWork() {
		return true
	}
	left := since.Add(patience).Sub(a.request.Now())
	if left > 0 {
		a.requeueWithin(left)
	}
	return left > 0
}
