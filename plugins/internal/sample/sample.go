// Package sample has the made-up request with which a runtime warms itself.
package sample

import (
	"encoding/json"

	"oarlock.dev/sdk"
	"oarlock.dev/sdk/oarlocktest"
)

const (
	pod = `{"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "default", "name": "sample", "labels": {"app": "sample"}},
		"spec": {"containers": [{"name": "sample", "image": "sample:1", "ports": [{"containerPort": 80}], "resources": {}}]}}`
	attributes = `{"operation": "CREATE", "namespace": "default", "name": "sample", "userInfo": {"username": "sample"},
		"kind": {"group": "", "version": "v1", "kind": "Pod"}, "resource": {"group": "", "version": "v1", "resource": "pods"}}`
)

// Judge has evaluate judge a Pod, and drops the verdict.
func Judge(evaluate func(*oarlock.Review[json.RawMessage], *oarlock.Verdict) error) {
	namespace := json.RawMessage(`{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "default"}}`)
	host := oarlocktest.Host{Objects: []any{namespace}, Log: func(oarlock.Level, string) {}}
	object := json.RawMessage(pod)
	review := &oarlock.Review[json.RawMessage]{Context: host.Context(), Object: &object, RawAttributes: json.RawMessage(attributes)}
	if json.Unmarshal(review.RawAttributes, &review.Attributes) == nil {
		_ = evaluate(review, new(oarlock.Verdict))
	}
}
