package describe

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"strings"
	"testing"

	"oarlock.dev/plugins/helm/internal/render"
	"oarlock.dev/sdk"
	"oarlock.dev/sdk/oarlocktest"
)

type files = map[string]string

func described(more files) (oarlock.Description, error) {
	all := files{"Chart.yaml": "{apiVersion: v2, name: my_web-proxy, version: 1.0.0}"}
	maps.Copy(all, more)
	result, err := Describer{}.Describe(oarlocktest.Host{Files: all}.Context())
	description, _ := result.(oarlock.Description)
	return description, err
}

func brief(rules []oarlock.Rule) string {
	var lines []string
	for _, rule := range rules {
		lines = append(lines, strings.ReplaceAll(fmt.Sprint(rule.APIVersion, " ", rule.Kind, rule.Namespaces, rule.Names), "[]", ""))
	}
	return strings.Join(strings.Fields(strings.Join(lines, "; ")), " ")
}

func TestKindsThatOnlySomeValuesSwitchOnAreFound(t *testing.T) {
	for template, wanted := range map[string]string{
		"apiVersion: {{ include \"x\" . }}\nkind: Ingress":                                    "networking.k8s.io/v1 Ingress",
		"apiVersion: policy/v1beta1\nkind: PodSecurityPolicy":                                 "",
		"apiVersion: serving.knative.dev/v1\nkind: Service":                                   "serving.knative.dev/v1 Service",
		"apiVersion: apps/v1\nkind: {{ .Values.kind }}":                                       "apps/v1 DaemonSet ; apps/v1 Deployment ; apps/v1 StatefulSet",
		"apiVersion: {{ .Values.version }}\nkind: {{ .Values.kind | default \"HTTPRoute\" }}": "example.com/v2 HTTPRoute",
		"apiVersion: a.io/v2\nkind: New\n{{ else }}\napiVersion: a.io/v1\nkind: Old":          "a.io/v2 New ; a.io/v1 Old",
		"apiVersion: v1\nkind: List\nitems:\n  - apiVersion: v1\n    kind: Service":           "v1 Service",
		"apiVersion: v1\nkind: ConfigMap\nmetadata:\n  namespace: kube-system\n":              "v1 ConfigMap[. kube-system]",
		"apiVersion: v1\nkind: Pod\nmetadata:\n  annotations:\n    helm.sh/hook: test\n":      "",
		"{{ randAlpha 4 }}": "v1 Secret [generated.* release.*]",

		"{apiVersion: v1, kind: Service, metadata: {name: {{ .Release.Name }}}}":                          "v1 Service",
		"# it's on\n{metadata: {name: a, namespace: b}, kind: Service, apiVersion: v1}":                   "v1 Service[. b]",
		"{apiVersion: a.io/v1, kind: A, spec: {ref: {apiVersion: v1, kind: Pod}, text: 'kind: B, }'}}":    "a.io/v1 A",
		"--- {apiVersion: v1, kind: Service}\n---\n{apiVersion: batch/v1, kind: Job}":                     "batch/v1 Job ; v1 Service",
		"{\n  \"apiVersion\": \"a.io/v1\",\n  \"kind\": \"A\",\n  \"spec\": {{ toJson .Values }}\n}":      "a.io/v1 A",
		`{"apiVersion":"v1","kind":"List","items":[{"apiVersion":"a.io/v1","kind":"A"},{"kind":"Pod"}]}`:  "a.io/v1 A ; v1 Pod",
		"apiVersion: v1\nkind: List\nitems:\n- {apiVersion: v1, kind: Service}":                           "v1 Service",
		"\"apiVersion\": v1\n\"kind\": Service\nmetadata: {name: a, namespace: kube-system}":              "v1 Service[. kube-system]",
		"{apiVersion: v1, kind: Pod, metadata: {annotations: {helm.sh/hook: test, a: b}}}":                "",
		"apiVersion: v1\nkind: ConfigMap\ndata:\n  a: |\n    {\"apiVersion\": \"v1\", \"kind\": \"Pod\"}": "v1 ConfigMap",
		"{apiVersion: v1, kind: Service, a: [[{":                                                          "v1 Service",

		"apiVersion: v1\nkind: Namespace\nmetadata:\n  name: jobs":                                           "v1 Namespace [jobs]",
		"{apiVersion: v1, kind: Namespace, metadata: {name: {{ .Release.Name }}-jobs}}":                      "v1 Namespace [*-jobs]",
		"{{ $n := .Values.a | default \"b\" }}\napiVersion: v1\nkind: Namespace\nmetadata: {name: {{ $n }}}": "v1 Namespace [b]",
		"apiVersion: v1\nkind: Namespace\nmetadata:\n  name: {{ .Values.unset }}":                            "",

		"kind: Job\nmetadata:\n  annotations:\n    \"helm.sh/hook\": test,pre-install": "batch/v1 Job ; v1 Secret [generated.* release.*]",
		"kind: Secret\nmetadata:\n  annotations:\n    helm.sh/hook: post-delete":       "v1 Secret",
		"kind: Job\nmetadata:\n  annotations:\n    helm.sh/hook-weight: '1'":           "batch/v1 Job",
	} {
		// Editors on Windows save the same template with other line ends.
		for _, lineEnd := range []string{"\n", "\r\n"} {
			text := strings.ReplaceAll("{{ if .Values.on }}\n"+template+"\n{{ end }}", "\n", lineEnd)
			description, err := described(files{"templates/a.yaml": text, "values.yaml": "version: example.com/v2"})
			if found := brief(description.Children); strings.ReplaceAll(found, " ", "") != strings.ReplaceAll(wanted, " ", "") {
				t.Errorf("%q gives %q, %v", text, found, err)
			}
		}
	}
}

