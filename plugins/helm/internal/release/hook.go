package release

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	helmrelease "helm.sh/helm/v4/pkg/release/v1"
	"oarlock.dev/plugins/helm/internal/object"
	"oarlock.dev/plugins/helm/internal/render"
)

const (
	hookAnnotation         = helmrelease.HookAnnotation
	deletePolicyAnnotation = helmrelease.HookDeleteAnnotation
	runAnnotation          = "charts.oarlock.dev/run"
	runVariable            = "OARLOCK_HOOK_RUN"
)

// A hook is one of the chart's hooks, as it is to run for one event.
type hook struct {
	manifest object.Object
	key      object.Key
	// run tells this run of the hook from all its others; see [release.runOf].
	run string
}

// An event is a moment in a release's life, with its hooks in the order in which they run.
type event struct {
	name  helmrelease.HookEvent
	hooks []hook
}

// events returns the event before the objects change and the one after, for the operation that is under way.
func (r *release) events(all []render.Hook) (before, after event) {
	names := [2]helmrelease.HookEvent{helmrelease.HookPreUpgrade, helmrelease.HookPostUpgrade}
	switch {
	case r.status.Stage.isOfDeletion():
		names = [2]helmrelease.HookEvent{helmrelease.HookPreDelete, helmrelease.HookPostDelete}
	case r.status.IsRollback:
		names = [2]helmrelease.HookEvent{helmrelease.HookPreRollback, helmrelease.HookPostRollback}
	case r.status.Revision == 1:
		names = [2]helmrelease.HookEvent{helmrelease.HookPreInstall, helmrelease.HookPostInstall}
	}

	before, after = event{name: names[0]}, event{name: names[1]}
	for _, each := range all {
		if slices.Contains(each.Events, before.name) {
			before.add(hook{each.Object, each.Key(r.namespace), r.runOf(false)})
		}
	}
	for _, each := range all {
		if key := each.Key(r.namespace); slices.Contains(each.Events, after.name) {
			after.add(hook{each.Object, key, r.runOf(before.indexOf(key) >= 0)})
		}
	}
	return before, after
}

// add takes the later of two hooks with one name, since Helm would replace the earlier by it.
func (e *event) add(added hook) {
	if index := e.indexOf(added.key); index >= 0 {
		e.hooks[index] = added
	} else {
		e.hooks = append(e.hooks, added)
	}
}

func (e event) indexOf(key object.Key) int {
	return slices.IndexFunc(e.hooks, func(each hook) bool { return each.key == key })
}

func (s Stage) isOfDeletion() bool {
	return slices.Contains([]Stage{stagePreDeleteHooks, stageDeleting, stagePostDeleteHooks, stageDeleted}, s)
}

// runOf names a run of a hook, such as "3" for the third revision's, or "3.1" for its second attempt. isSecond is for
// a hook that runs both before and after the objects change. The name is empty for a plain install, whose hooks are
// then exactly what the chart renders.
func (r *release) runOf(isSecond bool) string {
	run := strconv.Itoa(r.status.Revision)
	if r.status.Stage.isOfDeletion() {
		run = "delete"
	}
	if r.status.Attempt > 0 {
		run += "." + strconv.Itoa(r.status.Attempt)
	}
	switch {
	case isSecond:
		return run + "-post"
	case run == "1":
		return ""
	default:
		return run
	}
}

// chooseAttempt raises the attempt until no existing hook could be taken for one of its runs. Such a hook may be left
// from an earlier release of the same name, or from an install that has started over.
func (r *release) chooseAttempt(all []render.Hook) {
	for {
		before, after := r.events(all)
		if !slices.ContainsFunc(slices.Concat(before.hooks, after.hooks), func(each hook) bool { return r.startedAs(each) != nil }) {
			return
		}
		r.status.Attempt++
	}
}

// startedAs returns the child that is this very run of the hook, or nil.
func (r *release) startedAs(h hook) *child {
	if observed := r.observed[h.key]; observed != nil && observed.isHook() && observed.run() == h.run {
		return observed
	}
	return nil
}

// id stands for the hook in the status. It is no name, since the host would mask a name that a Secret holds too.
func (h hook) id() string {
	return fmt.Sprintf("%.4x", sha256.Sum256(fmt.Append(nil, h.key.Group, " ", h.key.Namespace, " ", h.key)))
}

// marked returns a copy of the manifest with the name of the run in it. For a Job or a Pod that is in the body, since
// the host runs one again only when more than its own labels and annotations change.
func (h hook) marked() object.Object {
	if h.run == "" {
		return h.manifest
	}
	// Both steps succeed, since the manifest was decoded from JSON.
	encoded, _ := json.Marshal(h.manifest)
	manifest, _ := object.FromJSON(encoded)

	if isJob(h.key) {
		manifest.Map("spec", "template", "metadata", "annotations")[runAnnotation] = h.run
		return manifest
	}
	manifest.Map("metadata", "annotations")[runAnnotation] = h.run
	if isPod(h.key) {
		containers, _ := manifest.At("spec", "containers").([]any)
		for _, each := range containers {
			if container, isMap := each.(map[string]any); isMap {
				variables, _ := container["env"].([]any)
				container["env"] = append(variables, map[string]any{"name": runVariable, "value": h.run})
			}
		}
	}
	return manifest
}

// hasPolicy reports whether the value of a hook's delete policy annotation lists this policy.
func hasPolicy(annotation string, policy helmrelease.HookDeletePolicy) bool {
	return slices.ContainsFunc(strings.Split(annotation, ","), func(listed string) bool {
		return strings.EqualFold(strings.TrimSpace(listed), string(policy))
	})
}

func hasDeleteHooks(hooks []render.Hook) bool {
	return slices.ContainsFunc(hooks, func(each render.Hook) bool {
		return slices.Contains(each.Events, helmrelease.HookPreDelete) || slices.Contains(each.Events, helmrelease.HookPostDelete)
	})
}

func hasTimeToLive(manifest object.Object) bool {
	return manifest.Is("batch", "Job") && manifest.At("spec", "ttlSecondsAfterFinished") != nil
}
