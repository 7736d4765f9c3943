package abi

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"unsafe"
)

// Go offers no way to seed the generator behind math/rand/v2, hash/maphash and the order of maps. It is part of
// the runtime's record of the module's one thread, so this file finds it there and checks that it has.

// goroutine is the start of the runtime's g.
type goroutine struct {
	_      [6]uint64
	thread *[512]uint64
}

func currentGoroutine() *goroutine

// generator is the runtime's chacha8rand.State.
type generator struct {
	buffer             [32]uint64
	seed               [32]byte
	next, end, counter uint32
}

var runtimeGenerator *generator

func init() {
	// Each value comes from the buffer, and so many draws go through all of it.
	thread := currentGoroutine().thread
	start := len(thread) - 1
	for range 2 * len(runtimeGenerator.buffer) {
		if index := slices.Index(thread[:], rand.Uint64()); index >= 0 {
			start = min(start, index)
		}
	}
	runtimeGenerator = (*generator)(unsafe.Pointer(&thread[start]))

	draw := func(seed byte) uint64 {
		seedRuntime([32]byte{seed})
		return rand.Uint64()
	}
	isSeeded := func() bool {
		first := draw(1)
		return first != draw(2) && first == draw(1)
	}
	if start == len(thread)-1 || !isSeeded() {
		panic("this SDK cannot seed the runtime of " + runtime.Version() + "; build with a newer SDK")
	}
}

// seedRuntime leaves the buffer empty, so that the next draw fills it from the seed.
func seedRuntime(seed [32]byte) {
	*runtimeGenerator = generator{seed: seed}
}
