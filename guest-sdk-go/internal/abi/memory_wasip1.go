package abi

import (
	"encoding/binary"
	"strings"
	"unsafe"

	"oarlock.dev/sdk"
)

// area receives the result of an import, and holds that of an export. It is not on the stack, since
// a stack can move while the host allocates.
var area [9]uint32

// arena serves the host's allocations until it is full. On the heap, each size class would touch new
// pages of the snapshot, and copying those is most of the cost of a small call.
var (
	arena     [1024]uint64
	arenaUsed uint32
)

// allocations holds the host's allocations that did not fit in the arena, by address. It is never
// emptied, since the instance ends with the call.
var allocations = map[uint32]unsafe.Pointer{}

// returned keeps the strings of an export's result from being collected.
var returned []string

//go:wasmimport wasi_snapshot_preview1 adapter_monotonic_clock_set_paused
func pauseClock(paused bool)

// realloc is the canonical ABI's allocator. The host calls it for each string or list that it passes in.
//
//go:wasmexport cabi_realloc
func realloc(old, oldSize, _, size uint32) uint32 {
	// Allocating in uint64s satisfies the largest alignment that the host asks for.
	count := size/8 + 1
	var first *uint64
	if count <= uint32(len(arena))-arenaUsed {
		first = &arena[arenaUsed]
		arenaUsed += count
	} else {
		first = allocate(count)
	}
	copy(unsafe.Slice((*byte)(unsafe.Pointer(first)), size), Bytes(old, oldSize))
	return addressOf(first)
}

func allocate(count uint32) *uint64 {
	// The collector may read the clock, but no call to the host is allowed here.
	pauseClock(true)
	defer pauseClock(false)

	first := &make([]uint64, count)[0]
	allocations[addressOf(first)] = unsafe.Pointer(first)
	return first
}

func addressOf(word *uint64) uint32 {
	return uint32(uintptr(unsafe.Pointer(word)))
}

// result returns the address of the area, to pass to an import or return from an export.
func result() unsafe.Pointer {
	return unsafe.Pointer(&area)
}

// isSet reads a bool or a discriminant, which is the low byte of its word.
func isSet(word uint32) bool {
	return word&0xff != 0
}

// Bytes returns a string or a list of bytes that the host has written. It is never nil.
func Bytes(address, length uint32) []byte {
	if length == 0 {
		return []byte{}
	}
	if word := (address - addressOf(&arena[0])) / 8; word < arenaUsed {
		return unsafe.Slice((*byte)(unsafe.Pointer(&arena[word])), length)
	}
	return unsafe.Slice((*byte)(allocations[address]), length)
}

func text(address, length uint32) string {
	return view(Bytes(address, length))
}

// view returns the bytes as a string, without a copy.
func view(bytes []byte) string {
	return unsafe.String(unsafe.SliceData(bytes), len(bytes))
}

// valid replaces invalid UTF-8, since the host ends a call that passes it such a string.
func valid(text string) string {
	return strings.ToValidUTF8(text, "\uFFFD")
}

func words(address, count uint32) []uint32 {
	bytes := Bytes(address, count*4)
	all := make([]uint32, count)
	for index := range all {
		all[index] = binary.LittleEndian.Uint32(bytes[index*4:])
	}
	return all
}

func stringList(address, count uint32) [][]byte {
	pairs := words(address, count*2)
	all := make([][]byte, count)
	for index := range all {
		all[index] = Bytes(pairs[index*2], pairs[index*2+1])
	}
	return all
}

// optional reads an option of a string or of bytes that starts at this word of the area.
func optional(word int) []byte {
	if !isSet(area[word]) {
		return nil
	}
	return Bytes(area[word+1], area[word+2])
}

// failure returns the error of a result in the area, if it is one.
func failure() error {
	if !isSet(area[0]) {
		return nil
	}
	return &oarlock.Failure{Reason: text(area[1], area[2]), Message: text(area[3], area[4]), Retry: isSet(area[5])}
}

// setText puts a string into two words of the area.
func setText(word int, text string) {
	text = strings.Clone(valid(text))
	returned = append(returned, text)
	area[word] = uint32(uintptr(unsafe.Pointer(unsafe.StringData(text))))
	area[word+1] = uint32(len(text))
}

func flag(is bool) uint32 {
	if is {
		return 1
	}
	return 0
}
