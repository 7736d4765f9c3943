package release

import (
	"slices"
	"testing"
	"time"

	helmrelease "helm.sh/helm/v4/pkg/release/v1"
	"oarlock.dev/plugins/helm/internal/object"
	"oarlock.dev/plugins/helm/internal/render"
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
func requestFor(name, template string, status Status, children ...object.Object) *oarlock.LazyRequest[Parent] {
	parent := &Parent{Kind: "C", Status: status}
	parent.Metadata.Name = name
	parent.Metadata.Namespace = "default"
	host := oarlocktest.Host{Files: map[string]string{
		"Chart.yaml":       "{apiVersion: v2, name: c, version: 1.0.0}",
		"oarlock.yaml":     "takeOver: true",
		"templates/a.yaml": template,
	}}
	var observed []*oarlock.Observed
	for _, child := range children {
		host.Objects = append(host.Objects, child)
		observed = append(observed, oarlocktest.Observed(child))
	}
	return oarlocktest.LazyRequest(host, parent, observed...)
}

func answered(t *testing.T, request *oarlock.LazyRequest[Parent]) *oarlock.Response {
	t.Helper()
	response := new(oarlock.Response)
	if err := Reconcile(request, response); err != nil {
		t.Fatal(err)
	}
	return response
}

func jobsIn(response *oarlock.Response) []string {
	var names []string
	for _, child := range response.Children {
		if manifest, _ := child.Object.(object.Object); manifest.Kind() == "Job" {
			names = append(names, manifest.Name())
		}
	}
	return names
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
		{"", "{apiVersion: v1, kind: Secret, metadata: {name: s, annotations: {helm.sh/resource-policy: keep}}}", true},
		{"", hook("apiVersion: batch/v1, kind: Job", "before-hook-creation"), true},
		{"{{ if not " + lookup + " }}" + plain + "{{ end }}", plain, true},
		{"{{ $old := " + lookup + " }}{{ if .Values.auth }}" + plain + "{{ end }}", plain, false},
	} {
		if children := answered(t, requestFor("r", it.template, installed, parsed(t, it.child))).Children; (len(children) == 1) != it.stays {
			t.Errorf("%+v gives %d children", it, len(children))
		}
	}
}

const generatedHook = "---\n{apiVersion: batch/v1, kind: Job, metadata: {generateName: migrate-, annotations: {helm.sh/hook: pre-install}}}\n"

func TestGeneratedNamesDifferWithinAReleaseAndBetweenReleases(t *testing.T) {
	var names []string
	for _, release := range []string{"one", "two"} {
		names = append(names, jobsIn(answered(t, requestFor(release, generatedHook+generatedHook, Status{})))...)
	}
	if slices.Sort(names); len(slices.Compact(names)) != 4 {
		t.Errorf("the names are %v", names)
	}
}

func TestInstallHooksRunIfHelmsReleaseGoesDuringThePreview(t *testing.T) {
	if jobs := jobsIn(answered(t, requestFor("r", generatedHook, Status{Revision: 3, HelmRevision: 3}))); len(jobs) != 1 {
		t.Errorf("the Jobs are %v", jobs)
	}
}

func TestDeleteHooksRunWithoutARecordAlthoughTheChartRefusesTheValues(t *testing.T) {
	template := `{{ required "no" .Values.a }}{apiVersion: batch/v1, kind: Job, metadata: {name: j, annotations: {helm.sh/hook: pre-delete}}}`
	status := Status{Revision: 1, AppliedRevision: 1, HasDeleteHooks: true, Operation: Operation{Stage: stagePreDeleteHooks}}
	var response oarlock.Response
	done, err := Finalize(requestFor("r", template, status), &response)
	if done || err != nil || len(response.Children) != 1 {
		t.Errorf("it gives %v, %v and %d children", done, err, len(response.Children))
	}
}

func TestATakeOverReachesNeitherAnotherReleasesObjectsNorItsRecord(t *testing.T) {
	live := parsed(t, "{apiVersion: v1, kind: ConfigMap, metadata: {name: s, annotations: {meta.helm.sh/release-name: other}}}")
	record := parsed(t, "{apiVersion: v1, kind: Secret, metadata: {name: sh.helm.release.v1.other.v1, namespace: other}}")
	r, _ := open(requestFor("r", "", Status{HelmRevision: 1}, live, record))
	r.observed = nil
	if err := r.readInputs(); err != nil {
		t.Fatal(err)
	}
	for _, each := range []object.Object{live, record} {
		if r.refuseForeign([]object.Object{each}, r.byKey([]object.Object{each})) == nil {
			t.Errorf("%s is adopted", each.Name())
		}
	}
	byName, _ := r.lookup("v1", "Secret", "other", record.Name())
	listed, _ := r.lookup("v1", "Secret", "", "")
	if len(byName) > 0 || len(listed["items"].([]any)) > 0 {
		t.Errorf("lookup gives %v and %v", byName, listed)
	}
}

func TestGoingBackToAnEarlierChartIsARollbackAndGoingOnAgainIsNot(t *testing.T) {
	status := Status{}
	for index, step := range []struct {
		chart      string
		isRollback bool
	}{{"a", false}, {"b", false}, {"c", false}, {"a", true}, {"b", false}, {"a", true}} {
		status = *answered(t, requestFor("r", generatedHook+"# "+step.chart, status)).Status.(*Status)
		if status.Revision != index+1 || status.IsRollback != step.isRollback {
			t.Errorf("step %d gives %+v", index, status)
		}
		status.AppliedRevision = status.Revision
	}
}

