package render

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"text/template"

	"helm.sh/helm/v4/pkg/chart/common"
	commonutil "helm.sh/helm/v4/pkg/chart/common/util"
	helmchart "helm.sh/helm/v4/pkg/chart/v2"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
	"helm.sh/helm/v4/pkg/engine"
	helmrelease "helm.sh/helm/v4/pkg/release/v1"
	releaseutil "helm.sh/helm/v4/pkg/release/v1/util"
	"oarlock.dev/plugins/helm/internal/object"
	"oarlock.dev/plugins/helm/internal/patch"
	"oarlock.dev/sdk"
)

// Options say which release to render.
type Options struct {
	Release common.ReleaseOptions
	// Values go over the chart's own. They are not changed.
	Values map[string]any
	// Patches are applied in order to the objects and the hooks.
	Patches []patch.Patch
	// Cluster is nil if there is none, and Helm's defaults then apply.
	Cluster *oarlock.ClusterInfo
	// Functions replace those of Helm that have the same names.
	Functions template.FuncMap
	// OnEnter and OnLeave, if set, are called around each template file, also one that another includes.
	OnEnter func(file string)
	OnLeave func()
	// IsLenient passes over `required`, `fail` and the schema of the values.
	IsLenient bool
}

// A Hook is an object that belongs to some events in a release's life.
type Hook struct {
	object.Object
	Events []helmrelease.HookEvent
}

// Output is what a chart makes. Test hooks are left out.
type Output struct {
	// Chart is the name and the version, such as "podinfo-6.9.0".
	Chart string
	// Objects are in Helm's install order.
	Objects []object.Object
	// Hooks are in the order in which Helm runs them.
	Hooks []Hook
	// UnusedFiles are the templates that give only notes or tests.
	UnusedFiles map[string]bool
}

// All returns the objects and then the hooks.
func (o *Output) All() []object.Object {
	all := slices.Clone(o.Objects)
	for _, hook := range o.Hooks {
		all = append(all, hook.Object)
	}
	return all
}

// Render takes the steps that `helm install` takes before it writes to a cluster.
func (c *Chart) Render(options Options) (*Output, error) {
	chart, err := c.Load()
	if err != nil {
		return nil, err
	}
	return Loaded(chart, options)
}

// Loaded renders what Chart.Load has returned, and changes it.
func Loaded(chart *helmchart.Chart, options Options) (*Output, error) {
	values, err := valuesFor(chart, options)
	if err != nil {
		return nil, err
	}

	functions := template.FuncMap{"keys": sortedKeys, "values": sortedValues}
	maps.Copy(functions, options.Functions)
	if options.OnEnter != nil {
		announceFiles(chart, functions, options)
	}
	files, err := engine.Engine{CustomTemplateFuncs: functions, LintMode: options.IsLenient}.Render(chart, values)
	if err != nil {
		return nil, err
	}

	output, err := parse(files)
	if err != nil {
		return nil, err
	}
	nameGenerated(output.All(), options.Release.Name)
	if len(options.Patches) > 0 {
		if err := output.applyPatches(options.Patches, options.Release.Namespace); err != nil {
			return nil, err
		}
	}
	output.Chart = chart.Name() + "-" + chart.Metadata.Version
	return output, nil
}

func valuesFor(chart *helmchart.Chart, options Options) (common.Values, error) {
	capabilities := common.DefaultCapabilities.Copy()
	if options.Cluster != nil {
		version, err := common.ParseKubeVersion(options.Cluster.Version)
		if err != nil {
			return nil, err
		}
		capabilities.KubeVersion = *version
		capabilities.APIVersions = options.Cluster.APIVersions
	}
	needed, actual := chart.Metadata.KubeVersion, capabilities.KubeVersion.String()
	if needed != "" && !options.IsLenient && !chartutil.IsCompatibleRange(needed, actual) {
		return nil, fmt.Errorf("the chart needs Kubernetes %s, and this is %s", needed, actual)
	}

	if err := chartutil.ProcessDependencies(chart, options.Values); err != nil {
		return nil, err
	}
	values, err := commonutil.ToRenderValuesWithSchemaValidation(chart, options.Values, options.Release, capabilities, options.IsLenient)
	if err != nil {
		return nil, err
	}
	guardUnavailable(values, capabilities, options.Cluster)
	return values, nil
}

