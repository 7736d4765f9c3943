package release

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	"oarlock.dev/plugins/helm/internal/object"
	"oarlock.dev/sdk"
)

// A preview is what taking a release over would change.
type preview struct {
	// lines name fields and never values, which may be secret.
	lines []string
	// changesManifests is set if the chart renders something other than it did for Helm. A field that someone has edited
	// by hand since is in the lines, but does not count here.
	changesManifests bool
}

func (r *release) preview(earlier *earlierRelease, manifests []object.Object) (*preview, error) {
	result := new(preview)
	wanted := r.byKey(manifests)
	for key, manifest := range wanted {
		live, err := r.readLive(manifest)
		if err != nil {
			return nil, err
		}
		recorded := earlier.recorded[key]
		if live == nil {
			result.lines = append(result.lines, fmt.Sprintf("%s is created", key))
			result.changesManifests = result.changesManifests || recorded == nil
		} else if paths := changedPaths(manifest, recorded, live); len(paths) > 0 {
			result.lines = append(result.lines, fmt.Sprintf("%s changes in %s", key, someOf(paths)))
			now, before := manifest.Fields(), recorded.Fields()
			isNew := func(path string) bool { return now[path].Text != before[path].Text }
			result.changesManifests = result.changesManifests || slices.ContainsFunc(paths, isNew)
		}
	}
	for key := range earlier.recorded {
		live := earlier.live[key]
		switch {
		case wanted[key] != nil || r.lookedUp[key] || groupServedBy(key) != "":
			continue
		case live == nil || meansKeep(live.Annotation(resourcePolicyAnnotation)):
			result.lines = append(result.lines, fmt.Sprintf("%s is no longer rendered, and is left behind", key))
		default:
			result.lines = append(result.lines, fmt.Sprintf("%s is no longer rendered, and is deleted", key))
		}
		result.changesManifests = true
	}
	slices.Sort(result.lines)
	return result, nil
}

// hookLines says which hooks the operation would run.
func hookLines(events ...event) []string {
	var lines []string
	for _, each := range events {
		for _, hook := range each.hooks {
			lines = append(lines, fmt.Sprintf("the %s hook %s runs", each.name, hook.key))
		}
	}
	return lines
}

// changedPaths compares a manifest with the live object. The recorded manifest tells the fields that
// go away from those that the server or others have added.
func changedPaths(manifest, recorded, live object.Object) []string {
	wanted, before, current := manifest.Fields(), recorded.Fields(), live.Fields()
	var paths []string
	for path, field := range wanted {
		old, wasRecorded := before[path]
		now, exists := current[path]
		switch {
		case exists && isSame(path, field.Text, now.Text):
		// The server drops or fills in an empty value, and what is not in a kind's schema.
		case wasRecorded && old.Text == field.Text && (!exists || field.Text == ""):
		case recorded == nil && !exists && slices.Contains([]string{"", "0", "false"}, field.Text):
		default:
			paths = append(paths, path)
		}
	}
	for path := range before {
		_, isWanted := wanted[path]
		if _, exists := current[path]; exists && !isWanted && !strings.HasPrefix(path, "metadata.labels."+fluxLabelPrefix) {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	return paths
}

// isSame allows for the server's own spelling of a quantity, such as 1 for 1000m.
func isSame(path, text, live string) bool {
	if text == live || !strings.Contains(path, ".resources.") {
		return text == live
	}
	quantity, err := resource.ParseQuantity(text)
	liveQuantity, liveErr := resource.ParseQuantity(live)
	return err == nil && liveErr == nil && quantity.Cmp(liveQuantity) == 0
}

func someOf(paths []string) string {
	const most = 8
	if len(paths) <= most {
		return strings.Join(paths, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(paths[:most], ", "), len(paths)-most)
}

// reportPreview leaves every child as it is, and says what the parent waits for.
func (a *answer) reportPreview(awaited string) {
	a.status.GeneratedValues = a.parent.Status.GeneratedValues
	for _, each := range a.children {
		a.keep(each)
	}
	changes := "Nothing would change."
	if len(a.status.Preview) > 0 {
		changes = strings.Join(a.status.Preview, "; ") + "."
	}
	a.report(oarlock.Condition{Type: "Ready", Status: oarlock.ConditionFalse, Reason: "TakeOverPending", Message: awaited + " " + changes})
}
