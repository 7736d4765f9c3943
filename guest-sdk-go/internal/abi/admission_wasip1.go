package abi

import (
	"encoding/json"
	"fmt"
	"unsafe"

	"oarlock.dev/sdk"
)

//go:wasmimport oarlock:plugin/admission@1.2.0 [resource-drop]review
func dropReview(review uint32)

//go:wasmimport oarlock:plugin/admission@1.2.0 [resource-drop]verdict
func dropVerdict(verdict uint32)

//go:wasmimport oarlock:plugin/admission@1.2.0 [method]review.object
func reviewObject(review uint32, result unsafe.Pointer)

//go:wasmimport oarlock:plugin/admission@1.2.0 [method]review.old-object
func reviewOldObject(review uint32, result unsafe.Pointer)

//go:wasmimport oarlock:plugin/admission@1.2.0 [method]review.attributes
func reviewAttributes(review uint32, result unsafe.Pointer)

//go:wasmimport oarlock:plugin/admission@1.2.0 [method]verdict.deny
func deny(verdict uint32, message string, hasField bool, field string)

//go:wasmimport oarlock:plugin/admission@1.2.0 [method]verdict.warn
func warn(verdict uint32, message string)

//go:wasmimport oarlock:plugin/admission@1.2.0 [method]verdict.report
func report(verdict uint32, rule string, action uint32, message string, hasField bool, field string)

//go:wasmimport oarlock:plugin/admission@1.2.0 [method]verdict.replace
func replace(verdict uint32, object string)

// CallEvaluate is the body of the export evaluate.
func CallEvaluate(review, out uint32) unsafe.Pointer {
	err := guard(func() error {
		if Evaluate == nil {
			return notRegistered("policy")
		}
		reviewObject(review, result())
		object := optional(0)
		reviewOldObject(review, result())
		oldObject := optional(0)
		reviewAttributes(review, result())
		attributes := Bytes(area[0], area[1])

		var verdict oarlock.Verdict
		if err := Evaluate(host{}, object, oldObject, attributes, &verdict); err != nil {
			return err
		}
		return sendVerdict(out, &verdict)
	})
	// The host requires that borrowed handles are given back.
	dropReview(review)
	dropVerdict(out)
	return finish(err)
}

func sendVerdict(out uint32, verdict *oarlock.Verdict) error {
	for _, denial := range verdict.Denials {
		deny(out, valid(denial.Message), denial.Field != "", valid(denial.Field))
	}
	for _, warning := range verdict.Warnings {
		warn(out, valid(warning))
	}
	for _, each := range verdict.Reports {
		report(out, valid(each.Rule), uint32(each.Action), valid(each.Message), each.Field != "", valid(each.Field))
	}
	if verdict.Replacement != nil {
		object, err := json.Marshal(verdict.Replacement)
		if err != nil {
			return fmt.Errorf("the replacement cannot be encoded: %w", err)
		}
		replace(out, view(object))
	}
	return nil
}
