package describe

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"helm.sh/helm/v4/pkg/chart/common"
	helmchart "helm.sh/helm/v4/pkg/chart/v2"
	"oarlock.dev/plugins/helm/internal/object"
	"oarlock.dev/plugins/helm/internal/render"
)

// A template is not YAML until it is rendered, so these look for the lines that begin an object.
var (
	separator     = regexp.MustCompile(`(?m)^---`)
	kindLine      = regexp.MustCompile(`(?m)^kind: *(.*)`)
	versionLine   = regexp.MustCompile(`(?m)^apiVersion: *(.*)`)
	namespaceLine = regexp.MustCompile(`(?m)^  namespace: *["']?([a-z0-9-]+)["']?\s*$`)
	testHookLine  = regexp.MustCompile(`(?m)helm\.sh/hook["']?: *["']?test(-success|-failure)?["']?\s*$`)
	listItem      = regexp.MustCompile(`(?m)^( *)- (apiVersion:|kind:|metadata:|\{[^{])`)

	comment      = regexp.MustCompile(`(?s)\{\{-? ?/\*.*?\*/ ?-?\}\}`)
	kindWord     = regexp.MustCompile(`\b[A-Z]\w*`)
	literalKind  = regexp.MustCompile(`^["']?([A-Z]\w*)["']?\s*(#.*)?$`)
	groupVersion = regexp.MustCompile(`[a-z][a-z0-9.-]*/v\d+[a-z0-9]*`)
	coreVersion  = regexp.MustCompile(`(^|[\s"'])v1\b`)
	valuePath    = regexp.MustCompile(`\.Values\.([\w.]+)`)
	includedName = regexp.MustCompile(`(?:include|template) +"([^"]+)"`)
)

// scanTemplates finds the kinds that the chart can make under any values.
func scanTemplates(chart *helmchart.Chart) ruleSet {
	var partials strings.Builder
	charts := render.WithSubcharts(chart)
	for _, each := range charts {
		for _, file := range each.Templates {
			if render.IsPartial(file.Name) {
				partials.Write(file.Data)
			}
		}
	}

	children := ruleSet{}
	for _, each := range charts {
		scanner := scanner{children: children, values: each.Values, partials: partials.String()}
		for _, file := range each.Templates {
			if !render.IsNotes(file.Name) {
				for _, document := range separator.Split(comment.ReplaceAllString(string(file.Data), ""), -1) {
					scanner.scan(document)
				}
			}
		}
	}
	return children
}

type scanner struct {
	children ruleSet
	values   common.Values
	// partials is the text of the files that define templates.
	partials string
}

func (s scanner) scan(document string) {
	document = inBlockStyle(document)
	if testHookLine.MatchString(document) {
		return
	}
	namespaces := []string{ownNamespace}
	for _, match := range namespaceLine.FindAllStringSubmatch(document, -1) {
		namespaces = append(namespaces, match[1])
	}

	positions := kindLine.FindAllStringSubmatchIndex(document, -1)
	for index, position := range positions {
		expression := strings.TrimSpace(document[position[2]:position[3]])
		if strings.HasSuffix(strings.Trim(expression, `"'`), "List") {
			s.scanItems(document[position[1]:])
			continue
		}
		// A document may hold several objects, of which a condition chooses one. The apiVersion of
		// each is most often between the kind before and its own.
		start := 0
		if index > 0 {
			start = positions[index-1][1]
		}
		versionText := cmp.Or(s.versionsIn(document[start:position[0]]), s.versionsIn(document))
		for _, kind := range s.kindsIn(expression, versionText, document) {
			for _, apiVersion := range versionsOf(kind, versionText) {
				for _, namespace := range namespaces {
					s.children.add(apiVersion, kind, namespace, anyName)
				}
			}
		}
	}
}

// scanItems scans the items of a List as if they were documents.
func (s scanner) scanItems(list string) {
	first := listItem.FindStringSubmatch(list)
	if first == nil {
		return
	}
	indent := "\n" + first[1]
	for _, item := range strings.Split(list, indent+"- ")[1:] {
		s.scan(strings.ReplaceAll(item, indent+"  ", "\n"))
	}
}

// versionsIn returns the text of the apiVersion lines, with the values and the templates that they name.
func (s scanner) versionsIn(lines string) string {
	var text string
	for _, match := range versionLine.FindAllStringSubmatch(lines, -1) {
		text += s.expanded(match[1]) + "\n"
	}
	return text
}

// expanded returns a template expression with the default values and the definitions that it names.
func (s scanner) expanded(expression string) string {
	text := expression
	for _, match := range valuePath.FindAllStringSubmatch(expression, -1) {
		value, _ := s.values.PathValue(match[1])
		if value, isText := value.(string); isText {
			text += ` "` + value + `"`
		}
	}
	for _, match := range includedName.FindAllStringSubmatch(expression, -1) {
		_, rest, _ := strings.Cut(s.partials, `define "`+match[1]+`"`)
		definition, _, _ := strings.Cut(rest, `define "`)
		text += " " + comment.ReplaceAllString(definition, "")
	}
	return text
}

// kindsIn returns the kinds that the value of a `kind:` line may give.
func (s scanner) kindsIn(expression, versionText, document string) []string {
	if match := literalKind.FindStringSubmatch(expression); match != nil {
		return match[1:2]
	}
	switch {
	case strings.Contains(document, "\nroleRef:"):
		return []string{"ClusterRoleBinding", "RoleBinding"}
	case strings.Contains(versionText, "rbac."):
		return []string{"ClusterRole", "Role"}
	}

	// A chart that takes its workload's kind from a value allows any of these.
	if strings.Contains(versionText, "apps/v1") {
		return []string{"DaemonSet", "Deployment", "StatefulSet"}
	}
	// Other words in an expression are the names of fields.
	text := s.expanded(expression)
	return slices.DeleteFunc(kindWord.FindAllString(text, -1), func(word string) bool {
		return object.BuiltInVersion(word) == "" && !strings.Contains(text, `"`+word+`"`)
	})
}

// versionsOf returns the API versions in which to ask for a kind.
func versionsOf(kind, versionText string) []string {
	// Namespaces are granted only by name, which addOptionalNamespaces finds. The rest are kinds that
	// Kubernetes has removed.
	if kind == "Namespace" || kind == "PodSecurityPolicy" || kind == "Config" {
		return nil
	}

	var custom []string
	isBuiltIn := false
	for _, apiVersion := range groupVersion.FindAllString(versionText, -1) {
		group := object.Group(apiVersion)
		if object.IsBuiltIn(group, kind) {
			isBuiltIn = true
		} else if strings.Contains(group, ".") && !isKubernetesGroup(group) {
			custom = append(custom, apiVersion)
		}
	}
	isBuiltIn = isBuiltIn || len(custom) == 0 || coreVersion.MatchString(versionText)
	if builtIn := object.BuiltInVersion(kind); builtIn != "" && isBuiltIn {
		return []string{builtIn}
	}
	return custom
}

// isKubernetesGroup reports whether the group is that of a built-in kind, or holds the configuration
// files of Kubernetes' components, which charts put into ConfigMaps.
func isKubernetesGroup(group string) bool {
	return strings.HasSuffix(group, ".config.k8s.io") || object.IsBuiltInGroup(group)
}
