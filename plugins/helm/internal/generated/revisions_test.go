package generated

import (
	"fmt"
	"maps"
	"regexp"
	"strings"
	"testing"
	"time"
)

// deployment returns one with these additions to its Pods' metadata and to their container.
func deployment(metadata, container string) string {
	return `---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  template:
    metadata: {` + metadata + `}
    spec: {containers: [{name: web, ` + container + `}]}
`
}

func job(kind, name, hook, container string) string {
	spec := "{containers: [{name: run, " + container + "}]}"
	version := "v1"
	if kind == "Job" {
		spec, version = "{template: {spec: "+spec+"}}", "batch/v1"
	}
	if hook != "" {
		hook = ", annotations: {helm.sh/hook: " + hook + "}"
	}
	return fmt.Sprintf("---\napiVersion: %s\nkind: %s\nmetadata: {name: \"%s\"%s}\nspec: %s\n", version, kind, name, hook, spec)
}

const (
	rollmePlace = "Deployment shop/web spec.template.metadata.annotations.rollme"
	rollme      = `annotations: {rollme: "{{ $x }}"}`
)

func TestAResultChangesWithTheRevisionOnlyIfItReachesNothingThatLasts(t *testing.T) {
	const secret = "---\n" + secretHead
	uses := map[string]struct {
		template      string
		isPerRevision bool
	}{
		"an annotation": {deployment(rollme, ""), true},
		"a label":       {deployment(`labels: {rollme: "{{ $x }}"}`, ""), true},
		"a Job's name":  {job("Job", "migrate-{{ $x }}", "", ""), true},
		"hooks' names":  {job("Pod", "{{ $x }}-a", "pre-upgrade", "image: a") + job("Pod", "m", "pre-upgrade", "") + job("Job", "{{ $x }}", "pre-upgrade", ""), true},
		"a CronJob": {`{apiVersion: batch/v1, kind: CronJob, metadata: {name: c}, spec: {jobTemplate: {spec: {template:
  {metadata: {` + rollme + `}, spec: {containers: [{name: c}]}}}}}}`, true},
		"a Pod's name":         {job("Pod", "p-{{ $x }}", "", ""), false},
		"a Secret too":         {deployment(rollme, "") + secret + `  a: "{{ $x }}"`, false},
		"a hash in a Secret":   {deployment(rollme, "") + secret + `  a: "{{ $x | toString | sha256sum }}"`, false},
		"a key of a Secret":    {deployment(rollme, "") + secret + `  "k{{ $x }}": a`, false},
		"a variable too":       {deployment(rollme, `env: [{name: A, value: "{{ $x }}"}]`), false},
		"the downward API":     {deployment(rollme, `env: [{name: A, valueFrom: {fieldRef: {fieldPath: "metadata.annotations['rollme']"}}}]`), false},
		"a Job's argument too": {job("Job", "j-{{ $x }}", "", `args: ["{{ $x }}"]`), false},
		"a claim's name too":   {deployment(rollme, "") + "---\n" + `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: "c{{ $x }}"}}`, false},
		"another generator":    {deployment(`annotations: {rollme: {{ encryptAES "a" (toString $x) | quote }}}`, ""), false},
		"a selected label": {deployment(`labels: {run: "{{ $x }}"}`, "") + "---\n" +
			`{apiVersion: v1, kind: Service, metadata: {name: s}, spec: {selector: {run: "{{ $x }}"}}}`, false},
		"a label whose key is selected": {deployment(`labels: {run: "{{ $x }}"}`, "") + "---\n" +
			`{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: s}, spec: {selector: {matchExpressions: [{key: run, operator: Exists}]}}}`, false},
		"a Secret's template": {`{apiVersion: a.example/v1, kind: A, metadata: {name: a}, spec: {template: {metadata: {` + rollme + `}}}}`, false},
	}
	results := []string{
		"randAlphaNum 9", "randAlpha 9 | lower", "uuidv4", "randInt 0 1000000000", "randBytes 8 | sha256sum | trunc 9",
		`now | date "20060102150405"`, "now | unixEpoch",
	}
	for name, use := range uses {
		for _, result := range results {
			t.Run(name+"/"+result, func(t *testing.T) {
				release := newRelease(t, map[string]string{"a.yaml": "{{ $x := " + result + " }}\n" + use.template})
				previous := release.upgrade(nil)
				for range 3 {
					release.now = release.now.Add(time.Hour)
					if again := release.again(); !maps.Equal(again, previous) {
						t.Fatalf("within a revision it gives %v after %v", again, previous)
					}
					next := release.upgrade(nil)
					if maps.Equal(next, previous) == use.isPerRevision {
						t.Fatalf("the next revision gives %v after %v", next, previous)
					}
					previous = next
				}
			})
		}
	}
}

