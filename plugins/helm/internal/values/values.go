// Package values works out what a release is rendered with, from the controller's config, the release's
// spec, and the Secrets and ConfigMaps that those name.
package values

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"

	"helm.sh/helm/v4/pkg/chart/v2/loader"
	"oarlock.dev/plugins/helm/internal/patch"
	"oarlock.dev/plugins/helm/internal/render"
	"oarlock.dev/sdk"
	strictjson "sigs.k8s.io/json"
)

// Key is the one key of the values that is Oarlock's, and not the chart's.
const Key = "oarlock"

const (
	// maxEntries is the most items in each list under Key.
	maxEntries     = 100
	maxHookRetries = 100
)

// Resolved is what a release is rendered with.
type Resolved struct {
	// Values are merged, and lack Key. A whole number that a targetPath has set is an int64, as with `--set`.
	Values map[string]any
	// Patches has those of the config first.
	Patches []patch.Patch
	// HookRetries is how often a failed hook is tried again by itself.
	HookRetries int
	// Waits is set if the post- hooks wait until the objects are ready.
	Waits bool
	// SecretUIDs are those of the Secrets that values have come from.
	SecretUIDs []string
}

// reserved is what Key holds.
type reserved struct {
	ValuesFrom []source `json:"valuesFrom"`
	Patches    []struct {
		Patch  string        `json:"patch"`
		Target *patch.Target `json:"target"`
	} `json:"patches"`
	Images      []patch.Image `json:"images"`
	HookRetries *int          `json:"hookRetries"`
	Wait        *bool         `json:"wait"`
}

// A layer is the config or the spec.
type layer struct {
	values map[string]any
	// field is what messages call the layer's Key, and reason is that of a mistake in it.
	field, reason string
	// isTrusted is set if whoever writes the layer may have all the controller's rights.
	isTrusted bool
}

// Resolve puts the spec over the config, each with the sources that it names. It changes neither.
// An error is an *oarlock.Failure, and quotes nothing that a source holds.
func Resolve(context *oarlock.Context, config, spec map[string]any, settings *render.Settings) (*Resolved, error) {
	resolved := new(Resolved)
	for _, layer := range []layer{
		{values: config, field: "config." + Key, reason: "InvalidConfig", isTrusted: true},
		{values: spec, field: "spec." + Key, reason: "InvalidSpec", isTrusted: settings.TrustPatches},
	} {
		own, err := layer.reserved()
		if err != nil {
			return nil, err
		}
		if len(own.ValuesFrom) > 0 && !settings.ValuesFrom {
			return nil, layer.invalid(".valuesFrom", "the chart was packed without `valuesFrom: true` in %s, so it may not read Secrets and ConfigMaps",
				render.SettingsFile)
		}
		patches, err := layer.patches(own)
		if err != nil {
			return nil, err
		}
		resolved.Patches = append(resolved.Patches, patches...)
		if own.HookRetries != nil {
			resolved.HookRetries = *own.HookRetries
		}
		if own.Wait != nil {
			resolved.Waits = *own.Wait
		}
		if resolved.Values, err = layer.mergeOver(resolved, own.ValuesFrom, context); err != nil {
			return nil, err
		}
	}
	return resolved, nil
}

// invalid returns the failure for a mistake at this path below Key.
func (l layer) invalid(path, format string, arguments ...any) error {
	return oarlock.Stalled(l.reason, "%s%s: %s", l.field, path, fmt.Sprintf(format, arguments...))
}

