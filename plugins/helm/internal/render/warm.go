package render

import (
	"encoding/json"
	"text/template"

	"helm.sh/helm/v4/pkg/chart/loader/archive"
	"oarlock.dev/sdk"
)

// WarmUp renders a small chart. Called during initialisation, it leaves in the snapshot what Helm's
// libraries work out on first use, which each call would otherwise work out again.
func WarmUp(functions template.FuncMap) {
	chart := Chart{files: []archive.BufferedFile{
		{Name: "Chart.yaml", Data: []byte("{apiVersion: v2, name: warm, version: 1.0.0, kubeVersion: '>=1.0.0-0'}")},
		{Name: "values.yaml", Data: []byte("{text: a, list: [1, true]}")},
		{Name: "values.schema.json", Data: []byte(`{"$schema": "http://json-schema.org/draft-07/schema#", "type": "object"}`)},
		{Name: "templates/a.yaml", Data: []byte(`apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Chart.Name | quote }}, annotations: {a: b}}
data: {{- toYaml .Values | nindent 2 }}
  common: {{ include "name" . | trunc 63 | trimSuffix "-" | replace "+" "_" | lower | b64enc | sha256sum }}
  more: {{ if and (contains "a" "b") (not (empty (list))) }}{{ end }}{{ tpl "{{ .a }}" (dict "a" 1) | indent 1 }}
{{ define "name" }}{{ printf "%s" (default "a" .Release.Name) }}{{ semverCompare ">=1" .Capabilities.KubeVersion.Version }}{{ end }}`)},
	}}
	output, err := chart.Render(Options{Functions: functions, Cluster: &oarlock.ClusterInfo{Version: "v1.34.0"}})
	if err != nil {
		panic(err)
	}
	_, _ = json.Marshal(output.Objects)
}
