// Package util has the one type that apimachinery takes from it.
package util

// An OpenAPIModelNamer knows the name of its schema.
type OpenAPIModelNamer interface {
	OpenAPIModelName() string
}
