package oarlock

import (
	"reflect"

	"oarlock.dev/sdk/internal/warm"
)

// A Kind ties a Go type to its API version and kind, so that children and reads are typed.
type Kind[T any] struct {
	APIVersion string
	Kind       string
}

// KindOf takes the kind's name from the name of T. Call it at package level: it also prepares T for
// encoding/json, which would otherwise be done again in every call.
func KindOf[T any](apiVersion string) Kind[T] {
	warm.JSON[T]()
	return Kind[T]{APIVersion: apiVersion, Kind: reflect.TypeFor[T]().Name()}
}

// Rule asks for this kind in the given namespaces, or else in the parent's.
func (k Kind[T]) Rule(namespaces ...string) Rule {
	return Rule{APIVersion: k.APIVersion, Kind: k.Kind, Namespaces: namespaces}
}

// Ref names one object of this kind. An empty namespace means the parent's.
func (k Kind[T]) Ref(namespace, name string) Ref {
	return Ref{APIVersion: k.APIVersion, Kind: k.Kind, Namespace: namespace, Name: name}
}

// Add adds a child, and fills in its apiVersion and kind. The object is encoded after the plugin has
// returned, so use a new one for each child.
func (k Kind[T]) Add(response *Response, object *T) *Child {
	child := response.Add(object)
	child.Ref = Ref{APIVersion: k.APIVersion, Kind: k.Kind}
	return child
}

// Child returns the existing child of this kind and name, or nil. If several namespaces have one, it
// returns the first.
func (k Kind[T]) Child(children []*Observed, name string) (*T, error) {
	for _, child := range children {
		if child.Kind == k.Kind && child.Name == name && group(child.APIVersion) == group(k.APIVersion) {
			object := new(T)
			return object, child.Decode(object)
		}
	}
	return nil, nil
}

// Get reads one object, and returns nil if there is none. An empty namespace means the parent's.
func (k Kind[T]) Get(context *Context, namespace, name string) (*T, error) {
	object := new(T)
	exists, err := context.Get(k.Ref(namespace, name), object)
	if !exists || err != nil {
		return nil, err
	}
	return object, nil
}

// Select reads the objects that match a label selector, such as "tier=web,!canary". The empty selector
// matches all. An empty namespace means the parent's, and "*" every one that is granted.
func (k Kind[T]) Select(context *Context, namespace, selector string) ([]T, error) {
	found, err := context.host.Select(k.APIVersion, k.Kind, namespace, selector)
	if err != nil {
		return nil, err
	}
	objects := make([]T, len(found))
	for index, data := range found {
		if err := decode(data, &objects[index], "PluginFailed", k.Kind); err != nil {
			return nil, err
		}
	}
	return objects, nil
}
