package values

import "oarlock.dev/plugins/helm/internal/patch"

type fields = map[string]any

// Schema returns the CRD schema of Key. The API server keeps unknown fields, so that Resolve can name a
// misspelt one, whichever client has sent it.
func Schema() map[string]any {
	typed := func(kind, description string) fields { return fields{"type": kind, "description": description} }
	text := func(description string) fields { return typed("string", description) }
	limited := func(description string, length int, pattern string) fields {
		return fields{"type": "string", "description": description, "maxLength": length, "pattern": pattern}
	}
	mapOf := func(description string, properties fields, required ...string) fields {
		schema := fields{"type": "object", "description": description, "properties": properties, "x-kubernetes-preserve-unknown-fields": true}
		if len(required) > 0 {
			schema["required"] = required
		}
		return schema
	}
	listOf := func(description string, item fields) fields {
		return fields{"type": "array", "description": description, "maxItems": maxEntries, "items": item}
	}

	return mapOf("Oarlock's settings for this release. The chart does not see them.", fields{
		"valuesFrom": listOf("Values from the release's namespace, as in Flux. Later entries go over earlier ones.",
			mapOf("One key of a Secret or a ConfigMap.", fields{
				"kind":       fields{"type": "string", "description": "The object's kind.", "enum": []string{"ConfigMap", "Secret"}},
				"name":       limited("The object's name.", maxNameLength, namePattern),
				"valuesKey":  limited("The key in the object's data. The default is values.yaml.", maxNameLength, keyPattern),
				"targetPath": limited("The one value to set, as in `helm --set`. Without it, the key holds a values file.", maxPathLength, pathPattern),
				"optional":   typed("boolean", "Skips the entry if the object or the key is missing."),
				"literal":    typed("boolean", "With true, the value at targetPath is the text as it is. With false, the text is read as by `helm --set`."),
			}, "kind", "name")),
		"patches": listOf("Changes to the rendered objects and hooks, as in Kustomize.",
			mapOf("One patch.", fields{
				"patch": fields{"type": "string", "description": "A strategic merge patch or a JSON patch.", "maxLength": patch.MaxLength},
				"target": mapOf("The objects to patch. Without it, a strategic merge patch names its object.", fields{
					"group":              text("A regular expression for the API group."),
					"version":            text("A regular expression for the API version."),
					"kind":               text("A regular expression for the kind."),
					"name":               text("A regular expression for the name."),
					"namespace":          text("A regular expression for the namespace that the chart renders."),
					"labelSelector":      text("A selector for the labels, as in `kubectl get -l`."),
					"annotationSelector": text("A selector of the same form for the annotations."),
				}),
			}, "patch")),
		"images": listOf("Changes to the images of containers, as in Kustomize.",
			mapOf("One image.", fields{
				"name":    text("The image that the chart renders, without its tag."),
				"newName": text("Replaces the name."),
				"newTag":  text("Replaces the tag and the digest."),
				"digest":  text("Replaces the digest and the tag."),
			}, "name")),
		"hookRetries": fields{
			"type": "integer", "minimum": 0, "maximum": maxHookRetries,
			"description": "How often a failed hook is tried again by itself. The default is 0.",
		},
		"wait": typed("boolean", "With true, the post- hooks wait until the objects are ready, as in Flux or with `helm --wait`."),
	})
}
