package generated

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand"
	"reflect"
	"testing"
	"time"

	"oarlock.dev/plugins/helm/internal/object"
	"oarlock.dev/plugins/helm/internal/render"
	"oarlock.dev/sdk/oarlocktest"
)

const secretHead = "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\nstringData:\n  fixed: text\n"

func renderer(t *testing.T, templates map[string]string, values map[string]any) Renderer {
	t.Helper()
	files := map[string]string{"Chart.yaml": "{apiVersion: v2, name: c, version: 1.0.0}"}
	for name, text := range templates {
		files["templates/"+name] = text
	}
	chart, err := render.Open(oarlocktest.Host{Files: files}.Context())
	if err != nil {
		t.Fatal(err)
	}
	return Renderer{Chart: chart, Options: render.Options{Values: values}, Now: time.Now(), IsChanged: true}
}

// stored passes the state through its Secret, as the time between two calls does.
func stored(t *testing.T, state *State) *State {
	t.Helper()
	secret, _ := state.Secret("state")
	encoded, _ := json.Marshal(secret)
	secret, _ = object.FromJSON(encoded)
	state, err := FromSecret(secret)
	if err != nil {
		t.Fatal(err)
	}
	return state
}

func secretData(t *testing.T, renderer Renderer, state *State) map[string]any {
	t.Helper()
	output, err := renderer.Render(state)
	if err != nil {
		t.Fatal(err)
	}
	return output.Objects[0].Map("stringData")
}

func TestEveryGeneratorRepeatsItselfWithinAReleaseAndNotAcrossReleases(t *testing.T) {
	template := `{{ $key := genPrivateKey "ecdsa" }}{{ $ca := genCAWithKey "ca" 1 $key }}` + secretHead
	for index, call := range []string{
		"randAlpha 20", "randAlphaNum 20", "randAscii 20", "randNumeric 20", "randBytes 20", "randInt 0 1000000000",
		"uuidv4", "now", `shuffle "abcdefghijklmnopqrstuvwxyz"`, `bcrypt "a"`, `htpasswd "a" "b"`, `encryptAES "a" "b"`,
		"$key", "$ca.Cert", `(genCA "a" 1).Key`, `(genSignedCert "a" nil nil 1 $ca).Cert`, `(genSelfSignedCert "a" nil nil 1).Cert`,
	} {
		template += fmt.Sprintf("  key%d: {{ %s | quote }}\n", index, call)
	}
	templates := map[string]string{"s.yaml": template}

	state := NewState()
	first := secretData(t, renderer(t, templates, nil), state)
	if again := secretData(t, renderer(t, templates, nil), stored(t, state)); !reflect.DeepEqual(again, first) {
		t.Errorf("a later call gives %v in place of %v", again, first)
	}
	for key, value := range secretData(t, renderer(t, templates, nil), NewState()) {
		if key != "fixed" && value == first[key] {
			t.Errorf("two releases have the same %s", key)
		}
	}
}

func TestAPasswordKeepsItsValueWhateverComesAndGoesAroundIt(t *testing.T) {
	names := []string{"a", "b", "c", "d"}
	template := secretHead
	for index, name := range names {
		change := []string{"trim", "lower", "sha256sum", "trim"}[index]
		template += fmt.Sprintf("  {{ if .Values.%s }}%[1]s: {{ randAlpha 6 | %s | quote }}{{ end }}\n", name, change)
	}

	for seed := range int64(50) {
		random := rand.New(rand.NewSource(seed))
		state := NewState()
		var previous map[string]any
		for range 8 {
			values := map[string]any{}
			for _, name := range names {
				values[name] = random.Intn(3) > 0
			}
			// A new version of the chart may also move the template.
			file := fmt.Sprintf("s%d.yaml", random.Intn(2))
			data := secretData(t, renderer(t, map[string]string{file: template}, values), state)

			distinct := map[any]bool{}
			for key, value := range data {
				distinct[value] = true
				if old, existed := previous[key]; existed && old != value {
					t.Fatalf("seed %d: %s has changed from %v to %v", seed, key, previous, data)
				}
			}
			if len(distinct) != len(data) {
				t.Fatalf("seed %d: two keys share a password in %v", seed, data)
			}
			previous, state = data, stored(t, state)
		}
	}
}

func TestANewUserDoesNotGetThePasswordOfOneWhoHasLeft(t *testing.T) {
	templates := map[string]string{"s.yaml": secretHead + "{{ range .Values.users }}\n  {{ . }}: {{ randAlpha 9 }}{{ end }}"}
	state := NewState()
	with := func(users ...any) map[string]any {
		state = stored(t, state)
		return secretData(t, renderer(t, templates, map[string]any{"users": users}), state)
	}
	first := with("ann", "bo")
	if second := with("ann", "cy"); second["ann"] != first["ann"] || second["cy"] == first["bo"] {
		t.Errorf("it gives %v after %v", second, first)
	}
	if third := with("bo", "cy", "ann"); third["bo"] != first["bo"] {
		t.Errorf("it gives %v after %v", third, first)
	}
}

