package release

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	"oarlock.dev/plugins/helm/internal/object"
	"oarlock.dev/sdk"
)

// preview lists what taking over would change. It names fields and never values, which may be secret.
func (r *release) preview(helm *helmRelease, manifests []object.Object) ([]string, error) {
	var lines []string
	wanted := r.byKey(manifests)
	for key, manifest := range wanted {
		live, err := r.readLive(manifest)
		if err != nil {
			return nil, err
		}
		if live == nil {
			lines = append(lines, fmt.Sprintf("%s is created", key))
		} else if paths := changedPaths(manifest, helm.recorded[key], live); len(paths) > 0 {
			lines = append(lines, fmt.Sprintf("%s changes in %s", key, someOf(paths)))
		}
	}
	for key := range helm.recorded {
		if wanted[key] == nil {
			lines = append(lines, fmt.Sprintf("%s is no longer rendered, and is left behind", key))
		}
	}
	slices.Sort(lines)
	return lines, nil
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
		default:
			paths = append(paths, path)
		}
	}
	for path := range before {
		_, isWanted := wanted[path]
		if _, exists := current[path]; exists && !isWanted {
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
func (r *release) reportPreview(response *oarlock.Response) {
	r.status.GeneratedValues = ""
	for _, child := range r.request.Children {
		response.Keep(child)
	}
	changes := "Nothing would change."
	if len(r.status.Preview) > 0 {
		changes = strings.Join(r.status.Preview, "; ") + "."
	}
	response.Conditions = append(response.Conditions, oarlock.Condition{
		Type:    "Ready",
		Status:  oarlock.ConditionFalse,
		Reason:  "TakeOverPending",
		Message: fmt.Sprintf("Helm has this release. To take it over, annotate the parent with %s=true. %s", TakeOverAnnotation, changes),
	})
}
