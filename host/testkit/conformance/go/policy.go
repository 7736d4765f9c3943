package main

import (
	"cmp"
	"encoding/json"

	"oarlock.dev/sdk"
)

func evaluate(review *oarlock.Review[Script], verdict *oarlock.Verdict) error {
	script := cmp.Or(review.Object, review.OldObject)
	for _, step := range script.Spec.Steps {
		switch step.Call {
		case "verdict.deny":
			verdict.Deny(step.Field, step.Message)
		case "verdict.warn":
			verdict.Warnings = append(verdict.Warnings, step.Message)
		case "verdict.report":
			action := map[string]oarlock.Action{"deny": oarlock.Deny, "warn": oarlock.Warn, "log": oarlock.Log}[step.Value]
			verdict.Report(step.Name, action, step.Field, step.Message)
		case "verdict.replace":
			verdict.Replacement = map[string]any{
				"apiVersion": "conformance.test/v1",
				"kind":       "Script",
				"metadata":   script.Metadata,
				"spec":       map[string]string{"note": step.Value},
			}
		default:
			result, err := askReview(review, step)
			if err != nil {
				return err
			}
			encoded, err := json.Marshal(result)
			if err != nil {
				return err
			}
			verdict.Warnings = append(verdict.Warnings, step.Call+": "+string(encoded))
		}
	}
	return nil
}

func askReview(review *oarlock.Review[Script], step Step) (any, error) {
	switch step.Call {
	case "review.object":
		return noteOf(review.Object), nil
	case "review.old-object":
		return noteOf(review.OldObject), nil
	case "review.attributes":
		return review.Operation + " by " + review.UserInfo.Username, nil
	}
	return askContext(review.Context, step)
}

func noteOf(script *Script) any {
	if script == nil {
		return nil
	}
	return script.Spec.Note
}
