package oarlocktest

import (
	"encoding/json"
	"testing"

	"oarlock.dev/sdk"
)

func TestTheParentWithoutStatusAlsoLacksItsResourceVersion(t *testing.T) {
	whole := json.RawMessage(`{"metadata":{"name":"a","resourceVersion":"7"},"spec":{"size":9007199254740993},"status":{}}`)
	request := LazyRequest(Host{}, &whole)

	if parent, err := request.ParentWithoutStatus(); err != nil || string(*parent) != `{"metadata":{"name":"a"},"spec":{"size":9007199254740993}}` {
		t.Errorf("without its status it is %s, %v", *parent, err)
	}
	if parent, err := request.Parent(); err != nil || string(*parent) != string(whole) {
		t.Errorf("whole, it is %s, %v", *parent, err)
	}
}

func TestAChildsFieldIsFoundByItsNamespaceAndPointer(t *testing.T) {
	service := func(namespace, port string) *oarlock.Observed {
		return Observed(json.RawMessage(`{"apiVersion": "v1", "kind": "Service", "spec": {"ports": [` + port + `]},
			"metadata": {"namespace": "` + namespace + `", "name": "web", "labels": {"a/b": "c"}}}`))
	}
	request := LazyRequest(Host{Namespace: "shop"}, &struct{}{}, service("shop", "80"), service("other", "81"))
	if first := request.Children()[0]; first.Namespace != "other" {
		t.Errorf("the first child is %v", first.Ref)
	}

	for _, it := range []struct{ namespace, pointer, wanted string }{
		{"", "/spec/ports/0", "80"},
		{"other", "/spec/ports", "[81]"},
		{"", "/metadata/labels/a~1b", `"c"`},
		{"", "/spec/ports/1", ""},
		{"", "/spec/ports/0/name", ""},
		{"", "spec", ""},
		{"absent", "/spec", ""},
	} {
		var value json.RawMessage
		exists, err := request.ChildField(oarlock.Ref{APIVersion: "v1", Kind: "Service", Namespace: it.namespace, Name: "web"}, it.pointer, &value)
		if err != nil || exists != (it.wanted != "") || string(value) != it.wanted {
			t.Errorf("%v gives %s, %v and %v", it, value, exists, err)
		}
	}
}

func TestALogLineReachesTheTest(t *testing.T) {
	var level oarlock.Level
	var line string
	host := Host{Log: func(given oarlock.Level, message string) { level, line = given, message }}

	host.Context().Log(oarlock.LevelWarn, "%d left", 2)
	if level != oarlock.LevelWarn || line != "2 left" {
		t.Errorf("it has logged %q at the level %d", line, level)
	}
}
