package describe

import (
	"regexp"
	"strings"
)

// These match a template's text after masked has hidden its actions.
var (
	action = regexp.MustCompile(`(?s)\{\{.*?\}\}`)
	// flowStart ends at the bracket that opens an object, or one of the fields that the scanner reads.
	flowStart  = regexp.MustCompile(`(?m)(?:\A(?:[\s\x00]|#.*\n)*|^(?:\x00+ *)*|^(metadata|items|  annotations): *)[{\[]`)
	flowText   = regexp.MustCompile(`\A(?:"(?:[^"\\]|\\.)*"|'[^']*'|\s#.*|[^,{}\[\]])*`)
	flowKey    = regexp.MustCompile(`\A(?:[\s\x00]|#.*\n)*["']?([\w./-]+)["']?\s*:\s*`)
	quotedKeys = regexp.MustCompile(`(?m)^( *(?:- )?)["'](apiVersion|kind|metadata|namespace|items|roleRef)["']:`)
)

// deepestIndent is that of the last level that the scanner could care about.
const deepestIndent = 32

// masked replaces each byte of a template's actions with a zero.
func masked(template string) string {
	return action.ReplaceAllStringFunc(template, func(found string) string { return strings.Repeat("\x00", len(found)) })
}

// inBlockStyle rewrites the JSON and the flow-style YAML in a template with one field on each line.
// It is exact enough only for the scanner.
func inBlockStyle(template string) string {
	reader := flowReader{text: template, mask: masked(template)}
	var result strings.Builder
	for _, match := range flowStart.FindAllStringSubmatchIndex(reader.mask, -1) {
		bracket := match[1] - 1
		if bracket < reader.position {
			continue
		}
		result.WriteString(template[reader.position:bracket])
		indent := ""
		if match[2] >= 0 {
			indent = "  " + strings.TrimRight(template[match[2]:match[3]], "abcdefghijklmnopqrstuvwxyz")
		}
		reader.position = bracket
		result.WriteString(reader.collection(indent) + "\n")
	}
	result.WriteString(template[reader.position:])
	return quotedKeys.ReplaceAllString(result.String(), "$1$2:")
}

type flowReader struct {
	text, mask string
	position   int
}

// collection reads the map or the list at the position. Each line that it returns begins with a line break.
func (r *flowReader) collection(indent string) string {
	isList := r.mask[r.position] == '['
	r.position++
	var lines strings.Builder
	for r.position < len(r.mask) {
		start := r.position
		r.position += len(flowText.FindString(r.mask[start:]))
		if key := flowKey.FindStringSubmatch(r.mask[start:r.position]); key != nil && !isList {
			value := strings.Fields(r.text[start+len(key[0]) : r.position])
			lines.WriteString("\n" + indent + key[1] + ": " + strings.Join(value, " "))
		}
		if r.position == len(r.mask) {
			break
		}

		next := r.mask[r.position]
		if (next == '{' || next == '[') && len(indent) < deepestIndent {
			inner := r.collection(indent + "  ")
			if isList {
				inner = strings.Replace(inner, "\n"+indent+"  ", "\n"+indent+"- ", 1)
			}
			lines.WriteString(inner)
			continue
		}
		r.position++
		if next == '}' || next == ']' {
			break
		}
	}
	return lines.String()
}