func TestARecoveredFileKeepsItsPasswordAndFollowsTheValues(t *testing.T) {
	templates := map[string]string{"s.yaml": secretHead + "  file: |\n    password={{ randAlpha 9 | lower }}\n    level={{ .Values.level }}"}
	at := func(level string) Renderer {
		return renderer(t, templates, map[string]any{"level": level})
	}
	original, _ := at("info").Render(NewState())
	password := lines(original.Objects[0].Text("stringData", "file"))[0]

	state, output, _ := at("debug").Recover(original.Objects)
	if file := output.Objects[0].Text("stringData", "file"); file != password+"\nlevel=debug\n" {
		t.Errorf("it recovers %q", file)
	}
	if file := secretData(t, at("warn"), stored(t, state))["file"]; file != password+"\nlevel=warn\n" {
		t.Errorf("it then gives %q", file)
	}
}

func TestARecoveredFileKeepsItsFinalNewlinesUntilItChanges(t *testing.T) {
	templates := map[string]string{"s.yaml": secretHead + "  file: {{ .Values.file | quote }}"}
	with := func(file string) Renderer { return renderer(t, templates, map[string]any{"file": file}) }
	original, _ := with("level=info\n").Render(NewState())
	for rendered, wanted := range map[string]string{"level=info\n\n": "level=info\n", "level=info": "level=info"} {
		state, _, _ := with(rendered).Recover(original.Objects)
		if file := secretData(t, with(rendered), stored(t, state))["file"]; file != wanted {
			t.Errorf("%q is recovered as %q", rendered, file)
		}
		if file := secretData(t, with("level=warn\n\n"), stored(t, state))["file"]; file != "level=warn\n\n" {
			t.Errorf("it then gives %q", file)
		}
	}
}

func TestAChecksumIsKeptOnlyWhileItsSecretIs(t *testing.T) {
	chart := renderer(t, map[string]string{
		"s.yaml": secretHead + "  password: {{ randAlpha 9 }}",
		"w.yaml": `{apiVersion: v1, kind: Pod, metadata: {name: p, annotations: {sum: "{{ randAlpha 9 | sha256sum }}"}}}`,
	}, nil)
	original, _ := chart.Render(NewState())
	for existing, isKept := range map[int]bool{2: true, 1: false} {
		_, output, _ := chart.Recover(original.Objects[2-existing:])
		if (output.Objects[1].Annotation("sum") == original.Objects[1].Annotation("sum")) != isKept {
			t.Errorf("with %d objects left, keeping it should be %v", existing, isKept)
		}
	}
}

func TestNotesAndTestsStoreNothing(t *testing.T) {
	test := "{apiVersion: v1, kind: Pod, metadata: {name: t{{ randAlpha 5 }}, annotations: {helm.sh/hook: test}}}"
	state := NewState()
	secretData(t, renderer(t, map[string]string{"s.yaml": secretHead, "NOTES.txt": "{{ now }}", "t.yaml": test}, nil), state)
	if !state.IsEmpty() {
		t.Errorf("it stores %v", state.Values)
	}
}

func TestRecoveredCertificatesEndTogetherAndTokensLiveOn(t *testing.T) {
	templates := map[string]string{"s.yaml": `{{ $key := genPrivateKey "ecdsa" }}` + secretHead + `
  key: {{ $key | quote }}
  cert: {{ (genSelfSignedCertWithKey .Values.host nil nil 1 $key).Cert | quote }}
  hashed: {{ randAlpha 9 | sha256sum | quote }}
  both: "{{ randAlpha 8 }}:{{ randAlpha 8 }}"
  url: "{{ .Values.host }}/{{ randAlpha 8 }}"`}
	before := renderer(t, templates, map[string]any{"host": "a"})
	original, _ := before.Render(NewState())
	wanted := maps.Clone(original.Objects[0].Map("stringData"))

	state, _, err := before.Recover(original.Objects)
	if err != nil {
		t.Fatal(err)
	}
	state = stored(t, state)
	if data := secretData(t, before, state); !reflect.DeepEqual(data, wanted) {
		t.Fatalf("it gives %v in place of %v", data, wanted)
	}

	after := secretData(t, renderer(t, templates, map[string]any{"host": "b"}), state)
	if after["key"] == wanted["key"] || after["cert"] == wanted["cert"] {
		t.Error("the new certificate has the old key")
	}
	if after["hashed"] != wanted["hashed"] || after["both"] != wanted["both"] || after["url"] != "b"+wanted["url"].(string)[1:] {
		t.Errorf("it gives %v after %v", after, wanted)
	}
}

func TestTheStoredFormatIsTheSameInEveryRelease(t *testing.T) {
	const format = `{"values": {"c/templates/s.yaml randAlpha fe94b827f0455bee 0": {"function": "randAlpha", "arguments": "fe94b827f0455bee", "result": "stored"}},
		"pins": {"Secret /s data.fixed": [{"rendered": "982d9e3eb996f559", "lines": 1, "text": "cGlubmVk"}]}}`
	state, err := FromSecret(object.Object{"apiVersion": "v1", "kind": "Secret", "stringData": map[string]any{"state": format}})
	if err != nil {
		t.Fatal(err)
	}
	data := secretData(t, renderer(t, map[string]string{"s.yaml": secretHead + "  a: {{ randAlpha 6 }}"}, nil), state)
	if data["a"] != "stored" || data["fixed"] != "pinned" {
		t.Errorf("it gives %v", data)
	}
}
