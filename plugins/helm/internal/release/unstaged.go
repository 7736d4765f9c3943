package release

// This file migrates the status of a runtime that stored no stages. Such a status has no Charts.

import (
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

// resumeUnstaged goes back to the post- hooks if one has not succeeded. That runtime called a revision applied once
// its last hook had started.
func (a *answer) resumeUnstaged(all []render.Hook) {
	if a.status.Stage != stageNone || a.status.Revision == a.status.HelmRevision || a.observed[a.recordKey()] != nil {
		return
	}
	var done []string
	_, after := a.events(all)
	for _, each := range after.hooks {
		if started := a.startedAs(each); started == nil || started.hasSucceeded() {
			done = append(done, each.id())
		}
	}
	if len(done) < len(after.hooks) {
		a.status.Operation = Operation{Stage: stagePostHooks, HooksDone: done}
	}
}
