// The conformance plugin in Go. ../README.md says what each step does.
package main

import (
	"bytes"
	"cmp"
	_ "embed"
	"errors"
	"slices"

	"oarlock.dev/sdk"
	"oarlock.dev/sdk/converter"
	"oarlock.dev/sdk/finalizer"
	"oarlock.dev/sdk/policy"
	"oarlock.dev/sdk/reconciler"
)

//go:embed crd.yaml
var crd string

type Script struct {
	Metadata map[string]any
	Spec     struct {
		Steps []Step
		Note  string
		Done  bool
	}
	Status struct{ Note *string }
}

// A Step is one call, with the arguments of any call.
type Step struct {
	Call, Name, Namespace, Selector, Pointer, Field, Value, Level, Reason, Message, Path string
	Length, Index, Milliseconds                                                          int
	Retry, Catch, Warning                                                                bool
	Met                                                                                  *bool
	Manifest                                                                             any
	Write, Delete                                                                        *Sent
}

// A Sent is a request in a step.
type Sent struct {
	Method, Path string
	JSON         any
}

type ConfigMap struct {
	Data map[string]string
}

var configMaps = oarlock.KindOf[ConfigMap]("v1")

func init() {
	reconciler.RegisterLazy(describer{}, reconcile)
	finalizer.RegisterLazy(finalize)
	converter.Register(convert)
	policy.Register(describer{}, evaluate)
}

type describer struct{}

func (describer) Describe(context *oarlock.Context) (any, error) {
	name, _ := context.ReadFile("name")
	marks := []string{"example.com/*"}
	scripts := oarlock.MatchRule{APIGroups: []string{"conformance.test"}, Resources: []string{"scripts"}, Operations: []string{"*"}}
	return oarlock.Description{
		Name:      string(name),
		CRD:       crd,
		Parent:    &oarlock.Parent{APIVersion: "conformance.test/v1", Kind: "Script", AllowLabels: marks, AllowAnnotations: marks, AllowDelete: true},
		Children:  []oarlock.Rule{configMaps.Rule(".", "other"), {APIVersion: "batch/v1", Kind: "Job"}},
		Reads:     []oarlock.Rule{configMaps.Rule(".", "other")},
		Patches:   []oarlock.PatchRule{{APIVersion: "v1", Kind: "ConfigMap", Fields: []string{"/data"}, Namespaces: []string{".", "other"}}},
		Endpoints: []oarlock.Endpoint{{Name: endpoint, Paths: []string{"/**?page=*"}, Methods: []string{"GET", "PUT", "POST", "PATCH", "DELETE"}, LoginCheck: "/whoami"}},
		Match:     &oarlock.Match{Rules: []oarlock.MatchRule{scripts}},
		Mutating:  true,
		Rules:     []string{"first", "second"},
	}, nil
}

func convert(context *oarlock.Context, script map[string]any, apiVersion string) error {
	spec, _ := script["spec"].(map[string]any)
	if message, is := spec["unconvertible"]; is {
		return oarlock.Stalled("Unconvertible", "%s", message)
	}
	var config struct{ Field string }
	if err := context.Config(&config); err != nil {
		return err
	}
	packed, _ := context.ReadFile("field")
	from, to := cmp.Or(config.Field, "before"), string(packed)
	if apiVersion != "conformance.test/v1" {
		from, to = to, from
	}
	if value, is := spec[from]; is {
		spec[to] = value
		delete(spec, from)
	}
	return nil
}

// askContext takes a step that a reconciler and a policy share.
func askContext(context *oarlock.Context, step Step) (any, error) {
	result, err := callContext(context, step)
	if failure := new(oarlock.Failure); step.Catch && errors.As(err, &failure) {
		return failure.Reason, nil
	}
	return result, err
}

var levels = map[string]oarlock.Level{"debug": oarlock.LevelDebug, "info": oarlock.LevelInfo, "warn": oarlock.LevelWarn, "error": oarlock.LevelError}

func callContext(context *oarlock.Context, step Step) (any, error) {
	switch step.Call {
	case "context.config":
		var config any
		err := context.Config(&config)
		return config, err
	case "context.get":
		found, err := configMaps.Get(context, step.Namespace, step.Name)
		if found == nil {
			return nil, err
		}
		return found.Data["key"], nil
	case "context.select":
		selected, err := configMaps.Select(context, step.Namespace, step.Selector)
		values := []string{}
		for _, it := range selected {
			values = append(values, it.Data["key"])
		}
		return values, err
	case "context.now":
		return context.Now().UnixMilli(), nil
	case "context.random-bytes":
		first, second := context.RandomBytes(step.Length), context.RandomBytes(step.Length)
		return map[string]any{"length": len(first), "differs": !bytes.Equal(first, second)}, nil
	case "context.log":
		context.Log(levels[step.Level], "%s", step.Message)
		return nil, nil
	case "context.cluster":
		cluster, err := context.Cluster()
		if cluster == nil || err != nil {
			return nil, err
		}
		return []any{cluster.Version[:3], slices.Contains(cluster.APIVersions, step.Name)}, nil
	case "files.paths":
		return context.FilePaths(), nil
	case "files.read":
		if content, exists := context.ReadFile(step.Name); exists {
			return string(content), nil
		}
		return nil, nil
	case "fail":
		if step.Retry {
			return nil, oarlock.Retry(step.Reason, "%s", step.Message)
		}
		return nil, oarlock.Stalled(step.Reason, "%s", step.Message)
	}
	return nil, oarlock.Stalled("UnknownStep", "%s", step.Call)
}

func main() {}
