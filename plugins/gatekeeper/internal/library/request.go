package library

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/util"

	"oarlock.dev/plugins/gatekeeper/internal/cel"
	"oarlock.dev/plugins/gatekeeper/internal/constraint"
	"oarlock.dev/plugins/gatekeeper/internal/inventory"
	"oarlock.dev/plugins/gatekeeper/internal/template"
	"oarlock.dev/sdk"
)

var (
	reviewKey     = ast.StringTerm("review")
	parametersKey = ast.StringTerm("parameters")
)

// A request is one review, as Gatekeeper would present it.
type request struct {
	review *oarlock.Review[json.RawMessage]
	// fields are those of input.review.
	fields map[string]any
	// objects are the object and the old one, as far as they exist. A constraint may match either.
	objects []*constraint.Object
	// input is made from fields when the first constraint matches.
	input *ast.Term
	// shared is nil if no values are to be shared.
	shared template.SharedValues
	forCEL cel.Request

	hasReadNamespace bool
	// namespace is nil if there is none, or if it cannot be read.
	namespace map[string]any
	// namespaceFailure is set if the host could not make the read.
	namespaceFailure error
}

func newRequest(review *oarlock.Review[json.RawMessage]) (*request, error) {
	r := &request{review: review, forCEL: cel.NewRequest(review)}
	if err := util.UnmarshalJSON(review.RawAttributes, &r.fields); err != nil {
		return nil, err
	}
	delete(r.fields, "advisory")
	object := review.Object
	if object == nil {
		object = review.OldObject
	}
	names := []string{"object", "oldObject"}
	for index, content := range []*json.RawMessage{object, review.OldObject} {
		var value any
		if content != nil {
			if err := util.UnmarshalJSON(*content, &value); err != nil {
				return nil, err
			}
			r.objects = append(r.objects, r.matchInput(value))
		}
		r.fields[names[index]] = value
	}
	if len(r.objects) == 0 {
		return nil, errors.New("the request has no object")
	}
	// The API server gives a Namespace's own name as the namespace of its request.
	if r.objects[0].IsNamespace() || review.Namespace == "" {
		delete(r.fields, "namespace")
	}
	return r, nil
}

// matchInput returns the parts of a decoded object that a match looks at.
func (r *request) matchInput(value any) *constraint.Object {
	metadata := field(value, "metadata")
	text := func(name string) string {
		text, _ := metadata[name].(string)
		return text
	}
	object := &constraint.Object{
		Group:        r.review.Kind.Group,
		Kind:         r.review.Kind.Kind,
		Namespace:    r.review.Namespace,
		Name:         text("name"),
		GenerateName: text("generateName"),
		Labels:       labelsOf(value),
	}
	// The API server adds this label before admission, so a child or a file must count as having it.
	if object.IsNamespace() {
		object.Labels["kubernetes.io/metadata.name"] = object.Name
	}
	return object
}

func field(value any, name string) map[string]any {
	fields, _ := value.(map[string]any)
	found, _ := fields[name].(map[string]any)
	return found
}

func labelsOf(object any) map[string]string {
	labels := map[string]string{}
	for name, value := range field(field(object, "metadata"), "labels") {
		labels[name], _ = value.(string)
	}
	return labels
}

// Only a request from the API server has a uid, so no user can pass for the host.
func (r *request) isFromHost() bool {
	return r.fields["uid"] == nil
}

func (r *request) isAudit() bool {
	return r.isFromHost() && r.review.UserInfo.Username == "oarlock:audit"
}

func (r *request) isChild() bool {
	return r.isFromHost() && strings.HasPrefix(r.review.UserInfo.Username, "oarlock/")
}

// violationsOf returns nothing if the constraint does not match.
func (r *request) violationsOf(each *constraint.Constraint, store inventory.Store) ([]string, error) {
	if matches, err := r.isMatchedBy(&each.Match); !matches {
		return nil, err
	}
	if each.Template.ReadsNamespace && r.fields["namespaceObject"] == nil && r.readNamespace() != nil {
		r.fields["namespaceObject"] = r.namespace
		r.input = nil
		clear(r.shared)
	}
	if each.Template.ReadsNamespace && r.namespaceFailure != nil {
		return nil, r.namespaceFailure
	}
	if each.CEL != nil {
		return each.CEL(r.forCEL, r.namespace)
	}
	if r.input == nil {
		value, err := ast.InterfaceToValue(r.fields)
		if err != nil {
			return nil, err
		}
		r.input = ast.NewTerm(value)
	}
	input := ast.ObjectTerm(ast.Item(reviewKey, r.input), ast.Item(parametersKey, each.Parameters))
	// The host cannot reuse the verdict of a call that has asked for the time.
	now := time.Unix(0, 0)
	if each.Template.ReadsTime {
		now = r.review.Now()
	}
	return each.Template.Violations(input, r.shared, store, now)
}

func (r *request) isMatchedBy(match *constraint.Match) (bool, error) {
	for _, object := range r.objects {
		if !match.Holds(object) {
			continue
		}
		switch {
		case match.NamespaceSelector == nil || object.EffectiveNamespace() == "":
			return true, nil
		case object.IsNamespace():
			if match.NamespaceSelector.Matches(object.Labels) {
				return true, nil
			}
		case r.readNamespace() != nil:
			return match.NamespaceSelector.Matches(labelsOf(r.namespace)), nil
		case r.namespaceFailure != nil:
			return false, r.namespaceFailure
		case r.isChild():
			// The same answer may be about to create the Namespace. It is judged again once that exists.
			return true, nil
		default:
			return false, fmt.Errorf("its namespaceSelector needs the Namespace %s, which is not among what the policy reads", object.Namespace)
		}
	}
	return false, nil
}

func (r *request) readNamespace() map[string]any {
	if !r.hasReadNamespace && r.review.Namespace != "" {
		r.hasReadNamespace = true
		// A refused read is like a missing Namespace.
		_, err := r.review.Get(oarlock.Ref{APIVersion: "v1", Kind: "Namespace", Name: r.review.Namespace}, &r.namespace)
		if failure, is := errors.AsType[*oarlock.Failure](err); is && failure.Reason == "ReadFailed" {
			r.namespaceFailure = err
		}
	}
	return r.namespace
}
