package library

import (
	"encoding/json"

	"oarlock.dev/plugins/gatekeeper/internal/constraint"
	"oarlock.dev/plugins/gatekeeper/internal/inventory"
	"oarlock.dev/plugins/gatekeeper/internal/template"
	"oarlock.dev/sdk"
)

var actions = map[constraint.Action]oarlock.Action{
	constraint.DryRun: oarlock.Log,
	constraint.Warn:   oarlock.Warn,
	constraint.Deny:   oarlock.Deny,
}

// Evaluate reports each violation under the name of its constraint.
func (l *Library) Evaluate(review *oarlock.Review[json.RawMessage], verdict *oarlock.Verdict) error {
	return l.evaluate(review, verdict, template.SharedValues{})
}

// evaluate with nil for shared evaluates each constraint by itself, as OPA alone would.
func (l *Library) evaluate(review *oarlock.Review[json.RawMessage], verdict *oarlock.Verdict, shared template.SharedValues) error {
	request, err := newRequest(review)
	if err != nil {
		return err
	}
	request.shared = shared
	process := "webhook"
	if request.isAudit() {
		process = "audit"
	}
	if l.excludes(process, request.objects[0].EffectiveNamespace()) {
		return nil
	}

	reader := &inventory.Reader{
		Context:    review.Context,
		IsExcluded: func(namespace string) bool { return l.excludes("sync", namespace) },
	}
	for _, each := range l.constraints {
		action := each.AtAdmission
		if request.isAudit() {
			action = each.InAudit
		}
		isForOtherCall := review.Advisory != nil && *review.Advisory != each.IsAdvisory()
		if action == constraint.Skip || isForOtherCall || !l.judges(each.Template, review.Operation) {
			continue
		}

		// As in Gatekeeper, a constraint that fails counts as violated, so one that only warns denies nothing.
		messages, err := request.violationsOf(each, inventory.Store{Reader: reader, Kinds: l.inventories[each.Template]})
		if err != nil {
			messages = append(messages, err.Error())
		}
		for _, message := range messages {
			verdict.Report(each.Name, actions[action], "", message)
		}
	}
	return nil
}
