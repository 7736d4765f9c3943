package abi

import (
	"encoding/json"
	"unsafe"

	"oarlock.dev/sdk"
)

//go:wasmimport oarlock:plugin/reconciliation@1.2.0 [method]request.parent
func requestParent(request uint32, result unsafe.Pointer)

//go:wasmimport oarlock:plugin/reconciliation@1.2.0 [method]request.parent-without-status
func requestParentWithoutStatus(request uint32, result unsafe.Pointer)

//go:wasmimport oarlock:plugin/reconciliation@1.2.0 [method]request.child-field
func requestChildField(request uint32, apiVersion, kind string, hasNamespace bool, namespace, name, pointer string, result unsafe.Pointer)

//go:wasmimport oarlock:plugin/reconciliation@1.2.0 [method]request.children
func requestChildren(request uint32, result unsafe.Pointer)

//go:wasmimport oarlock:plugin/reconciliation@1.2.0 [method]observed-child.target
func observedTarget(observed uint32, result unsafe.Pointer)

//go:wasmimport oarlock:plugin/reconciliation@1.2.0 [method]observed-child.object
func observedObject(observed uint32, result unsafe.Pointer)

//go:wasmimport oarlock:plugin/reconciliation@1.2.0 [method]observed-child.ready
func observedReady(observed uint32) bool

//go:wasmimport oarlock:plugin/reconciliation@1.2.0 [method]observed-child.failed
func observedFailed(observed uint32) bool

// hostRequest is the handle of the host's request.
type hostRequest uint32

func (r hostRequest) Parent() []byte {
	requestParent(uint32(r), result())
	return Bytes(area[0], area[1])
}

func (r hostRequest) ParentWithoutStatus() []byte {
	requestParentWithoutStatus(uint32(r), result())
	return Bytes(area[0], area[1])
}

func (r hostRequest) ChildField(target oarlock.Ref, pointer string) []byte {
	requestChildField(uint32(r), target.APIVersion, target.Kind, target.Namespace != "", valid(target.Namespace), valid(target.Name), valid(pointer), result())
	return optional(0)
}

func (r hostRequest) Children() []*oarlock.Observed {
	requestChildren(uint32(r), result())
	var children []*oarlock.Observed
	for _, handle := range words(area[0], area[1]) {
		child := &oarlock.Observed{
			Ready:  func() bool { return observedReady(handle) },
			Failed: func() bool { return observedFailed(handle) },
			Object: func() json.RawMessage {
				observedObject(handle, result())
				return Bytes(area[0], area[1])
			},
		}
		observedTarget(handle, result())
		child.Ref = oarlock.Ref{
			APIVersion: text(area[0], area[1]),
			Kind:       text(area[2], area[3]),
			Namespace:  view(optional(4)),
			Name:       text(area[7], area[8]),
		}
		children = append(children, child)
	}
	return children
}
