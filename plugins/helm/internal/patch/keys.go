package patch

import (
	"strings"
	"sync"

	"k8s.io/kube-openapi/pkg/validation/spec"
	"sigs.k8s.io/kustomize/kyaml/openapi"
	"sigs.k8s.io/kustomize/kyaml/resid"
)

type properties = map[string]spec.Schema

// useMergeKeys tells the library which lists are merged, and by which keys. Its own schema of Kubernetes
// says the same, but each call would have to parse all of that anew. A test compares the two.
var useMergeKeys = sync.OnceFunc(func() {
	openapi.SuppressBuiltInSchemaUse()
	openapi.AddDefinitions(definitions())
})

func mapOf(fields properties) spec.Schema {
	return spec.Schema{Properties: fields}
}

func listOf(fields properties) spec.Schema {
	return spec.Schema{Type: []string{"array"}, Items: &spec.Inner{Schema: new(mapOf(fields))}}
}

// mergedBy returns a list whose items are told apart by these keys, or else by their whole values.
func mergedBy(fields properties, keys ...any) spec.Schema {
	list := listOf(fields)
	list.AddExtension("x-kubernetes-patch-strategy", "merge")
	if len(keys) > 0 {
		list.AddExtension("x-kubernetes-list-map-keys", keys)
	}
	return list
}

// definitions has each built-in kind, with only the fields that lead to a merged list. A status is
// left out, since none is ever applied.
func definitions() spec.Definitions {
	byName := mergedBy(nil, "name")
	metadata := mapOf(properties{"finalizers": mergedBy(nil), "ownerReferences": mergedBy(nil, "uid")})
	container := func(ports spec.Schema) spec.Schema {
		return mergedBy(properties{
			"env":           byName,
			"ports":         ports,
			"volumeDevices": mergedBy(nil, "devicePath"),
			"volumeMounts":  mergedBy(nil, "mountPath"),
		}, "name")
	}
	containers := container(mergedBy(nil, "containerPort", "protocol"))
	claimTemplate := mapOf(properties{"volumeClaimTemplate": mapOf(properties{"metadata": metadata})})
	pod := mapOf(properties{
		"containers":                containers,
		"ephemeralContainers":       container(listOf(nil)),
		"hostAliases":               mergedBy(nil, "ip"),
		"imagePullSecrets":          byName,
		"initContainers":            containers,
		"topologySpreadConstraints": mergedBy(nil, "topologyKey", "whenUnsatisfiable"),
		"volumes":                   mergedBy(properties{"ephemeral": claimTemplate}, "name"),
	})
	template := mapOf(properties{"metadata": metadata, "spec": pod})
	workload := mapOf(properties{"template": template})
	cronJob := mapOf(properties{"jobTemplate": mapOf(properties{"metadata": metadata, "spec": workload})})

	const admission = "admissionregistration.k8s.io/v1 admissionregistration.k8s.io/v1beta1"
	all := spec.Definitions{}
	for _, row := range []struct {
		apiVersions, kinds, field string
		schema                    spec.Schema
	}{
		{"v1", "Pod", "spec", pod},
		{"v1", "PodTemplate", "template", template},
		{"v1", "ReplicationController", "spec", workload},
		{"v1", "Service", "spec", mapOf(properties{"ports": mergedBy(nil, "port", "protocol")})},
		{"v1", "ServiceAccount", "secrets", byName},
		{"v1", "Node", "spec", mapOf(properties{"podCIDRs": mergedBy(nil)})},
		{"apps/v1", "DaemonSet Deployment ReplicaSet StatefulSet", "spec", workload},
		{"batch/v1", "Job", "spec", workload},
		{"batch/v1 batch/v1beta1", "CronJob", "spec", cronJob},
		{admission, "MutatingWebhookConfiguration ValidatingWebhookConfiguration", "webhooks", byName},
		{"v1", "ConfigMap Endpoints LimitRange Namespace PersistentVolume PersistentVolumeClaim ResourceQuota Secret", "metadata", metadata},
		{"apiextensions.k8s.io/v1", "CustomResourceDefinition", "metadata", metadata},
		{"apiregistration.k8s.io/v1", "APIService", "metadata", metadata},
		{"autoscaling/v1", "HorizontalPodAutoscaler", "metadata", metadata},
		{"coordination.k8s.io/v1", "Lease", "metadata", metadata},
		{"discovery.k8s.io/v1", "EndpointSlice", "metadata", metadata},
		{"networking.k8s.io/v1", "Ingress IngressClass NetworkPolicy", "metadata", metadata},
		{"node.k8s.io/v1", "RuntimeClass", "metadata", metadata},
		{"policy/v1", "PodDisruptionBudget", "metadata", metadata},
		{"rbac.authorization.k8s.io/v1", "ClusterRole ClusterRoleBinding Role RoleBinding", "metadata", metadata},
		{"scheduling.k8s.io/v1", "PriorityClass", "metadata", metadata},
		{"storage.k8s.io/v1", "CSIDriver StorageClass", "metadata", metadata},
	} {
		for apiVersion := range strings.FieldsSeq(row.apiVersions) {
			group, version := resid.ParseGroupVersion(apiVersion)
			for kind := range strings.FieldsSeq(row.kinds) {
				schema := mapOf(properties{"metadata": metadata, row.field: row.schema})
				schema.AddExtension("x-kubernetes-group-version-kind", []any{map[string]any{"group": group, "version": version, "kind": kind}})
				all[apiVersion+" "+kind] = schema
			}
		}
	}
	return all
}
