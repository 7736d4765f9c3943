// Package oarlocktest stands in for the host, so that `go test` can call a plugin's functions:
//
//	request := &oarlock.Request[Greeter]{Context: oarlocktest.Host{}.Context(), Parent: &parent}
//	var response oarlock.Response
//	err := reconcile(request, &response)
//
// It checks neither the grant nor the CRD's schema. `oarlock test` runs the built module with both.
package oarlocktest

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"sort"
	"time"

	"oarlock.dev/sdk"
)

// Host is what a plugin can read in a test. Objects are anything that encoding/json can write.
type Host struct {
	Config any
	// Objects must have their apiVersion and kind.
	Objects []any
	// Namespace is where a read that names none looks. The default is "default".
	Namespace string
	Files     map[string]string
	Cluster   *oarlock.ClusterInfo
	// Endpoints is for a [LazyRequest]. An [oarlock.Request] is given its own.
	Endpoints Endpoints
	// Now defaults to the start of 2026.
	Now time.Time
	// Log is given each line that the plugin logs. By default, lines go to standard error.
	Log func(level oarlock.Level, message string)
}

// Context returns a context whose random bytes are the same in every run.
func (h Host) Context() *oarlock.Context {
	return oarlock.NewContext(h.fake())
}

func (h Host) fake() fake {
	if h.Config == nil {
		h.Config = struct{}{}
	}
	if h.Namespace == "" {
		h.Namespace = "default"
	}
	if h.Now.IsZero() {
		h.Now = time.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC)
	}
	if h.Log == nil {
		h.Log = func(_ oarlock.Level, message string) { fmt.Fprintln(os.Stderr, message) }
	}
	return fake{given: h, random: rand.NewChaCha8([32]byte{})}
}

// Observed returns an existing child that is ready. The object must have its apiVersion and kind.
func Observed(object any) *oarlock.Observed {
	stored := store(object)
	return &oarlock.Observed{
		Ref:    stored.ref(),
		Ready:  func() bool { return true },
		Failed: func() bool { return false },
		Object: func() json.RawMessage { return stored.encoded },
	}
}

type stored struct {
	APIVersion string
	Kind       string
	Metadata   struct {
		Namespace string
		Name      string
		Labels    map[string]string
	}
	encoded []byte
}

func store(object any) stored {
	it := stored{encoded: encode(object)}
	if err := json.Unmarshal(it.encoded, &it); err != nil {
		panic(err)
	}
	return it
}

func (s stored) ref() oarlock.Ref {
	return oarlock.Ref{APIVersion: s.APIVersion, Kind: s.Kind, Namespace: s.Metadata.Namespace, Name: s.Metadata.Name}
}

func encode(value any) []byte {
	encoded, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return encoded
}

type fake struct {
	given  Host
	random *rand.ChaCha8
}

// objects returns those of one kind that are in the namespace or have none, in the host's order.
func (f fake) objects(apiVersion, kind, namespace string) []stored {
	if namespace == "" {
		namespace = f.given.Namespace
	}
	var found []stored
	for _, object := range f.given.Objects {
		it := store(object)
		isThere := namespace == "*" || it.Metadata.Namespace == "" || it.Metadata.Namespace == namespace
		if it.APIVersion == apiVersion && it.Kind == kind && isThere {
			found = append(found, it)
		}
	}
	sort.Slice(found, func(a, b int) bool {
		first, second := found[a].Metadata, found[b].Metadata
		return first.Namespace+" "+first.Name < second.Namespace+" "+second.Name
	})
	return found
}

func (f fake) Config() []byte {
	return encode(f.given.Config)
}

func (f fake) Get(target oarlock.Ref) ([]byte, error) {
	for _, it := range f.objects(target.APIVersion, target.Kind, target.Namespace) {
		if it.Metadata.Name == target.Name {
			return it.encoded, nil
		}
	}
	return nil, nil
}

func (f fake) Select(apiVersion, kind, namespace, selector string) ([][]byte, error) {
	var found [][]byte
	for _, it := range f.objects(apiVersion, kind, namespace) {
		if matches(selector, it.Metadata.Labels) {
			found = append(found, it.encoded)
		}
	}
	return found, nil
}

func (f fake) Cluster() []byte {
	if f.given.Cluster == nil {
		return nil
	}
	return encode(f.given.Cluster)
}

func (f fake) Now() time.Time {
	return f.given.Now
}

func (f fake) RandomBytes(length int) []byte {
	bytes := make([]byte, length)
	_, _ = f.random.Read(bytes)
	return bytes
}

func (f fake) Log(level oarlock.Level, message string) {
	f.given.Log(level, message)
}

func (f fake) FilePaths() []string {
	return slices.Sorted(maps.Keys(f.given.Files))
}

func (f fake) ReadFile(path string) ([]byte, bool) {
	content, exists := f.given.Files[path]
	return []byte(content), exists
}
