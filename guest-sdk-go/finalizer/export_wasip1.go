package finalizer

import (
	"unsafe"

	"oarlock.dev/sdk/internal/abi"
)

//go:wasmexport oarlock:plugin/finalizer@1.2.0#finalize
func finalize(request, response uint32) unsafe.Pointer {
	return abi.CallAnswerer("finalizer", abi.Finalize, request, response)
}