func TestOnlyVersionsOfOneChartAreCompared(t *testing.T) {
	for _, it := range []struct {
		one, other string
		order      int
	}{
		{"cert-manager-v1.9.0", "cert-manager-v1.10.0", -1},
		{"app-2-1.0.0", "app-2-1.0.0-rc.1", 1},
		{"app-1.0.0+a", "app-1.0.0+b", 0},
		{"app-1.0.0", "other-2.0.0", 0},
		{"app-1.0.0", "", 0},
	} {
		if order := compareVersions(it.one, it.other); order != it.order {
			t.Errorf("%+v gives %d", it, order)
		}
	}
}

// The status is what the runtime of format 2 stored while its last hook was failing.
func TestAStatusWithNoStageStartsNoRevisionAndStillReportsItsFailedHook(t *testing.T) {
	const hook = "{apiVersion: v1, kind: Pod, metadata: {name: p, annotations: {helm.sh/hook: post-install}}"
	digest := answered(t, requestFor("r", hook+"}", Status{})).Status.(*Status).Digest
	stored := Status{Chart: "c-1.0.0", Revision: 1, AppliedRevision: 1, Digest: digest}
	for phase, stage := range map[string]Stage{"Failed": stagePostHooks, "Succeeded": stageNone} {
		response := answered(t, requestFor("r", hook+"}", stored, parsed(t, hook+", status: {phase: "+phase+"}}")))
		status := response.Status.(*Status)
		if status.Revision != 1 || status.Stage != stage || (status.Failure != nil) != (phase == "Failed") || len(response.Deletes) > 0 {
			t.Errorf("%s gives %+v", phase, status)
		}
	}
}

func hookPod(name, event, rest string) string {
	return "{apiVersion: v1, kind: Pod, metadata: {name: " + name + ", annotations: {helm.sh/hook: " + event + "}}" + rest + "}\n---\n"
}

func TestAStatusWithNoStageRunsNoHookAgainThatHasSucceeded(t *testing.T) {
	template := hookPod("a", "pre-install", "") + hookPod("b", "pre-install", "")
	digest := answered(t, requestFor("r", template, Status{})).Status.(*Status).Digest
	stored := Status{Chart: "c-1.0.0", Revision: 1, Digest: digest}
	running := parsed(t, hookPod("b", "pre-install", ", status: {phase: Running}"))
	status := answered(t, requestFor("r", template, stored, running)).Status.(*Status)
	if status.Stage != stagePreHooks || status.Attempt != 0 || len(status.HooksDone) != 1 {
		t.Errorf("it gives %+v", status)
	}
}

func TestARollbackIsJudgedAgainstTheChartThatWasApplied(t *testing.T) {
	for _, it := range []struct {
		applied, failed string
		isRollback      bool
	}{{"c-0.9.0", "c-2.0.0", false}, {"c-2.0.0", "c-1.0.0", true}} {
		stored := Status{Revision: 2, AppliedRevision: 1, AppliedChart: it.applied, Chart: it.failed, Digest: "other"}
		if status := answered(t, requestFor("r", generatedHook, stored)).Status.(*Status); status.IsRollback != it.isRollback {
			t.Errorf("%+v gives %+v", it, status)
		}
	}
}

func TestTwoHooksOfOneNameBothRun(t *testing.T) {
	manifest := parsed(t, hookPod("p", "any", ""))
	r := &release{status: Status{Revision: 2}}
	before, after := r.events([]render.Hook{
		{Object: manifest, Events: []helmrelease.HookEvent{helmrelease.HookPostUpgrade}},
		{Object: manifest, Events: []helmrelease.HookEvent{helmrelease.HookPreUpgrade}},
	})
	if before.hooks[0].run == after.hooks[0].run {
		t.Errorf("both are the run %q", after.hooks[0].run)
	}
}

func TestSupersededPostHooksGoOnWhileTheyGetOnAndNotAfterOneIsDeleted(t *testing.T) {
	const initializing = "{phase: Pending, initContainerStatuses: [{state: {running: {}}}]}"
	for _, it := range []struct {
		first   string
		goesOn  bool
		minutes time.Duration
	}{
		{"{phase: Running}", true, 60},
		{initializing, true, 60},
		{"{phase: Succeeded}", true, 60},
		{"{phase: Pending}", true, 4},
		{"{phase: Pending}", false, 6},
		{"", false, 0},
	} {
		var children []object.Object
		if it.first != "" {
			children = append(children, parsed(t, hookPod("a", "post-install", ", status: "+it.first)))
		}
		r, _ := open(requestFor("r", "", installed, children...))
		var after event
		for _, name := range []string{"a", "b"} {
			manifest := parsed(t, hookPod(name, "post-install", ""))
			after.add(hook{manifest: manifest, key: manifest.Key(r.namespace)})
		}
		r.status.SupersededAt, r.status.Awaited = r.request.Now().Add(-it.minutes*time.Minute), after.hooks[0].id()
		if goesOn := r.newAnswer(new(oarlock.Response)).areWorthFinishing(after); goesOn != it.goesOn {
			t.Errorf("%+v gives %v", it, goesOn)
		}
	}
}
