package patch

import (
	"errors"
	"maps"
	"strings"

	"oarlock.dev/plugins/helm/internal/object"
	"sigs.k8s.io/kustomize/kyaml/yaml"
	"sigs.k8s.io/kustomize/kyaml/yaml/merge2"
)

// mergeEdits returns an edit for each document of a strategic merge patch.
func mergeEdits(documents []any, target *Target) ([]edit, error) {
	var edits []edit
	for _, document := range documents {
		fields, isMap := document.(map[string]any)
		if !isMap {
			return nil, errors.New("the patch must be part of an object, or a list of JSON patch operations")
		}
		patch := object.Object(fields)
		each := edit{change: func(manifest object.Object) (object.Object, error) { return merge(patch, manifest) }}
		var err error
		switch {
		case target != nil:
			each.choose, err = target.chooser()
		case patch.APIVersion() == "" || patch.Kind() == "" || patch.Name() == "":
			err = errors.New("a patch without a target needs an apiVersion, a kind and a metadata.name")
		default:
			each.choose = named(idOf(patch))
		}
		if err != nil {
			return nil, err
		}
		edits = append(edits, each)
	}
	return edits, nil
}

// merge never changes which object this is, whatever the patch calls it.
func merge(patch, manifest object.Object) (object.Object, error) {
	useMergeKeys()
	patch = maps.Clone(patch)
	patch["apiVersion"], patch["kind"] = manifest.APIVersion(), manifest.Kind()

	options := yaml.MergeOptions{ListIncreaseDirection: yaml.MergeOptionsListPrepend}
	node, err := merge2.Merge(yaml.NewRNode(toNode(map[string]any(patch))), yaml.NewRNode(toNode(map[string]any(manifest))), options)
	if err != nil {
		// The rest of the library's message shows the object, which may be secret.
		cause, _, _ := strings.Cut(err.Error(), "\n")
		return nil, errors.New("the patch has a map, a list or a single value where the object has another, or a wrong $patch: " +
			strings.TrimSuffix(cause, ": node contents:"))
	}
	if node.IsNilOrEmpty() {
		return nil, nil
	}

	fields, _ := fromNode(node.YNode()).(map[string]any)
	merged := object.Object(fields)
	metadata := merged.Map("metadata")
	for _, name := range []string{"name", "namespace"} {
		delete(metadata, name)
		if value := manifest.At("metadata", name); value != nil {
			metadata[name] = value
		}
	}
	tidyMetadata(merged)
	return merged, nil
}
