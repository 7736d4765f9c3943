package library

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"oarlock.dev/plugins/gatekeeper/internal/template"
	"oarlock.dev/sdk"
)

// Each list has versions of one rule, which look alike and may differ in what they depend on.
var versions = [][]string{
	{`violation[{"msg": sprintf("%v", [result])}] { true }`, `violation[{"msg": "again"}] { result[_] }`,
		`violation[{"msg": "each", "details": violation_of}] { violation_of = result[_] }`,
		`violation[x] { found := [y | y := result[_]]; x := {"msg": sprintf("%v", [found])} }`,
		"violation[{\"msg\": \"one\"}] { size }\nviolation[{\"msg\": sprintf(\"%v\", [result])}] { true }"},
	{`images[x] { x := input.review.object.spec.initContainers[_].image }`, `images[x] { x := input.review.object.metadata[_] }`,
		`images[x] { x := input.parameters.word }`, `images[x] { x := input[_].word }`, `images[x] { x := word(1) }`},
	{`word(_) = "plain"`, `word(_) = input.parameters.word`, `word(n) = sprintf("%v", [n])`, `word(_) = x { y := input; x := y.parameters.word }`},
	{`size = count(images)`, `size = 7 { false }`, "default size = 1\nsize = 2 { images[\"nginx\"] }", `size = 3 { images["other"] } else = 4`,
		`size = 3 { images["other"] } else = input.parameters.word`, `size = count(data.lib.shared.things)`},
	{`result = [images, size]`, `result = x { x := images with input.review as {} }`, `result = [size, word(2)]`},
}

func generatedTemplate(random *rand.Rand, index int) string {
	rego := fmt.Sprintf("package t%d", index%3)
	for _, choices := range versions {
		rego += "\n" + choices[random.IntN(len(choices))]
	}
	things := []string{`[1]`, `[1, 2]`, `[input.parameters.word | input.parameters.word == "w1"]`}[random.IntN(3)]
	return fmt.Sprintf(`
{apiVersion: templates.gatekeeper.sh/v1beta1, kind: ConstraintTemplate, metadata: {name: t%[1]d},
 spec: {crd: {spec: {names: {kind: T%[1]d}}}, targets: [{target: admission.k8s.gatekeeper.sh, rego: %[2]q, libs: [%[3]q]}]}}
---
{apiVersion: constraints.gatekeeper.sh/v1beta1, kind: T%[1]d, metadata: {name: c%[1]d}, spec: {parameters: {word: w%[1]d}}}
`, index, rego, "package lib.shared\nthings = "+things)
}

func TestTheShortCutsChangeNoVerdict(t *testing.T) {
	sharedValues := 0
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 0))
		var documents []string
		for index := range 12 {
			documents = append(documents, generatedTemplate(random, index))
		}
		library := load(t, map[string]string{"rules.yaml": strings.Join(documents, "---")})
		var alone, together oarlock.Verdict
		shared := template.SharedValues{}
		if library.evaluate(reviewOf(pod("shop", "nginx"), ""), &alone, nil) != nil || library.evaluate(reviewOf(pod("shop", "nginx"), ""), &together, shared) != nil {
			t.Fatal("it fails")
		}
		if len(alone.Reports) == 0 || !slices.Equal(alone.Reports, together.Reports) {
			t.Errorf("seed %d: alone %v, together %v", seed, alone.Reports, together.Reports)
		}
		sharedValues += len(shared)
	}
	if sharedValues < 100 {
		t.Errorf("only %d values were shared", sharedValues)
	}
}
