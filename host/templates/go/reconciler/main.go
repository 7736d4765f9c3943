// Gives each @kind@ a ConfigMap.
package main

import (
	_ "embed"

	"oarlock.dev/sdk"
	"oarlock.dev/sdk/reconciler"
)

//go:embed crd.yaml
var crd string

type Metadata struct {
	Name string `json:"name"`
}

// Parent has the fields of a @kind@ that the plugin reads.
type Parent struct {
	Metadata Metadata `json:"metadata"`
	Spec     struct {
		To string `json:"to"`
	} `json:"spec"`
}

// ConfigMap can be replaced by the one in k8s.io/api/core/v1.
type ConfigMap struct {
	Metadata Metadata          `json:"metadata"`
	Data     map[string]string `json:"data"`
}

var configMaps = oarlock.KindOf[ConfigMap]("v1")

func init() {
	description := oarlock.Description{
		Name:     "@name@",
		Version:  "0.1.0",
		CRD:      crd,
		Children: []oarlock.Rule{configMaps.Rule()},
	}
	reconciler.Register(description, reconcile)
}

func reconcile(request *oarlock.Request[Parent], response *oarlock.Response) error {
	name := request.Parent.Metadata.Name
	configMaps.Add(response, &ConfigMap{
		Metadata: Metadata{Name: name},
		Data:     map[string]string{"greeting": "Hello, " + request.Parent.Spec.To + "!"},
	})

	existing, err := configMaps.Child(request.Children, name)
	response.Status = map[string]bool{"greeted": existing != nil}
	return err
}

// The host calls only what init has registered.
func main() {}