func TestOnlyLookupsThatCanRunAreGranted(t *testing.T) {
	description, _ := described(files{
		"templates/_a.tpl": `{{ define "used" }}{{ (lookup "v1" "Secret" .ns "tls").data }}{{ end }}
			{{ define "unused" }}{{ lookup "v1" "Node" "" "" }}{{ end }}`,
		"templates/a.yaml": `{{ include "used" . }}{{ range lookup "v1" "Pod" "" "" }}{{ end }}`,
	})
	if found := brief(description.Reads); found != "v1 Pod[*] ; v1 Secret [tls]" {
		t.Errorf("it reads %q", found)
	}
}

func TestWhatCannotWorkIsNamed(t *testing.T) {
	token := "{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token, metadata: {name: a}}"
	for words, chart := range map[string]files{
		"library chart":                      {"Chart.yaml": "{apiVersion: v2, name: a, version: 1.0.0, type: library}"},
		"templates/a.yaml:2":                 {"templates/a.yaml": "\n{{ if }}"},
		`b.yaml:1): function "env"`:          {"templates/b.yaml": `{{ env "HOME" }}`},
		"a.yaml:1:3: this `lookup` computes": {"templates/a.yaml": `{{ lookup "v1" .Values.kind "" "" }}`},
		"refers to https://example.com/s":    {"values.schema.json": `{"allOf": [{"$ref": "https://example.com/s"}]}`},
		"service-account-token":              {"templates/a.yaml": token},
		`unknown field "childern"`:           {"oarlock.yaml": "childern: []"},
		"cannot load values.yaml":            {"values.yaml": "a: ["},
	} {
		if _, err := described(chart); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%v gives %v", chart, err)
		}
	}
}

func TestSettingsReplaceWhatTheyName(t *testing.T) {
	computed := files{"templates/a.yaml": `{{ lookup "v1" .Values.kind "" "" }}`}
	computed["oarlock.yaml"] = "\uFEFF{parent: {kind: Gateway}, reads: [{apiVersion: v1, kind: Pod}]}"
	description, err := described(computed)
	if err != nil {
		t.Fatal(err)
	}
	name := description.CRD.(fields)["metadata"].(fields)["name"]
	if description.Name != "my-web-proxy" || name != "gateways.charts.oarlock.dev" || brief(description.Reads) != "v1 Pod" {
		t.Errorf("it describes %+v", description)
	}
	if kind := kindOf("2048-game"); kind != "Chart2048Game" || pluralOf("Redis") != "redises" || pluralOf("Proxy") != "proxies" {
		t.Errorf("a kind is %s", kind)
	}
}

func TestANamespaceOfASubchartThatIsOffIsFound(t *testing.T) {
	description, err := described(files{
		"Chart.yaml":                   "{apiVersion: v2, name: a, version: 1.0.0, dependencies: [{name: b, version: 1.0.0, condition: b.enabled}]}",
		"values.yaml":                  "b: {enabled: false, space: from-above}",
		"charts/b/Chart.yaml":          "{apiVersion: v2, name: b, version: 1.0.0}",
		"charts/b/templates/_a.tpl":    `{{ define "space" }}{{ .Values.space }}{{ end }}`,
		"charts/b/templates/fail.yaml": "{{ .Values.no.such }}",
		"charts/b/templates/a.yaml":    "{{- if .Values.create -}}\napiVersion: v1\nkind: Namespace\nmetadata:\n  name: {{ include \"space\" . }}\n{{- end }}",
	})
	if found := brief(description.Children); found != "v1 Namespace [from-above]" {
		t.Errorf("it makes %q, %v", found, err)
	}
}

