package oarlocktest

import (
	"regexp"
	"slices"
	"strings"
)

// requirement captures a "!", a key, and then either an operator and its value or "in" or "notin" and
// their list.
var requirement = regexp.MustCompile(`(!?)\s*([\w./-]+)\s*(?:(!=|==?)\s*([\w.-]*)|(in|notin)\s*\(([^)]*)\))?`)

// matches reports whether the labels satisfy a Kubernetes label selector.
func matches(selector string, labels map[string]string) bool {
	for _, parts := range requirement.FindAllStringSubmatch(selector, -1) {
		value, holds := labels[parts[2]]
		operator := parts[3] + parts[5]
		if operator != "" {
			listed := strings.Split(strings.ReplaceAll(parts[4]+parts[6], " ", ""), ",")
			holds = holds && slices.Contains(listed, value)
		}
		isNegated := parts[1] == "!" || operator == "!=" || operator == "notin"
		if holds == isNegated {
			return false
		}
	}
	return true
}
