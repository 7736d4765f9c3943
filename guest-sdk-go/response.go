package oarlock

import (
	"encoding/json"
	"fmt"
	"strconv"
	"time"
)

// A Response is the desired state. An existing child that is neither added, kept nor retained is deleted.
type Response struct {
	Children []*Child
	// Deletes are children to delete now, whatever else is waiting or failing.
	Deletes []Ref
	// ExternalDeletes are externals to delete likewise.
	ExternalDeletes []ExternalRef

	// Status is the parent's status, less conditions and observedGeneration. If nil, it stays as it is.
	Status any
	// Conditions that a later response does not have are dropped.
	Conditions []Condition
	Events     []Event

	// Incomplete, if not empty, says what the plugin waits for before it can work out all of the children. The host
	// then prunes nothing, and the parent is not ready.
	Incomplete string

	// ParentLabels need [Parent.AllowLabels], and stay until someone else removes them.
	ParentLabels map[string]string
	// ParentAnnotations need [Parent.AllowAnnotations], and stay likewise.
	ParentAnnotations map[string]string
	// DeleteParent needs [Parent.AllowDelete]. The rest of the response then changes no child.
	DeleteParent bool

	// RequeueAfter, if positive, has the host ask again after this long even if nothing changes.
	RequeueAfter time.Duration
}

// Add adds a child from a manifest that has its own apiVersion and kind. See also [Kind.Add].
func (r *Response) Add(manifest any) *Child {
	child := &Child{Object: manifest}
	r.Children = append(r.Children, child)
	return child
}

// Keep leaves an existing child as it is.
func (r *Response) Keep(observed *Observed) *Child {
	child := &Child{Ref: observed.Ref, Kept: true}
	r.Children = append(r.Children, child)
	return child
}

// AddExternal adds something outside the cluster that should exist.
func (r *Response) AddExternal(external External) *Child {
	child := &Child{External: &external}
	r.Children = append(r.Children, child)
	return child
}

// AddPatch sets some fields of someone else's object. They are a part of that object, in which null removes a field.
// When a later response leaves the patch out, the fields get their earlier values back.
func (r *Response) AddPatch(target Ref, fields any) *Child {
	child := &Child{Ref: target, Patch: fields}
	r.Children = append(r.Children, child)
	return child
}

// A Child should exist. By default it is created at once and changed in place.
type Child struct {
	// Object is the manifest, unless the child is Kept.
	Object any
	// Ref names a Kept child. For another, it may supply the manifest's apiVersion and kind.
	Ref  Ref
	Kept bool
	// External is set for an external, and Patch for a patch of the object that Ref names. Neither has an Object.
	External *External
	Patch    any

	// Recreate deletes it and creates it again when more than its labels and annotations change.
	Recreate bool
	// CreateOnly never changes it once it exists, as generated passwords need.
	CreateOnly bool
	// RenewOn, if not empty, is an epoch. The child is like a CreateOnly one until the epoch changes, and is then
	// updated, as a certificate needs. The epoch is stored in an annotation, so it must be no secret.
	RenewOn string
	// Retain lets it outlive its parent, and its absence from later responses.
	Retain bool
	// Once does not create it again after it has succeeded, until its content changes.
	Once bool
	// NeededByFinalize keeps it until Finalize is done, even if its parent is deleted in the foreground.
	NeededByFinalize bool
	// Ready, if set, replaces the host's judgement of whether it is ready.
	Ready *bool
	// After holds back its creation and its changes until these children are up to date and ready.
	After []*Child
	// UpdateAfter is like After, but a missing child is still created.
	UpdateAfter []*Child
}

// Manifest returns the JSON that the host is given for a child that is not Kept.
func (c *Child) Manifest() ([]byte, error) {
	manifest, err := json.Marshal(c.Object)
	if err != nil {
		return nil, fmt.Errorf("a child cannot be encoded: %w", err)
	}
	if c.Ref.Kind == "" || len(manifest) <= len("{}") || manifest[0] != '{' {
		return manifest, nil
	}
	// Of two equal keys the host takes the later, so these replace any empty ones.
	withoutEnd := manifest[:len(manifest)-1]
	manifest = strconv.AppendQuote(append(withoutEnd, `,"apiVersion":`...), c.Ref.APIVersion)
	manifest = strconv.AppendQuote(append(manifest, `,"kind":`...), c.Ref.Kind)
	return append(manifest, '}'), nil
}

// ConditionStatus is a condition's True, False or Unknown.
type ConditionStatus uint8

// The order is that of the WIT enum.
const (
	ConditionTrue ConditionStatus = iota
	ConditionFalse
	ConditionUnknown
)

// A Condition goes into the parent's status. Its Reason is one CamelCase word.
type Condition struct {
	Type    string
	Status  ConditionStatus
	Reason  string
	Message string
}

// An Event is recorded on the parent. Its Reason is one CamelCase word.
type Event struct {
	Warning bool
	Reason  string
	Message string
}
