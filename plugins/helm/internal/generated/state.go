// Package generated keeps the results of randAlphaNum, genCA, now and similar functions the same for
// the life of a release. Each is made once, from the host's random bytes, and is stored in a Secret.
//
// A stored result never changes. Two things are laid over it: one that only restarts Pods or names a
// Job is replaced in each revision (revisions.go), and a certificate is renewed (renew.go).
package generated

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"oarlock.dev/plugins/helm/internal/object"
)

// State is what the Secret holds. Every later version of this plugin must read this format.
type State struct {
	// Values are by slot. A slot is a template file, a call with its arguments, and how many times
	// the file has made that call before.
	Values map[string]*Value `json:"values"`
	// Pins are by the place of their field; see [places].
	Pins map[string][]Pin `json:"pins,omitempty"`
	// TakenOverBy is the UID of the parent that has recovered the values from a release of Helm's.
	TakenOverBy string `json:"takenOverBy,omitempty"`
	// Salt keeps values that have come from a Secret from being guessed by the digest in the release's status.
	Salt string `json:"salt,omitempty"`
	// IsRedacted is set in a case that `oarlock why --capture` has saved, which has none of the values.
	IsRedacted bool `json:"-"`
	// Revision is the one for which the values were last examined. It is 0 until a value is per revision.
	Revision int `json:"revision,omitempty"`
	// Renewals are by the lineage of their certificate; see [certificate.lineage].
	Renewals map[string]*Renewal `json:"renewals,omitempty"`
	// RenewAt is when the next step of a renewal is due.
	RenewAt time.Time `json:"renewAt,omitzero"`
	// Restarts has the [restartAnnotation] that each workload had when the state was recovered.
	Restarts map[string]string `json:"restarts,omitempty"`

	// renewed are the objects of the last render that hold a renewed certificate.
	renewed []object.Key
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
	// IsExamined is set once the fields below are known.
	IsExamined bool `json:"examined,omitempty"`
	// Items are those of the loops in which the call was made, with the outermost first.
	Items []Item `json:"items,omitempty"`
	// IsShared is set if a loop seems to have made it once for all its items.
	IsShared bool `json:"shared,omitempty"`
	// IsPerRevision is set if it reaches only fields that are meant to change with each revision.
	// Result then belongs to Revision alone.
	IsPerRevision bool `json:"perRevision,omitempty"`
	Revision      int  `json:"revision,omitempty"`
	// Times has the results of a `now` that is per revision, for the last revisions.
	Times map[int]time.Time `json:"times,omitempty"`

	// isFresh is set while the render that has made it lasts.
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
	return &State{Values: map[string]*Value{}, Pins: map[string][]Pin{}, Renewals: map[string]*Renewal{}}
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
	return len(s.Values) == 0 && len(s.Pins) == 0 && len(s.Renewals) == 0 && len(s.Restarts) == 0 && s.Salt == ""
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

// textOf returns the part of a result that can be looked for in an object, or "" if there is none.
func textOf(function string, result json.RawMessage) string {
	var decoded any
	_ = json.Unmarshal(result, &decoded)
	if certificate, is := decoded.(map[string]any); is {
		decoded = certificate["Cert"]
	}
	if text, _ := decoded.(string); len(text) >= shortestText && function != "now" {
		return text
	}
	return ""
}

// isToken reports whether the result is a random string or number.
func isToken(function string) bool {
	return strings.HasPrefix(function, "rand") || function == "uuidv4"
}

// isCheap reports whether another result takes no time to make.
func isCheap(function string) bool {
	return isToken(function) || function == "now"
}
