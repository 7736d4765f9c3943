package abi

import (
	"encoding/json"
	"errors"
	"fmt"
	"unsafe"

	"oarlock.dev/sdk"
)

//go:wasmimport oarlock:plugin/reconciliation@1.2.0 [resource-drop]request
func dropRequest(request uint32)

//go:wasmimport oarlock:plugin/reconciliation@1.2.0 [resource-drop]response
func dropResponse(response uint32)

//go:wasmimport oarlock:plugin/reconciliation@1.2.0 [method]child.recreate
func childRecreate(child uint32)

//go:wasmimport oarlock:plugin/reconciliation@1.2.0 [method]child.create-only
func childCreateOnly(child uint32)

//go:wasmimport oarlock:plugin/reconciliation@1.2.0 [method]child.renew-on
func childRenewOn(child uint32, epoch string)

//go:wasmimport oarlock:plugin/reconciliation@1.2.0 [method]child.retain
func childRetain(child uint32)

//go:wasmimport oarlock:plugin/reconciliation@1.2.0 [method]child.once
func childOnce(child uint32)

//go:wasmimport oarlock:plugin/reconciliation@1.2.0 [method]child.needed-by-finalize
func childNeededByFinalize(child uint32)

//go:wasmimport oarlock:plugin/reconciliation@1.2.0 [method]child.set-ready
func childSetReady(child uint32, ready bool)

//go:wasmimport oarlock:plugin/reconciliation@1.2.0 [method]child.after
func childAfter(child, other uint32)

//go:wasmimport oarlock:plugin/reconciliation@1.2.0 [method]child.update-after
func childUpdateAfter(child, other uint32)

//go:wasmimport oarlock:plugin/reconciliation@1.2.0 [method]response.add-child
func addChild(response uint32, manifest string) uint32

//go:wasmimport oarlock:plugin/reconciliation@1.2.0 [method]response.keep-child
func keepChild(response uint32, apiVersion, kind string, hasNamespace bool, namespace, name string) uint32

//go:wasmimport oarlock:plugin/reconciliation@1.2.0 [method]response.delete-child
func deleteChild(response uint32, apiVersion, kind string, hasNamespace bool, namespace, name string)

//go:wasmimport oarlock:plugin/reconciliation@1.2.0 [method]response.add-patch
func addPatch(response uint32, apiVersion, kind string, hasNamespace bool, namespace, name, fields string) uint32

//go:wasmimport oarlock:plugin/reconciliation@1.2.0 [method]response.incomplete
func incomplete(response uint32, message string)

//go:wasmimport oarlock:plugin/reconciliation@1.2.0 [method]response.set-status
func setStatus(response uint32, status string)

//go:wasmimport oarlock:plugin/reconciliation@1.2.0 [method]response.set-condition
func setCondition(response uint32, name string, status uint32, reason, message string)

//go:wasmimport oarlock:plugin/reconciliation@1.2.0 [method]response.emit-event
func emitEvent(response uint32, isWarning bool, reason, message string)

//go:wasmimport oarlock:plugin/reconciliation@1.2.0 [method]response.set-parent-label
func setParentLabel(response uint32, key, value string)

//go:wasmimport oarlock:plugin/reconciliation@1.2.0 [method]response.set-parent-annotation
func setParentAnnotation(response uint32, key, value string)

//go:wasmimport oarlock:plugin/reconciliation@1.2.0 [method]response.delete-parent
func deleteParent(response uint32)

//go:wasmimport oarlock:plugin/reconciliation@1.2.0 [method]response.requeue-after
func requeueAfter(response uint32, milliseconds int64)

// CallAnswerer is the body of the exports reconcile and finalize. name is the SDK package that has the
// export, for an error message.
func CallAnswerer(name string, answer Answerer, request, out uint32) unsafe.Pointer {
	var done bool
	err := guard(func() (err error) {
		if answer == nil {
			return notRegistered(name)
		}
		var response oarlock.Response
		if done, err = answer(host{}, hostRequest(request), &response); err != nil {
			return err
		}
		if err := sendChildren(out, response.Children); err != nil {
			return err
		}
		return sendRest(out, &response)
	})
	// The host requires that borrowed handles are given back.
	dropRequest(request)
	dropResponse(out)
	area[1] = flag(done)
	return finish(err)
}

