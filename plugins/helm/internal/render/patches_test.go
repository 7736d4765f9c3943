package render

import (
	"fmt"
	"strings"
	"testing"

	"oarlock.dev/plugins/helm/internal/patch"
	"oarlock.dev/sdk/oarlocktest"
)

func TestPatchesApplyToObjectsAndHooks(t *testing.T) {
	chart, err := Open(oarlocktest.Host{Files: map[string]string{
		"Chart.yaml": "{apiVersion: v2, name: a, version: 1.0.0}",
		"templates/a.yaml": `{apiVersion: v1, kind: Service, metadata: {name: s}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: c}, text: "a\n\n"}
---
{apiVersion: batch/v1, kind: Job, metadata: {name: h1, annotations: {helm.sh/hook: pre-install}}}
---
{apiVersion: batch/v1, kind: Job, metadata: {name: h2, annotations: {helm.sh/hook: pre-install}}}`,
	}}.Context())
	if err != nil {
		t.Fatal(err)
	}
	for _, row := range []struct{ name, text, wanted string }{
		{"s|h2", "text: b", `c"a\n\n" s"b" h1[pre-install]"" h2[pre-install]"b"`},
		{"c|h1", "$patch: delete", `s"" h2[pre-install]""`},
		{"h1", "metadata: {annotations: {helm.sh/hook-weight: 1}}", `c"a\n\n" s"" h2[pre-install]"" h1[pre-install]""`},
		{"h1", "metadata: {annotations: {helm.sh/hook: null}}", `c"a\n\n" s"" h1"" h2[pre-install]""`},
		{"c", "metadata: {annotations: {helm.sh/hook: post-upgrade}}", `s"" c[post-upgrade]"a\n\n" h1[pre-install]"" h2[pre-install]""`},
	} {
		output, err := chart.Render(Options{Patches: []patch.Patch{{Text: row.text, Target: &patch.Target{Name: row.name}}}})
		if err != nil {
			t.Fatal(err)
		}
		var found []string
		for _, each := range output.Objects {
			found = append(found, fmt.Sprintf("%s%q", each.Name(), each.Text("text")))
		}
		for _, hook := range output.Hooks {
			found = append(found, fmt.Sprintf("%s%v%q", hook.Name(), hook.Events, hook.Text("text")))
		}
		if strings.Join(found, " ") != row.wanted {
			t.Errorf("%+v gives %s", row, found)
		}
	}
}
