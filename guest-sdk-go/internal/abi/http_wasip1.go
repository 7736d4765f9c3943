package abi

import (
	"encoding/json"
	"fmt"
	"unsafe"

	"oarlock.dev/sdk"
)

//go:wasmimport oarlock:plugin/http@1.2.0 get
func httpGet(endpoint, path string, result unsafe.Pointer)

//go:wasmimport oarlock:plugin/reconciliation@1.2.0 [method]request.owns-external
func ownsExternal(request uint32, endpoint, name string) bool

//go:wasmimport oarlock:plugin/reconciliation@1.2.0 [method]request.last-reply
func lastReply(request uint32, endpoint, name string, result unsafe.Pointer)

// addExternal has more than 16 words of arguments, so the canonical ABI passes them in memory.
//
//go:wasmimport oarlock:plugin/reconciliation@1.2.0 [method]response.add-external
func addExternal(arguments unsafe.Pointer) uint32

//go:wasmimport oarlock:plugin/reconciliation@1.2.0 [method]response.delete-external
func deleteExternal(response uint32, endpoint, name string)

//go:wasmimport oarlock:plugin/reconciliation@1.2.0 [method]child.look-up-id
func childLookUpID(child uint32, path, items, fields, id string)

func (hostRequest) HTTPGet(endpoint, path string) (*oarlock.HTTPReply, error) {
	httpGet(valid(endpoint), valid(path), result())
	if err := failure(); err != nil {
		return nil, err
	}
	return reply(), nil
}

func (r hostRequest) OwnsExternal(endpoint, name string) bool {
	return ownsExternal(uint32(r), valid(endpoint), valid(name))
}

func (r hostRequest) LastReply(endpoint, name string) *oarlock.HTTPReply {
	lastReply(uint32(r), valid(endpoint), valid(name), result())
	if !isSet(area[0]) {
		return nil
	}
	return reply()
}

// reply reads the http-reply that follows the discriminant in the area.
func reply() *oarlock.HTTPReply {
	reply := &oarlock.HTTPReply{Status: int(area[1] & 0xffff), Body: Bytes(area[4], area[5])}
	texts := stringList(area[2], area[3]*2)
	for index := 0; index < len(texts); index += 2 {
		reply.Headers = append(reply.Headers, oarlock.Header{Name: view(texts[index]), Value: view(texts[index+1])})
	}
	return reply
}

// lent keeps what the host is given by its address on the heap, where it neither moves nor is collected.
var lent []unsafe.Pointer

func lend[T any](items []T) uint32 {
	first := unsafe.Pointer(unsafe.SliceData(items))
	lent = append(lent, first)
	return uint32(uintptr(first))
}

func appendBytes(words []uint32, bytes []byte) []uint32 {
	return append(words, lend(bytes), uint32(len(bytes)))
}

func appendText(words []uint32, texts ...string) []uint32 {
	for _, text := range texts {
		words = appendBytes(words, []byte(valid(text)))
	}
	return words
}

// appendRequest appends the nine words of an option of an http-request.
func appendRequest(words []uint32, request *oarlock.HTTPRequest) []uint32 {
	if request == nil {
		return append(words, make([]uint32, 9)...)
	}
	var headers []uint32
	for _, header := range request.Headers {
		headers = appendText(headers, header.Name, header.Value)
	}
	words = appendText(append(words, 1), request.Method, request.Path)
	return appendBytes(append(words, lend(headers), uint32(len(request.Headers))), request.Body)
}

func sendExternal(out uint32, external *oarlock.External) (uint32, error) {
	arguments := appendText([]uint32{out}, external.Endpoint, external.Name)
	arguments = appendRequest(appendRequest(arguments, external.Write), external.Delete)
	lend(arguments)
	handle := addExternal(unsafe.Pointer(&arguments[0]))
	if lookup := external.LookUpID; lookup != nil {
		fields, err := json.Marshal(lookup.Fields)
		if err != nil {
			return 0, fmt.Errorf("the fields of an IDLookup cannot be encoded: %w", err)
		}
		childLookUpID(handle, valid(lookup.Path), valid(lookup.Items), view(fields), valid(lookup.ID))
	}
	return handle, nil
}
