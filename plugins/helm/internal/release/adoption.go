package release

import (
	"maps"

	"oarlock.dev/plugins/helm/internal/object"
)

// isLeftOverHook reports whether an object is a hook that no parent has. Helm replaces such an object whoever has made
// it, and leaves no mark of the release on it.
func isLeftOverHook(live object.Object) bool {
	return live.Annotation(hookAnnotation) != "" && live.Annotation("oarlock.dev/parent") == ""
}

// adoptUnchanged makes a live object a child, and changes none of its content. recorded is the manifest that Helm has
// applied, or nil.
func (a *answer) adoptUnchanged(live, recorded object.Object) {
	key := live.Key(a.namespace)
	isHook := live.Annotation(hookAnnotation) != ""
	// Only a hook that the host has written can be run again, or lose a field, when its content changes.
	isWritten := isHook && !holdsData(key) && !isOneOf(key, "Service")

	// The host becomes the manager of the manifest's fields, and removes each when a later manifest lacks it. So the
	// manifest of an object that is not written must not have what Kubernetes has filled in, such as a claim's volume.
	manifest := recorded
	switch {
	case isWritten:
		manifest = asItIs(live)
	case recorded["apiVersion"] != live["apiVersion"]:
		manifest = withNameOnly(live)
	}
	added := a.add(manifest)
	added.Retain = isHook || meansKeep(live.Annotation(resourcePolicyAnnotation))
	added.Once = isHook && isJobOrPod(key)
	added.CreateOnly = !isWritten
}

// adoptsLeftOverOf takes the next step in adopting what an earlier run of the hook has left under Helm, and reports
// whether there is such an object. The takeover knows only the hooks in Helm's last record.
func (a *answer) adoptsLeftOverOf(h hook) bool {
	if a.settings == nil || !a.settings.TakeOver {
		return false
	}
	live, _ := a.readLive(h.manifest)
	switch {
	case !isLeftOverHook(live):
		return false
	case h.run == "":
		// Helm's run has no name either, and would be taken for this one.
		a.status.Attempt++
	default:
		a.adoptUnchanged(live, nil)
	}
	return true
}

// asItIs returns a manifest that changes nothing in a live object.
func asItIs(live object.Object) object.Object {
	manifest := maps.Clone(live)
	manifest["metadata"] = metadataOf(live, "name", "namespace", "labels", "annotations")
	return manifest
}

func withNameOnly(live object.Object) object.Object {
	return object.Object{"apiVersion": live["apiVersion"], "kind": live["kind"], "metadata": metadataOf(live, "name", "namespace")}
}

func metadataOf(live object.Object, fields ...string) map[string]any {
	metadata := map[string]any{}
	for _, name := range fields {
		metadata[name] = live.At("metadata", name)
	}
	return metadata
}
