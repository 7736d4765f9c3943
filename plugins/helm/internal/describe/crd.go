package describe

import (
	"cmp"
	"errors"
	"regexp"
	"strings"

	helmchart "helm.sh/helm/v4/pkg/chart/v2"
	"oarlock.dev/sdk"
)

type fields = map[string]any

var word = regexp.MustCompile(`[A-Za-z0-9]+`)

func words(name string) []string {
	return word.FindAllString(name, -1)
}

// kindOf gives IngressNginx for ingress-nginx.
func kindOf(chartName string) string {
	var kind string
	for _, word := range words(chartName) {
		kind += strings.ToUpper(word[:1]) + word[1:]
	}
	// A kind must begin with a letter.
	if kind == "" || kind[0] <= '9' {
		return "Chart" + kind
	}
	return kind
}

var (
	sibilant   = regexp.MustCompile(`(s|x|z|ch|sh)$`)
	consonantY = regexp.MustCompile(`[^aeiou]y$`)
)

func pluralOf(kind string) string {
	singular := strings.ToLower(kind)
	switch {
	case sibilant.MatchString(singular):
		return singular + "es"
	case consonantY.MatchString(singular):
		return strings.TrimSuffix(singular, "y") + "ies"
	default:
		return singular + "s"
	}
}

// addParent fills in the parent and its CRD, where the settings have none.
func addParent(description *oarlock.Description, chart *helmchart.Chart) error {
	if _, isYAML := description.CRD.(string); isYAML && description.Parent == nil {
		// The host takes the parent from such a CRD.
		return nil
	}
	parent := cmp.Or(description.Parent, new(oarlock.Parent))
	parent.APIVersion = cmp.Or(parent.APIVersion, "charts.oarlock.dev/v1")
	parent.Kind = cmp.Or(parent.Kind, kindOf(chart.Name()))
	description.Parent = parent
	if description.CRD != nil {
		return nil
	}

	group, version, hasGroup := strings.Cut(parent.APIVersion, "/")
	if !hasGroup {
		return errors.New("oarlock.yaml: parent.apiVersion must be a group and a version, such as example.com/v1")
	}
	column := func(name, kind, path string) fields {
		return fields{"name": name, "type": kind, "jsonPath": path}
	}
	description.CRD = fields{
		"apiVersion": "apiextensions.k8s.io/v1",
		"kind":       "CustomResourceDefinition",
		"metadata":   fields{"name": pluralOf(parent.Kind) + "." + group},
		"spec": fields{
			"group": group,
			"scope": "Namespaced",
			"names": fields{"kind": parent.Kind, "plural": pluralOf(parent.Kind), "categories": []string{"charts"}},
			"versions": []fields{{
				"name":         version,
				"served":       true,
				"storage":      true,
				"subresources": fields{"status": fields{}},
				"additionalPrinterColumns": []fields{
					column("Ready", "string", `.status.conditions[?(@.type=="Ready")].status`),
					column("Chart", "string", ".status.chart"),
					column("Revision", "integer", ".status.revision"),
					column("Age", "date", ".metadata.creationTimestamp"),
				},
				"schema": fields{"openAPIV3Schema": fields{
					"type": "object",
					"properties": fields{
						"spec": specSchema(chart.Schema),
						// With this default, Flux does not take a new parent for one that is up to date.
						"status": fields{"type": "object", preserveUnknown: true, "default": fields{"observedGeneration": -1}},
					},
				}},
			}},
		},
	}
	return nil
}
