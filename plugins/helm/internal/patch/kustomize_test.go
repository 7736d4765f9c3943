package patch

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"oarlock.dev/plugins/helm/internal/object"
)

var seeds = flag.Int("seeds", 30, "how many generated inputs to compare with kubectl kustomize")

type fields = map[string]any

// A generator makes objects and patches from so few names that they often meet.
type generator struct{ *rand.Rand }

func oneOf[T any](g generator, choices ...T) T {
	return choices[g.IntN(len(choices))]
}

// someOf keeps about half of the fields.
func (g generator) someOf(all fields, always ...string) fields {
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if !slices.Contains(always, name) && g.IntN(2) == 0 {
			delete(all, name)
		}
	}
	return all
}

// list has items with different keys. That of a patch may have directives.
func (g generator) list(isPatch bool, key string, values []any, item func() fields) []any {
	items := []any{}
	for _, index := range g.Perm(len(values))[:1+g.IntN(len(values))] {
		each := item()
		if isPatch && g.IntN(5) == 0 {
			each = fields{"$patch": "delete"}
		}
		each[key] = values[index]
		items = append(items, each)
	}
	if isPatch && g.IntN(8) == 0 {
		items = append(items, fields{"$patch": "replace"})
	}
	return items
}

func (g generator) texts(isPatch bool) fields {
	texts := g.someOf(fields{"a": oneOf(g, "x", "1"), "b": oneOf(g, "y", "true"), "c": "z"}, "a")
	if isPatch && g.IntN(4) == 0 {
		texts["b"] = nil
	}
	return texts
}

func (g generator) pod(isPatch bool) fields {
	names := []any{"a", "b", "c"}
	container := func() fields {
		return g.someOf(fields{
			"image": oneOf(g, "web", "web:1", "web2:1", "host:5000/web:1", "web@sha256:00", "web:1@sha256:00"),
			"args":  []any{oneOf(g, "x", "y")},
			"env":   g.list(isPatch, "name", names, func() fields { return fields{"value": oneOf(g, "1", "on", "")} }),
			"ports": g.list(isPatch, "containerPort", []any{80, 443}, func() fields {
				return g.someOf(fields{"protocol": oneOf(g, "TCP", "UDP"), "hostPort": g.IntN(3)})
			}),
			"volumeMounts": g.list(isPatch, "mountPath", []any{"/a", "/b"}, func() fields { return fields{"name": oneOf(g, names...)} }),
		}, "image")
	}
	selector := g.texts(isPatch)
	if isPatch && g.IntN(3) == 0 {
		selector["$patch"] = oneOf(g, "replace", "delete")
	}
	return g.someOf(fields{
		"containers":     g.list(isPatch, "name", names, container),
		"initContainers": g.list(isPatch, "name", names, container),
		"volumes":        g.list(isPatch, "name", names, func() fields { return oneOf(g, fields{"emptyDir": fields{}}, fields{"secret": g.texts(false)}) }),
		"tolerations":    []any{fields{"key": oneOf(g, names...)}},
		"nodeSelector":   selector,
	}, "containers")
}

var kinds = [][2]string{
	{"apps/v1", "Deployment"}, {"batch/v1", "CronJob"}, {"v1", "Pod"}, {"v1", "Service"}, {"example.com/v2", "Widget"},
	{"rbac.authorization.k8s.io/v1", "ClusterRole"},
}

func (g generator) object(kind [2]string, name, namespace string, isPatch bool) fields {
	metadata := g.someOf(fields{"labels": g.texts(isPatch), "annotations": g.texts(isPatch), "finalizers": []any{oneOf(g, "a", "b")}})
	metadata["name"] = name
	if namespace != "" {
		metadata["namespace"] = namespace
	}
	spec := fields{"template": fields{"spec": g.pod(isPatch)}, "replicas": g.IntN(3)}
	switch kind[1] {
	case "CronJob":
		spec = fields{"jobTemplate": fields{"spec": spec}}
	case "Pod":
		spec = g.pod(isPatch)
	case "Service":
		spec = fields{"ports": g.list(isPatch, "port", []any{80, 443}, func() fields { return g.someOf(fields{"protocol": "TCP", "targetPort": g.IntN(3)}) })}
	case "ClusterRole":
		spec = g.texts(isPatch)
	}
	return fields{"apiVersion": kind[0], "kind": kind[1], "metadata": metadata, "spec": spec}
}

func (g generator) target() *Target {
	rarely := func(choices ...string) string { return oneOf(g, "", "", "", "", oneOf(g, choices...)) }
	return &Target{
		Group: rarely("apps", "a.*|batch", "app"), Version: rarely("v1", "v[2-9]"), Kind: rarely("Deployment", "Pod|Service", "Job"),
		Name: rarely("n0", "n[12]", "n", "renamed"), Namespace: rarely("shop", "default", "s.*"),
		LabelSelector: rarely("a=x", "b", "!c", "a in (1,2),b!=y"), AnnotationSelector: rarely("a=1", "c"),
	}
}

