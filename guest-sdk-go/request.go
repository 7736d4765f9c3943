package oarlock

import (
	"encoding/json"
	"strings"
)

// A Request asks for the desired state of one parent, whose type is P.
type Request[P any] struct {
	*Context
	Parent *P
	// Children are those that exist, sorted by group, kind, namespace and name.
	Children []*Observed
}

// NewRequest is for the packages of this module. A plugin is given its Request.
func NewRequest[P any](host Host, parent []byte, children []*Observed) (*Request[P], error) {
	request := &Request[P]{Context: NewContext(host), Parent: new(P), Children: children}
	return request, decode(parent, request.Parent, "InvalidSpec", "the parent")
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
