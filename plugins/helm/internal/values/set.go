package values

import (
	"errors"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"helm.sh/helm/v4/pkg/strvals"
)

// An escape is a backslash before a character that can have a meaning in `--set`.
const escape = `\\[\\,.=\[\]{}"']`

var (
	// These match the texts of which `--set` drops no character by accident.
	oneValue = regexp.MustCompile(`^(` + escape + `|[^\\,])*$`)
	oneList  = regexp.MustCompile(`^\{(` + escape + `|[^\\}])*\}$`)

	escaper = strings.NewReplacer(`\`, `\\`, `,`, `\,`, `{`, `\{`)
)

// set puts the text at the source's targetPath.
//
// Flux reads the text as `helm --set` does, which breaks many passwords. Unless `literal` says what is
// meant, a text that Flux refuses is taken as it is, and one that Flux damages is refused: a running
// release may depend on the damaged form, and a new one on the whole.
func (s source) set(values map[string]any, text string) error {
	if !utf8.ValidString(text) {
		return errors.New("it is not UTF-8 text; store it in base64")
	}
	isLiteral := s.Literal != nil && *s.Literal
	if !isLiteral {
		alone := map[string]any{}
		isRefused := setParsed(alone, "value", text) != nil
		_, isQuoted := unquoted(text)
		switch {
		case isRefused && s.Literal == nil && !isQuoted:
			isLiteral = true
		case isRefused:
			return errors.New("it is not in the syntax of `helm --set`; set `literal: true` to use it as it is")
		case s.Literal == nil && s.isDamaged(text, alone["value"]):
			return errors.New("the syntax of `helm --set` would change it; set `literal: true` to use it as it is, " +
				"or `literal: false` for the value that Flux makes of it")
		}
	}

	var err error
	if isLiteral {
		err = strvals.ParseIntoString(s.TargetPath+"="+escaper.Replace(text), values)
	} else {
		err = setParsed(values, s.TargetPath, text)
	}
	if err != nil {
		// The parser's errors may quote the text.
		return errors.New("targetPath " + s.TargetPath + " leads through a value that is not the map or the list that it needs")
	}
	return nil
}

// setParsed is `--set`, or `--set-string` for a text in quotes.
func setParsed(values map[string]any, path, text string) error {
	if inner, isQuoted := unquoted(text); isQuoted {
		return strvals.ParseIntoString(path+"="+inner, values)
	}
	return strvals.ParseInto(path+"="+text, values)
}

// unquoted strips every quote from both ends of a text that begins and ends with the same one.
func unquoted(text string) (inner string, isQuoted bool) {
	if text == "" || text[0] != text[len(text)-1] || (text[0] != '"' && text[0] != '\'') {
		return text, false
	}
	return strings.Trim(text, `"'`), true
}

// isDamaged reports whether parsing the text to this value is more likely an accident than meant.
func (s source) isDamaged(text string, parsed any) bool {
	inner, isQuoted := unquoted(text)
	if isQuoted && len(inner) != len(text)-2 {
		return true
	}
	switch parsed := parsed.(type) {
	case int64:
		return strconv.FormatInt(parsed, 10) != inner
	case []any:
		// One word in braces may well be a password.
		return !oneList.MatchString(inner) || (s.Kind == "Secret" && len(parsed) == 1 && inner != "{}")
	default:
		return !oneValue.MatchString(inner)
	}
}
