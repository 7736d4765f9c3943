package library

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/labels"

	"oarlock.dev/plugins/cel/internal/match"
	"oarlock.dev/plugins/internal/validation"
	"oarlock.dev/sdk"
)

// A request is one review.
type request struct {
	review  *oarlock.Review[json.RawMessage]
	values  *validation.Request
	subject match.Request
	// namespace reads the Namespace once. It returns nil if there is none.
	namespace func() (object, error)
}

// A readError fails the whole call, so that the WasmPolicy's failurePolicy decides, and the failure is reported.
type readError struct{ error }

func (e readError) Unwrap() error { return e.error }

// Evaluate reports each violation under the name of its ValidatingAdmissionPolicy, with the API server's message.
func (l *Library) Evaluate(review *oarlock.Review[json.RawMessage], verdict *oarlock.Verdict) error {
	request, err := newRequest(review)
	if err != nil {
		return err
	}
	for _, each := range l.bindings {
		if review.Advisory != nil && *review.Advisory != each.isAdvisory() {
			continue
		}
		messages, err := request.violationsOf(each)
		if errors.As(err, new(readError)) {
			return err
		}
		if err != nil && !each.policy.program.IgnoresFailures {
			messages = append(messages, err.Error())
		}
		for _, message := range messages {
			report := oarlock.Report{Rule: each.policy.name, Action: each.action, Message: message}
			if !slices.Contains(verdict.Reports, report) {
				verdict.Reports = append(verdict.Reports, report)
			}
		}
	}
	return nil
}

func newRequest(review *oarlock.Review[json.RawMessage]) (*request, error) {
	values, err := validation.NewRequest(review)
	if err != nil {
		return nil, err
	}
	r := &request{review: review, values: values}
	r.namespace = sync.OnceValues(r.readNamespace)
	original := func(field string) string {
		text, _ := at(values.Attributes, "requestResource", field).(string)
		return text
	}
	r.subject = match.Request{
		Operation:       review.Operation,
		SubResource:     review.SubResource,
		Name:            review.Name,
		Resource:        match.Resource(review.Resource),
		Original:        match.Resource{Group: original("group"), Version: original("version"), Resource: original("resource")},
		Namespace:       review.Namespace,
		NamespaceLabels: r.namespaceLabels,
	}
	if review.Resource.Group == "" && review.Resource.Resource == "namespaces" {
		r.subject.Namespace = ""
	}
	for _, subject := range []object{values.Object, values.OldObject} {
		if subject["metadata"] != nil {
			r.subject.Labels = append(r.subject.Labels, labelsOf(subject))
		}
	}
	return r, nil
}

func labelsOf(subject object) labels.Set {
	given, _ := at(subject, "metadata", "labels").(object)
	set := make(labels.Set, len(given))
	for name, value := range given {
		set[name], _ = value.(string)
	}
	return set
}

// violationsOf returns nothing if the binding does not match. An error is subject to the failurePolicy.
func (r *request) violationsOf(each *binding) ([]string, error) {
	constraints := &each.policy.MatchConstraints
	if matches, err := constraints.Matches(&r.subject); !matches {
		return nil, wrap("failed to configure policy", err)
	}
	if matches, err := each.MatchResources.Matches(&r.subject); !matches {
		return nil, wrap("failed to configure binding", err)
	}
	if !constraints.NamesVersion(&r.subject) {
		return nil, fmt.Errorf("the policy is for another version than %s, to which the object cannot be converted here; add %[1]s to its apiVersions", r.review.Resource.Version)
	}
	all, err := each.params.find(r.review.Context, r.subject.Namespace)
	if err != nil {
		return nil, wrap("failed to configure binding", err)
	}

	var namespace object
	if each.policy.program.ReadsNamespace && r.subject.Namespace != "" {
		if namespace, err = r.namespace(); err != nil {
			return nil, err
		}
		if namespace == nil {
			namespace = object{"metadata": object{"name": r.subject.Namespace}}
			validation.AddDefaults(namespace, "", "Namespace")
		}
	}
	var messages []string
	for _, params := range all {
		result := each.policy.program.Evaluate(r.values, namespace, params)
		messages = slices.Concat(messages, result.Violations, result.AnnotationFailures)
		for _, annotation := range result.Annotations {
			r.review.Log(oarlock.LevelInfo, "%s/%s", each.policy.name, annotation)
		}
	}
	return messages, nil
}

func wrap(context string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", context, err)
}

// readNamespace returns nil only for a child, since the same answer may be about to create its Namespace. The child is
// judged again once that exists.
func (r *request) readNamespace() (object, error) {
	var content json.RawMessage
	exists, err := r.review.Get(oarlock.Ref{APIVersion: "v1", Kind: "Namespace", Name: r.subject.Namespace}, &content)
	if err != nil {
		return nil, readError{err}
	}
	if !exists && r.values.IsChild {
		return nil, nil
	}
	if !exists {
		return nil, fmt.Errorf("it needs the Namespace %s, which is not among what the policy reads", r.subject.Namespace)
	}
	var namespace object
	err = validation.Decode(content, &namespace)
	return namespace, err
}

func (r *request) namespaceLabels() (labels.Set, error) {
	namespace, err := r.namespace()
	if namespace == nil {
		return nil, err
	}
	return labelsOf(namespace), nil
}
