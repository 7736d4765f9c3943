package object

import "strings"

type builtInKind struct {
	apiVersion      string
	isClusterScoped bool
}

// builtIn has the kinds of Kubernetes that charts make, in the versions that every supported cluster serves.
var builtIn = map[string]builtInKind{}

func init() {
	for _, row := range []struct{ apiVersion, namespaced, clusterScoped string }{
		{"v1", "ConfigMap Endpoints LimitRange PersistentVolumeClaim Pod ReplicationController", "Namespace Node"},
		{"v1", "ResourceQuota Secret Service ServiceAccount", "PersistentVolume"},
		{"admissionregistration.k8s.io/v1", "", "MutatingWebhookConfiguration ValidatingWebhookConfiguration"},
		{"admissionregistration.k8s.io/v1", "", "ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding"},
		{"apiextensions.k8s.io/v1", "", "CustomResourceDefinition"},
		{"apiregistration.k8s.io/v1", "", "APIService"},
		{"apps/v1", "DaemonSet Deployment ReplicaSet StatefulSet", ""},
		{"autoscaling/v2", "HorizontalPodAutoscaler", ""},
		{"batch/v1", "CronJob Job", ""},
		{"coordination.k8s.io/v1", "Lease", ""},
		{"discovery.k8s.io/v1", "EndpointSlice", ""},
		{"flowcontrol.apiserver.k8s.io/v1", "", "FlowSchema PriorityLevelConfiguration"},
		{"networking.k8s.io/v1", "Ingress NetworkPolicy", "IngressClass"},
		{"node.k8s.io/v1", "", "RuntimeClass"},
		{"policy/v1", "PodDisruptionBudget", ""},
		{"rbac.authorization.k8s.io/v1", "Role RoleBinding", "ClusterRole ClusterRoleBinding"},
		{"scheduling.k8s.io/v1", "", "PriorityClass"},
		{"storage.k8s.io/v1", "", "CSIDriver StorageClass"},
	} {
		for _, kind := range strings.Fields(row.namespaced) {
			builtIn[kind] = builtInKind{apiVersion: row.apiVersion}
		}
		for _, kind := range strings.Fields(row.clusterScoped) {
			builtIn[kind] = builtInKind{apiVersion: row.apiVersion, isClusterScoped: true}
		}
	}
}

// BuiltInVersion returns the API version of one of Kubernetes' own kinds, or "" for any other.
func BuiltInVersion(kind string) string {
	return builtIn[kind].apiVersion
}

// IsBuiltIn reports whether the kind is one of Kubernetes' own, in any version that it has had.
func IsBuiltIn(group, kind string) bool {
	known, exists := builtIn[kind]
	return exists && (group == Group(known.apiVersion) || group == "extensions")
}

// IsClusterScoped reports whether the kind is one of Kubernetes' own that has no namespaces.
func IsClusterScoped(group, kind string) bool {
	return IsBuiltIn(group, kind) && builtIn[kind].isClusterScoped
}

// IsBuiltInGroup reports whether one of Kubernetes' own kinds is in this group.
func IsBuiltInGroup(group string) bool {
	for _, known := range builtIn {
		if Group(known.apiVersion) == group {
			return true
		}
	}
	return false
}
