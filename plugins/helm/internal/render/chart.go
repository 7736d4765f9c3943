// Package render turns the packed chart and a release's values into objects, with Helm's own engine.
package render

import (
	"bytes"
	"errors"
	"fmt"
	"hash/fnv"
	"io/fs"
	"path"
	"slices"
	"strings"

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
	ignored := ignorer{rules: rules, folders: map[string]bool{".": false}}
	for _, name := range paths {
		if name == SettingsFile || ignored.file(name) {
			continue
		}
		if content, _ := readFile(context, name); !isOnlyTest(name, content) {
			chart.files = append(chart.files, archive.BufferedFile{Name: name, Data: content})
		}
	}
	return chart, nil
}

// isOnlyTest reports whether a template plainly makes one test hook, so that rendering it is wasted.
func isOnlyTest(name string, content []byte) bool {
	isInPlace := strings.Contains(name, "templates/tests/") && !IsPartial(name)
	if !isInPlace || bytes.Contains(content, []byte("define ")) || bytes.Count(content, []byte("\nkind:")) != 1 {
		return false
	}
	_, rest, _ := strings.Cut(string(content), "helm.sh/hook")
	event, _, _ := strings.Cut(rest, "\n")
	event = strings.Trim(event, "\"': \r")
	return event == "test" || event == "test-success"
}

// entry tells ignore.Rules the one thing that it asks about a path.
type entry struct {
	fs.FileInfo
	isFolder bool
}

func (e entry) IsDir() bool {
	return e.isFolder
}

// An ignorer applies the rules to each folder only once.
type ignorer struct {
	rules   *ignore.Rules
	folders map[string]bool
}

func (i ignorer) file(name string) bool {
	return i.folder(path.Dir(name)) || i.rules.Ignore(name, entry{})
}

func (i ignorer) folder(name string) bool {
	if _, isKnown := i.folders[name]; !isKnown {
		i.folders[name] = i.folder(path.Dir(name)) || i.rules.Ignore(name, entry{isFolder: true})
	}
	return i.folders[name]
}

// Load parses the chart. Rendering changes what it returns, so each call returns a new one.
func (c *Chart) Load() (*helmchart.Chart, error) {
	files := make([]*archive.BufferedFile, len(c.files))
	for index, file := range c.files {
		files[index] = &file
	}
	return loader.LoadFiles(files)
}

// Digest changes whenever a file does. Every call works it out, so it is a quick hash and not a secure one.
func (c *Chart) Digest() []byte {
	hash := fnv.New64a()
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
