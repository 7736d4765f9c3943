package library

import (
	"encoding/binary"
	"encoding/json"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"oarlock.dev/sdk"
	"oarlock.dev/sdk/oarlocktest"
)

type object = map[string]any

func filesIn(t testing.TB, folder string) map[string]string {
	files := map[string]string{}
	err := fs.WalkDir(os.DirFS(folder), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(folder + "/" + name)
		files[name] = string(content)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return files
}

// rules returns the test's files. Each three edits are a file, a text in it and what replaces that.
func rules(t *testing.T, edits ...string) map[string]string {
	files := filesIn(t, "../../testdata/rules")
	for edit := range slices.Chunk(edits, 3) {
		if !strings.Contains(files[edit[0]], edit[1]) {
			t.Fatalf("%s has no %q", edit[0], edit[1])
		}
		files[edit[0]] = strings.Replace(files[edit[0]], edit[1], edit[2], 1)
	}
	return files
}

func load(t testing.TB, files map[string]string) *Library {
	library := new(Library)
	if err := library.Load(oarlocktest.Host{Files: files}.Context()); err != nil {
		t.Fatal(err)
	}
	return library
}

func named(kind, namespace, name string, labels object) object {
	return object{"apiVersion": "v1", "kind": kind, "metadata": object{"namespace": namespace, "name": name, "labels": labels}}
}

func pod(namespace, image string) object {
	pod := named("Pod", namespace, "web", nil)
	pod["spec"] = object{"initContainers": []any{object{"image": image}}}
	return pod
}

var cluster = oarlocktest.Host{Objects: []any{
	named("Namespace", "", "shop", object{"tier": "production"}),
	named("Namespace", "", "sandbox-1", nil),
	named("Service", "shop", "front", object{"domain": "a.example"}),
}}

func reviewOf(subject object, user string) *oarlock.Review[json.RawMessage] {
	encoded, _ := json.Marshal(subject)
	review := &oarlock.Review[json.RawMessage]{Context: cluster.Context(), Object: (*json.RawMessage)(&encoded)}
	review.RawAttributes, _ = json.Marshal(object{
		"operation": "CREATE",
		"kind":      object{"group": "", "version": "v1", "kind": subject["kind"]},
		"namespace": field(subject, "metadata")["namespace"],
		"userInfo":  object{"username": user},
	})
	_ = json.Unmarshal(review.RawAttributes, &review.Attributes)
	return review
}

// expect compares the reports. One that does not deny begins with its action.
func expect(t *testing.T, library *Library, review *oarlock.Review[json.RawMessage], wanted ...string) {
	t.Helper()
	var verdict oarlock.Verdict
	if err := library.Evaluate(review, &verdict); err != nil {
		t.Fatal(err)
	}
	var found []string
	for _, report := range verdict.Reports {
		prefix := map[oarlock.Action]string{oarlock.Warn: "warn ", oarlock.Log: "log "}[report.Action]
		found = append(found, prefix+"["+report.Rule+"] "+report.Message)
	}
	if !slices.Equal(found, wanted) {
		t.Errorf("got %q, want %q", found, wanted)
	}
}

const (
	untrusted = "[our-registry] the image nginx is not trusted"
	unowned   = "[owner] it has no label owner; ask your team"
)

func TestBothVersionsOfRegoLibrariesDefaultsAndTheInventory(t *testing.T) {
	library := load(t, rules(t))
	expect(t, library, reviewOf(pod("shop", "nginx"), ""), untrusted, unowned)
	expect(t, library, reviewOf(pod("sandbox-1", "nginx"), ""))

	service := func(name string) object { return named("Service", "shop", name, object{"domain": "a.example"}) }
	expect(t, library, reviewOf(service("front"), ""))
	expect(t, library, reviewOf(service("back"), ""), "[domains] shop/front has the domain a.example")
}

func TestATemplateThatAsksForDeletesGetsThemAlone(t *testing.T) {
	deletion := reviewOf(pod("shop", "nginx"), "")
	deletion.Operation = "DELETE"
	deletion.Object, deletion.OldObject = nil, deletion.Object
	expect(t, load(t, rules(t)), deletion, untrusted, unowned)
	expect(t, load(t, rules(t, "labels.yaml", "    rego:", "    operations: [DELETE]\n    rego:")), deletion, unowned)
}

func TestAMissingNamespaceIsNeverASilentPass(t *testing.T) {
	library := load(t, rules(t))
	subject := pod("new", "registry.example/web")
	expect(t, library, reviewOf(subject, "oarlock/webapp"), unowned)
	expect(t, library, reviewOf(subject, ""), "[owner] its namespaceSelector needs the Namespace new, which is not among what the policy reads")
}

func TestEnforcementActionsAndExcludedNamespaces(t *testing.T) {
	scoped := "enforcementAction: scoped\n  scopedEnforcementActions: [{action: deny, enforcementPoints: [{name: audit.gatekeeper.sh}]}]"
	for setting, wanted := range map[string][2][]string{
		"enforcementAction: warn":   {{"warn " + untrusted, unowned}, {"warn " + untrusted, unowned}},
		"enforcementAction: dryrun": {{"log " + untrusted, unowned}, {"log " + untrusted, unowned}},
		scoped:                      {{unowned}, {untrusted, unowned}},
	} {
		library := load(t, rules(t, "images.yaml", "  match:", "  "+setting+"\n  match:"))
		expect(t, library, reviewOf(pod("shop", "nginx"), ""), wanted[0]...)
		expect(t, library, reviewOf(pod("shop", "nginx"), "oarlock:audit"), wanted[1]...)
	}

	config := "{apiVersion: config.gatekeeper.sh/v1alpha1, kind: Config, spec: {match: [{processes: [webhook], excludedNamespaces: [sh*]}]}}"
	library := load(t, rules(t, "config.yaml", "", config))
	expect(t, library, reviewOf(pod("shop", "nginx"), ""))
	expect(t, library, reviewOf(pod("shop", "nginx"), "oarlock:audit"), untrusted, unowned)
}

func TestItAsksOnlyForWhatItsConstraintsNeed(t *testing.T) {
	unused := "{apiVersion: syncset.gatekeeper.sh/v1alpha1, kind: SyncSet, spec: {gvks: [{version: v1, kind: Secret}]}}"
	description, _ := load(t, rules(t, "sync.yaml", "", unused)).Describe(nil)
	asked, _ := json.Marshal([]any{description.(oarlock.Description).Match.Rules, description.(oarlock.Description).Reads})
	wanted := `[[{"apiGroups":[""],"resources":["pods","pods/ephemeralcontainers","pods/resize","services","services/status"]}],` +
		`[{"apiVersion":"v1","kind":"Service","namespaces":["*"]},{"apiVersion":"v1","kind":"Namespace","namespaces":["*"]}]]`
	if string(asked) != wanted {
		t.Errorf("it asks for %s", asked)
	}
}

func TestAViolationWithoutAMessageIsNone(t *testing.T) {
	library := load(t, rules(t, "labels.yaml", `violation[{"msg": msg}]`, `violation[{"message": msg}]`))
	expect(t, library, reviewOf(pod("shop", "nginx"), ""), untrusted)
}

func TestOfSeveralSyncedVersionsTheMostStableIsRead(t *testing.T) {
	versions := "[{version: v1beta1, kind: Service}, {version: v1, kind: Service}, {version: v1alpha1, kind: Service}]"
	config := "{apiVersion: config.gatekeeper.sh/v1alpha1, kind: Config, spec: {sync: {syncOnly: " + versions + "}}}"
	description, _ := load(t, rules(t, "sync.yaml", "", config)).Describe(nil)
	if read := description.(oarlock.Description).Reads[0]; read.APIVersion != "v1" || read.Kind != "Service" {
		t.Errorf("it reads %v", read)
	}
}

func TestAConstraintThatCannotDenyIsJudgedInACallOfItsOwn(t *testing.T) {
	library := load(t, rules(t, "images.yaml", "  match:", "  enforcementAction: warn\n  match:"))
	description, _ := library.Describe(nil)
	asked := description.(oarlock.Description).Match.Rules
	if len(asked) != 2 || asked[0].Advisory || !asked[1].Advisory || slices.Contains(asked[1].Resources, "services") {
		t.Errorf("it asks for %v", asked)
	}
	for isAdvisory, wanted := range map[bool]string{false: unowned, true: "warn " + untrusted} {
		review := reviewOf(pod("shop", "nginx"), "")
		review.Advisory = &isAdvisory
		expect(t, library, review, wanted)
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	for _, save := range []func(string) string{
		func(text string) string { return "\uFEFF" + strings.ReplaceAll(text, "\n", "\r\n") },
		func(text string) string { return "---\n" + text + "---\n# nothing\n" },
		func(text string) string {
			encoded, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\uFEFF"+text)))
			return string(encoded)
		},
	} {
		files := rules(t)
		for name, text := range files {
			files[name] = save(text)
		}
		expect(t, load(t, files), reviewOf(pod("shop", "nginx"), ""), untrusted, unowned)
	}
}

func TestWhatCannotBeHonouredFailsWithItsFileAndLine(t *testing.T) {
	for _, fault := range [][4]string{
		{"labels.yaml", "label := input", "label := := input", "labels.yaml:25: ConstraintTemplate musthavelabels: rego_parse_error"},
		{"labels.yaml", "sprintf(", "sprint(", "labels.yaml:27: ConstraintTemplate musthavelabels: rego_type_error: undefined function sprint"},
		{"images.yaml", "spec[list]", "spec[list]; shout(1)", "images.yaml:39: ConstraintTemplate trustedimages: rego_type_error"},
		{"labels.yaml", "label := input", `http.send({}); label := input`, "labels.yaml:25: ConstraintTemplate musthavelabels: http.send needs a network"},
		{"labels.yaml", "input.parameters.labels", "data.settings.labels", "it reads data.settings.labels"},
		{"labels.yaml", "violation[", "deny[", "labels.yaml:22: ConstraintTemplate musthavelabels: it has no rule named violation"},
		{"images.yaml", "engine: Rego", "engine: Lua", "images.yaml:19: ConstraintTemplate trustedimages: it has no code for"},
		{"labels.yaml", "labels: [owner]", "labels:\n    - owner\n    - 7", "labels.yaml:43: MustHaveLabels owner: spec.parameters.labels.1 does not fit its template: got number, want string"},
		{"labels.yaml", "labels: [owner]", "labels: [Owner]", "labels.yaml:41: MustHaveLabels owner: spec.parameters.labels.0 does not fit"},
		{"labels.yaml", "labels: [owner]", "label: [owner]", "labels.yaml:41: MustHaveLabels owner: its template has no field spec.parameters.label"},
		{"labels.yaml", "labels: [owner]", "advice: none", "missing property 'labels'"},
		{"labels.yaml", "labels: [owner]", "labels: [owner]\n    labels: []", "labels.yaml:42: labels is given twice"},
		{"labels.yaml", "namespaceSelector", "namespacesSelector", `labels.yaml:38: MustHaveLabels owner: spec.match has the unknown field "namespacesSelector"`},
		{"labels.yaml", "  match:", "  enforcementAction: block\n  match:", `labels.yaml:35: MustHaveLabels owner: "block" is not deny`},
		{"labels.yaml", "\nkind: MustHaveLabels", "\nkind: Other", "labels.yaml:31: Other owner: no ConstraintTemplate here defines its kind"},
		{"domains.yaml", "requires-sync-data", "title", "it reads Service from data.inventory, but that is not synced"},
		{"more.yaml", "", "{apiVersion: mutations.gatekeeper.sh/v1, kind: Assign, metadata: {name: a}}", "more.yaml:1: Assign a: only ConstraintTemplates"},
		{"more.yaml", "", "a: 1\nb: c: d\n", "more.yaml:2: mapping values"},
		{"labels.yaml", "constraints.gatekeeper.sh/v1beta1", "constraints.gatekeeper.sh", "labels.yaml:30: MustHaveLabels owner: it looks like a constraint"},
		{"labels.yaml", "constraints.gatekeeper.sh/", "constraint.gatekeeper.sh/", "it looks like a constraint"},
		{"labels.yaml", "constraints.gatekeeper.sh/", "constraints.gatekeper.sh/", "it looks like a constraint"},
		{"more.yaml", "", "{apiVersion: templates.gatekeeper.sh/v1, kind: Constrainttemplate}", "it looks like a template"},
		{"images.yaml", "kinds: [Pod]", "kinds: [pods]", `"pods" is no kind`},
		{"images.yaml", `apiGroups: [""]`, "apiGroups: [v1]", `"v1" is no API group`},
		{"images.yaml", "  parameters:\n    prefixes", "parameters:\n    prefixes", "belong below spec"},
		{"more.yaml", "", "{apiVersion: kyverno.io/v1, kind: ClusterPolicy}", "a rule for another engine"},
		{"more.yaml.txt", "", "{apiVersion: constraints.gatekeeper.sh/v1beta1, kind: MustHaveLabels}", "rename this one"},
	} {
		err := new(Library).Load(oarlocktest.Host{Files: rules(t, fault[:3]...)}.Context())
		if err == nil || !strings.Contains(err.Error(), fault[3]) {
			t.Errorf("got %v, want %s", err, fault[3])
		}
	}
}

// BenchmarkVerdict is the native OPA that `make bench` compares the plugin with. That sets its variables.
func BenchmarkVerdict(b *testing.B) {
	library := load(b, filesIn(b, os.Getenv("BENCH_POLICIES")))
	var subject object
	if err := json.Unmarshal([]byte(os.Getenv("BENCH_OBJECT")), &subject); err != nil {
		b.Fatal(err)
	}
	review := reviewOf(subject, "")
	var times []time.Duration
	for b.Loop() {
		started := time.Now()
		if err := library.evaluate(review, new(oarlock.Verdict), nil); err != nil {
			b.Fatal(err)
		}
		times = append(times, time.Since(started))
	}
	slices.Sort(times)
	b.ReportMetric(times[len(times)/2].Seconds()*1000, "p50-ms")
	b.ReportMetric(times[len(times)*99/100].Seconds()*1000, "p99-ms")
}
