package oarlock

import "encoding/json"

// A Review asks a policy about one object, whose type is T.
type Review[T any] struct {
	*Context
	Attributes
	// Object is nil for a delete.
	Object *T
	// OldObject is nil for a create.
	OldObject *T
	// RawAttributes are the Attributes as the host sent them, with any that have no field there.
	RawAttributes json.RawMessage
}

// Attributes are the other fields of an AdmissionRequest.
type Attributes struct {
	// Operation is CREATE, UPDATE, DELETE or CONNECT.
	Operation string
	Kind      struct{ Group, Version, Kind string }
	Resource  struct{ Group, Version, Resource string }
	// SubResource is empty for the object itself.
	SubResource string
	Namespace   string
	Name        string
	UserInfo    struct {
		Username string
		UID      string
		Groups   []string
		Extra    map[string][]string
	}
	DryRun bool
	// Advisory is nil unless the policy's match has advisory rules. Such a policy is called once for those,
	// with true, and once for its other rules, with false. Only the second call can deny.
	Advisory *bool
}

// NewReview is for the packages of this module. A policy is given its Review.
func NewReview[T any](host Host, object, oldObject, attributes []byte) (*Review[T], error) {
	review := &Review[T]{Context: NewContext(host), RawAttributes: attributes}
	if object != nil {
		if err := decode(object, &review.Object, "PluginFailed", "the object"); err != nil {
			return nil, err
		}
	}
	if oldObject != nil {
		if err := decode(oldObject, &review.OldObject, "PluginFailed", "the old object"); err != nil {
			return nil, err
		}
	}
	return review, decode(attributes, &review.Attributes, "PluginFailed", "the request")
}

// A Verdict with no denials, and no report with the action [Deny], accepts the object.
type Verdict struct {
	Denials  []Denial
	Warnings []string
	Reports  []Report
	// Replacement is stored in place of the object, and needs [Description.Mutating]. A struct drops
	// the fields that it does not know, so review a map[string]any in a mutating policy.
	Replacement any
}

// A Denial is one violation. Its Field is a path such as spec.containers[0].image, or empty.
type Denial struct {
	Field   string
	Message string
}

// Deny adds a violation.
func (v *Verdict) Deny(field, message string) {
	v.Denials = append(v.Denials, Denial{Field: field, Message: message})
}

// An Action is what follows when a rule is broken.
type Action uint8

const (
	// Deny rejects the object.
	Deny Action = iota
	// Warn accepts it, and shows the message to whoever made the request.
	Warn
	// Log accepts it, and shows the message only in the host's log and in audits.
	Log
)

// A Report is one violation of a rule that [Description.Rules] names.
type Report struct {
	Rule    string
	Action  Action
	Field   string
	Message string
}

// Report adds a violation of a named rule. Exceptions, metrics and audits go by that name.
func (v *Verdict) Report(rule string, action Action, field, message string) {
	v.Reports = append(v.Reports, Report{Rule: rule, Action: action, Field: field, Message: message})
}
