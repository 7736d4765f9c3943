package oarlocktest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"oarlock.dev/sdk"
	"oarlock.dev/sdk/internal/pointer"
)

// LazyRequest returns the request for a parent that has these children; see [Observed]. A child or a read that
// names no namespace is looked for in the host's Namespace.
func LazyRequest[P any](host Host, parent *P, children ...*oarlock.Observed) *oarlock.LazyRequest[P] {
	fake := host.fake()
	children = slices.SortedFunc(slices.Values(children), func(a, b *oarlock.Observed) int {
		return cmp.Or(
			cmp.Compare(group(a.APIVersion), group(b.APIVersion)),
			cmp.Compare(a.Kind, b.Kind),
			cmp.Compare(a.Namespace, b.Namespace),
			cmp.Compare(a.Name, b.Name),
		)
	})
	return oarlock.NewLazyRequest[P](fake, fakeRequest{host.Endpoints, encode(parent), children, fake.given.Namespace})
}

type fakeRequest struct {
	Endpoints
	parent    []byte
	children  []*oarlock.Observed
	namespace string
}

func (r fakeRequest) Parent() []byte {
	return r.parent
}

func (r fakeRequest) ParentWithoutStatus() []byte {
	parent, _ := decode(r.parent).(map[string]any)
	metadata, _ := parent["metadata"].(map[string]any)
	delete(parent, "status")
	delete(metadata, "resourceVersion")
	return encode(parent)
}

func (r fakeRequest) Children() []*oarlock.Observed {
	return r.children
}

func (r fakeRequest) ChildField(target oarlock.Ref, path string) []byte {
	for _, child := range r.children {
		isOfKind := child.Kind == target.Kind && group(child.APIVersion) == group(target.APIVersion)
		isThere := child.Namespace == "" || child.Namespace == cmp.Or(target.Namespace, r.namespace)
		if !isOfKind || !isThere || child.Name != target.Name {
			continue
		}
		if field := pointer.Get(decode(child.Object()), path); field != nil {
			return encode(field)
		}
	}
	return nil
}

// decode keeps numbers as text, since a large integer would lose digits as a float.
func decode(data []byte) (value any) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if err := decoder.Decode(&value); err != nil {
		panic(err)
	}
	return value
}

func group(apiVersion string) string {
	return apiVersion[:max(strings.IndexByte(apiVersion, '/'), 0)]
}
