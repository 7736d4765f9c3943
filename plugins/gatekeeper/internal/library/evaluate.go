package library

import (
	"encoding/json"
	"fmt"
	"log/slog"

	"oarlock.dev/plugins/gatekeeper/internal/constraint"
	"oarlock.dev/plugins/gatekeeper/internal/inventory"
	"oarlock.dev/sdk"
)

// Evaluate gives each violation in Gatekeeper's words: "[constraint] message".
func (l *Library) Evaluate(review *oarlock.Review[json.RawMessage], verdict *oarlock.Verdict) error {
	request, err := newRequest(review)
	if err != nil {
		return err
	}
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
	now := review.Now()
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
		messages, err := request.violationsOf(each, inventory.Store{Reader: reader, Kinds: l.inventories[each.Template]}, now)
		if err != nil {
			messages = append(messages, err.Error())
		}
		for _, message := range messages {
			message = fmt.Sprintf("[%s] %s", each.Name, message)
			switch {
			// An audit denies nothing, and Gatekeeper's counts the violations of every action.
			case action == constraint.Deny || request.isAudit():
				verdict.Deny("", message)
			case action == constraint.Warn:
				verdict.Warnings = append(verdict.Warnings, message)
			default:
				slog.Info("dryrun: " + message)
			}
		}
	}
	return nil
}
