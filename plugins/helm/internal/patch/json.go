package patch

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	"oarlock.dev/plugins/helm/internal/object"
	"sigs.k8s.io/yaml"
)

func init() {
	// Each `copy` can double an object.
	jsonpatch.AccumulatedCopySizeLimit = 4 << 20
}

// jsonEdits parses a JSON patch (RFC 6902).
func jsonEdits(text string, target *Target) ([]edit, error) {
	if target == nil {
		return nil, errors.New("a JSON patch needs a target")
	}
	choose, err := target.chooser()
	if err != nil {
		return nil, err
	}
	data, err := yaml.YAMLToJSON([]byte(text))
	if err != nil {
		return nil, err
	}
	operations, err := jsonpatch.DecodePatch(data)
	if err != nil {
		return nil, errors.New("each item of a JSON patch must be a map with `op` and `path`")
	}
	for index, operation := range operations {
		if err := checkOperation(operation); err != nil {
			return nil, fmt.Errorf("operation %d of the patch %w", index+1, err)
		}
	}
	change := func(manifest object.Object) (object.Object, error) { return applyJSON(operations, manifest) }
	return []edit{{choose: choose, change: change}}, nil
}

func checkOperation(operation jsonpatch.Operation) error {
	kind := operation.Kind()
	if !slices.Contains([]string{"add", "remove", "replace", "move", "copy", "test"}, kind) {
		return errors.New("needs an `op` of add, remove, replace, move, copy or test")
	}
	isPointer := func(path string, err error) bool { return err == nil && (path == "" || strings.HasPrefix(path, "/")) }
	if !isPointer(operation.Path()) {
		return errors.New("needs a `path` that begins with /")
	}
	if (kind == "move" || kind == "copy") && !isPointer(operation.From()) {
		return errors.New("needs a `from` that begins with /")
	}
	if _, hasValue := operation["value"]; !hasValue && (kind == "add" || kind == "replace") {
		return errors.New("needs a `value`")
	}
	return nil
}

func applyJSON(operations jsonpatch.Patch, manifest object.Object) (patched object.Object, err error) {
	// The library panics on some operations that meet a null.
	defer func() {
		if recover() != nil {
			patched, err = nil, errors.New("an operation does not fit the object")
		}
	}()

	// Under Kustomize every object has annotations by now, and patches rely on that to add one.
	annotated := maps.Clone(manifest)
	annotated["metadata"] = maps.Clone(annotated.Map("metadata"))
	annotated.Map("metadata", "annotations")

	data, err := json.Marshal(annotated)
	if err != nil {
		return nil, err
	}
	if data, err = operations.Apply(data); err != nil {
		return nil, err
	}
	if patched, err = object.FromJSON(data); err != nil || patched == nil {
		return nil, errors.New("the patch leaves no object")
	}
	tidyMetadata(patched)
	return patched, nil
}

// tidyMetadata makes text of each label and annotation that is a number or a boolean, and drops an
// empty map of annotations.
func tidyMetadata(manifest object.Object) {
	for _, name := range []string{"labels", "annotations"} {
		fields, isMap := manifest.At("metadata", name).(map[string]any)
		for key, value := range fields {
			switch value.(type) {
			case bool, json.Number:
				fields[key] = fmt.Sprint(value)
			}
		}
		if name == "annotations" && isMap && len(fields) == 0 {
			delete(manifest.Map("metadata"), name)
		}
	}
}
