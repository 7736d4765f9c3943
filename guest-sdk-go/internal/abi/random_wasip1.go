package abi

import (
	"encoding/binary"
	"math/rand"
	"os"
	"unsafe"
)

//go:wasmimport wasi_snapshot_preview1 random_get
func randomGet(to unsafe.Pointer, length uint32) uint32

func init() {
	// Without this, rand.Seed does nothing.
	_ = os.Setenv("GODEBUG", "randseednop=0")
	// The first use sets up the runtime's metrics, which would otherwise be most of a small call.
	rand.Seed(1)
}

// seeds is a package variable, since a stack may move while the host writes to it.
var seeds struct {
	runtime [32]byte
	math    [8]byte
}

func mathSeed() int64 {
	return int64(binary.LittleEndian.Uint64(seeds.math[:]))
}

// seedRandomness seeds the runtime and math/rand. The snapshot has frozen their state, which would give
// every parent the same values.
//
// The host never reuses the answer of a call that has read random bytes. It does not count those that
// are read while the clock is paused, so reportRandomness must follow.
func seedRandomness() {
	pauseClock(true)
	randomGet(unsafe.Pointer(&seeds), uint32(unsafe.Sizeof(seeds)))
	pauseClock(false)
	seedRuntime(seeds.runtime)
	rand.Seed(mathSeed())
}

// reportRandomness asks the host for a random byte if the plugin has drawn from math/rand, so that the
// answer is not reused. The plugin has drawn if the next value is no longer the seed's first.
func reportRandomness() {
	next := rand.Uint64()
	rand.Seed(mathSeed())
	if first := rand.Uint64(); next != first {
		host{}.RandomBytes(1)
	}
}
