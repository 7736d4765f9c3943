package generated

import (
	"fmt"
	"maps"
	"math/rand"
	"regexp"
	"strings"
	"testing"
)

// layouts give each account, $a, a password. NAME, KEY and RESULT are filled in.
var layouts = map[string]string{
	"keys":       "{apiVersion: v1, kind: Secret, metadata: {name: NAME}, stringData: { LOOP {{ $a }}-KEY: \"<{{ $a }}>{{ RESULT }}\", {{ end }} }}",
	"plain keys": "{apiVersion: v1, kind: Secret, metadata: {name: NAME}, stringData: { LOOP {{ $a }}-KEY: \"{{ RESULT }}\", {{ end }} }}",
	"Secrets":    "LOOP\n---\n{apiVersion: v1, kind: Secret, metadata: {name: NAME-{{ $a }}}, stringData: {KEY: \"<{{ $a }}>{{ RESULT }}\"}}\n{{ end }}",
	"lines":      "apiVersion: v1\nkind: Secret\nmetadata: {name: NAME}\nstringData:\n  KEY: |\n    # accounts LOOP\n    <{{ $a }}>{{ RESULT }}{{ end }}",
	"records":    "apiVersion: v1\nkind: Secret\nmetadata: {name: NAME}\nstringData:\n  KEY: |\n    # accounts LOOP\n    <{{ $a }}>\n    {{ RESULT }}{{ end }}",
}

var loops = []string{
	"{{ range $a := .Values.list }}",
	"{{ range .Values.records }}{{ $a := .username }}",
	"{{ range $a, $_ := .Values.byName }}",
	`{{ range $a := splitList "," .Values.joined | compact }}`,
}

func accountValues(accounts []string, role, override string) map[string]any {
	list, records, byName := []any{}, []any{}, map[string]any{}
	for _, name := range accounts {
		list, records, byName[name] = append(list, name), append(records, map[string]any{"username": name, "role": role}), role
	}
	return map[string]any{"list": list, "records": records, "byName": byName, "joined": strings.Join(accounts, ","), "fullnameOverride": override}
}

func passwordsIn(fields map[string]string) map[string]string {
	passwords := map[string]string{}
	for place, text := range fields {
		for _, parts := range regexp.MustCompile(`<(\w+)>\s*(\w+)`).FindAllStringSubmatch(text, -1) {
			passwords[parts[1]] = parts[2]
		}
		if parts := regexp.MustCompile(` data\.(\w+)-`).FindStringSubmatch(place); parts != nil && text[0] != '<' {
			passwords[parts[1]] = text
		}
	}
	return passwords
}

func TestEachAccountHasItsOwnPasswordForGood(t *testing.T) {
	everyone := strings.Fields("ann bob eve max reports billing ops")
	for name, layout := range layouts {
		for seed := range int64(24) {
			random := rand.New(rand.NewSource(seed))
			pick := func(choices ...string) string { return choices[random.Intn(len(choices))] }
			loop, result := loops[seed%4], []string{"randAlpha 12", "randAlpha 12 | lower", `include "password" $`}[seed%3]
			release := newRelease(t, nil)
			known, owners := map[string]string{}, map[string]string{}
			for step := range 8 {
				var accounts []string
				for _, index := range random.Perm(len(everyone))[:[]int{0, 1, 1, 2, 2, 6}[random.Intn(6)]] {
					accounts = append(accounts, everyone[index])
				}
				// The chart may rename anything at the same time.
				filled := strings.NewReplacer("LOOP", loop, "RESULT", result, "KEY", pick("pass", "pass", "secret"),
					"NAME", "{{ $.Values.fullnameOverride }}"+pick("", "", "-auth")).Replace(layout)
				release.templates = map[string]string{
					pick("a.yaml", "a.yaml", "b.yaml"): strings.ReplaceAll(filled, "}}}", "}} }"),
					"_helpers.tpl":                     `{{ define "password" }}{{ randAlpha 12 | sha256sum }}{{ end }}`,
				}
				fields := release.upgrade(accountValues(accounts, pick("reader", "writer"), pick("one", "one", "two")))
				passwords := passwordsIn(fields)
				if len(passwords) != len(accounts) || !maps.Equal(release.again(), fields) {
					t.Fatalf("%s, seed %d, step %d: %v get %v, or that does not last", name, seed, step, accounts, fields)
				}
				for account, password := range passwords {
					if old, isKnown := known[account]; (isKnown && old != password) || (!isKnown && owners[password] != "") {
						t.Fatalf("%s, seed %d, step %d: it gives %v after %v", name, seed, step, passwords, known)
					}
					known[account], owners[password] = password, account
				}
			}
		}
	}
}

