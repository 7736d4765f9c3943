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
