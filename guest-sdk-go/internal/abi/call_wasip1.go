package abi

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"runtime"
	"runtime/debug"
	"strings"
	"unsafe"

	"oarlock.dev/sdk"
	"oarlock.dev/sdk/internal/warm"
)

func init() {
	// An instance lives for one call, and collecting would mostly copy pages of the snapshot. With this
	// setting the first collection comes at 8 MiB, or at three times what is in use.
	debug.SetGCPercent(200)
	// Statuses and manifests are often of these types.
	warm.JSON[map[string]any]()
	warm.JSON[map[string]bool]()
	warm.JSON[map[string]string]()
	warm.JSON[[]any]()
	warm.JSON[int]()
	warm.JSON[float64]()
}

// guard runs one of the plugin's functions, and turns a panic into an error that names its place.
func guard(function func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the plugin panicked: %v, at %s", cause, placeOfPanic())
		}
	}()
	seedRandomness()
	defer reportRandomness()
	if err := prepareOnce(); err != nil {
		return err
	}
	return function()
}

// prepareOnce runs the registered Prepare and clears it. That happens only in describe, since later
// calls start from the memory that describe leaves.
func prepareOnce() error {
	prepare := Prepare
	if prepare == nil {
		return nil
	}
	Prepare = nil
	err := prepare(oarlock.NewContext(host{}))
	// Collect now. If the saved heap were close to its next collection, every call would pay for one. A collection
	// shrinks the stack and empties pools, so the warming comes after it.
	runtime.GC()
	if err == nil && Warm != nil {
		Warm()
	}
	return err
}

func placeOfPanic() string {
	callers := make([]uintptr, 16)
	// The three to skip are Callers, this function and the deferred one.
	frames := runtime.CallersFrames(callers[:runtime.Callers(3, callers)])
	for {
		frame, hasMore := frames.Next()
		isRuntime := strings.HasPrefix(frame.Function, "runtime.") || strings.HasPrefix(frame.Function, "internal/")
		if !isRuntime || !hasMore {
			return fmt.Sprintf("%s:%d", path.Base(frame.File), frame.Line)
		}
	}
}

// finish returns a result to the host. If err is nil, the caller must have put the value in the area.
func finish(err error) unsafe.Pointer {
	area[0] = flag(err != nil)
	if err != nil {
		failure := &oarlock.Failure{Reason: "PluginFailed"}
		errors.As(err, &failure)
		setText(1, failure.Reason)
		setText(3, err.Error())
		area[5] = flag(failure.Retry)
	}
	return result()
}

func notRegistered(name string) error {
	return fmt.Errorf("the package %s is imported, but its Register is not called in init", name)
}

//go:wasmexport oarlock:plugin/metadata@1.2.0#describe
func describe() unsafe.Pointer {
	var encoded []byte
	err := guard(func() error {
		if Describer == nil {
			return notRegistered("reconciler or policy")
		}
		description, err := Describer.Describe(oarlock.NewContext(host{}))
		if err != nil {
			return err
		}
		encoded, err = json.Marshal(description)
		return err
	})
	if err != nil {
		encoded, _ = json.Marshal(map[string]string{"error": err.Error()})
	}
	setText(0, view(encoded))
	return result()
}

// CallConvert is the body of the export convert.
func CallConvert(object, apiVersion []byte) unsafe.Pointer {
	var encoded []byte
	err := guard(func() (err error) {
		if Convert == nil {
			return notRegistered("converter")
		}
		// As a float, a large integer would lose digits.
		decoder := json.NewDecoder(bytes.NewReader(object))
		decoder.UseNumber()
		var parent map[string]any
		if err := decoder.Decode(&parent); err != nil {
			return err
		}
		if err := Convert(oarlock.NewContext(host{}), parent, view(apiVersion)); err != nil {
			return err
		}
		parent["apiVersion"] = view(apiVersion)
		encoded, err = json.Marshal(parent)
		return err
	})
	setText(1, view(encoded))
	return finish(err)
}