// sortedKeys is Helm's `keys`, whose own order would differ from one render to the next.
func sortedKeys(dictionaries ...map[string]any) []string {
	keys := []string{}
	for _, dictionary := range dictionaries {
		keys = append(keys, slices.Sorted(maps.Keys(dictionary))...)
	}
	return keys
}

// sortedValues is Helm's `values`, in the order of the keys.
func sortedValues(dictionary map[string]any) []any {
	values := []any{}
	for _, key := range sortedKeys(dictionary) {
		values = append(values, dictionary[key])
	}
	return values
}

// announceFiles puts a call at the start and the end of each template file, since the engine does not
// say which one it is in. It adds no line, so errors name the right one.
func announceFiles(chart *helmchart.Chart, functions template.FuncMap, options Options) {
	functions["oarlockEnter"] = func(file string) string {
		options.OnEnter(file)
		return ""
	}
	functions["oarlockLeave"] = func() string {
		options.OnLeave()
		return ""
	}

	for _, each := range WithSubcharts(chart) {
		// Aliases of one subchart share their list of templates.
		templates := slices.Clone(each.Templates)
		for index, file := range templates {
			if !IsPartial(file.Name) {
				name := path.Join(each.ChartFullPath(), file.Name)
				data := fmt.Appendf(nil, "{{oarlockEnter %q}}%s{{oarlockLeave}}", name, file.Data)
				templates[index] = &common.File{Name: file.Name, Data: data}
			}
		}
		each.Templates = templates
	}
}

// IsPartial reports whether a template file only defines templates for others.
func IsPartial(name string) bool {
	return strings.HasPrefix(path.Base(name), "_")
}

// IsNotes reports whether a template file is the text that Helm prints after an install.
func IsNotes(name string) bool {
	return strings.HasSuffix(name, "NOTES.txt")
}

func parse(files map[string]string) (*Output, error) {
	output := &Output{UnusedFiles: map[string]bool{}}
	for name := range files {
		if IsNotes(name) {
			output.UnusedFiles[name] = true
			delete(files, name)
		}
	}
	hooks, manifests, err := releaseutil.SortManifests(files, nil, releaseutil.InstallOrder)
	if err != nil {
		return nil, err
	}

	isTest := func(hook *helmrelease.Hook) bool {
		return slices.Equal(hook.Events, []helmrelease.HookEvent{helmrelease.HookTest})
	}
	for _, hook := range hooks {
		if isTest(hook) {
			output.UnusedFiles[hook.Path] = true
		}
	}
	hooks = slices.DeleteFunc(hooks, isTest)
	slices.SortStableFunc(hooks, func(a, b *helmrelease.Hook) int {
		return cmp.Or(cmp.Compare(a.Weight, b.Weight), cmp.Compare(a.Name, b.Name))
	})

	for _, manifest := range manifests {
		objects, err := output.objectsIn(manifest.Name, manifest.Content)
		if err != nil {
			return nil, err
		}
		output.Objects = append(output.Objects, objects...)
	}
	for _, hook := range hooks {
		objects, err := output.objectsIn(hook.Path, hook.Manifest)
		if err != nil {
			return nil, err
		}
		for _, each := range objects {
			output.Hooks = append(output.Hooks, Hook{Object: each, Events: hook.Events})
		}
	}
	return output, nil
}

func (o *Output) objectsIn(file, document string) ([]object.Object, error) {
	// Helm ends each document with a line break, which becomes part of a block of text that comes last.
	objects, err := object.FromYAML(document + "\n")
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	if len(objects) > 0 {
		delete(o.UnusedFiles, file)
	}
	return objects, nil
}

// nameGenerated replaces each generateName, since a child needs a name by which the next call finds it.
func nameGenerated(objects []object.Object, release string) {
	counts := map[string]int{}
	for _, each := range objects {
		if prefix := each.Text("metadata", "generateName"); prefix != "" && each.Name() == "" {
			suffix := sha256.Sum256(fmt.Append(nil, release, " ", counts[prefix]))
			counts[prefix]++
			metadata := each.Map("metadata")
			metadata["name"] = fmt.Sprintf("%.55s%.4x", prefix, suffix)
			delete(metadata, "generateName")
		}
	}
}
