package generated

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"text/template"
	"time"

	"github.com/Masterminds/sprig/v3"
)

// The template functions that give a new result on each call. The result of a derived one is made
// from its arguments, and is of no use once they have changed.
var (
	independent = strings.Fields(`now uuidv4 randAlpha randAlphaNum randAscii randBytes randInt randNumeric
		genCA genPrivateKey`)
	derived = strings.Fields(`bcrypt htpasswd encryptAES shuffle genCAWithKey genSelfSignedCert
		genSelfSignedCertWithKey genSignedCert genSignedCertWithKey`)
	originals = sprig.TxtFuncMap()
)

// IsGenerator reports whether the results of this template function are stored.
func IsGenerator(function string) bool {
	return slices.Contains(independent, function) || slices.Contains(derived, function)
}

// A recorder answers the calls of one render from a state, and adds the results that it lacks.
type recorder struct {
	state *State
	now   time.Time
	// files are those being rendered, with the innermost last.
	files []openFile
	// used has the template file of each slot that was asked for.
	used map[string]string
}

// An openFile is a template file that is being rendered. Its calls are counted anew each time that it
// is entered. So when a checksum annotation includes a Secret's template, it gets the same generated
// values as the Secret itself.
type openFile struct {
	name  string
	calls map[string]int
}

func newRecorder(state *State, now time.Time) *recorder {
	recorder := &recorder{state: state, now: now, used: map[string]string{}}
	recorder.enter("")
	return recorder
}

func (r *recorder) enter(file string) {
	r.files = append(r.files, openFile{name: file, calls: map[string]int{}})
}

func (r *recorder) leave() {
	r.files = r.files[:len(r.files)-1]
}

func (r *recorder) functions() template.FuncMap {
	functions := template.FuncMap{}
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
		slot, value := r.slotFor(name, arguments)
		if stored := r.state.Values[slot]; stored != nil {
			value = stored
		} else {
			results := function.Call(arguments)
			if len(results) > 1 && !results[1].IsNil() {
				return results
			}
			value.Result = mustEncode(results[0].Interface())
			r.state.Values[slot] = value
		}

		result := reflect.New(signature.Out(0))
		if err := json.Unmarshal(value.Result, result.Interface()); err != nil {
			panic(fmt.Errorf("its stored result is damaged: %w", err))
		}
		noError := reflect.Zero(reflect.TypeFor[error]())
		return []reflect.Value{result.Elem(), noError}[:signature.NumOut()]
	}).Interface()
}

// slotFor counts a call, and returns its slot with a fresh value that has no result yet.
func (r *recorder) slotFor(function string, arguments []reflect.Value) (string, *Value) {
	plain := make([]any, len(arguments))
	for index, argument := range arguments {
		plain[index] = argument.Interface()
	}
	value := &Value{Function: function, Arguments: digest(string(mustEncode(plain))), isFresh: true}

	file := r.files[len(r.files)-1]
	call := function + " " + value.Arguments
	slot := fmt.Sprintf("%s %s %d", file.name, call, file.calls[call])
	file.calls[call]++
	r.used[slot] = file.name
	return slot, value
}

func mustEncode(value any) []byte {
	encoded, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return encoded
}

func digest(text string) string {
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte(text)))
}

// Placeholders returns generators that take no time, for a render whose values nobody will use.
func Placeholders() template.FuncMap {
	functions := template.FuncMap{}
	for _, name := range slices.Concat(independent, derived) {
		if !strings.HasPrefix(name, "gen") {
			continue
		}
		signature := reflect.TypeOf(originals[name])
		functions[name] = reflect.MakeFunc(signature, func([]reflect.Value) []reflect.Value {
			return zeroResults(signature)
		}).Interface()
	}
	return functions
}

// StandIns returns generators that give the same in every render, for a state that is redacted.
func StandIns(now time.Time) template.FuncMap {
	functions := template.FuncMap{}
	for _, name := range slices.Concat(independent, derived) {
		signature := reflect.TypeOf(originals[name])
		functions[name] = reflect.MakeFunc(signature, func([]reflect.Value) []reflect.Value {
			results := zeroResults(signature)
			if signature.Out(0).Kind() == reflect.String {
				results[0] = reflect.ValueOf("generated")
			}
			return results
		}).Interface()
	}
	functions["now"] = func() time.Time { return now }
	return functions
}

func zeroResults(signature reflect.Type) []reflect.Value {
	results := make([]reflect.Value, signature.NumOut())
	for index := range results {
		results[index] = reflect.Zero(signature.Out(index))
	}
	return results
}
