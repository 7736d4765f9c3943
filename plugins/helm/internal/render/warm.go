package render

import (
	"encoding/json"

	"helm.sh/helm/v4/pkg/chart/loader/archive"
)

// WarmUp renders a small chart. Called during initialisation, it leaves in the snapshot what Helm's
// libraries work out on first use, which each call would otherwise work out again.
func WarmUp() {
	chart := Chart{files: []archive.BufferedFile{
		{Name: "Chart.yaml", Data: []byte("{apiVersion: v2, name: warm, version: 1.0.0, kubeVersion: '>=1.0.0-0'}")},
		{Name: "values.yaml", Data: []byte("{text: a, list: [1, true]}")},
		{Name: "values.schema.json", Data: []byte(`{"$schema": "http://json-schema.org/draft-07/schema#", "type": "object"}`)},
		{Name: "templates/a.yaml", Data: []byte(`apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Chart.Name | quote }}, annotations: {a: b}}
data: {{- toYaml .Values | nindent 2 }}`)},
	}}
	output, err := chart.Render(Options{})
	if err != nil {
		panic(err)
	}
	_, _ = json.Marshal(output.Objects)
}
