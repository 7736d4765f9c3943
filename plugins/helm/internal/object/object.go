// Package object works with Kubernetes objects of any kind.
package object

import (
	"bytes"
	"encoding/json"
	"errors"
	"strings"

	"oarlock.dev/sdk"
	"sigs.k8s.io/yaml"
)

// An Object is decoded JSON whose numbers are json.Numbers.
type Object map[string]any

// FromJSON returns nil for null.
func FromJSON(data []byte) (Object, error) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	var decoded Object
	err := decoder.Decode(&decoded)
	return decoded, err
}

// FromYAML returns the object of one YAML document, the items of a List, or none for only comments.
func FromYAML(document string) ([]Object, error) {
	data, err := yaml.YAMLToJSON([]byte(document))
	if err != nil {
		return nil, err
	}
	decoded, err := FromJSON(data)
	if len(decoded) == 0 || err != nil {
		return nil, err
	}
	return decoded.unlisted()
}

func (o Object) unlisted() ([]Object, error) {
	if o.APIVersion() == "" || o.Kind() == "" {
		return nil, errors.New("an object has no apiVersion or no kind")
	}
	if _, hasItems := o["items"]; !hasItems || !strings.HasSuffix(o.Kind(), "List") {
		return []Object{o}, nil
	}

	var all []Object
	items, _ := o["items"].([]any)
	for _, item := range items {
		fields, _ := item.(map[string]any)
		objects, err := Object(fields).unlisted()
		if err != nil {
			return nil, err
		}
		all = append(all, objects...)
	}
	return all, nil
}

// At returns the value at this path, or nil.
func (o Object) At(path ...string) any {
	var value any = map[string]any(o)
	for _, name := range path {
		fields, _ := value.(map[string]any)
		value = fields[name]
	}
	return value
}

// Text returns the string at this path, or "".
func (o Object) Text(path ...string) string {
	text, _ := o.At(path...).(string)
	return text
}

// Map returns the map at this path, and makes it if it is missing.
func (o Object) Map(path ...string) map[string]any {
	fields := map[string]any(o)
	for _, name := range path {
		inner, isMap := fields[name].(map[string]any)
		if !isMap {
			inner = map[string]any{}
			fields[name] = inner
		}
		fields = inner
	}
	return fields
}

func (o Object) APIVersion() string {
	return o.Text("apiVersion")
}

func (o Object) Kind() string {
	return o.Text("kind")
}

func (o Object) Name() string {
	return o.Text("metadata", "name")
}

func (o Object) Annotation(key string) string {
	return o.Text("metadata", "annotations", key)
}

// Is reports whether the object is of this group and kind.
func (o Object) Is(group, kind string) bool {
	return o.Kind() == kind && Group(o.APIVersion()) == group
}

// Ref names the object for the host.
func (o Object) Ref() oarlock.Ref {
	return oarlock.Ref{APIVersion: o.APIVersion(), Kind: o.Kind(), Namespace: o.Text("metadata", "namespace"), Name: o.Name()}
}

// Group returns the group of an API version, which is empty for "v1".
func Group(apiVersion string) string {
	return apiVersion[:max(strings.IndexByte(apiVersion, '/'), 0)]
}

// A Key identifies an object of one release, whichever API version it is in.
type Key struct {
	Group     string
	Kind      string
	Namespace string
	Name      string
}

// KeyOf gives the release's namespace to a reference that has none, even if its kind has no
// namespaces, since a manifest does not say which kinds those are.
func KeyOf(ref oarlock.Ref, releaseNamespace string) Key {
	key := Key{Group: Group(ref.APIVersion), Kind: ref.Kind, Namespace: ref.Namespace, Name: ref.Name}
	if key.Namespace == "" || IsClusterScoped(key.Group, key.Kind) {
		key.Namespace = releaseNamespace
	}
	return key
}

// Key is short for KeyOf with the object's reference.
func (o Object) Key(releaseNamespace string) Key {
	return KeyOf(o.Ref(), releaseNamespace)
}

func (k Key) String() string {
	return k.Kind + " " + k.Name
}
