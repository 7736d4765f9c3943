package generated

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"reflect"
	"strings"
	"testing"

	"oarlock.dev/plugins/helm/internal/render"
	"oarlock.dev/sdk/oarlocktest"
)

func TestMarksChangeNoOutput(t *testing.T) {
	for _, text := range []string{
		"a {{- range $i, $e := .Values.a -}} {{ $i }}{{ $e }} {{- end -}} b",
		"{{range .Values.missing}}a{{else}}b{{end}}{{range(list 1 nil)}}{{.}}{{end}}{{range 2}}c{{end}}",
		"{{ range\n.Values.a\n}}{{ if eq . `x` }}{{ continue }}{{ else if true }}{{ . }}{{ break }}{{ end }}{{ end }}",
		`{{/* it's {{ range }} " */}}{{- /* {{ end }} */ -}} {{ "}} {{ end }} \" tpl a" }}{{ '"' }}{{ -1 }}`,
		`{{ define "d" }}{{ range . }}{{ . }}{{ end }}{{ end }}{{ template "d" .Values.a }}{{ block "b" .Values.a }}{{ len . }}{{ end }}`,
		`{{ $tpl := "{{ range .Values.a }}{{ . }}{{ end }}" }}{{ tpl $tpl . }}{{ . | tpl (tpl "{{ 1 }} )" .) }}{{ $x:=tpl (dict "tpl" "a").tpl . }}{{ $x }}`,
		`{{ $e := 0 }}{{ range $e = .Values.a }}{{ end }}{{ $e }}{{ range $k, $v := .Values }}{{ $k }}{{ end }}`,
	} {
		work := &rendering{state: NewState(), Renderer: renderer(t, map[string]string{
			"s.yaml": secretHead + `  a: {{ include "c/templates/_text" . | quote }}`, "_text": text,
		}, yamlValues(t, "a: [x, z, w]"))}
		plain, err := work.passWith(false, false)
		if err != nil {
			t.Fatal(err)
		}
		if marked, _ := work.passWith(true, false); !marked.isMarked || !reflect.DeepEqual(marked.output, plain.output) {
			t.Errorf("%s is marked as %s", text, markLoops(text))
		}
	}
}

func TestAnErrorDoesNotShowTheMarks(t *testing.T) {
	release := newRelease(t, map[string]string{"s.yaml": secretHead + "{{ range .Values.a }}  {{ . }}: {{ randAlpha 6 }}{{ end }}"})
	release.upgrade(yamlValues(t, "a: [ann]"))
	release.values = yamlValues(t, "a: true")
	if _, err := release.renderer(true).Render(release.state); err == nil || strings.Contains(err.Error(), "oarlock") {
		t.Errorf("it gives %v", err)
	}
}

func TestTheLoopsOfAPackedSubchartAreMarked(t *testing.T) {
	var packed bytes.Buffer
	zipper := gzip.NewWriter(&packed)
	writer := tar.NewWriter(zipper)
	for name, text := range map[string]string{
		"db/Chart.yaml":       "{apiVersion: v2, name: db, version: 1.0.0}",
		"db/templates/s.yaml": secretHead + "{{ range .Values.a }}  password: {{ randAlpha 9 }}{{ end }}",
	} {
		_ = writer.WriteHeader(&tar.Header{Name: name, Size: int64(len(text))})
		_, _ = writer.Write([]byte(text))
	}
	_, _ = writer.Close(), zipper.Close()
	files := map[string]string{"Chart.yaml": "{apiVersion: v2, name: c, version: 1.0.0}", "charts/db-1.0.0.tgz": packed.String()}
	chart, err := render.Open(oarlocktest.Host{Files: files}.Context())
	if err != nil {
		t.Fatal(err)
	}
	state := NewState()
	password := func(values string) any {
		return secretData(t, Renderer{Chart: chart, Options: render.Options{Values: yamlValues(t, values)}, IsChanged: true}, state)["password"]
	}
	if password("db: {a: [reports]}") == password("db: {a: [billing]}") {
		t.Error("billing has the password of reports")
	}
}
