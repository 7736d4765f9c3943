package release

import (
	"errors"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"oarlock.dev/plugins/helm/internal/object"
	"oarlock.dev/sdk"
)

// lookup is the template function of that name. It reads through the host, so the release is rendered
// again when the answer changes.
func (r *release) lookup(apiVersion, kind, namespace, name string) (map[string]any, error) {
	found, err := r.read(oarlock.Ref{APIVersion: apiVersion, Kind: kind, Namespace: namespace, Name: name})
	// Keep the host's failure, if it is one, since Helm's engine passes on only its text.
	errors.As(err, &r.lookupFailure)
	return found, err
}

// read decodes as Helm's client does, so that a whole number is an int64.
func (r *release) read(target oarlock.Ref) (map[string]any, error) {
	if r.hidden[object.KeyOf(target, r.namespace)] || (target.Name != "" && r.isOthersRelease(target)) {
		return map[string]any{}, nil
	}
	if target.Name != "" {
		found := unstructured.Unstructured{Object: map[string]any{}}
		exists, err := r.request.Get(target, &found)
		r.lookedUp[object.KeyOf(target, r.namespace)] = exists
		return found.Object, err
	}

	if target.Namespace == "" {
		target.Namespace = "*"
	}
	kind := oarlock.Kind[unstructured.Unstructured]{APIVersion: target.APIVersion, Kind: target.Kind}
	found, err := kind.Select(r.request.Context, target.Namespace, "")
	items := []any{}
	for _, item := range found {
		if !r.isOthersRelease(object.Object(item.Object).Ref()) {
			items = append(items, item.Object)
		}
	}
	return map[string]any{
		"apiVersion": target.APIVersion,
		"kind":       target.Kind + "List",
		"metadata":   map[string]any{},
		"items":      items,
	}, err
}

// isOthersRelease reports whether an object is Helm's or Flux's record of a release, in another namespace. A takeover
// has the right to those, and they hold passwords. The chart must not reach them, since a release's values can make
// it look up or render anything.
func (r *release) isOthersRelease(target oarlock.Ref) bool {
	key := object.KeyOf(target, r.namespace)
	isRecord := isOneOf(key, "Secret") && strings.HasPrefix(key.Name, helmRecordPrefix)
	isOfFlux := key.Group == object.Group(fluxReleases.APIVersion)
	return r.settings.TakeOver && key.Namespace != r.namespace && (isRecord || isOfFlux)
}
