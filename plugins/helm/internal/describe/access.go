package describe

import (
	"reflect"
	"regexp"
	"slices"
	"strings"

	helmchart "helm.sh/helm/v4/pkg/chart/v2"
	"oarlock.dev/plugins/helm/internal/render"
	"oarlock.dev/sdk"
	"sigs.k8s.io/yaml"
)

// ownSecrets are those in which a release stores its generated values, and what its hooks need.
func ownSecrets() oarlock.Rule {
	return oarlock.Rule{APIVersion: "v1", Kind: "Secret", Names: []string{"generated.*", "release.*"}}
}

var (
	hookKey   = regexp.MustCompile(`helm\.sh/hook["']?[\s:]`)
	onlyTests = regexp.MustCompile(`^[\s:]*["']?test(-success|-failure)?["']?[ \t\r]*($|\n|#|\}|,\s*["']?[\w./-]+["']?:)`)
)

// mayHaveHooks reports whether a template or a default value names a hook that is not a test.
func mayHaveHooks(chart *helmchart.Chart) bool {
	for _, each := range render.WithSubcharts(chart) {
		values, _ := yaml.Marshal(each.Values)
		texts := []string{string(values)}
		for _, file := range each.Templates {
			if !render.IsNotes(file.Name) {
				texts = append(texts, comment.ReplaceAllString(string(file.Data), ""))
			}
		}
		for _, text := range texts {
			for _, position := range hookKey.FindAllStringIndex(text, -1) {
				if !onlyTests.MatchString(text[position[1]:]) {
					return true
				}
			}
		}
	}
	return false
}

// allowValuesFrom lets the controller read the Secrets and ConfigMaps of each release's namespace. A release with
// values from a Secret stores a salt.
func allowValuesFrom(description *oarlock.Description) {
	description.Children = including(description.Children, ownSecrets())
	for _, kind := range []string{"ConfigMap", "Secret"} {
		description.Reads = including(description.Reads, oarlock.Rule{APIVersion: "v1", Kind: kind})
	}
}

// allowTakeOver lets the controller read and adopt objects of its children's kinds, and Helm's records.
// Flux may keep a record in any namespace, and its HelmRelease says in which.
func allowTakeOver(description *oarlock.Description) {
	everywhere := []string{"*"}
	description.Children = including(description.Children, ownSecrets())
	// This rule is added even if another covers it, since render.ReadSettings knows a takeover by it.
	records := oarlock.Rule{APIVersion: "v1", Kind: "Secret", Namespaces: everywhere, Names: []string{render.HelmRecords}, Adoption: "Uncontrolled"}
	if !slices.ContainsFunc(description.Children, func(rule oarlock.Rule) bool { return reflect.DeepEqual(rule, records) }) {
		description.Children = append(description.Children, records)
	}

	for index, rule := range description.Children {
		description.Children[index].Adoption = "Uncontrolled"
		read := oarlock.Rule{APIVersion: rule.APIVersion, Kind: rule.Kind, Namespaces: rule.Namespaces, Names: rule.Names}
		description.Reads = including(description.Reads, read)
	}
	helmReleases := oarlock.Rule{APIVersion: "helm.toolkit.fluxcd.io/v2", Kind: "HelmRelease", Namespaces: everywhere}
	description.Reads = including(description.Reads, helmReleases)
}

// including adds a rule unless one covers it, so that a description packed as settings stays the same.
func including(rules []oarlock.Rule, wanted oarlock.Rule) []oarlock.Rule {
	covers := func(rule oarlock.Rule) bool {
		return rule.APIVersion == wanted.APIVersion && rule.Kind == wanted.Kind && rule.Selector == nil &&
			coversAll(rule.Names, wanted.Names, anyName) && coversAll(rule.Namespaces, wanted.Namespaces, ownNamespace)
	}
	if slices.ContainsFunc(rules, covers) {
		return rules
	}
	return append(rules, wanted)
}

// coversAll reports whether the globs plainly match all that the wanted ones do. An empty list stands for byDefault.
func coversAll(globs, wanted []string, byDefault string) bool {
	if len(globs) == 0 {
		globs = []string{byDefault}
	}
	if len(wanted) == 0 {
		wanted = []string{byDefault}
	}
	for _, each := range wanted {
		covers := func(glob string) bool {
			prefix, isOpen := strings.CutSuffix(glob, "*")
			// No glob reaches a protected namespace, and any literal name may be that of the host's.
			isLiteral := each != ownNamespace && !strings.Contains(each, "*")
			return glob == each || (isOpen && !isLiteral && strings.HasPrefix(each, prefix))
		}
		if !slices.ContainsFunc(globs, covers) {
			return false
		}
	}
	return true
}