func sendChildren(out uint32, children []*oarlock.Child) error {
	// Give no size hint, so that a small map stays on the stack.
	handles := map[*oarlock.Child]uint32{}
	for _, child := range children {
		handle, err := sendChild(out, child)
		if err != nil {
			return err
		}
		handles[child] = handle
	}
	for _, child := range children {
		handle := handles[child]
		sendOptions(handle, child)
		if err := sendOrder(handle, child.After, handles, childAfter); err != nil {
			return err
		}
		if err := sendOrder(handle, child.UpdateAfter, handles, childUpdateAfter); err != nil {
			return err
		}
	}
	return nil
}

// sendChild returns the child's handle.
func sendChild(out uint32, child *oarlock.Child) (uint32, error) {
	switch ref := child.Ref; {
	case child.Kept:
		return keepChild(out, ref.APIVersion, ref.Kind, ref.Namespace != "", ref.Namespace, ref.Name), nil
	case child.External != nil:
		return sendExternal(out, child.External)
	case child.Patch != nil:
		fields, err := json.Marshal(child.Patch)
		if err != nil {
			return 0, fmt.Errorf("a patch cannot be encoded: %w", err)
		}
		return addPatch(out, ref.APIVersion, ref.Kind, ref.Namespace != "", valid(ref.Namespace), valid(ref.Name), view(fields)), nil
	}
	manifest, err := child.Manifest()
	if err != nil {
		return 0, err
	}
	return addChild(out, view(manifest)), nil
}

func sendOptions(handle uint32, child *oarlock.Child) {
	if child.Recreate {
		childRecreate(handle)
	}
	if child.CreateOnly {
		childCreateOnly(handle)
	}
	if child.RenewOn != "" {
		childRenewOn(handle, valid(child.RenewOn))
	}
	if child.Retain {
		childRetain(handle)
	}
	if child.Once {
		childOnce(handle)
	}
	if child.NeededByFinalize {
		childNeededByFinalize(handle)
	}
	if child.Ready != nil {
		childSetReady(handle, *child.Ready)
	}
}

func sendOrder(handle uint32, earlier []*oarlock.Child, handles map[*oarlock.Child]uint32, send func(child, other uint32)) error {
	for _, child := range earlier {
		other, isKnown := handles[child]
		if !isKnown {
			return errors.New("a child is ordered after one that is not in the response")
		}
		send(handle, other)
	}
	return nil
}

func sendRest(out uint32, response *oarlock.Response) error {
	for _, ref := range response.Deletes {
		deleteChild(out, ref.APIVersion, ref.Kind, ref.Namespace != "", ref.Namespace, ref.Name)
	}
	for _, ref := range response.ExternalDeletes {
		deleteExternal(out, valid(ref.Endpoint), valid(ref.Name))
	}
	if response.Incomplete != "" {
		incomplete(out, valid(response.Incomplete))
	}
	if response.Status != nil {
		status, err := json.Marshal(response.Status)
		if err != nil {
			return fmt.Errorf("the status cannot be encoded: %w", err)
		}
		setStatus(out, view(status))
	}
	for _, condition := range response.Conditions {
		setCondition(out, condition.Type, uint32(condition.Status), condition.Reason, valid(condition.Message))
	}
	for _, event := range response.Events {
		emitEvent(out, event.Warning, event.Reason, valid(event.Message))
	}
	for key, value := range response.ParentLabels {
		setParentLabel(out, key, valid(value))
	}
	for key, value := range response.ParentAnnotations {
		setParentAnnotation(out, key, valid(value))
	}
	if response.DeleteParent {
		deleteParent(out)
	}
	if response.RequeueAfter > 0 {
		requeueAfter(out, response.RequeueAfter.Milliseconds())
	}
	return nil
}
