package release

import (
	"slices"

	helmrelease "helm.sh/helm/v4/pkg/release/v1"
	"oarlock.dev/plugins/helm/internal/object"
	"oarlock.dev/plugins/helm/internal/render"
	"oarlock.dev/sdk"
)

// Finalize does what `helm uninstall` does: the pre-delete hooks run, the objects go, and then the
// post-delete hooks run. When it is done, the host removes what is left.
func Finalize(request *oarlock.Request[Parent], response *oarlock.Response) (bool, error) {
	// Nothing is rendered for most releases, so values that no longer render cannot hold them up.
	if !request.Parent.Status.HasDeleteHooks {
		return true, nil
	}
	r, err := open(request)
	if err != nil {
		return false, err
	}
	// Some charts refuse an upgrade once their Secrets are gone.
	renderer := r.renderer()
	renderer.Options.Release.IsUpgrade = false
	// Values that the chart refuses were never applied, and should not keep the parent from going.
	renderer.Options.IsLenient = true
	state, output, err := r.render(renderer)
	if err != nil {
		return false, err
	}
	sequence := r.newSequence(response)
	if err := sequence.addState(state); err != nil {
		return false, err
	}
	response.Status = &r.status

	if !r.status.HasRunPreDelete {
		// The next stage begins only in a call that sees this in the status. It may replace these hooks.
		r.status.HasRunPreDelete = sequence.addDeleteHooks(output, helmrelease.HookPreDelete)
		return r.status.HasRunPreDelete && len(hooksOf(output, helmrelease.HookPostDelete)) == 0, nil
	}
	if r.deleteObjects(response, output) {
		return false, nil
	}
	return sequence.addDeleteHooks(output, helmrelease.HookPostDelete), nil
}

func hasDeleteHooks(output *render.Output) bool {
	return len(hooksOf(output, helmrelease.HookPreDelete))+len(hooksOf(output, helmrelease.HookPostDelete)) > 0
}

// addDeleteHooks reports whether they have all succeeded.
func (s *sequence) addDeleteHooks(output *render.Output, event helmrelease.HookEvent) bool {
	areDone := true
	for _, hook := range hooksOf(output, event) {
		// A finished Job must stay until the others have finished too. The host then removes it.
		if hook.Is("batch", "Job") {
			delete(hook.Map("spec"), "ttlSecondsAfterFinished")
		}
		s.addHook(hook, string(event))
		areDone = areDone && s.hasStarted(hook, string(event)) && (!isJobOrPod(hook) || hasSucceeded(s.observedAs(hook)))
	}
	return areDone
}

// deleteObjects deletes the children that Helm would delete, and reports whether any is still there.
func (r *release) deleteObjects(response *oarlock.Response, output *render.Output) bool {
	lastHooks := hooksOf(output, helmrelease.HookPostDelete)
	for _, manifest := range output.Objects {
		observed := r.observedAs(manifest)
		isHookToo := slices.ContainsFunc(lastHooks, func(hook object.Object) bool {
			return r.observedAs(hook) == observed
		})
		if observed != nil && !isKept(manifest) && !isHookToo {
			response.Deletes = append(response.Deletes, observed.Ref)
		}
	}
	return len(response.Deletes) > 0
}
