package values

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"helm.sh/helm/v4/pkg/chart/v2/loader"
	"oarlock.dev/plugins/helm/internal/render"
	"oarlock.dev/sdk"
	"oarlock.dev/sdk/oarlocktest"
	"sigs.k8s.io/yaml"
)

func parsed(text string) map[string]any {
	var values map[string]any
	if err := yaml.Unmarshal([]byte(text), &values); err != nil {
		panic(err)
	}
	return values
}

func encoded(value any) string {
	data, _ := json.Marshal(value)
	return string(data)
}

// holding returns a Secret and a ConfigMap named "a" with this data, and another Secret elsewhere.
func holding(data map[string]string) *oarlock.Context {
	bytes := map[string][]byte{}
	for key, text := range data {
		bytes[key] = []byte(text)
	}
	metadata := fields{"name": "a", "namespace": "default"}
	return oarlocktest.Host{Objects: []any{
		fields{"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": bytes},
		fields{"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data, "binaryData": fields{"binary": "YTogMQ=="}},
		fields{"apiVersion": "v1", "kind": "Secret", "metadata": fields{"name": "far", "namespace": "other"}, "data": bytes},
	}}.Context()
}

var withValuesFrom = &render.Settings{ValuesFrom: true}

func TestValuesWithoutTheKeyAreMergedAsByHelm(t *testing.T) {
	texts := []string{"", "{}", "a: null", "a: {b: 1, c: [1]}", "a: {b: null, d: {}}", "a: 1", "a: {oarlock: 1}"}
	for _, config := range texts {
		for _, spec := range texts {
			resolved, err := Resolve(holding(nil), parsed(config), parsed(spec), new(render.Settings))
			if wanted := loader.MergeMaps(parsed(config), parsed(spec)); err != nil || !reflect.DeepEqual(resolved, &Resolved{Values: wanted}) {
				t.Errorf("%q and %q give %+v, %v", config, spec, resolved, err)
			}
		}
	}
}

func TestSourcesAreMergedInTheOrderOfFlux(t *testing.T) {
	context := holding(map[string]string{
		"values.yaml": "\uFEFFdb:\r\n  host: one\r\n  note: |\r\n    a\r\n    b\r\n", "two": "db: {host: two}\n---\nlater: 1", "word": "w", "empty": "",
	})
	const file, two = "{kind: Secret, name: a}", "{kind: ConfigMap, name: a, valuesKey: two}"
	at := func(path string) string {
		return "{kind: Secret, name: a, valuesKey: word, targetPath: '" + path + "'}"
	}
	for _, row := range []struct{ config, inline, sources, wanted string }{
		{"", "", file, `{"db":{"host":"one","note":"a\nb\n"}}`},
		{"", "db: {note: null}", file + "," + two, `{"db":{"host":"two","note":null}}`},
		{"", "db: {host: own}", two, `{"db":{"host":"own"}}`},
		{"", "", at("db.host") + "," + two, `{"db":{"host":"two"}}`},
		{"", "", two + "," + at(`db.a\.b[1].c`), `{"db":{"a.b":[null,{"c":"w"}],"host":"two"}}`},
		{"", "users: [{name: ann}]", at("users[0].password"), `{"users":[{"name":"ann","password":"w"}]}`},
		// Whether a targetPath wins over the release's own value is an accident in Flux.
		{"", "db: {host: own}", at("db.host"), `{"db":{"host":"w"}}`},
		{"", "db: {host: own}", two + "," + at("db.host"), `{"db":{"host":"own"}}`},
		{"", "host: own", at("host"), `{"host":"own"}`},
		{"", "", "{kind: Secret, name: a, valuesKey: empty}", `{}`},
		{"", "", "{kind: Secret, name: far, optional: true}, {kind: ConfigMap, name: a, valuesKey: binary, optional: true}", `{}`},
		{"{db: {host: all, port: 1}}", "", two, `{"db":{"host":"two","port":1}}`},
		{"{oarlock: {valuesFrom: [" + two + "," + at("x") + "]}}", "x: own", at("z"), `{"db":{"host":"two"},"x":"own","z":"w"}`},
	} {
		text := row.inline + "\noarlock: {valuesFrom: [" + row.sources + "]}"
		config, spec := parsed(row.config), parsed(text)
		resolved, err := Resolve(context, config, spec, withValuesFrom)
		if err != nil || encoded(resolved.Values) != row.wanted {
			t.Errorf("%+v gives %s, %v", row, encoded(resolved), err)
		}
		if !reflect.DeepEqual(spec, parsed(text)) || !reflect.DeepEqual(config, parsed(row.config)) {
			t.Errorf("%+v changes its input", row)
		}
	}
}

// valueOf returns what a targetPath makes of a text, or an error.
func valueOf(kind, text, literal string) any {
	spec := parsed("oarlock: {valuesFrom: [{kind: " + kind + ", name: a, valuesKey: k, targetPath: v, literal: " + literal + "}]}")
	resolved, err := Resolve(holding(map[string]string{"k": text}), nil, spec, withValuesFrom)
	if err != nil {
		return err
	}
	return resolved.Values["v"]
}

func TestATargetPathHasTheTypesOfSet(t *testing.T) {
	for text, wanted := range map[string]any{
		"10000000": int64(10000000), "-1": int64(-1), "007": "007", "1.5": "1.5", "True": true, "null": nil, "": "",
		`"12"`: "12", "'true'": "true", `"a'`: `"a'`, "a=b\n": "a=b\n", `a\,b\\`: `a,b\`, "a{b}": "a{b}",
		"{a,1}": []any{"a", int64(1)}, `'{a,1}'`: []any{"a", "1"},
		// Flux fails on these.
		"a,b": "a,b", "{a": "{a", "{a}b": "{a}b", `{"a": 1, "b": {}}`: `{"a": 1, "b": {}}`,
	} {
		if found := valueOf("Secret", text, "null"); !reflect.DeepEqual(found, wanted) {
			t.Errorf("%q gives %#v", text, found)
		}
	}
	if found := valueOf("ConfigMap", "{a}", "null"); !reflect.DeepEqual(found, []any{"a"}) {
		t.Errorf("a list of one gives %#v", found)
	}
}

func TestWhatFluxDamagesNeedsLiteral(t *testing.T) {
	for text, ofFlux := range map[string]any{
		"a,b=c": "a", "a,": "a", `a\b`: "ab", `a\`: "a", "{a}": []any{"a"}, "{a,b}c=d": []any{"a", "b"}, `"'a"`: "a", "+49": int64(49),
	} {
		if err, _ := valueOf("Secret", text, "null").(error); err == nil || !strings.Contains(err.Error(), "`literal: true`") {
			t.Errorf("%q gives %v", text, err)
		}
		if found := valueOf("Secret", text, "false"); !reflect.DeepEqual(found, ofFlux) {
			t.Errorf("%q gives %#v with literal: false", text, found)
		}
	}
}

func TestAnyPasswordArrivesWholeOrIsRefused(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	letters := []rune("aZ0é ,,==..{}[]\\\"'\n")
	for range 2000 {
		var text string
		for range random.IntN(7) {
			text += string(letters[random.IntN(len(letters))])
		}
		if found := valueOf("Secret", text, "true"); found != text {
			t.Fatalf("%q gives %#v with literal: true", text, found)
		}
		// Only quotes, escapes and lists are syntax on purpose.
		_, isQuoted := unquoted(text)
		found := valueOf("Secret", text, "null")
		_, isRefused := found.(error)
		if !isRefused && !isQuoted && !strings.Contains(text, `\`) && !oneList.MatchString(text) && fmt.Sprint(found) != text {
			t.Fatalf("%q gives %#v", text, found)
		}
	}
}

func TestMistakesAreNamedAndSecretsAreNot(t *testing.T) {
	context := holding(map[string]string{
		"word": "hunter2", "syntax": "a: 1\nb: @hunter2", "alias": "a: *hunter2", "tag": "a: !!int hunter2", "key": "[hunter2]: 1",
		"quoted": `"hunter2,hunter2"`, "reserved": "oarlock: {hookRetries: 1}", "bytes": "hunter2\xff",
	})
	from := func(more string) string { return "{valuesFrom: [{kind: Secret, name: a, " + more + "}]}" }
	for own, wanted := range map[string]string{
		"1":                                                    "InvalidSpec spec.oarlock: a map is needed",
		"{valuesfrom: []}":                                     `InvalidSpec spec.oarlock: unknown field "valuesfrom"`,
		"{hookRetries: 101}":                                   "hookRetries: 101 is not from 0 to 100",
		"{hookRetries: -1}":                                    "hookRetries: -1 is not",
		"{hookRetries: 1.5}":                                   "hookRetries: a whole number is needed",
		"{patches: [{patch: []}]}":                             "patches.patch: a string is needed",
		"{patches: [{patch: '[]'}]}":                           "spec.oarlock.patches[0]: a JSON patch needs a target",
		"{patches: [{target: {nam: a}}]}":                      `unknown field "patches[0].target.nam"`,
		"{images: [{newTag: a}]}":                              "spec.oarlock.images[0]: an image needs a name",
		"{valuesFrom: [null]}":                                 "valuesFrom[0]: kind must be",
		"{valuesFrom: [{kind: Secret}]}":                       "valuesFrom[0]: name must be",
		from("namespace: other"):                               `unknown field "valuesFrom[0].namespace"`,
		from("valuesKey: a/b"):                                 "valuesKey may have",
		from("targetPath: 'a=b,c'"):                            "targetPath must be",
		from(`targetPath: 'a\'`):                               "targetPath must be",
		from("targetPath: 'a.'"):                               "targetPath must be",
		from(""):                                               "ValuesNotFound spec.oarlock.valuesFrom[0] (Secret a, key values.yaml): the Secret has no such key",
		from("valuesKey: word"):                                "InvalidValues spec.oarlock.valuesFrom[0] (Secret a, key word): it is not a YAML map",
		from("valuesKey: alias"):                               "not a YAML map",
		from("valuesKey: tag"):                                 "not a YAML map",
		from("valuesKey: key"):                                 "not a YAML map",
		from("valuesKey: reserved"):                            `it sets "oarlock"`,
		from("valuesKey: syntax, optional: true"):              "near line 2",
		from("valuesKey: quoted, targetPath: b"):               "set `literal: true`",
		from("valuesKey: bytes, targetPath: b, literal: true"): "not UTF-8",
		from("valuesKey: word, targetPath: text.b"):            "targetPath text.b leads through",
		"{valuesFrom: [{kind: Secret, name: far}]}":            "ValuesNotFound spec.oarlock.valuesFrom[0] (Secret far, key values.yaml): the Secret does not exist",
		"{valuesFrom: [{kind: ConfigMap, name: a, valuesKey: binary}]}": "binaryData",
		"{images: [" + strings.Repeat("{name: a},", 101) + "]}":         "at most 100",
	} {
		_, err := Resolve(context, nil, parsed("text: a\noarlock: "+own), withValuesFrom)
		failure, _ := errors.AsType[*oarlock.Failure](err)
		if failure == nil || !strings.Contains(failure.Reason+" "+failure.Message, wanted) || strings.Contains(failure.Message, "hunter") {
			t.Errorf("%s gives %#v", own, err)
		}
	}

	_, err := Resolve(context, parsed("oarlock: "+from("optional: true")), nil, new(render.Settings))
	if err == nil || !strings.Contains(err.Error(), "config.oarlock.valuesFrom: the chart was packed without `valuesFrom: true`") {
		t.Errorf("without the setting it gives %v", err)
	}
}

func TestAReleaseAddsToThePatchesOfTheConfig(t *testing.T) {
	config := parsed("oarlock: {hookRetries: 3, images: [{name: a}], patches: [{patch: 'a: 1', target: {}}]}")
	const ofConfig = "config.oarlock.patches[0] false, config.oarlock.images[0] false, "
	for _, row := range []struct {
		spec      string
		isTrusted bool
		wanted    string
	}{
		{"oarlock: null", false, ofConfig + "3"},
		{"oarlock: {patches: null, images: [], hookRetries: 0}", false, ofConfig + "0"},
		{"oarlock: {patches: [{patch: 'a: 2', target: {}}]}", false, ofConfig + "spec.oarlock.patches[0] true, 3"},
		{"oarlock: {patches: [{patch: 'a: 2', target: {}}]}", true, ofConfig + "spec.oarlock.patches[0] false, 3"},
	} {
		resolved, err := Resolve(holding(nil), config, parsed(row.spec), &render.Settings{TrustPatches: row.isTrusted})
		if err != nil {
			t.Fatal(err)
		}
		var found string
		for _, each := range resolved.Patches {
			found += fmt.Sprint(each.Field, " ", each.IsConfined, ", ")
		}
		var again Resolved
		_ = json.Unmarshal([]byte(encoded(resolved)), &again)
		if found += fmt.Sprint(resolved.HookRetries); found != row.wanted || len(resolved.Values) > 0 || !reflect.DeepEqual(&again, resolved) {
			t.Errorf("%+v gives %s", row, encoded(resolved))
		}
	}
}

func TestTheSchemaHasEachField(t *testing.T) {
	var compare func(path string, of reflect.Type, schema fields)
	compare = func(path string, of reflect.Type, schema fields) {
		switch of.Kind() {
		case reflect.Pointer:
			compare(path, of.Elem(), schema)
		case reflect.Slice:
			compare(path, of.Elem(), schema["items"].(fields))
		case reflect.Struct:
			properties := schema["properties"].(fields)
			if len(properties) != of.NumField() {
				t.Errorf("%s has %d fields in the schema", path, len(properties))
			}
			for field := range of.Fields() {
				name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
				compare(path+"."+name, field.Type, properties[name].(fields))
			}
		default:
			if kind := schema["type"].(string); kind[:3] != of.Kind().String()[:3] {
				t.Errorf("%s is a %s in the schema", path, kind)
			}
		}
	}
	compare(Key, reflect.TypeFor[reserved](), Schema())
}
