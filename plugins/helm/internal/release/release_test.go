package release

import (
	"slices"
	"testing"

	"oarlock.dev/plugins/helm/internal/object"
	"oarlock.dev/sdk"
	"oarlock.dev/sdk/oarlocktest"
)

func parsed(t *testing.T, yaml string) object.Object {
	t.Helper()
	objects, err := object.FromYAML(yaml)
	if err != nil {
		t.Fatal(err)
	}
	return objects[0]
}

// requestFor has a chart of one template. The children can also be looked up.
func requestFor(template string, status Status, children ...object.Object) *oarlock.Request[Parent] {
	parent := &Parent{Kind: "C", Status: status}
	parent.Metadata.Name = "r"
	parent.Metadata.Namespace = "default"
	request := &oarlock.Request[Parent]{Parent: parent}
	host := oarlocktest.Host{Files: map[string]string{
		"Chart.yaml":       "{apiVersion: v2, name: c, version: 1.0.0}",
		"templates/a.yaml": template,
	}}
	for _, child := range children {
		host.Objects = append(host.Objects, child)
		request.Children = append(request.Children, oarlocktest.Observed(child))
	}
	request.Context = host.Context()
	return request
}

func answered(t *testing.T, request *oarlock.Request[Parent]) []*oarlock.Child {
	t.Helper()
	var response oarlock.Response
	if err := Reconcile(request, &response); err != nil {
		t.Fatal(err)
	}
	return response.Children
}

var installed = Status{Revision: 1, AppliedRevision: 1}

func TestAChildThatIsNoLongerRenderedStaysOnlyIfHelmWouldLeaveItOrItWouldComeBack(t *testing.T) {
	const plain = "{apiVersion: v1, kind: Secret, metadata: {name: s}}"
	const lookup = `(lookup "v1" "Secret" "default" "s")`
	hook := func(kind, policy string) string {
		return "{" + kind + ", metadata: {name: s, annotations: {helm.sh/hook: pre-install, helm.sh/hook-delete-policy: " + policy + "}}}"
	}
	for _, it := range []struct {
		template, child string
		stays           bool
	}{
		{"", plain, false},
		{"", hook("apiVersion: v1, kind: Secret", "before-hook-creation"), true},
		{"", hook("apiVersion: v1, kind: Secret", "hook-succeeded"), false},
		{"", hook("apiVersion: batch/v1, kind: Job", "before-hook-creation"), false},
		{"{{ if not " + lookup + " }}" + plain + "{{ end }}", plain, true},
		{"{{ $old := " + lookup + " }}{{ if .Values.auth }}" + plain + "{{ end }}", plain, false},
	} {
		if children := answered(t, requestFor(it.template, installed, parsed(t, it.child))); (len(children) == 1) != it.stays {
			t.Errorf("%+v gives %d children", it, len(children))
		}
	}
}

const generatedHook = "---\n{apiVersion: batch/v1, kind: Job, metadata: {generateName: migrate-, annotations: {helm.sh/hook: pre-install}}}\n"

func TestGeneratedNamesDifferWithinAReleaseAndBetweenReleases(t *testing.T) {
	var names []string
	for _, release := range []string{"one", "two"} {
		request := requestFor(generatedHook+generatedHook, Status{})
		request.Parent.Metadata.Name = release
		for _, child := range answered(t, request) {
			names = append(names, child.Object.(object.Object).Name())
		}
	}
	if slices.Sort(names); len(slices.Compact(names)) != 4 {
		t.Errorf("the names are %v", names)
	}
}

func TestInstallHooksRunIfHelmsReleaseGoesDuringThePreview(t *testing.T) {
	if children := answered(t, requestFor(generatedHook, Status{Revision: 3, HelmRevision: 3})); len(children) != 1 {
		t.Errorf("there are %d children", len(children))
	}
}

func TestDeleteHooksRunAlthoughTheChartRefusesTheValues(t *testing.T) {
	template := `{{ required "no" .Values.a }}{apiVersion: batch/v1, kind: Job, metadata: {name: j, annotations: {helm.sh/hook: pre-delete}}}`
	var response oarlock.Response
	done, err := Finalize(requestFor(template, Status{Revision: 1, AppliedRevision: 1, HasDeleteHooks: true}), &response)
	if done || err != nil || len(response.Children) != 1 {
		t.Errorf("it gives %v, %v and %d children", done, err, len(response.Children))
	}
}

func TestAnObjectThatAnotherReleaseHasTakenIsNotAdopted(t *testing.T) {
	live := parsed(t, "{apiVersion: v1, kind: ConfigMap, metadata: {name: s, annotations: {meta.helm.sh/release-name: other}}}")
	request := requestFor("", Status{}, live)
	request.Children = nil
	r, _ := open(request)
	if r.refuseForeign([]object.Object{live}, r.byKey([]object.Object{live})) == nil {
		t.Error("it is adopted")
	}
}
