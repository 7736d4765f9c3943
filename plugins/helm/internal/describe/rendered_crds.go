package describe

import (
	"bytes"
	"regexp"
	"slices"
	"strings"

	helmchart "helm.sh/helm/v4/pkg/chart/v2"
	"oarlock.dev/plugins/helm/internal/render"
)

// The name of a CRD is its plural and its group, which has a dot.
var crdNameLine = regexp.MustCompile(`(?m)^  name: *["']?([a-z0-9-]+\.[a-z0-9-]+\.[a-z0-9.-]+)["']?\s*$`)

// renderedCRDs returns the names of the CRDs in the chart's templates, and in the files that a template may include.
func renderedCRDs(chart *helmchart.Chart) []string {
	var names []string
	for _, each := range render.WithSubcharts(chart) {
		for _, file := range slices.Concat(each.Templates, each.Files) {
			// The host reads crds/ itself, and those files can be large.
			if strings.HasPrefix(file.Name, "crds/") || !bytes.Contains(file.Data, []byte("kind: CustomResourceDefinition")) {
				continue
			}
			for _, match := range crdNameLine.FindAllSubmatch(file.Data, -1) {
				names = append(names, string(match[1]))
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
