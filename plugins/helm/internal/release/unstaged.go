package release

// This file migrates the status of a runtime that stored no stages. Such a status has no Charts.

import (
	"slices"
	"strings"

	"oarlock.dev/plugins/helm/internal/render"
)

// hasHostRecordOfHooks reports whether that runtime may have had the host record a hook's success.
// The host would not create that very run again.
func (r *release) hasHostRecordOfHooks() bool {
	for key := range r.parent.Metadata.Annotations {
		if strings.HasPrefix(key, "once.oarlock.dev/") {
			return len(r.parent.Status.Charts) == 0
		}
	}
	return false
}

// resumeUnstaged finds the stage that such a release is in, by the last hook that has started. That runtime called a
// revision applied once all its hooks had.
func (a *answer) resumeUnstaged(all []render.Hook) {
	if a.status.Stage != stageNone || a.status.Revision == a.status.HelmRevision || a.observed[a.recordKey()] != nil {
		return
	}
	isApplied := a.status.AppliedRevision == a.status.Revision
	resume := func(stage Stage, hooks []hook) {
		var done []string
		for _, each := range hooks {
			started := a.startedAs(each)
			if started != nil && (!isApplied || !started.hasSucceeded()) {
				a.status.Operation = Operation{Stage: stage, HooksDone: slices.Clone(done)}
			}
			done = append(done, each.id())
		}
	}
	before, after := a.events(all)
	if !isApplied {
		resume(stagePreHooks, before.hooks)
	}
	resume(stagePostHooks, after.hooks)
}
