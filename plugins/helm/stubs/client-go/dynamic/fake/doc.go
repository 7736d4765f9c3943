// Package fake is imported by Helm's own tests, and `go mod tidy` fails without it.
package fake