// withHook has a hook that only its values make one.
func withHook(settings string) files {
	return files{
		"values.yaml":      "annotations: {helm.sh/hook: pre-upgrade}",
		"templates/a.yaml": "{apiVersion: batch/v1, kind: Job, metadata: {name: a, annotations: {{ toJson .Values.annotations }}}}",
		"oarlock.yaml":     settings,
	}
}

func TestSettingsAddTheAccessThatTheyNeed(t *testing.T) {
	const own, records = "v1 Secret [generated.* release.*]", "v1 Secret[*] [sh.helm.release.v1.*]"
	for settings, wanted := range map[string][2]string{
		"":                 {"batch/v1 Job ; " + own, ""},
		"valuesFrom: true": {"batch/v1 Job ; " + own, "v1 ConfigMap ; v1 Secret"},
		"children: []":     {own, ""},
		"children: [{apiVersion: v1, kind: Secret}]":                       {"v1 Secret", ""},
		"children: [{apiVersion: v1, kind: Secret, namespaces: [a]}]":      {"v1 Secret[a] ; " + own, ""},
		"children: [{apiVersion: v1, kind: Secret, names: [generated.*]}]": {"v1 Secret [generated.*]; " + own, ""},
		"takeOver: true": {
			"batch/v1 Job ; " + own + "; " + records,
			"batch/v1 Job ; " + own + "; " + records + "; helm.toolkit.fluxcd.io/v2 HelmRelease[*]",
		},
	} {
		description, err := described(withHook(settings))
		if found := [2]string{brief(description.Children), brief(description.Reads)}; found != wanted {
			t.Errorf("%q gives %q, %v", settings, found, err)
		}
		for _, rule := range description.Children {
			if (rule.Adoption == "Uncontrolled") != (settings == "takeOver: true") {
				t.Errorf("%q gives %+v", settings, rule)
			}
		}
	}
}

func TestWhatInspectPrintsGivesTheSameDescription(t *testing.T) {
	for _, settings := range []string{"", "valuesFrom: true", "takeOver: true", "{takeOver: true, valuesFrom: true}"} {
		description, _ := described(withHook(settings))
		first, _ := json.Marshal(description)
		printed := `{"sha256": "00", "exports": ["reconcile"], "files": ["Chart.yaml"], "access": [{"text": "a"}], ` + string(first[1:])
		description, err := described(withHook(printed))
		var before, after any
		second, _ := json.Marshal(description)
		if json.Unmarshal(first, &before) != nil || json.Unmarshal(second, &after) != nil || !reflect.DeepEqual(before, after) {
			t.Errorf("%q gives %s and then %s, %v", settings, first, second, err)
		}
		read, _ := render.ReadSettings(oarlocktest.Host{Files: withHook(printed)}.Context())
		if read.TakeOver != strings.Contains(settings, "takeOver") {
			t.Errorf("%q is read back with takeOver: %v", settings, read.TakeOver)
		}
	}
}

func TestTheCRDRefusesNothingThatHelmWouldAccept(t *testing.T) {
	spec := specSchema([]byte(`{"type": "object", "required": ["port"], "additionalProperties": false, "properties": {
		"port": {"type": ["integer", "null"], "default": 80, "maximum": 65535},
		"either": {"type": ["integer", "string"]},
		"labels": {"type": "object", "additionalProperties": {"type": "string", "format": "uri"}},
		"tree": {"$ref": "#/$defs/tree"}},
		"$defs": {"tree": {"type": "array", "items": {"$ref": "#/$defs/tree"}}}}`))
	properties := spec["properties"].(fields)
	for name, wanted := range map[string]string{
		"port":   `{"maximum":65535,"nullable":true,"type":"integer"}`,
		"either": `{"nullable":true,"x-kubernetes-preserve-unknown-fields":true}`,
		"labels": `{"additionalProperties":{"nullable":true,"type":"string"},"nullable":true,"type":"object"}`,
	} {
		if encoded, _ := json.Marshal(properties[name]); string(encoded) != wanted {
			t.Errorf("%s is %s", name, encoded)
		}
	}
	tree, _ := json.Marshal(properties["tree"])
	if strings.Count(string(tree), `"array"`) != deepest || spec["required"] != nil || spec[preserveUnknown] != true {
		t.Errorf("the spec is %v", spec)
	}
}
