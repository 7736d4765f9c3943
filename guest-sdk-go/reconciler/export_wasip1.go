package reconciler

import (
	"unsafe"

	"oarlock.dev/sdk/internal/abi"
)

//go:wasmexport oarlock:plugin/reconciler@1.2.0#reconcile
func reconcile(request, response uint32) unsafe.Pointer {
	return abi.CallAnswerer("reconciler", abi.Reconcile, request, response)
}
