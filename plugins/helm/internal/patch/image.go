package patch

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"oarlock.dev/plugins/helm/internal/object"
)

// An Image replaces parts of the references to one image.
type Image struct {
	// Name is the image without its tag. As in Kustomize, it is a regular expression.
	Name    string `json:"name"`
	NewName string `json:"newName,omitempty"`
	// NewTag and Digest each replace both the tag and the digest.
	NewTag string `json:"newTag,omitempty"`
	Digest string `json:"digest,omitempty"`
}

func (i *Image) edits() ([]edit, error) {
	if i.Name == "" {
		return nil, errors.New("an image needs a name")
	}
	pattern, err := regexp.Compile("^" + i.Name + `(:[\w.{}-]*)?(@sha256:[\w.{}-]*)?$`)
	if err != nil {
		return nil, fmt.Errorf("name: %w", err)
	}
	change := func(manifest object.Object) (object.Object, error) {
		if manifest.Kind() == "CustomResourceDefinition" {
			return manifest, nil
		}
		changed, _ := fromNode(toNode(map[string]any(manifest))).(map[string]any)
		eachImage(changed, func(fields map[string]any, key string) {
			if reference, isText := fields[key].(string); isText && pattern.MatchString(reference) {
				fields[key] = i.replace(reference)
			}
		})
		return changed, nil
	}
	return []edit{{choose: func(all []*subject) ([]*subject, error) { return all, nil }, change: change}}, nil
}

func (i *Image) replace(reference string) string {
	name, digest, _ := strings.Cut(reference, "@")
	var tag string
	// A colon before the last slash is that of a registry's port.
	if colon := strings.LastIndex(name, ":"); colon > strings.LastIndex(name, "/") {
		name, tag = name[:colon], name[colon+1:]
	}
	if i.NewTag != "" || i.Digest != "" {
		tag, digest = i.NewTag, i.Digest
	}

	reference = cmp.Or(i.NewName, name)
	if tag != "" {
		reference += ":" + tag
	}
	if digest != "" {
		reference += "@" + digest
	}
	return reference
}

// eachImage visits the fields that may name an image: those of containers at any depth, and of a Pod's volumes.
func eachImage(manifest object.Object, visit func(fields map[string]any, key string)) {
	eachContainer(map[string]any(manifest), func(container map[string]any) { visit(container, "image") })
	for _, list := range []any{manifest.At("spec", "volumes"), manifest.At("spec", "template", "spec", "volumes")} {
		for _, volume := range mapsIn(list) {
			image, _ := volume["image"].(map[string]any)
			visit(image, "reference")
		}
	}
}

func eachContainer(value any, visit func(map[string]any)) {
	switch value := value.(type) {
	case map[string]any:
		for key, inner := range value {
			eachContainer(inner, visit)
			if key == "containers" || key == "initContainers" {
				for _, container := range mapsIn(inner) {
					visit(container)
				}
			}
		}
	case []any:
		for _, item := range value {
			eachContainer(item, visit)
		}
	}
}

// mapsIn returns the items of a list that are maps.
func mapsIn(list any) []map[string]any {
	var found []map[string]any
	items, _ := list.([]any)
	for _, item := range items {
		if fields, isMap := item.(map[string]any); isMap {
			found = append(found, fields)
		}
	}
	return found
}
