// Package render turns the packed chart and a release's values into objects, with Helm's own engine.
package render

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"

	"helm.sh/helm/v4/pkg/chart/loader/archive"
	helmchart "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	"helm.sh/helm/v4/pkg/ignore"
	"oarlock.dev/sdk"
)

// A Chart is the files of a Helm chart.
type Chart struct {
	files []archive.BufferedFile
}

// readFile returns one of the packed files without its byte order mark, as Helm reads it.
func readFile(context *oarlock.Context, name string) (content []byte, exists bool) {
	content, exists = context.ReadFile(name)
	return bytes.TrimPrefix(content, []byte("\uFEFF")), exists
}

// Open reads the packed files that .helmignore does not name.
func Open(context *oarlock.Context) (*Chart, error) {
	paths := context.FilePaths()
	if !slices.Contains(paths, "Chart.yaml") {
		return nil, errors.New("it has no Chart.yaml at the top of its files; add a chart with `oarlock pack helm.wasm CHART -o FILE`")
	}
	patterns, _ := readFile(context, ignore.HelmIgnore)
	rules, err := ignore.Parse(bytes.NewReader(patterns))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", ignore.HelmIgnore, err)
	}
	rules.AddDefaults()

	chart := new(Chart)
	for _, name := range paths {
		if name != SettingsFile && !isIgnored(rules, name) {
			content, _ := readFile(context, name)
			chart.files = append(chart.files, archive.BufferedFile{Name: name, Data: content})
		}
	}
	return chart, nil
}

// entry tells ignore.Rules the one thing that it asks about a path.
type entry struct {
	fs.FileInfo
	isFolder bool
}

func (e entry) IsDir() bool {
	return e.isFolder
}

func isIgnored(rules *ignore.Rules, name string) bool {
	for folder := path.Dir(name); folder != "."; folder = path.Dir(folder) {
		if rules.Ignore(folder, entry{isFolder: true}) {
			return true
		}
	}
	return rules.Ignore(name, entry{})
}

// Load parses the chart. Rendering changes what it returns, so each call returns a new one.
func (c *Chart) Load() (*helmchart.Chart, error) {
	files := make([]*archive.BufferedFile, len(c.files))
	for index, file := range c.files {
		files[index] = &file
	}
	return loader.LoadFiles(files)
}

// Digest changes whenever a file does.
func (c *Chart) Digest() []byte {
	hash := sha256.New()
	for _, file := range c.files {
		_, _ = fmt.Fprintf(hash, "%q %d\n", file.Name, len(file.Data))
		hash.Write(file.Data)
	}
	return hash.Sum(nil)
}

// WithSubcharts returns the chart and all that are below it, in a fixed order.
func WithSubcharts(chart *helmchart.Chart) []*helmchart.Chart {
	byName := func(a, b *helmchart.Chart) int {
		return bytes.Compare([]byte(a.Name()), []byte(b.Name()))
	}
	all := []*helmchart.Chart{chart}
	for _, subchart := range slices.SortedFunc(slices.Values(chart.Dependencies()), byName) {
		all = append(all, WithSubcharts(subchart)...)
	}
	return all
}
