package release

import (
	"fmt"
	"maps"
	"slices"

	"oarlock.dev/plugins/helm/internal/generated"
	"oarlock.dev/plugins/helm/internal/object"
	"oarlock.dev/plugins/helm/internal/render"
	"oarlock.dev/sdk"
)

// TakeOverAnnotation on a parent lets it take over the release of Helm's that has its name.
const TakeOverAnnotation = "charts.oarlock.dev/take-over"

// earlierDigest is the digest of a revision that was taken over, and whose chart or values were not the parent's.
const earlierDigest = "earlier"

// takeOver answers in place of an install while something else has a release of the parent's name, and reports whether
// it has answered. It gives a preview until the parent is annotated. Then it adopts the objects, and last retires
// Helm's record.
//
// If the parent's chart or values differ from Helm's, it leaves Helm's last revision in the status. The next call then
// upgrades from that revision, with the hooks.
func (a *answer) takeOver() (bool, error) {
	earlier, err := a.findEarlierRelease()
	if err != nil {
		return false, err
	}
	if earlier == nil {
		// Helm's release may have been uninstalled during the preview, so that this is an install after all.
		if a.status.HelmRevision > 0 {
			a.status = Status{}
		}
		return false, nil
	}

	a.status = Status{Revision: max(a.status.HelmRevision, 1)}
	if record := earlier.record; record != nil {
		a.status.Revision = record.revision
		if record.namespace() != a.namespace {
			a.status.HelmNamespace = record.namespace()
		}
	}
	a.status.HelmRevision = a.status.Revision
	if err := a.advance(); err != nil {
		return false, err
	}
	state, output, err := a.renderOver(earlier)
	if err != nil {
		return false, err
	}
	a.status.Chart = output.Chart
	if err := a.refuseForeign(output.All(), earlier.recorded); err != nil {
		return false, err
	}
	changes, err := a.preview(earlier, output.Objects)
	if err != nil {
		return false, err
	}
	isUpgrade := changes.changesManifests
	earlierChart := output.Chart
	if record := earlier.record; record != nil {
		earlierChart = record.chart()
		isUpgrade = isUpgrade || earlierChart != withoutBuild(output.Chart) || !record.hasValues(a.inputs.Values)
	}

	awaited, err := a.obstacleToTakeOver(earlier)
	if awaited != "" || err != nil {
		a.status.Preview = changes.lines
		if isUpgrade {
			a.status.Preview = append(a.status.Preview, a.hooksOfUpgrade(earlierChart, output)...)
		}
		a.reportPreview(awaited)
		return true, err
	}

	isDone, err := a.adopt(earlier, state, output, isUpgrade)
	if isDone {
		a.noteApplied(output)
	}
	if isDone && isUpgrade {
		a.status.Digest, a.status.Charts = earlierDigest, []string{earlierDigest}
		a.status.Chart, a.status.AppliedChart = earlierChart, earlierChart
	}
	a.report(oarlock.Condition{Type: "Ready", Status: oarlock.ConditionFalse, Reason: "TakingOver"})
	return true, err
}

// isBackWithHelm reports whether a new parent finds the record of an earlier one, which has since given the release to
// Helm. That record is outdated.
func (r *release) isBackWithHelm() bool {
	if !r.settings.TakeOver || r.status.Revision > 0 || r.observed[r.recordKey()] == nil {
		return false
	}
	earlier, err := r.findEarlierRelease()
	return err != nil || (earlier != nil && earlier.record != nil && earlier.record.status() == statusDeployed)
}

// obstacleToTakeOver says what must happen first, or returns "".
func (r *release) obstacleToTakeOver(earlier *earlierRelease) (string, error) {
	if earlier.record != nil && earlier.record.status() == statusUninstalled {
		return "", nil
	}
	holder := "Helm"
	if earlier.record == nil {
		holder = "Another tool"
	}
	consent := fmt.Sprintf("annotate the parent with %s=true.", TakeOverAnnotation)
	for _, key := range sortedKeys(earlier.recorded) {
		// Flux would take a retired record for no release, and install again.
		if _, stop, err := r.fluxReleaseOf(earlier.recorded[key]); stop != "" || err != nil {
			return "Flux has this release. To take it over, run `" + stop + "`, and " + consent, err
		}
	}
	switch {
	case r.parent.Metadata.Annotations[TakeOverAnnotation] != "true":
		return holder + " has this release. To take it over, " + consent, nil
	case r.parent.Status.HelmRevision != r.status.HelmRevision:
		// An adopted object no longer says whose it was, so the status must say where the release was found.
		return "The takeover is about to begin.", nil
	default:
		return "", nil
	}
}