func TestWhatCountsAsANewItem(t *testing.T) {
	const key = "\n  {{ $k }}: {{ randAlpha 9 }}{{ end }}"
	for name, each := range map[string]struct {
		template, before, after string
		isKept                  bool
	}{
		"another account":      {"{{ range $k := .Values.a }}" + key, "a: [reports]", "a: [billing]", false},
		"a loop in `tpl`":      {"{{ tpl .Values.t . }}", `t: &t "{{ range .Values.a }}  k: {{ randAlpha 9 }}{{ end }}", a: [x]`, `t: "{{ range .Values.a }}  k: {{ randAlpha 9 }}{{ end }}", a: [z]`, false},
		"an outer item":        {"{{ range $k, $v := .Values.a }}{{ range $v }}" + key + "{{ end }}", "a: {one: [ann]}", "a: {two: [ann]}", false},
		"an unnamed record":    {"{{ range .Values.a }}{{ $k := .who }}" + key, "a: [{who: ann, role: r}]", "a: [{who: eve, role: r}]", false},
		"its other field":      {"{{ range .Values.a }}{{ $k := .who }}" + key, "a: [{who: ann, role: r}]", "a: [{who: ann, role: w}]", true},
		"a named record's key": {"{{ range .Values.a }}{{ $k := .key }}" + key, "a: [{name: ann, key: k}]", "a: [{name: ann, key: l}]", true},
		"a role in a string":   {`{{ range .Values.a }}{{ $k := splitList ":" . | first }}` + key, `a: ["ann:r"]`, `a: ["ann:w"]`, true},
		"a name in a string":   {`{{ range .Values.a }}{{ $k := splitList ":" . | first }}` + key, `a: ["ann:r"]`, `a: ["eve:r"]`, false},
		"an overridden name":   {`{{ range $k := list (print .Values.fullnameOverride "-db") }}` + key, "fullnameOverride: one", "fullnameOverride: two", true},
		"an edited text":       {`{{ range .Values.a }}{{ tpl . $ }}{{ end }}`, `a: ["  k: {{ randAlpha 9 }}"]`, `a: ["  k:  {{ randAlpha 9 }}"]`, true},
		"a result for all items": {`{{ $p := "" }}{{ range .Values.a }}{{ if not $p }}{{ $p = randAlpha 9 }}{{ end }}{{ end }}  k: {{ $p }}`,
			"a: [ann, bob]", "a: [bob]", true},
	} {
		release := newRelease(t, map[string]string{"s.yaml": secretHead + each.template})
		password := func(values string) string {
			for place, text := range release.upgrade(yamlValues(t, values)) {
				if strings.Contains(place, " data.") && len(text) == 9 {
					return text
				}
			}
			t.Fatalf("%s: there is no password", name)
			return ""
		}
		first := password(each.before)
		if (password(each.after) == first) != each.isKept || password(each.before) != first {
			t.Errorf("%s: keeping the password should be %v, and it should come back", name, each.isKept)
		}
	}
}

func TestAPasswordOutsideALoopSurvivesARenameAndIsNotPassedOn(t *testing.T) {
	const root = secretHead + "  root: {{ randAlpha 9 }}\n"
	const features = root + "  {{ if .Values.a }}old: {{ randAlpha 9 }}{{ else }}new: {{ randAlpha 9 }}{{ end }}"
	for name, each := range map[string]struct {
		before, file, after string
		isKept              bool
	}{
		"one key of two":          {root + "  old: {{ randAlpha 9 }}", "s.yaml", root + "  new: {{ randAlpha 9 }}", true},
		"the key and the file":    {secretHead + "  old: {{ randAlpha 9 }}", "t.yaml", secretHead + "  new: {{ randAlpha 9 }}", true},
		"the chart's own list":    {secretHead + `{{ range list "old" }}  {{ . }}: {{ randAlpha 9 }}{{ end }}`, "s.yaml", secretHead + `{{ range list "new" }}  {{ . }}: {{ randAlpha 9 }}{{ end }}`, true},
		"one feature for another": {features, "s.yaml", features, false},
	} {
		release := newRelease(t, map[string]string{"s.yaml": each.before})
		old := release.upgrade(yamlValues(t, "a: true"))["Secret shop/s data.old"]
		release.templates = map[string]string{each.file: each.after}
		if current := release.upgrade(nil)["Secret shop/s data.new"]; current == "" || (current == old) != each.isKept {
			t.Errorf("%s: it gives %q after %q", name, current, old)
		}
	}
}

func TestAnAccountThatLeftUnderAnEarlierReleaseKeepsItsPasswordToItself(t *testing.T) {
	release := newRelease(t, map[string]string{"s.yaml": secretHead + "{{ range .Values.a }}  {{ . }}: {{ randAlpha 6 }}\n{{ end }}"})
	release.state.Values["c/templates/s.yaml randAlpha fe94b827f0455bee 0"] = &Value{
		Function: "randAlpha", Arguments: "fe94b827f0455bee", Result: []byte(`"stored"`), Home: "Secret shop/s data.reports " + digest(""),
	}
	if release.upgrade(yamlValues(t, "a: [billing]"))["Secret shop/s data.billing"] == "stored" {
		t.Error("billing has the password of reports")
	}
	if release.upgrade(yamlValues(t, "a: [reports]"))["Secret shop/s data.reports"] != "stored" {
		t.Error("reports has lost its password")
	}
}

func manyAccounts(count int) map[string]any {
	var accounts []string
	for index := range count {
		accounts = append(accounts, fmt.Sprint("user", index))
	}
	return accountValues(accounts, "", "")
}

func TestManyChangedResultsTakeFewPasses(t *testing.T) {
	release := newRelease(t, map[string]string{
		"s.yaml":    secretHead + "{{ range .Values.list }}  {{ . }}: {{ randAlpha 9 | lower }}\n{{ end }}",
		"w.yaml":    deployment(`annotations: {rollme: "{{ randAlpha 9 }}", sum: {{ include "c/templates/s.yaml" . | sha256sum | quote }}}`, ""),
		"NOTES.txt": "{{ pass }}",
	})
	first := release.upgrade(manyAccounts(200))
	release.passes = 0
	second := release.upgrade(manyAccounts(200))
	if second[rollmePlace] == first[rollmePlace] {
		t.Error("the Pods do not restart")
	}
	if second[rollmePlace] = first[rollmePlace]; !maps.Equal(second, first) || release.passes > 15 {
		t.Errorf("it takes %d passes, or changes a password", release.passes)
	}
}