var restartingChart = map[string]string{
	"s.yaml": secretHead + "  password: {{ randAlphaNum 5 | quote }}{{ pass }}",
	"w.yaml": deployment(`annotations: {rollme: "{{ randAlphaNum 5 }}", at: "{{ now | unixEpoch }}", hashed: "{{ randAlpha 7 | sha256sum }}",
      sum: {{ include "c/templates/s.yaml" . | sha256sum | quote }}}`, `env: [{name: A, value: "{{ randAlphaNum 5 }}"}]`) +
		job("Job", "migrate-{{ randAlphaNum 5 | lower }}", "", `env: [{name: A, value: "{{ randAlphaNum 5 | upper }}"}]`) +
		job("Job", "seed-{{ randNumeric 8 }}", "post-upgrade", `env: [{name: A, value: "{{ randAlphaNum 5 }}"}]`),
}

// lasting returns the fields of restartingChart that must never change.
func lasting(fields map[string]string) map[string]string {
	kept := map[string]string{}
	for place, text := range fields {
		if strings.HasSuffix(place, ".value") || strings.HasSuffix(place, ".password") || strings.HasSuffix(place, ".sum") {
			kept[regexp.MustCompile(`-\w+ `).ReplaceAllString(place, " ")] = text
		}
	}
	return kept
}

func TestARevisionGivesTheSameHoweverOftenAndInWhateverOrderItIsRendered(t *testing.T) {
	for _, isTakenOver := range []bool{false, true} {
		release := newRelease(t, restartingChart)
		release.revision = 10
		first := release.upgrade(nil)
		if isTakenOver {
			release.now = release.now.Add(time.Hour)
			if recovered := release.recover(); !maps.Equal(recovered, first) {
				t.Fatalf("it recovers %v from %v", recovered, first)
			}
		}
		previous, size := first, 0
		for step := range 20 {
			release.now = release.now.Add(time.Hour).Truncate(time.Second)
			before := stored(t, release.state)
			next := release.upgrade(nil)
			if next[rollmePlace] == previous[rollmePlace] || len(lasting(next)) != 5 || !maps.Equal(lasting(next), lasting(first)) {
				t.Fatalf("it gives %v after %v", next, previous)
			}

			release.state = before
			if again := release.again(); !maps.Equal(again, next) {
				t.Fatalf("after a lost write it gives %v in place of %v", again, next)
			}
			release.now = release.now.Add(time.Hour)
			release.revision--
			if back := release.again(); !maps.Equal(back, previous) {
				t.Fatalf("the revision before gives %v in place of %v", back, previous)
			}
			if again := release.upgrade(nil); !maps.Equal(again, next) {
				t.Fatalf("it then gives %v in place of %v", again, next)
			}
			if step == 2 {
				size = release.stateSize()
			}
			previous = next
		}
		if release.stateSize() != size {
			t.Errorf("the state has grown from %d to %d bytes", size, release.stateSize())
		}
	}
}

func TestAReleaseThatDoesNotChangeIsRenderedOnce(t *testing.T) {
	templates := maps.Clone(restartingChart)
	templates["s.yaml"] = secretHead + "{{ range .Values.users }}  {{ . }}: {{ randAlpha 9 | lower }}\n{{ end }}"
	templates["NOTES.txt"] = "{{ now }}{{ pass }}"
	release := newRelease(t, templates)
	for range 2 {
		release.upgrade(yamlValues(t, "users: [ann, bob]"))
		release.passes = 0
		if release.again(); release.passes != 1 {
			t.Errorf("revision %d takes %d passes", release.revision, release.passes)
		}
	}
}

func TestAResultThatOnlySomeRevisionsWouldShowStays(t *testing.T) {
	release := newRelease(t, map[string]string{"a.yaml": "{{ $x := randInt 0 1000000 }}\n" + deployment(rollme, `image: "{{ lt $x 500000 }}"`)})
	const place = "Deployment shop/web spec.template.spec.containers[web].image"
	first := release.upgrade(nil)[place]
	for range 20 {
		if release.upgrade(nil)[place] != first || release.again()[place] != first {
			t.Fatal("the image has changed")
		}
	}
}

func TestAPasswordComesBackAfterOnlyAChecksumHasUsedIt(t *testing.T) {
	release := newRelease(t, map[string]string{"a.yaml": "{{ $p := randAlpha 9 }}{{ $x := sha256sum $p }}\n" + deployment(rollme, "") +
		"{{ if .Values.own }}---\n" + secretHead + "  password: {{ $p }}{{ end }}"})
	first := release.upgrade(yamlValues(t, "own: true"))
	release.upgrade(nil)
	if last := release.upgrade(yamlValues(t, "own: true")); !maps.Equal(last, first) {
		t.Errorf("it gives %v after %v", last, first)
	}
}

func TestAnEarlierStateKeepsItsRevisionAndTheNextIsTheSameInEveryRelease(t *testing.T) {
	release := newRelease(t, map[string]string{"a.yaml": "{{ $x := randAlpha 6 }}\n" + deployment(rollme, "")})
	release.state.Values["c/templates/a.yaml randAlpha fe94b827f0455bee 0"] = &Value{
		Function: "randAlpha", Arguments: "fe94b827f0455bee", Result: []byte(`"stored"`), Home: rollmePlace + " " + digest(""),
	}
	release.revision = 7
	if same, next := release.again()[rollmePlace], release.upgrade(nil)[rollmePlace]; same != "stored" || next != "duiEVC" {
		t.Errorf("it gives %s and then %s", same, next)
	}
}
