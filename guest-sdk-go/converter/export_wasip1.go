package converter

import (
	"unsafe"

	"oarlock.dev/sdk/internal/abi"
)

//go:wasmexport oarlock:plugin/converter@1.2.0#convert
func convert(object, objectLength, apiVersion, apiVersionLength uint32) unsafe.Pointer {
	return abi.CallConvert(abi.Bytes(object, objectLength), abi.Bytes(apiVersion, apiVersionLength))
}
