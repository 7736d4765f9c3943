package oarlock

// A LazyRequest is like a [Request], but fetches each part only when the plugin first asks for it. The host
// calls a plugin again only when something that it has read has changed. To be called least, read through
// [LazyRequest.ParentWithoutStatus] and [LazyRequest.ChildField].
type LazyRequest[P any] struct {
	*Context
	Endpoints
	asked         HostRequest
	parent        *P
	withoutStatus *P
	children      []*Observed
}

// NewLazyRequest is for the packages of this module. A plugin is given its LazyRequest.
func NewLazyRequest[P any](host Host, asked HostRequest) *LazyRequest[P] {
	return &LazyRequest[P]{Context: NewContext(host), Endpoints: asked, asked: asked}
}

// Parent returns the whole parent.
func (r *LazyRequest[P]) Parent() (parent *P, err error) {
	if r.parent == nil {
		r.parent, err = decodeParent[P](r.asked.Parent())
	}
	return r.parent, err
}

// ParentWithoutStatus also leaves out the resourceVersion, so that a write of the status does not change it.
func (r *LazyRequest[P]) ParentWithoutStatus() (parent *P, err error) {
	if r.withoutStatus == nil {
		r.withoutStatus, err = decodeParent[P](r.asked.ParentWithoutStatus())
	}
	return r.withoutStatus, err
}

// Children returns those that exist, sorted by group, kind, namespace and name.
func (r *LazyRequest[P]) Children() []*Observed {
	if r.children == nil {
		r.children = r.asked.Children()
	}
	return r.children
}

// ChildField reads one field of a child into value, which is a pointer, and reports whether the child and
// the field exist. The field is named by a JSON Pointer, such as "/status/readyReplicas".
func (r *LazyRequest[P]) ChildField(child Ref, pointer string, value any) (bool, error) {
	found := r.asked.ChildField(child, pointer)
	if found == nil {
		return false, nil
	}
	return true, decode(found, value, "PluginFailed", pointer+" of "+child.Kind+" "+child.Name)
}
