package generated

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"text/template"
	"time"
)

// A call is one use of a generator in a render.
type call struct {
	slot     string
	file     string
	function string
	// arguments are as the template gave them, and kind is the function with a digest of them.
	arguments []any
	kind      string
	result    json.RawMessage
	// items are those of the loops around the call, and loop is the innermost of these, or nil.
	items []Item
	loop  *loop
	reach
}

// A recorder answers the calls of one render from a state, and adds the results that it lacks.
type recorder struct {
	state *State
	now   time.Time
	// choose returns the result for a call that has this value.
	choose func(*call, *Value) json.RawMessage
	// isTrial is set if the output is only compared, so that no key is worth making.
	isTrial bool
	// namer is nil unless the chart's loops are marked.
	namer *namer
	// files are those being rendered, with the innermost last.
	files []*openFile
	pass  *pass
}

// An openFile is a template file that is being rendered. Its calls are counted anew each time that it
// is entered. So when a checksum annotation includes a Secret's template, it gets the same generated
// values as the Secret itself.
type openFile struct {
	name  string
	calls map[string]int
	// loops are those that are running, with the innermost last.
	loops []*loop
}

func (r *recorder) enter(file string) {
	r.files = append(r.files, &openFile{name: file, calls: map[string]int{}})
	r.pass.files[file] = true
}

func (r *recorder) leave() {
	r.files = r.files[:len(r.files)-1]
}

func (r *recorder) file() *openFile {
	return r.files[len(r.files)-1]
}

func (r *recorder) functions() template.FuncMap {
	functions := r.loopFunctions()
	for _, name := range slices.Concat(independent, derived) {
		functions[name] = r.memoised(name, originals[name])
	}
	functions["now"] = r.memoised("now", func() time.Time { return r.now })
	return functions
}

// memoised returns a function of the same type as original. It panics on an error, which
// text/template then reports with the template's name and line.
func (r *recorder) memoised(name string, original any) any {
	function := reflect.ValueOf(original)
	signature := function.Type()
	return reflect.MakeFunc(signature, func(arguments []reflect.Value) []reflect.Value {
		call := r.record(name, arguments)
		value := r.state.Values[call.slot]
		switch {
		case value == nil && r.isTrial && !isCheap(name):
			return zeroResults(signature)
		case value == nil:
			results := function.Call(arguments)
			if len(results) > 1 && !results[1].IsNil() {
				return results
			}
			value = &Value{Function: name, Arguments: call.kind[len(name)+1:], Result: mustEncode(results[0].Interface()), isFresh: true}
			r.state.Values[call.slot] = value
		}

		call.result = r.choose(call, value)
		result := reflect.New(signature.Out(0))
		if err := json.Unmarshal(call.result, result.Interface()); err != nil {
			panic(fmt.Errorf("its stored result is damaged: %w", err))
		}
		noError := reflect.Zero(reflect.TypeFor[error]())
		return []reflect.Value{result.Elem(), noError}[:signature.NumOut()]
	}).Interface()
}

// record counts a call, and gives it its slot.
func (r *recorder) record(function string, arguments []reflect.Value) *call {
	file := r.file()
	made := &call{file: file.name, function: function, arguments: make([]any, len(arguments))}
	for index, argument := range arguments {
		made.arguments[index] = argument.Interface()
	}
	made.kind = function + " " + digest(string(mustEncode(made.arguments)))
	made.slot = fmt.Sprintf("%s %s %d", file.name, made.kind, file.calls[made.kind])
	file.calls[made.kind]++

	for _, loop := range file.loops {
		if loop.started > 0 {
			made.items = append(made.items, loop.item(r.namer))
			made.loop = loop
			loop.calls[made.kind]++
		}
	}
	if earlier := r.pass.bySlot[made.slot]; earlier != nil {
		return earlier
	}
	r.pass.bySlot[made.slot] = made
	r.pass.calls = append(r.pass.calls, made)
	return made
}
