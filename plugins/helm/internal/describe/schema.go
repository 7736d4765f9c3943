package describe

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"oarlock.dev/plugins/helm/internal/object"
	"oarlock.dev/plugins/helm/internal/values"
)

const (
	preserveUnknown = "x-kubernetes-preserve-unknown-fields"
	// References may lead in circles, and a CRD must fit into etcd. Fields beyond these limits have no
	// type in the CRD. Helm still checks them.
	deepest            = 12
	mostFields         = 4000
	longestDescription = 300
)

// checkSchema fails for a values.schema.json that Helm could not use here.
func checkSchema(text []byte) error {
	if len(text) == 0 {
		return nil
	}
	var schema any
	if err := json.Unmarshal(text, &schema); err != nil {
		return err
	}
	return checkReferences(schema)
}

func checkReferences(schema any) error {
	var parts []any
	switch schema := schema.(type) {
	case fields:
		if target, _ := schema["$ref"].(string); strings.HasPrefix(target, "http://") || strings.HasPrefix(target, "https://") {
			return fmt.Errorf("it refers to %s, and a plugin has no network; copy that schema into it", target)
		}
		for _, name := range slices.Sorted(maps.Keys(schema)) {
			parts = append(parts, schema[name])
		}
	case []any:
		parts = schema
	}
	for _, part := range parts {
		if err := checkReferences(part); err != nil {
			return err
		}
	}
	return nil
}

// specSchema converts values.schema.json into the CRD schema of a parent's spec, as far as it applies.
//
// A spec has only the values that differ from the chart's, and a null in it removes one. So nothing
// is required, nothing has a default, and everything may be null. No unknown field is dropped: Helm
// checks the merged values against the whole schema, and names a field that it does not allow.
func specSchema(text []byte) fields {
	var root fields
	_ = json.Unmarshal(text, &root)
	converter := schemaConverter{root: root, fieldsLeft: mostFields}
	spec := converter.convert(root, 0)
	if spec["type"] != "object" {
		spec = fields{"type": "object", preserveUnknown: true}
	}
	delete(spec, "nullable")
	properties := fields{}
	if ofChart, has := spec["properties"].(fields); has {
		properties = ofChart
	}
	properties[values.Key] = values.Schema()
	spec["properties"] = properties
	spec["description"] = "The release's values, which go over the controller's config and the chart's values.yaml."
	return spec
}

type schemaConverter struct {
	root       fields
	fieldsLeft int
}

func (c *schemaConverter) convert(given any, depth int) fields {
	schema := c.resolve(given)
	converted := fields{"nullable": true}
	if description, _ := schema["description"].(string); description != "" {
		converted["description"] = fmt.Sprintf("%.*s", longestDescription, description)
	}
	kind := soleType(schema)
	if kind == "" || depth > deepest || c.fieldsLeft <= 0 {
		converted[preserveUnknown] = true
		return converted
	}

	converted["type"] = kind
	switch kind {
	case "object":
		c.addProperties(converted, schema, depth)
	case "array":
		converted["items"] = c.convert(schema["items"], depth+1)
		copyNumbers(converted, schema, "minItems", "maxItems")
	case "string":
		addStringRules(converted, schema)
	case "integer", "number":
		copyNumbers(converted, schema, "minimum", "maximum")
	}
	return converted
}

// resolve follows a reference within the file. It returns nil for any other.
func (c *schemaConverter) resolve(given any) fields {
	schema, _ := given.(fields)
	for range deepest {
		target, isReference := schema["$ref"].(string)
		if !isReference {
			return schema
		}
		path, isLocal := strings.CutPrefix(target, "#/")
		if !isLocal {
			return nil
		}
		schema, _ = object.Object(c.root).At(strings.Split(path, "/")...).(fields)
	}
	return nil
}

// soleType returns the one type besides null that the schema allows, or "".
func soleType(schema fields) string {
	types, isList := schema["type"].([]any)
	if !isList {
		types = []any{schema["type"]}
	}
	types = slices.DeleteFunc(slices.Clone(types), func(kind any) bool { return kind == "null" })
	if len(types) != 1 {
		return ""
	}
	kind, _ := types[0].(string)
	return kind
}

func (c *schemaConverter) addProperties(converted, schema fields, depth int) {
	properties, _ := schema["properties"].(fields)
	others, hasSchemaForOthers := schema["additionalProperties"].(fields)
	if hasSchemaForOthers && len(properties) == 0 && schema["patternProperties"] == nil && depth > 0 {
		converted["additionalProperties"] = c.convert(others, depth+1)
		return
	}

	converted[preserveUnknown] = true
	convertedProperties := fields{}
	for _, name := range slices.Sorted(maps.Keys(properties)) {
		c.fieldsLeft--
		if c.fieldsLeft > 0 {
			convertedProperties[name] = c.convert(properties[name], depth+1)
		}
	}
	if len(convertedProperties) > 0 {
		converted["properties"] = convertedProperties
	}
}

func addStringRules(converted, schema fields) {
	copyNumbers(converted, schema, "minLength", "maxLength")
	if pattern, has := schema["pattern"].(string); has {
		if _, err := regexp.Compile(pattern); err == nil {
			converted["pattern"] = pattern
		}
	}
	if choices, has := schema["enum"].([]any); has {
		// The API server checks a null against the enum too.
		choices = slices.DeleteFunc(slices.Clone(choices), func(choice any) bool { return choice == nil })
		converted["enum"] = append(choices, nil)
	}
}

func copyNumbers(converted, schema fields, names ...string) {
	for _, name := range names {
		if number, is := schema[name].(float64); is {
			converted[name] = number
		}
	}
}
