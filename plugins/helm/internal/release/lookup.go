package release

import (
	"errors"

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
	if r.hidden[object.KeyOf(target, r.namespace)] {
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
	items := make([]any, len(found))
	for index, item := range found {
		items[index] = item.Object
	}
	return map[string]any{
		"apiVersion": target.APIVersion,
		"kind":       target.Kind + "List",
		"metadata":   map[string]any{},
		"items":      items,
	}, err
}
