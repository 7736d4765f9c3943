// Package kubernetes is imported by Helm only to learn the module's version from the build.
package kubernetes
