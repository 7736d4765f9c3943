// Package discovery has the names that Helm's own `lookup` needs to compile. The plugin supplies
// another `lookup`, so nothing calls them.
package discovery

import (
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
)

type Client interface {
	ServerResourcesForGroupVersion(groupVersion string) (*metav1.APIResourceList, error)
}

func NewDiscoveryClientForConfig(*rest.Config) (Client, error) {
	return nil, errors.ErrUnsupported
}
