package constraint

import (
	"encoding/json"
	"testing"
)

func TestEveryFieldOfAMatch(t *testing.T) {
	pod := &Object{Kind: "Pod", Namespace: "team-a", Name: "web-1", Labels: map[string]string{"app": "web"}}
	generated := &Object{Kind: "Pod", Namespace: "team-a", GenerateName: "web-"}
	namespace := &Object{Kind: "Namespace", Namespace: "team-a", Name: "team-a"}
	role := &Object{Group: "rbac.authorization.k8s.io", Kind: "ClusterRole", Name: "view"}

	// Each letter stands for an object that matches.
	for text, wanted := range map[string]string{
		`{}`: "pgnr",
		`{"kinds": [{"apiGroups": [""], "kinds": ["Pod"]}]}`:               "pg",
		`{"kinds": [{"apiGroups": ["apps"]}, {"kinds": ["ClusterRole"]}]}`: "r",
		`{"kinds": [{"apiGroups": ["*"], "kinds": ["*"]}]}`:                "pgnr",
		`{"scope": "Cluster"}`:                               "nr",
		`{"scope": "Namespaced"}`:                            "pg",
		`{"namespaces": ["team-*"]}`:                         "pgnr",
		`{"namespaces": ["team"]}`:                           "r",
		`{"excludedNamespaces": ["*-a"]}`:                    "r",
		`{"name": "web-*"}`:                                  "pg",
		`{"name": "*ie*"}`:                                   "r",
		`{"name": "web-"}`:                                   "",
		`{"labelSelector": {"matchLabels": {"app": "web"}}}`: "p",
		`{"labelSelector": {"matchExpressions": [{"key": "app", "operator": "DoesNotExist"}]}}`: "gnr",
	} {
		var match Match
		if err := json.Unmarshal([]byte(text), &match); err != nil {
			t.Fatal(err)
		}
		if err := match.LabelSelector.check(); err != nil {
			t.Fatal(err)
		}
		found := ""
		for index, object := range []*Object{pod, generated, namespace, role} {
			if match.Holds(object) {
				found += "pgnr"[index : index+1]
			}
		}
		if found != wanted {
			t.Errorf("%s matches %q, not %q", text, found, wanted)
		}
	}
}
