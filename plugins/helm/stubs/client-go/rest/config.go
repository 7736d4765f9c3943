// Package rest has the one name that Helm's engine needs of the real package.
package rest

// Config is never made, since the plugin supplies its own `lookup`.
type Config struct{}
