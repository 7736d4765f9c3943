// Package spec has as much of OpenAPI v2 as Kustomize needs to find the keys of merged lists.
package spec

import (
	"encoding/json"
	"fmt"
	"strings"
)

// Swagger is a whole document.
type Swagger struct {
	Definitions Definitions
	Paths       *Paths `json:"-"`
}

func (s *Swagger) UnmarshalJSON(data []byte) error {
	type plain Swagger
	return json.Unmarshal(data, (*plain)(s))
}

// Paths are never decoded.
type Paths struct {
	Paths map[string]struct{ Get *struct{ VendorExtensible } }
}

// Definitions are schemas by name.
type Definitions map[string]Schema

// A Schema describes one value.
type Schema struct {
	VendorExtensible     `json:"-"`
	Ref                  Ref      `json:"-"`
	Type                 []string `json:"-"`
	Format               string
	Items                *Inner
	AdditionalProperties *Inner
	Properties           map[string]Schema
	Definitions          Definitions
}

func (s *Schema) UnmarshalJSON(data []byte) error {
	var fields map[string]any
	if err := json.Unmarshal(data, &fields); err != nil {
		return err
	}
	for name, value := range fields {
		text, isText := value.(string)
		switch {
		case name == "$ref":
			s.Ref = Ref(text)
		case name == "type" && isText:
			s.Type = []string{text}
		case strings.HasPrefix(name, "x-"):
			s.AddExtension(name, value)
		}
	}
	type plain Schema
	return json.Unmarshal(data, (*plain)(s))
}

// Inner has the schema of a list's items or of a map's values.
type Inner struct {
	Schema *Schema
}

func (i *Inner) UnmarshalJSON(data []byte) error {
	if data[0] != '{' {
		return nil
	}
	return json.Unmarshal(data, &i.Schema)
}

// VendorExtensible has the fields whose names begin with "x-".
type VendorExtensible struct {
	Extensions map[string]any
}

func (v *VendorExtensible) AddExtension(name string, value any) {
	if v.Extensions == nil {
		v.Extensions = map[string]any{}
	}
	v.Extensions[name] = value
}

// A Ref is "#/definitions/" and a name.
type Ref string

func NewRef(text string) (Ref, error) {
	return Ref(text), nil
}

func (r Ref) String() string {
	return string(r)
}

func (r Ref) MarshalJSON() ([]byte, error) {
	return json.Marshal(map[string]string{"$ref": string(r)})
}

// GetPointer returns the reference, which is its own JSON pointer here.
func (r Ref) GetPointer() Ref {
	return r
}

// Get returns the definition in a *Schema. The second result is unused.
func (r Ref) Get(root any) (any, any, error) {
	if schema, isSchema := root.(*Schema); isSchema {
		if found, exists := schema.Definitions[strings.TrimPrefix(string(r), "#/definitions/")]; exists {
			return found, nil, nil
		}
	}
	return nil, nil, fmt.Errorf("%s is not defined", r)
}
