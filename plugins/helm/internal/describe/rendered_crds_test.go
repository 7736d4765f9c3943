package describe

import (
	"slices"
	"testing"
)

func TestTheCRDsOfTemplatesAndOfIncludedFilesAreNamed(t *testing.T) {
	crd := func(name string) string {
		return "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nmetadata:\n  name: " + name + "\n"
	}
	description, err := described(files{
		"templates/crd.yaml":   "{{ if .Values.crds }}\n" + crd("probes.a.example") + "{{ end }}",
		"templates/other.yaml": "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: not.a.crd\n",
		"conf/crd.yaml":        crd(`"gauges.b.example"`),
		"crds/crd.yaml":        crd("dials.c.example"),
	})
	if wanted := []string{"gauges.b.example", "probes.a.example"}; !slices.Equal(description.RenderedCRDs, wanted) {
		t.Errorf("it names %q, %v", description.RenderedCRDs, err)
	}
}
