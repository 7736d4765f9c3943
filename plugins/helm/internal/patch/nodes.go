package patch

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"oarlock.dev/plugins/helm/internal/object"
	"sigs.k8s.io/kustomize/kyaml/yaml"
)

// documentsIn decodes the YAML documents that are not empty, to what an object.Object holds. It reads
// YAML 1.2, as Kustomize does, so `yes` is text.
func documentsIn(text string) ([]any, error) {
	var documents []any
	decoder := yaml.NewDecoder(strings.NewReader(text))
	for {
		var node yaml.Node
		if err := decoder.Decode(&node); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, err
		}
		tagAsText(&node)
		var document any
		if err := node.Decode(&document); err != nil {
			return nil, err
		}
		data, err := json.Marshal(map[string]any{"document": document})
		if err != nil {
			return nil, err
		}
		wrapper, err := object.FromJSON(data)
		if err != nil {
			return nil, err
		}
		if document != nil {
			documents = append(documents, wrapper["document"])
		}
	}
}

// tagAsText keeps keys and dates as they are written.
func tagAsText(node *yaml.Node) {
	for index, inner := range node.Content {
		isKey := node.Kind == yaml.MappingNode && index%2 == 0 && inner.Tag != yaml.MergeTag
		if inner.Kind == yaml.ScalarNode && (isKey || inner.Tag == "!!timestamp") {
			inner.Tag = yaml.NodeTagString
		}
		tagAsText(inner)
	}
}

// toNode converts decoded JSON.
func toNode(value any) *yaml.Node {
	scalar := func(tag string) *yaml.Node {
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: tag, Value: fmt.Sprint(value)}
	}
	switch value := value.(type) {
	case map[string]any:
		node := &yaml.Node{Kind: yaml.MappingNode, Tag: yaml.NodeTagMap}
		for _, key := range slices.Sorted(maps.Keys(value)) {
			node.Content = append(node.Content, toNode(key), toNode(value[key]))
		}
		return node
	case []any:
		node := &yaml.Node{Kind: yaml.SequenceNode, Tag: yaml.NodeTagSeq}
		for _, item := range value {
			node.Content = append(node.Content, toNode(item))
		}
		return node
	case nil:
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: yaml.NodeTagNull, Value: "null"}
	case bool:
		return scalar(yaml.NodeTagBool)
	case json.Number:
		return scalar(yaml.NodeTagFloat)
	default:
		return scalar(yaml.NodeTagString)
	}
}

// fromNode is the reverse of toNode.
func fromNode(node *yaml.Node) any {
	switch node.Kind {
	case yaml.MappingNode:
		fields := map[string]any{}
		for pair := range slices.Chunk(node.Content, 2) {
			fields[pair[0].Value] = fromNode(pair[1])
		}
		return fields
	case yaml.SequenceNode:
		items := []any{}
		for _, item := range node.Content {
			items = append(items, fromNode(item))
		}
		return items
	}
	switch node.ShortTag() {
	case yaml.NodeTagNull:
		return nil
	case yaml.NodeTagBool:
		return node.Value == "true"
	case yaml.NodeTagInt, yaml.NodeTagFloat:
		return json.Number(node.Value)
	default:
		return node.Value
	}
}
