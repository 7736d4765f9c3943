// Package generated keeps the results of randAlphaNum, genCA, now and similar functions the same for
// the life of a release. Each is made once, from the host's random bytes, and is stored in a Secret.
package generated

import (
	"encoding/json"
	"fmt"
	"strings"

	"oarlock.dev/plugins/helm/internal/object"
)

// State is what the Secret holds. Every later version of this plugin must read this format.
type State struct {
	// Values are by slot. A slot is a template file, a call with its arguments, and how many times
	// the file has made that call before.
	Values map[string]*Value `json:"values"`
	// Pins are by the place of their field; see [places].
	Pins map[string][]Pin `json:"pins,omitempty"`
	// IsTakenOver is set if the values were recovered from a release of Helm's.
	IsTakenOver bool `json:"takenOver,omitempty"`
	// IsRedacted is set in a case that `oarlock why --capture` has saved, which has none of the values.
	IsRedacted bool `json:"-"`
}

// A Value is the result of one call.
type Value struct {
	Function string `json:"function"`
	// Arguments is a digest of them.
	Arguments string          `json:"arguments"`
	Result    json.RawMessage `json:"result"`
	// Home is where the result was last seen among the objects. When an edit to the values or the
	// templates gives a call another slot, its home says which result is its own.
	Home string `json:"home,omitempty"`

	// isFresh is set if this call of the plugin has made it.
	isFresh bool
}

// A Pin keeps some lines of a field at the text that they had before this state was made. It is for
// lines that come from a result which cannot be recovered, such as a checksum or a certificate.
type Pin struct {
	// Rendered is a digest of the lines that the chart gives in their place, and Lines is their number.
	// The pin ends when the field no longer has them.
	Rendered string `json:"rendered"`
	Lines    int    `json:"lines"`
	Text     []byte `json:"text"`
}

const secretKey = "state"

// NewState returns a state with no values.
func NewState() *State {
	return &State{Values: map[string]*Value{}, Pins: map[string][]Pin{}}
}

// FromSecret reads what [State.Secret] has made.
func FromSecret(secret object.Object) (*State, error) {
	state := NewState()
	text := secret.Fields()["data."+secretKey].Text
	if state.IsRedacted = strings.HasPrefix(text, "replaced-"); state.IsRedacted {
		return state, nil
	}
	if err := json.Unmarshal([]byte(text), state); err != nil {
		return nil, fmt.Errorf("the Secret %s is damaged; delete it, and its values are recovered from the children: %w", secret.Name(), err)
	}
	return state, nil
}

// IsEmpty reports whether there is nothing to store.
func (s *State) IsEmpty() bool {
	return len(s.Values) == 0 && len(s.Pins) == 0
}

// Secret returns the manifest that stores the state.
func (s *State) Secret(name string) (object.Object, error) {
	encoded, err := json.Marshal(s)
	return object.Object{
		"apiVersion": "v1",
		"kind":       "Secret",
		"metadata":   map[string]any{"name": name},
		"type":       "charts.oarlock.dev/generated",
		"data":       map[string]any{secretKey: encoded},
	}, err
}

// text returns the part of the result that can be looked for in an object, or "" if there is none.
func (v *Value) text() string {
	// Anything shorter would also be found by chance.
	const shortest = 4
	var result any
	_ = json.Unmarshal(v.Result, &result)
	if certificate, is := result.(map[string]any); is {
		result = certificate["Cert"]
	}
	if text, _ := result.(string); len(text) >= shortest && v.Function != "now" {
		return text
	}
	return ""
}

// isToken reports whether the result is a random string or number, which takes no time to make.
func (v *Value) isToken() bool {
	return strings.HasPrefix(v.Function, "rand") || v.Function == "uuidv4"
}
