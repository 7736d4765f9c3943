package oarlock

import (
	"encoding/json"
	"strings"
)

// HostRequest mirrors the WIT resource request. Objects are JSON, and nil if they are absent.
// It is implemented by this module alone, and may gain methods.
type HostRequest interface {
	Endpoints
	Parent() []byte
	ParentWithoutStatus() []byte
	Children() []*Observed
	ChildField(target Ref, pointer string) []byte
}

// A Request asks for the desired state of one parent, whose type is P. The whole parent and the list of
// its children are read to fill it in, so a change to either costs a call. A [LazyRequest] reads less.
type Request[P any] struct {
	*Context
	Endpoints
	Parent *P
	// Children are those that exist, sorted by group, kind, namespace and name.
	Children []*Observed
}

// NewRequest is for the packages of this module. A plugin is given its Request.
func NewRequest[P any](host Host, asked HostRequest) (*Request[P], error) {
	parent, err := decodeParent[P](asked.Parent())
	return &Request[P]{Context: NewContext(host), Endpoints: asked, Parent: parent, Children: asked.Children()}, err
}

func decodeParent[P any](data []byte) (*P, error) {
	parent := new(P)
	if err := decode(data, parent, "InvalidSpec", "the parent"); err != nil {
		return nil, err
	}
	return parent, nil
}

// Observed is a child as the host last saw it. One that is being deleted stays, unready, until it is gone.
// The host calls the plugin again for a change to a child only if the plugin has asked for that part.
type Observed struct {
	Ref
	// Ready follows the Kubernetes status conventions for its kind.
	Ready func() bool
	// Failed means that it will not become ready by waiting, like a Job that has run out of retries.
	Failed func() bool
	Object func() json.RawMessage
}

// Decode reads the whole child into object, which is a pointer.
func (o *Observed) Decode(object any) error {
	return decode(o.Object(), object, "PluginFailed", o.Kind+" "+o.Name)
}

func group(apiVersion string) string {
	return apiVersion[:max(strings.IndexByte(apiVersion, '/'), 0)]
}