// hooksOfUpgrade says which hooks the revision after the takeover would run.
func (r *release) hooksOfUpgrade(earlierChart string, output *render.Output) []string {
	next := *r
	next.status.Revision++
	next.status.IsRollback = compareVersions(output.Chart, earlierChart) < 0
	return hookLines(next.events(output.Hooks))
}

// adopt adds what the takeover itself adopts, and reports whether that is done and Helm's record is retired.
func (a *answer) adopt(earlier *earlierRelease, state *generated.State, output *render.Output, isUpgrade bool) (bool, error) {
	if err := a.addState(state, len(output.Hooks) > 0); err != nil {
		return false, err
	}
	if !isUpgrade {
		a.addObjects(output.Objects)
	}
	isDone := a.isStateStored && a.areObjectsThere()

	rendered := a.byKey(output.Objects)
	for _, key := range sortedKeys(earlier.live) {
		live := earlier.live[key]
		isOfRelease := a.isOfHelm(live) || a.isOfArgo(live) || isLeftOverHook(live)
		if a.observed[key] != nil || a.added[key] != nil {
			continue
		}
		// An object that the upgrade changes is adopted first too, so that it has an owner even if a hook fails.
		if isOfRelease || rendered[key] != nil {
			isDone = false
			a.adoptUnchanged(live, earlier.recorded[key])
		}
	}
	// What is no longer rendered is pruned by the upgrade, after its hooks.
	for _, each := range a.children {
		if a.added[each.key] == nil && !each.isRetained() {
			a.keep(each)
		}
	}

	if earlier.record == nil || earlier.record.status() == statusUninstalled || !isDone {
		return isDone, nil
	}
	secret, err := earlier.record.uninstalled(fmt.Sprintf("Taken over by the %s %s", a.parent.Kind, a.name))
	if err == nil {
		// Being retained, it stays when later answers leave it out.
		a.add(secret).Retain = true
	}
	return false, err
}

// renderOver renders with the generated values of the earlier release.
func (r *release) renderOver(earlier *earlierRelease) (*generated.State, *render.Output, error) {
	state, err := r.storedState()
	if err != nil {
		return nil, nil, err
	}
	// A state from before the takeover was allowed has values of its own, which must not be used.
	if state != nil && state.TakenOverBy != "" && state.TakenOverBy == r.parent.Metadata.UID {
		output, err := r.renderer().Render(state)
		return state, output, r.renderFailure(err)
	}

	existing := map[object.Key]object.Object{}
	for _, source := range []map[object.Key]object.Object{earlier.hooks, earlier.recorded, earlier.live} {
		maps.Copy(existing, source)
	}
	state, output, err := r.recoverFrom(earlier.record, slices.Collect(maps.Values(existing)))
	if err != nil {
		return nil, nil, r.renderFailure(err)
	}
	state.TakenOverBy = r.parent.Metadata.UID
	return state, output, nil
}

// recoverFrom recovers under the values that Helm had, if the chart takes them. Under others, a field that follows from
// both a generated value and a changed one, such as the hash of a new password, would be pinned to its old text.
func (r *release) recoverFrom(record *helmRecord, existing []object.Object) (*generated.State, *render.Output, error) {
	if record != nil && !record.hasValues(r.inputs.Values) {
		asInHelm := r.renderer()
		asInHelm.Options.Values = record.values()
		if state, _, err := asInHelm.Recover(existing); err == nil {
			output, err := r.renderer().Render(state)
			return state, output, err
		}
	}
	return r.renderer().Recover(existing)
}

// refuseForeign fails if an object exists and belongs neither to this parent nor to the earlier release
// of its name. The grant lets the host adopt any, and another release's would be stolen.
func (r *release) refuseForeign(manifests []object.Object, recorded map[object.Key]object.Object) error {
	isAllowed := r.parent.Metadata.Annotations[TakeOverAnnotation] == "true" || r.status.HelmRevision > 0
	for _, manifest := range manifests {
		key := manifest.Key(r.namespace)
		if r.isOthersRelease(manifest.Ref()) {
			return oarlock.Stalled("NotGranted", "%s is the record of a release in another namespace", key)
		}
		if r.observed[key] != nil {
			continue
		}
		// If it cannot be read it cannot be written either, and the host says so.
		live, _ := r.readLive(manifest)
		isUnmarked := recorded[key] != nil && live.Annotation("meta.helm.sh/release-name") == "" &&
			live.Text("metadata", "namespace") == r.namespace
		if live != nil && !(isAllowed && (r.isOfHelm(live) || r.isOfArgo(live) || isUnmarked || isLeftOverHook(live))) {
			return oarlock.Stalled("NameTaken", "%s exists, and is not part of a running release %s", key, r.name)
		}
	}
	return nil
}
