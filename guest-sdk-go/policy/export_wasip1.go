package policy

import (
	"unsafe"

	"oarlock.dev/sdk/internal/abi"
)

//go:wasmexport oarlock:plugin/policy@1.2.0#evaluate
func evaluate(review, verdict uint32) unsafe.Pointer {
	return abi.CallEvaluate(review, verdict)
}
