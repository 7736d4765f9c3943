package describe

import (
	"regexp"
	"slices"

	"helm.sh/helm/v4/pkg/chart/common"
	helmchart "helm.sh/helm/v4/pkg/chart/v2"
	"oarlock.dev/plugins/helm/internal/render"
)

var (
	namespaceKind = regexp.MustCompile(`\bkind["']?: *["']?Namespace\b`)
	condition     = regexp.MustCompile(`(?s)(\{\{-?\s*)if\s.*?(\s*-?\}\})`)
	namespaceName = regexp.MustCompile(`^[a-z0-9][a-z0-9-]*$`)
)

// addOptionalNamespaces adds the Namespaces that some value switches on. A Namespace is granted only by
// name, so each template that has one is rendered alone, with the conditions before it taken as true.
// A name that only a release's values give stays unknown.
func addOptionalNamespaces(children ruleSet, files *render.Chart, chart *helmchart.Chart) error {
	for index, each := range render.WithSubcharts(chart) {
		for _, file := range each.Templates {
			if render.IsPartial(file.Name) || render.IsNotes(file.Name) {
				continue
			}
			for _, position := range namespaceKind.FindAllIndex(file.Data, -1) {
				before := condition.ReplaceAll(file.Data[:position[0]], []byte("${1}if true${2}"))
				forced := &common.File{Name: file.Name, Data: slices.Concat(before, file.Data[position[0]:])}
				alone, err := withOneTemplate(files, index, forced)
				if err != nil {
					return err
				}
				addNamespacesOf(children, alone)
			}
		}
	}
	return nil
}

// withOneTemplate loads the chart with every subchart switched on, and with no templates but the partial
// ones and this file. The file goes to the chart that has this index in render.WithSubcharts.
func withOneTemplate(files *render.Chart, owner int, file *common.File) (*helmchart.Chart, error) {
	chart, err := files.Load()
	if err != nil {
		return nil, err
	}
	for index, each := range render.WithSubcharts(chart) {
		for _, dependency := range each.Metadata.Dependencies {
			dependency.Condition, dependency.Tags = "", nil
		}
		each.Templates = slices.DeleteFunc(each.Templates, func(other *common.File) bool { return !render.IsPartial(other.Name) })
		if index == owner {
			each.Templates = append(each.Templates, file)
		}
	}
	return chart, nil
}

func addNamespacesOf(children ruleSet, chart *helmchart.Chart) {
	output, err := render.Loaded(chart, trialOptions())
	if err != nil {
		// The template needs values that only a release has.
		return
	}
	for _, manifest := range output.All() {
		if manifest.Is("", "Namespace") && namespaceName.MatchString(manifest.Name()) {
			children.add("v1", "Namespace", ownNamespace, asGlob.Replace(manifest.Name()))
		}
	}
}
