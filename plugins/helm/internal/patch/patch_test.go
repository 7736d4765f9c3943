package patch

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"testing"

	"oarlock.dev/plugins/helm/internal/object"
	"sigs.k8s.io/kustomize/kyaml/openapi"
	"sigs.k8s.io/kustomize/kyaml/yaml"
)

func objectsOf(documents ...string) []object.Object {
	var all []object.Object
	for _, document := range documents {
		objects, err := object.FromYAML(document)
		if err != nil {
			panic(err)
		}
		all = append(all, objects...)
	}
	return all
}

func encoded(value any) string {
	data, _ := json.Marshal(value)
	return string(data)
}

func TestMistakesAreNamedAndSecretsAreNot(t *testing.T) {
	objects := objectsOf(
		"{apiVersion: v1, kind: Secret, metadata: {name: a, namespace: shop}, stringData: {key: hunter2}, none: null}",
		"{apiVersion: v1, kind: Secret, metadata: {name: b, namespace: shop}}",
	)
	first := &Target{Name: "a"}
	for wanted, patch := range map[string]Patch{
		"is empty":                    {Text: "# nothing"},
		"not YAML: yaml: line 2":      {Text: "a: 1\nb: @"},
		"the limit is 262144":         {Text: strings.Repeat("a", MaxLength+1)},
		"must be part of an object":   {Text: "word"},
		"several YAML documents":      {Text: "a: 1\n---\nb: 1", Target: first},
		"needs an apiVersion":         {Text: "kind: Secret"},
		"renders no Secret c":         {Text: "{apiVersion: v1, kind: Secret, metadata: {name: c}}"},
		`the namespace "shop"`:        {Text: "{apiVersion: v1, kind: Secret, metadata: {name: a}}"},
		"target.name":                 {Text: "a: 1", Target: &Target{Name: "("}},
		"target.labelSelector":        {Text: "a: 1", Target: &Target{LabelSelector: "a in"}},
		"Secret a: the patch has a":   {Text: "stringData: [a]", Target: first},
		"a single value":              {Text: "stringData: {key: {a: b}}", Target: first},
		"strategy 'remove'":           {Text: "stringData: {$patch: remove}", Target: first},
		"operation 1 of the patch":    {Text: "[{op: put, path: /a}]", Target: first},
		"needs a `path`":              {Text: "[{op: remove, path: a/b}]", Target: first},
		"needs a `from`":              {Text: "[{op: move, path: /a}]", Target: first},
		"needs a `value`":             {Text: "[{op: add, path: /a}]", Target: first},
		"/stringData/key failed":      {Text: "[{op: test, path: /stringData/key, value: b}]", Target: first},
		"/stringData/key/a":           {Text: "[{op: add, path: /stringData/key/a, value: b}]", Target: first},
		"Secret a: ":                  {Text: "[{op: add, path: /none/a, value: b}]", Target: first},
		"without an apiVersion":       {Text: "[{op: remove, path: /kind}]", Target: first},
		"a second Secret b":           {Text: "[{op: replace, path: /metadata/name, value: b}]", Target: first},
		"exceeding the limit 4194304": {Text: strings.Repeat("- {op: copy, from: /stringData, path: /stringData/a}\n- {op: copy, from: /stringData, path: /stringData/b}\n", 30), Target: first},
	} {
		patch.Field = "here"
		before := encoded(objects)
		_, err := Apply([]Patch{patch}, objects, "shop")
		if err == nil || !strings.HasPrefix(err.Error(), "here: ") || !strings.Contains(err.Error(), wanted) || strings.Contains(err.Error(), "hunter") {
			t.Errorf("%q is not in %v", wanted, err)
		}
		if encoded(objects) != before {
			t.Fatalf("%q changes its input", patch.Text)
		}
	}
}

func TestWhatAPatchDoesNotNameStaysExactly(t *testing.T) {
	objects := objectsOf(`{apiVersion: a.io/v1, kind: A, metadata: {name: a},
		spec: {big: 9007199254740993, texts: ["yes", "010", "null", "", "a\n", "\x7f\N"], none: null, empty: {}, "1": 1.5, "on": "true"}}`)
	wanted := strings.Replace(encoded(objects), `"spec":{`, `"spec":{"0":"2027-01-02",`, 1)
	for _, text := range []string{"\uFEFFspec:\r\n  0: 2027-01-02\r\n", `[{"op": "add", "path": "/spec/0", "value": "2027-01-02"}]`} {
		if patched, err := Apply([]Patch{{Text: text, Target: new(Target)}}, objects, "shop"); encoded(patched) != wanted {
			t.Errorf("%q gives %s, %v", text, encoded(patched), err)
		}
	}
}

func TestAConfinedPatchStaysInItsNamespace(t *testing.T) {
	const label, role = "metadata: {labels: {a: b}}", "{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: a, namespace: shop}}"
	const local = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}"
	for _, row := range []struct {
		manifest, text string
		isAllowed      bool
	}{
		{local, label, true},
		{local, "[{op: replace, path: /metadata/name, value: b}]", true},
		{local, "[{op: replace, path: /kind, value: Secret}]", false},
		{local, "[{op: add, path: /metadata/namespace, value: other}]", false},
		{role, label, false},
		{role, "metadata: {name: a}", true},
		{role, "$patch: delete", true},
		{"{apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: other}}", label, false},
		{"{apiVersion: v1, kind: PersistentVolume, metadata: {name: a, namespace: shop}}", label, false},
		{"{apiVersion: a.io/v1, kind: A, metadata: {name: a}}", label, false},
		{"{apiVersion: a.io/v1, kind: A, metadata: {name: a, namespace: shop}}", label, true},
	} {
		for _, isConfined := range []bool{false, true} {
			_, err := Apply([]Patch{{Text: row.text, Target: new(Target), IsConfined: isConfined}}, objectsOf(row.manifest), "shop")
			if isRefused := isConfined && !row.isAllowed; isRefused != (err != nil) || (isRefused && !strings.Contains(err.Error(), "trustPatches")) {
				t.Errorf("%+v gives %v", row, err)
			}
		}
	}
}

// mergedLists adds the keys of each merged list below a schema, by path.
func mergedLists(lists map[string]string, path string, schema *openapi.ResourceSchema) {
	if schema == nil || strings.HasSuffix(path, ".status") {
		return
	}
	if strategy, keys := schema.PatchStrategyAndKeyList(); strings.Contains(strategy, "merge") {
		lists[path] = "by " + strings.Join(keys, " ")
		mergedLists(lists, path, schema.Elements())
		return
	}
	for name := range schema.Schema.Properties {
		mergedLists(lists, path+"."+name, schema.Field(name))
	}
}

func TestTheMergeKeysAreThoseOfKustomize(t *testing.T) {
	all := func() map[string]string {
		lists := map[string]string{}
		for name := range definitions() {
			apiVersion, kind, _ := strings.Cut(name, " ")
			mergedLists(lists, name, openapi.SchemaForResourceType(yaml.TypeMeta{APIVersion: apiVersion, Kind: kind}))
		}
		return lists
	}
	openapi.ResetOpenAPI()
	theirs := all()
	openapi.ResetOpenAPI()
	openapi.SuppressBuiltInSchemaUse()
	openapi.AddDefinitions(definitions())
	ours := all()

	for _, path := range slices.Concat(slices.Sorted(maps.Keys(theirs)), slices.Sorted(maps.Keys(ours))) {
		if ours[path] != theirs[path] {
			t.Errorf("%s is merged %q, and by Kustomize %q", path, ours[path], theirs[path])
		}
	}
}
