// Package dynamic has the names that Helm's own `lookup` needs to compile. The plugin supplies
// another `lookup`, so nothing calls them.
package dynamic

import (
	"context"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
)

type Content interface {
	UnstructuredContent() map[string]any
}

type ResourceInterface interface {
	Get(ctx context.Context, name string, options metav1.GetOptions) (Content, error)
	List(ctx context.Context, options metav1.ListOptions) (Content, error)
}

type NamespaceableResourceInterface interface {
	ResourceInterface
	Namespace(name string) ResourceInterface
}

type Interface interface {
	Resource(resource schema.GroupVersionResource) NamespaceableResourceInterface
}

func NewForConfig(*rest.Config) (Interface, error) {
	return nil, errors.ErrUnsupported
}
