// Package describe works out from a chart the parent kind and the access that its releases need.
package describe

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"helm.sh/helm/v4/pkg/chart/common"
	helmchart "helm.sh/helm/v4/pkg/chart/v2"
	"oarlock.dev/plugins/helm/internal/generated"
	"oarlock.dev/plugins/helm/internal/render"
	"oarlock.dev/sdk"
)

// Describer describes the packed chart, and fails if the chart needs what a plugin cannot have.
type Describer struct{}

// Describe returns an oarlock.Description.
func (Describer) Describe(context *oarlock.Context) (any, error) {
	files, err := render.Open(context)
	if err != nil {
		return nil, err
	}
	settings, err := render.ReadSettings(context)
	if err != nil {
		return nil, err
	}
	chart, err := files.Load()
	if err != nil {
		return nil, err
	}
	if err := checkInstallable(chart); err != nil {
		return nil, err
	}

	description := settings.Description
	description.Name = cmp.Or(description.Name, strings.Join(words(strings.ToLower(chart.Name())), "-"))
	description.Version = cmp.Or(description.Version, chart.Metadata.Version)
	description.Description = cmp.Or(description.Description, chart.Metadata.Description)
	allowPins := true
	description.AllowPins = cmp.Or(description.AllowPins, &allowPins)
	description.Limits = cmp.Or(description.Limits, &oarlock.Limits{Memory: "512Mi", Timeout: "30s"})
	if description.ChildCRDs == nil {
		description.ChildCRDs = childCRDs(chart)
	}
	description.RenderedCRDs = renderedCRDs(chart)
	if err := addParent(&description, chart); err != nil {
		return nil, err
	}
	if err := addAccess(&description, files, chart); err != nil {
		return nil, err
	}
	if settings.ValuesFrom {
		allowValuesFrom(&description)
	}
	if settings.TakeOver {
		allowTakeOver(&description)
	}
	return description, nil
}

func checkInstallable(chart *helmchart.Chart) error {
	if chart.Metadata.Type == "library" {
		return fmt.Errorf("%s is a library chart, which cannot be installed", chart.Name())
	}
	var missing []string
	for _, dependency := range chart.Metadata.Dependencies {
		isIt := func(subchart *helmchart.Chart) bool { return subchart.Name() == dependency.Name }
		if !slices.ContainsFunc(chart.Dependencies(), isIt) {
			missing = append(missing, dependency.Name)
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("charts/ lacks the dependencies %s; run `helm dependency build` first", strings.Join(missing, ", "))
	}

	for _, each := range render.WithSubcharts(chart) {
		if err := checkSchema(each.Schema); err != nil {
			return fmt.Errorf("%s/values.schema.json: %w", each.ChartFullPath(), err)
		}
	}
	return nil
}

// childCRDs has those of every subchart, since any release may switch one on.
func childCRDs(chart *helmchart.Chart) []string {
	crds := chart.CRDObjects()
	slices.SortStableFunc(crds, func(a, b helmchart.CRD) int { return cmp.Compare(a.Filename, b.Filename) })
	var texts []string
	for _, crd := range crds {
		texts = append(texts, string(crd.File.Data))
	}
	return texts
}

// addAccess fills in the children, the reads and the RBAC rules, where the settings have none.
func addAccess(description *oarlock.Description, files *render.Chart, chart *helmchart.Chart) error {
	calls, err := reachableCalls(chart)
	if err != nil {
		return err
	}
	if description.Reads == nil {
		if description.Reads, err = readsOf(calls); err != nil {
			return err
		}
	}

	children := scanTemplates(chart)
	if err := addDefaultObjects(children, files); err != nil {
		return err
	}
	if description.Children == nil {
		if err := addOptionalNamespaces(children, files, chart); err != nil {
			return err
		}
		description.Children = children.rules()
	}
	if mayHaveHooks(chart) || slices.ContainsFunc(calls, func(call call) bool { return generated.IsGenerator(call.function) }) {
		description.Children = including(description.Children, ownSecrets())
	}
	if description.RBACRules == nil {
		description.RBACRules = rbacRules(description.Children)
	}
	return nil
}

// A trial is a render for a release that does not exist.
const trialName, trialNamespace = "oarlock-release", "oarlock-namespace"

// asGlob makes a name from a trial fit any release.
var asGlob = strings.NewReplacer(trialName, "*", trialNamespace, "*")

func trialOptions() render.Options {
	return render.Options{
		Release:   common.ReleaseOptions{Name: trialName, Namespace: trialNamespace, Revision: 1, IsInstall: true},
		Functions: generated.Placeholders(),
		IsLenient: true,
	}
}

// addDefaultObjects adds what the chart makes with its own values, which finds the kinds and the
// namespaces that templates compute.
func addDefaultObjects(children ruleSet, files *render.Chart) error {
	output, err := files.Render(trialOptions())
	if err != nil && strings.HasPrefix(err.Error(), "parse error") {
		return err
	}
	if err != nil {
		// Many charts render only with a release's values, and that release then reports any failure.
		return nil
	}

	for _, manifest := range output.All() {
		ref := manifest.Ref()
		if manifest.Is("", "Secret") && manifest.Text("type") == "kubernetes.io/service-account-token" {
			return errors.New("the chart makes a Secret of the type kubernetes.io/service-account-token, which no plugin may; " +
				"switch it off in values.yaml")
		}
		switch {
		case manifest.Is("", "Namespace"):
			children.add(ref.APIVersion, ref.Kind, ownNamespace, asGlob.Replace(ref.Name))
		case ref.Namespace == "" || ref.Namespace == trialNamespace:
			children.add(ref.APIVersion, ref.Kind, ownNamespace, anyName)
		default:
			children.add(ref.APIVersion, ref.Kind, asGlob.Replace(ref.Namespace), anyName)
		}
	}
	return nil
}

// rbacRules let the controller make roles with rights that it lacks itself, and bind them. What a
// chart's roles hold depends on each release's values.
func rbacRules(children []oarlock.Rule) []oarlock.RBACRule {
	const group = "rbac.authorization.k8s.io"
	needs := map[string]struct{ verb, resources string }{
		"Role":               {"escalate", "roles"},
		"ClusterRole":        {"escalate", "clusterroles"},
		"RoleBinding":        {"bind", "clusterroles roles"},
		"ClusterRoleBinding": {"bind", "clusterroles"},
	}
	resources := map[string][]string{}
	for _, child := range children {
		if need, exists := needs[child.Kind]; exists && child.APIVersion == group+"/v1" {
			resources[need.verb] = append(resources[need.verb], strings.Fields(need.resources)...)
		}
	}

	var rules []oarlock.RBACRule
	for _, verb := range slices.Sorted(maps.Keys(resources)) {
		slices.Sort(resources[verb])
		rules = append(rules, oarlock.RBACRule{APIGroups: []string{group}, Resources: slices.Compact(resources[verb]), Verbs: []string{verb}})
	}
	return rules
}
