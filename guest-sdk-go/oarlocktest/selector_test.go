package oarlocktest

import "testing"

func TestSelectorsMeanWhatTheyMeanToKubernetes(t *testing.T) {
	labels := map[string]string{"tier": "web", "example.com/zone": "a"}
	for selector, wanted := range map[string]bool{
		"":                          true,
		"tier=web,!canary":          true,
		"tier == web, canary":       false,
		"tier!=web":                 false,
		"canary!=yes":               true,
		"example.com/zone in (b,a)": true,
		"tier notin (db, web),tier": false,
	} {
		if matches(selector, labels) != wanted {
			t.Errorf("%q should give %v", selector, wanted)
		}
	}
}
