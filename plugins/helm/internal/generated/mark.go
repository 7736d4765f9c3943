package generated

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"helm.sh/helm/v4/pkg/chart/loader/archive"
	"oarlock.dev/plugins/helm/internal/render"
	"oarlock.dev/sdk"
)

// A markedChart gives the same output as the chart that it is made from, and tells the recorder which
// item each loop is at. Helm's engine has no other way to say so.
type markedChart struct {
	*render.Chart
	name string
	// sources has each template as it was written, by the name that the engine gives it.
	sources map[string]string
}

func markChart(chart *render.Chart) (*markedChart, error) {
	loaded, err := chart.Load()
	if err != nil {
		return nil, err
	}
	marked := &markedChart{name: loaded.Name(), sources: map[string]string{}}
	for _, each := range render.WithSubcharts(loaded) {
		for _, file := range each.Templates {
			marked.sources[path.Join(each.ChartFullPath(), file.Name)] = string(file.Data)
		}
	}
	files := map[string][]byte{}
	for _, file := range loaded.Raw {
		if files[file.Name], err = markFile(file.Name, file.Data); err != nil {
			return nil, err
		}
	}
	marked.Chart, err = render.Open(oarlock.NewContext(chartFiles{files: files}))
	return marked, err
}

// chartFiles is as much of a host as [render.Open] asks.
type chartFiles struct {
	oarlock.Host
	files map[string][]byte
}

func (c chartFiles) FilePaths() []string {
	return slices.Sorted(maps.Keys(c.files))
}

func (c chartFiles) ReadFile(name string) ([]byte, bool) {
	content, exists := c.files[name]
	return content, exists
}

var (
	templateFile   = regexp.MustCompile(`^(charts/[^/]+/)*templates/`)
	packedSubchart = regexp.MustCompile(`^(charts/[^/]+/)*charts/[^/_.][^/]*\.tgz$`)
)

func markFile(name string, content []byte) ([]byte, error) {
	switch {
	case templateFile.MatchString(name):
		return []byte(markLoops(string(content))), nil
	case packedSubchart.MatchString(name):
		return markArchive(content)
	default:
		return content, nil
	}
}

func markArchive(content []byte) ([]byte, error) {
	files, err := archive.LoadArchiveFiles(bytes.NewReader(content))
	if err != nil {
		return nil, err
	}
	var packed bytes.Buffer
	zipper, _ := gzip.NewWriterLevel(&packed, gzip.NoCompression)
	writer := tar.NewWriter(zipper)
	for _, file := range files {
		marked, err := markFile(file.Name, file.Data)
		if err != nil {
			return nil, err
		}
		// The writer keeps an error for Close.
		_ = writer.WriteHeader(&tar.Header{Name: "chart/" + file.Name, Size: int64(len(marked))})
		_, _ = writer.Write(marked)
	}
	if err := writer.Close(); err != nil {
		return nil, err
	}
	err = zipper.Close()
	return packed.Bytes(), err
}

// markLoops adds the calls of [recorder.loopFunctions] to a template. It adds no line.
func markLoops(source string) string {
	var marked strings.Builder
	// blocks has the keyword of each block that is open.
	var blocks []string
	for source != "" {
		var text, body string
		text, body, source = nextAction(source)
		marked.WriteString(text)
		keyword := strings.TrimSpace(body)
		if end := strings.IndexFunc(keyword, isNotInName); end >= 0 {
			keyword = keyword[:end]
		}
		if keyword != "" || !strings.HasPrefix(body, "/*") {
			body = markTpl(body)
		}
		marked.WriteString(body)

		switch keyword {
		case "range":
			marked.WriteString(" | oarlockLoop}}{{oarlockItem .")
			fallthrough
		case "if", "with", "define", "block":
			blocks = append(blocks, keyword)
		case "end":
			if last := len(blocks) - 1; last >= 0 {
				if blocks[last] == "range" {
					marked.WriteString("}}{{oarlockEndLoop")
				}
				blocks = blocks[:last]
			}
		}
	}
	return marked.String()
}

func isNotInName(character rune) bool {
	return character != '_' && !unicode.IsLetter(character) && !unicode.IsDigit(character)
}

func isSpace(character byte) bool {
	return strings.IndexByte(" \t\r\n", character) >= 0
}

// nextAction cuts a template around the body of its first action. The braces and the marks that trim
// space are not part of the body.
func nextAction(source string) (before, body, after string) {
	start := strings.Index(source, "{{")
	if start < 0 {
		return source, "", ""
	}
	start += 2
	if start+1 < len(source) && source[start] == '-' && isSpace(source[start+1]) {
		start += 2
	}
	end := start
	if strings.HasPrefix(source[start:], "/*") {
		end += max(strings.Index(source[start:], "*/"), 0)
	}
	for end < len(source) && !strings.HasPrefix(source[end:], "}}") {
		end = skip(source, end)
	}
	if end-start >= 2 && source[end-1] == '-' && isSpace(source[end-2]) {
		end -= 2
	}
	return source[:start], source[start:end], source[end:]
}

// skip returns the index after the byte or the quoted text that begins at this index of an action.
func skip(action string, index int) int {
	quote := action[index]
	if quote != '"' && quote != '`' && quote != '\'' {
		return index + 1
	}
	for index++; index < len(action) && action[index] != quote; index++ {
		if action[index] == '\\' && quote != '`' {
			index++
		}
	}
	return min(index+1, len(action))
}

// markTpl has the text that an action gives to `tpl` marked too.
func markTpl(body string) string {
	for index := 0; index < len(body); index = skip(body, index) {
		isTpl := strings.HasPrefix(body[index:], "tpl") && index+3 < len(body) && isSpace(body[index+3])
		if !isTpl || (index > 0 && !isSpace(body[index-1]) && strings.IndexByte("(|=", body[index-1]) < 0) {
			continue
		}
		start := len(body) - len(strings.TrimLeft(body[index+3:], " \t\r\n"))
		end := operandEnd(body, start)
		body = body[:start] + "(oarlockMark " + body[start:end] + ")" + body[end:]
	}
	return body
}

func operandEnd(body string, index int) int {
	for depth := 0; index < len(body); index = skip(body, index) {
		switch character := body[index]; {
		case depth == 0 && (isSpace(character) || character == ')' || character == '|'):
			return index
		case character == '(':
			depth++
		case character == ')':
			depth--
		}
	}
	return index
}

// literalsOf returns the text of a template outside its actions, and the strings inside them.
func literalsOf(source string) (texts, quoted []string) {
	for source != "" {
		var text, body string
		text, body, source = nextAction(source)
		texts = append(texts, text)
		for index := 0; index < len(body) && !strings.HasPrefix(body, "/*"); {
			end := skip(body, index)
			if end-index > 2 {
				quoted = append(quoted, body[index+1:end-1])
			}
			index = end
		}
	}
	return texts, quoted
}
