package main

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

var groupVersion = schema.GroupVersion{Group: "examples.oarlock.dev", Version: "v1"}

// WebApp is the webapp plugin's parent kind.
type WebApp struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Spec struct {
		Image    string            `json:"image"`
		Replicas int32             `json:"replicas"`
		Port     int32             `json:"port"`
		Settings map[string]string `json:"settings"`
	} `json:"spec"`
	Status struct {
		ObservedGeneration int64              `json:"observedGeneration,omitempty"`
		ReadyReplicas      *int32             `json:"readyReplicas,omitempty"`
		Conditions         []metav1.Condition `json:"conditions,omitempty"`
	} `json:"status"`
}

// WebAppList is a list of them.
type WebAppList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`

	Items []WebApp `json:"items"`
}

// DeepCopyObject makes it a runtime.Object.
func (app *WebApp) DeepCopyObject() runtime.Object {
	out := *app
	app.ObjectMeta.DeepCopyInto(&out.ObjectMeta)
	out.Spec.Settings = maps.Clone(app.Spec.Settings)
	out.Status.Conditions = slices.Clone(app.Status.Conditions)
	if count := app.Status.ReadyReplicas; count != nil {
		copied := *count
		out.Status.ReadyReplicas = &copied
	}
	return &out
}

// DeepCopyObject makes it a runtime.Object.
func (list *WebAppList) DeepCopyObject() runtime.Object {
	out := WebAppList{TypeMeta: list.TypeMeta, ListMeta: *list.ListMeta.DeepCopy()}
	for index := range list.Items {
		out.Items = append(out.Items, *list.Items[index].DeepCopyObject().(*WebApp))
	}
	return &out
}
