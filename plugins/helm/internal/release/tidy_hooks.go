package release

import (
	"slices"

	helmrelease "helm.sh/helm/v4/pkg/release/v1"
	"oarlock.dev/plugins/helm/internal/render"
)

// tidyHooks deletes the hooks that their delete policy is done with. All other hooks stay, as they do under Helm, since
// they are retained. It must come after all else in the answer.
func (a *answer) tidyHooks(all []render.Hook) {
	for _, each := range a.children {
		if a.added[each.key] != nil || a.running.indexOf(each.key) >= 0 || !each.isHook() {
			continue
		}
		if isSpent(each) || a.holdsUpClaim(each) {
			a.delete(each)
			a.waitFor("the hook " + each.key.String() + " to go")
		} else {
			a.giveTimeToLive(each, all)
		}
	}
}

func isSpentHook(existing *child) bool {
	return existing.isHook() && isSpent(existing)
}

// isSpent reports whether Helm would have deleted a hook whose event is over, or has failed.
func isSpent(existing *child) bool {
	policy := existing.annotation(deletePolicyAnnotation)
	switch {
	case existing.isTerminating() || isOneOf(existing.key, "CustomResourceDefinition"):
		return false
	case holdsData(existing.key) && existing.isKept():
		return false
	case existing.hasFailed():
		return hasPolicy(policy, helmrelease.HookFailed)
	default:
		return hasPolicy(policy, helmrelease.HookSucceeded) && existing.hasSucceeded()
	}
}

// holdsUpClaim reports whether a finished hook mounts a claim that is being deleted. Kubernetes keeps such a claim for
// as long as the hook's Pod exists.
func (a *answer) holdsUpClaim(existing *child) bool {
	if !isJobOrPod(existing.key) || existing.isUnfinished() || existing.isTerminating() {
		return false
	}
	for _, key := range existing.claims() {
		if claim := a.observed[key]; claim != nil && claim.isTerminating() {
			return true
		}
	}
	return false
}

// giveTimeToLive has the host set a succeeded Job's ttlSecondsAfterFinished. The host has left that field out so far,
// or the Job could have gone before its success was stored.
func (a *answer) giveTimeToLive(existing *child, all []render.Hook) {
	index := slices.IndexFunc(all, func(each render.Hook) bool { return each.Key(a.namespace) == existing.key })
	if index < 0 || !hasTimeToLive(all[index].Object) || !existing.hasSucceeded() || existing.isTerminating() {
		return
	}
	if fieldOf[*int](existing, "/spec/ttlSecondsAfterFinished") == nil {
		// Being create-only, it is not run again if the chart now renders it differently.
		a.addHook(hook{all[index].Object, existing.key, existing.run()}).CreateOnly = true
	}
}
