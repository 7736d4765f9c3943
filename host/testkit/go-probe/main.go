// A plugin for the host's tests. The name of a parent chooses how it behaves.
package main

import (
	cryptorand "crypto/rand"
	"errors"
	"hash/maphash"
	"math/rand"
	randv2 "math/rand/v2"
	"strconv"

	"oarlock.dev/sdk"
	"oarlock.dev/sdk/converter"
	"oarlock.dev/sdk/finalizer"
	"oarlock.dev/sdk/preparer"
	"oarlock.dev/sdk/reconciler"
)

const crd = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: probes.test.example}
spec:
  group: test.example
  scope: Namespaced
  names: {kind: Probe, plural: probes}
  versions:
  - name: v1
    served: true
    storage: true
    subresources: {status: {}}
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
  - name: v0
    served: true
    storage: false
    subresources: {status: {}}
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
`

type Metadata struct {
	Name string `json:"name"`
}

type Probe struct {
	Metadata Metadata          `json:"metadata"`
	Spec     map[string]string `json:"spec"`
}

type ConfigMap struct {
	Metadata Metadata          `json:"metadata"`
	Data     map[string]string `json:"data"`
}

var (
	configMaps = oarlock.KindOf[ConfigMap]("v1")
	calls      int
	prepared   string
	hoard      [][]byte
	nilMap     map[string]bool
)

func init() {
	reconciler.Register(oarlock.Description{Name: "probe", CRD: crd, Children: []oarlock.Rule{configMaps.Rule()}}, reconcile)
	finalizer.Register(finalize)
	converter.Register(convert)
	preparer.Register(prepare)
}

// prepare keeps the time too, which is the start of 1970 only outside a reconcile.
func prepare(context *oarlock.Context) error {
	file, _ := context.ReadFile(context.FilePaths()[0])
	if len(file) == 0 {
		return errors.New("the file is empty")
	}
	prepared += string(file) + context.Now().UTC().Format(" 2006")
	return nil
}

func reconcile(request *oarlock.Request[Probe], response *oarlock.Response) error {
	switch request.Parent.Metadata.Name {
	case "panic":
		nilMap["key"] = true
	case "spin":
		for {
			calls++
		}
	case "hoard":
		for {
			hoard = append(hoard, make([]byte, 1<<20))
		}
	case "churn":
		for range 500 {
			hoard = [][]byte{make([]byte, 256<<10), request.RandomBytes(16 << 10)}
		}
	}

	calls++
	file, _ := request.ReadFile(request.FilePaths()[0])
	configMaps.Add(response, &ConfigMap{Metadata: request.Parent.Metadata, Data: map[string]string{
		"calls":    strconv.Itoa(calls),
		"file":     string(file),
		"prepared": prepared,
		"math":     strconv.Itoa(rand.Int()),
		"v2":       strconv.Itoa(randv2.Int()),
		"maphash":  strconv.FormatUint(maphash.String(maphash.MakeSeed(), ""), 10),
		"crypto":   cryptorand.Text(),
		"after":    request.Parent.Spec["after"],
	}})
	return nil
}

func finalize(request *oarlock.Request[Probe], response *oarlock.Response) (bool, error) {
	configMaps.Add(response, &ConfigMap{Metadata: Metadata{Name: request.Parent.Metadata.Name + "-farewell"}})
	return len(request.Children) > 0, nil
}

func convert(_ *oarlock.Context, parent map[string]any, apiVersion string) error {
	from, to := "before", "after"
	if apiVersion == "test.example/v0" {
		from, to = to, from
	}
	if spec, _ := parent["spec"].(map[string]any); spec[from] != nil {
		spec[to] = spec[from]
		delete(spec, from)
	}
	return nil
}

func main() {}
