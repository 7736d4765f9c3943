package release

import (
	"slices"
	"strconv"

	helmrelease "helm.sh/helm/v4/pkg/release/v1"
	"oarlock.dev/plugins/helm/internal/object"
	"oarlock.dev/plugins/helm/internal/render"
	"oarlock.dev/sdk"
)

const (
	runAnnotation = "charts.oarlock.dev/run"
	runVariable   = "OARLOCK_HOOK_RUN"
)

func hooksOf(output *render.Output, event helmrelease.HookEvent) []object.Object {
	var hooks []object.Object
	for _, hook := range output.Hooks {
		if slices.Contains(hook.Events, event) {
			hooks = append(hooks, hook.Object)
		}
	}
	return hooks
}

// isJobOrPod reports whether a hook is of a kind for which Helm waits until it has run to its end.
func isJobOrPod(hook object.Object) bool {
	return hook.Is("batch", "Job") || hook.Is("", "Pod")
}

// runOfRevision names this revision's run of the hooks; see [markRun]. It is empty for an install, so
// that its hooks are exactly what the chart renders.
func (r *release) runOfRevision() string {
	if r.status.Revision == 1 {
		return ""
	}
	return strconv.Itoa(r.status.Revision)
}

// markRun puts the name of a run into a Job or a Pod. The host runs one again only when more than
// its own labels and annotations change, and a hook must run for each revision.
func markRun(hook object.Object, run string) {
	switch {
	case run == "":
	case hook.Kind() == "Job":
		hook.Map("spec", "template", "metadata", "annotations")[runAnnotation] = run
	default:
		hook.Map("metadata", "annotations")[runAnnotation] = run
		containers, _ := hook.At("spec", "containers").([]any)
		for _, each := range containers {
			if container, isMap := each.(map[string]any); isMap {
				variables, _ := container["env"].([]any)
				container["env"] = append(variables, map[string]any{"name": runVariable, "value": run})
			}
		}
	}
}

// hasStarted reports whether the hook exists and, if it is a Job or a Pod, is marked with this run.
func (r *release) hasStarted(hook object.Object, run string) bool {
	observed := r.observedAs(hook)
	if observed == nil || !isJobOrPod(hook) {
		return observed != nil
	}
	live, _ := object.FromJSON(observed.Object())
	if hook.Kind() == "Job" {
		return live.Text("spec", "template", "metadata", "annotations", runAnnotation) == run
	}
	return live.Annotation(runAnnotation) == run
}

// hasSucceeded is for a Job or a Pod.
func hasSucceeded(observed *oarlock.Observed) bool {
	if observed.Kind == "Job" {
		return observed.Ready()
	}
	live, _ := object.FromJSON(observed.Object())
	return live.Text("status", "phase") == "Succeeded"
}