func (g generator) patch(objects []object.Object) Patch {
	chosen := oneOf(g, objects...)
	kind := [2]string{chosen.APIVersion(), chosen.Kind()}
	switch g.IntN(8) {
	case 0, 1:
		return Patch{Text: encoded(g.object(kind, chosen.Name(), chosen.Ref().Namespace, true))}
	case 2, 3, 4:
		target := g.target()
		target.Kind = kind[1]
		patch := g.object(kind, "any", oneOf(g, "", "any"), true)
		// With a target, Kustomize sets such a label or annotation to "null" where it should remove it.
		for _, name := range []string{"labels", "annotations"} {
			texts, _ := object.Object(patch).At("metadata", name).(fields)
			maps.DeleteFunc(texts, func(_ string, value any) bool { return value == nil })
		}
		return Patch{Text: encoded(patch), Target: target}
	case 5:
		return Patch{Target: g.target(), Text: "apiVersion: v1\nkind: Any\n" + oneOf(g,
			"metadata: {name: any}\n$patch: delete",
			"metadata: {name: any, annotations: {port: 9090, scrape: true}}",
			"metadata: {name: any}\nspec: {$patch: replace, word: yes, mode: 0644}",
			"metadata: {name: any}\nextra: {a: &a {b: 1}, c: *a}",
		)}
	case 6:
		return Patch{Target: &Target{Kind: kind[1], Name: chosen.Name()}, Text: oneOf(g,
			"- {op: replace, path: /metadata/name, value: renamed}",
			"- {op: add, path: /metadata/labels/d, value: e}",
			"- {op: remove, path: /spec/template/spec/containers/0}",
			"- {op: add, path: /spec/template/spec/containers/-, value: {name: d, image: web}}",
			"- {op: test, path: /spec/replicas, value: 1}",
		)}
	default:
		return Patch{Target: g.target(), Text: oneOf(g,
			`[{"op": "add", "path": "/metadata/annotations/example.com~1a", "value": 1}]`,
			"- {op: replace, path: /spec/missing, value: yes}",
			"- {op: copy, from: /metadata/name, path: /spec/name}\n- {op: move, from: /spec/name, path: /spec/moved}",
		)}
	}
}

// kustomized returns what the real program makes.
func kustomized(t *testing.T, objects []object.Object, patches []Patch) ([]object.Object, error) {
	kustomization := map[string][]any{"resources": {"all.yaml"}}
	for _, patch := range patches {
		if patch.Image != nil {
			kustomization["images"] = append(kustomization["images"], patch.Image)
		} else {
			kustomization["patches"] = append(kustomization["patches"], fields{"patch": patch.Text, "target": patch.Target})
		}
	}
	var documents []string
	for _, each := range objects {
		documents = append(documents, encoded(each))
	}
	folder := t.TempDir()
	for name, text := range map[string]string{"kustomization.yaml": encoded(kustomization), "all.yaml": strings.Join(documents, "\n---\n")} {
		if err := os.WriteFile(filepath.Join(folder, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	output, err := exec.Command("kubectl", "kustomize", folder).CombinedOutput()
	if _, hasRun := err.(*exec.ExitError); hasRun {
		return nil, fmt.Errorf("%s", output)
	} else if err != nil {
		t.Fatal(err)
	}
	return objectsOf(strings.Split(string(output), "\n---\n")...), nil
}

func sortedLines(objects []object.Object) []string {
	var lines []string
	for _, each := range objects {
		if each != nil {
			lines = append(lines, encoded(each))
		}
	}
	slices.Sort(lines)
	return lines
}

func TestGeneratedPatchesGiveWhatKustomizeGives(t *testing.T) {
	changed := 0
	for seed := range *seeds {
		g := generator{rand.New(rand.NewPCG(uint64(seed), 0))}
		var objects []object.Object
		for index := range 6 {
			objects = append(objects, objectsOf(encoded(g.object(oneOf(g, kinds...), fmt.Sprint("n", index), oneOf(g, "", "shop"), false)))...)
		}
		var patches []Patch
		for range 1 + g.IntN(4) {
			patches = append(patches, g.patch(objects))
		}
		if g.IntN(2) == 0 {
			image := Image{oneOf(g, "web", "host:5000/web", "web.*"), oneOf(g, "", "mirror/web"), oneOf(g, "", "2"), oneOf(g, "", "sha256:11")}
			patches = append(patches, Patch{Image: &image})
		}

		theirs, theirError := kustomized(t, objects, patches)
		ours, ourError := Apply(patches, objects, "shop")
		ourLines, theirLines := sortedLines(ours), sortedLines(theirs)
		if (ourError == nil) != (theirError == nil) || !slices.Equal(ourLines, theirLines) {
			only := func(these, others []string) string {
				return strings.Join(slices.DeleteFunc(slices.Clone(these), func(line string) bool { return slices.Contains(others, line) }), "\n")
			}
			t.Errorf("seed %d: %s\nours: %v\n%s\ntheirs: %v\n%s",
				seed, encoded(patches), ourError, only(ourLines, theirLines), theirError, only(theirLines, ourLines))
		}
		if ourError == nil && !slices.Equal(ourLines, sortedLines(objects)) {
			changed++
		}
	}
	if changed < *seeds/2 {
		t.Errorf("only %d inputs were changed", changed)
	}
}
