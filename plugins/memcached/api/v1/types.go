// Package v1 has the parent kind, as a kubebuilder project would.
//
// +groupName=examples.oarlock.dev
package v1

import (
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Memcached is a pool of cache servers.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Servers",type=integer,JSONPath=".status.readyServers"
type Memcached struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   MemcachedSpec   `json:"spec"`
	Status MemcachedStatus `json:"status,omitempty"`
}

type MemcachedSpec struct {
	// How many servers to run.
	// +kubebuilder:default=1
	// +kubebuilder:validation:Minimum=1
	// +optional
	Servers int32 `json:"servers"`

	// How much each server may cache.
	// +kubebuilder:default="64Mi"
	// +optional
	Memory resource.Quantity `json:"memory"`
}

type MemcachedStatus struct {
	// +optional
	ReadyServers int32 `json:"readyServers"`

	// The host sets these two.

	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// +optional
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}