// reserved decodes and checks the layer's Key.
func (l layer) reserved() (*reserved, error) {
	own := new(reserved)
	if l.values[Key] == nil {
		return own, nil
	}
	data, err := json.Marshal(l.values[Key])
	if err != nil {
		return nil, l.invalid("", "%v", err)
	}
	unknown, err := strictjson.UnmarshalStrict(data, own)
	if mismatch, is := errors.AsType[*json.UnmarshalTypeError](err); is {
		path := mismatch.Field
		if path != "" {
			path = "." + path
		}
		return nil, l.invalid(path, "%s is needed here", typeName(mismatch.Type))
	}
	if err != nil {
		return nil, l.invalid("", "%v", err)
	}
	if len(unknown) > 0 {
		return nil, l.invalid("", "%v", unknown[0])
	}

	if retries := own.HookRetries; retries != nil && (*retries < 0 || *retries > maxHookRetries) {
		return nil, l.invalid(".hookRetries", "%d is not from 0 to %d", *retries, maxHookRetries)
	}
	if max(len(own.ValuesFrom), len(own.Patches), len(own.Images)) > maxEntries {
		return nil, l.invalid("", "valuesFrom, patches and images may each have at most %d entries", maxEntries)
	}
	for index, source := range own.ValuesFrom {
		if err := source.check(); err != nil {
			return nil, l.invalid(fmt.Sprintf(".valuesFrom[%d]", index), "%v", err)
		}
	}
	return own, nil
}

func typeName(of reflect.Type) string {
	switch of.Kind() {
	case reflect.Bool:
		return "true or false"
	case reflect.Int:
		return "a whole number"
	case reflect.String:
		return "a string"
	case reflect.Slice:
		return "a list"
	default:
		return "a map"
	}
}

// patches returns the layer's patches and then its images, which is Kustomize's order.
func (l layer) patches(own *reserved) ([]patch.Patch, error) {
	var patches []patch.Patch
	for index, each := range own.Patches {
		patches = append(patches, patch.Patch{Field: fmt.Sprintf("%s.patches[%d]", l.field, index), Text: each.Patch, Target: each.Target})
	}
	for index, image := range own.Images {
		patches = append(patches, patch.Patch{Field: fmt.Sprintf("%s.images[%d]", l.field, index), Image: &image})
	}
	for index, each := range patches {
		patches[index].IsConfined = !l.isTrusted
		if err := each.Check(); err != nil {
			return nil, oarlock.Stalled(l.reason, "%s: %v", each.Field, err)
		}
	}
	return patches, nil
}

// mergeOver merges the sources in order over the values that are resolved so far, and then the layer's own values.
//
// It gives what Flux gives even where that is an accident. The layer's values are merged in before each
// targetPath as well, and a map that only they have is then shared, not copied. A targetPath inside such
// a map thus changes the layer's values, and wins. Any other loses to a value that the layer has there.
func (l layer) mergeOver(resolved *Resolved, sources []source, context *oarlock.Context) (map[string]any, error) {
	base := resolved.Values
	inline := maps.Clone(l.values)
	delete(inline, Key)
	if len(sources) == 0 {
		return loader.MergeMaps(base, inline), nil
	}

	inline = deepCopy(inline)
	merged := map[string]any{}
	for index, source := range sources {
		text, exists, err := source.read(context, resolved)
		if exists && source.TargetPath != "" {
			merged = loader.MergeMaps(merged, inline)
			err = source.set(merged, text)
		} else if exists {
			var file map[string]any
			file, err = parseFile(text)
			merged = loader.MergeMaps(merged, file)
		}
		if _, isSet := merged[Key]; isSet && err == nil {
			err = fmt.Errorf("it sets %q, which only the config and the spec may have", Key)
		}
		if err != nil {
			return nil, source.failure(fmt.Sprintf("%s.valuesFrom[%d]", l.field, index), err)
		}
	}
	return loader.MergeMaps(base, loader.MergeMaps(merged, inline)), nil
}

func deepCopy(values map[string]any) map[string]any {
	copied := make(map[string]any, len(values))
	for key, value := range values {
		copied[key] = copyOf(value)
	}
	return copied
}

func copyOf(value any) any {
	switch value := value.(type) {
	case map[string]any:
		return deepCopy(value)
	case []any:
		items := make([]any, len(value))
		for index, item := range value {
			items[index] = copyOf(item)
		}
		return items
	default:
		return value
	}
}
