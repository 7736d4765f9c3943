// Package document reads YAML and JSON files into objects that know their file and their lines.
package document

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	nodes "go.yaml.in/yaml/v3"
	"sigs.k8s.io/yaml"
)

// A Document is one Kubernetes object of a file.
type Document struct {
	File string
	// Group is that of its apiVersion.
	Group   string
	Version string
	Kind    string
	Name    string

	content json.RawMessage
	node    *nodes.Node
}

// Parse returns the objects of a file, with each List or plain list replaced by its items.
func Parse(file string, content []byte) ([]*Document, error) {
	var all []*Document
	decoder := nodes.NewDecoder(bytes.NewReader(content))
	for {
		var root nodes.Node
		err := decoder.Decode(&root)
		if errors.Is(err, io.EOF) {
			return all, nil
		}
		if err != nil {
			return nil, syntaxError(file, err)
		}

		// Values are parsed again with kubectl's library, so that `yes` is true as it is for kubectl.
		node := root.Content[0]
		text, err := nodes.Marshal(node)
		if err != nil {
			return nil, fmt.Errorf("%s:%d: %w", file, node.Line, err)
		}
		value, err := yaml.YAMLToJSON(text)
		if err != nil {
			return nil, fmt.Errorf("%s:%d: %w", file, node.Line, err)
		}
		if repeated := repeatedKey(node); repeated != nil {
			return nil, fmt.Errorf("%s:%d: %s is given twice", file, repeated.Line, repeated.Value)
		}
		all = appendObjects(all, file, value, node)
	}
}

func syntaxError(file string, err error) error {
	if rest, hasLine := strings.CutPrefix(err.Error(), "yaml: line "); hasLine {
		return fmt.Errorf("%s:%s", file, rest)
	}
	return fmt.Errorf("%s: %w", file, err)
}

func repeatedKey(node *nodes.Node) *nodes.Node {
	seen := map[string]bool{}
	for index, child := range node.Content {
		if node.Kind == nodes.MappingNode && index%2 == 0 {
			if seen[child.Value] {
				return child
			}
			seen[child.Value] = true
		} else if repeated := repeatedKey(child); repeated != nil {
			return repeated
		}
	}
	return nil
}

func appendObjects(all []*Document, file string, content json.RawMessage, node *nodes.Node) []*Document {
	var list []json.RawMessage
	if json.Unmarshal(content, &list) == nil {
		for index, item := range list {
			all = appendObjects(all, file, item, find(node, []string{strconv.Itoa(index)}))
		}
		return all
	}

	var head struct {
		APIVersion string
		Kind       string
		Metadata   struct{ Name string }
		Items      []json.RawMessage
	}
	// What does not fit is left empty, and matters only if the object turns out to be a rule.
	_ = json.Unmarshal(content, &head)
	if strings.HasSuffix(head.Kind, "List") && head.Items != nil {
		for index, item := range head.Items {
			all = appendObjects(all, file, item, find(node, []string{"items", strconv.Itoa(index)}))
		}
		return all
	}

	document := &Document{File: file, Kind: head.Kind, Name: head.Metadata.Name, content: content, node: node}
	if group, version, hasGroup := strings.Cut(head.APIVersion, "/"); hasGroup {
		document.Group = group
		document.Version = version
	} else {
		document.Version = group
	}
	return append(all, document)
}

// find returns the value at a path, or else its nearest ancestor.
func find(node *nodes.Node, path []string) *nodes.Node {
	for _, step := range path {
		_, value := child(node, step)
		if value == nil {
			break
		}
		node = value
	}
	return node
}

// child returns the key and the value of a map's field. For a list's item, both are the item.
func child(node *nodes.Node, step string) (key, value *nodes.Node) {
	for index, candidate := range node.Content {
		if node.Kind == nodes.SequenceNode && step == strconv.Itoa(index) {
			return candidate, candidate
		}
		if node.Kind == nodes.MappingNode && index%2 == 0 && candidate.Value == step {
			return candidate, node.Content[index+1]
		}
	}
	return nil, nil
}

// Line returns the line of the field at a path, or else of its nearest ancestor.
func (d *Document) Line(path ...string) int {
	line := d.node.Line
	node := d.node
	for _, step := range path {
		key, value := child(node, step)
		if value == nil {
			break
		}
		line = key.Line
		node = value
	}
	return line
}

// TextLine returns the line on which the string at a path begins, and whether each further line of
// the string is a line of the file.
func (d *Document) TextLine(path ...string) (line int, isLiteral bool) {
	node := find(d.node, path)
	if node.Style&nodes.LiteralStyle != 0 {
		return node.Line + 1, true
	}
	return node.Line, false
}

// Fault returns an error that names the file, the line of the field at a path, and this object.
func (d *Document) Fault(path []string, format string, arguments ...any) error {
	return d.FaultAt(d.Line(path...), fmt.Sprintf(format, arguments...))
}

// FaultAt is like [Document.Fault], for a line that is known.
func (d *Document) FaultAt(line int, cause string) error {
	return fmt.Errorf("%s:%d: %s: %s", d.File, line, strings.TrimSpace(d.Kind+" "+d.Name), cause)
}

// Decode decodes the whole object. Numbers become json.Numbers.
func (d *Document) Decode(into any) error {
	return d.decode(d.content, nil, into, false)
}

// DecodeStrictly decodes content, which is at this path, and refuses unknown fields.
func (d *Document) DecodeStrictly(content json.RawMessage, path []string, into any) error {
	if content == nil {
		return nil
	}
	return d.decode(content, path, into, true)
}

func (d *Document) decode(content json.RawMessage, path []string, into any, isStrict bool) error {
	decoder := json.NewDecoder(bytes.NewReader(content))
	decoder.UseNumber()
	if isStrict {
		decoder.DisallowUnknownFields()
	}
	err := decoder.Decode(into)
	if err == nil {
		return nil
	}
	if mismatch, is := errors.AsType[*json.UnmarshalTypeError](err); is {
		path = Below(path, strings.Split(mismatch.Field, ".")...)
		return d.Fault(path, "%s must not be a %s", strings.Trim(strings.Join(path, "."), "."), mismatch.Value)
	}
	cause := strings.TrimPrefix(err.Error(), "json: ")
	if _, name, isUnknown := strings.Cut(cause, "unknown field "); isUnknown {
		return d.Fault(Below(path, strings.Trim(name, `"`)), "%s has the %s", strings.Join(path, "."), cause)
	}
	return d.Fault(path, "%s", cause)
}

// Content returns the whole object as JSON.
func (d *Document) Content() json.RawMessage {
	return d.content
}

// Below returns a new path that goes on from another.
func Below(path []string, steps ...string) []string {
	return append(path[:len(path):len(path)], steps...)
}
