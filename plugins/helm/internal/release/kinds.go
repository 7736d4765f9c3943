package release

import (
	"slices"
	"strings"

	"oarlock.dev/plugins/helm/internal/object"
)

// isOneOf reports whether the key is of one of these kinds of Kubernetes, which are separated by spaces.
func isOneOf(key object.Key, kinds string) bool {
	return object.IsBuiltIn(key.Group, key.Kind) && slices.Contains(strings.Fields(kinds), key.Kind)
}

func isJob(key object.Key) bool {
	return key.Group == "batch" && key.Kind == "Job"
}

func isPod(key object.Key) bool {
	return key.Group == "" && key.Kind == "Pod"
}

// isJobOrPod reports whether a hook is of a kind for which Helm waits until it has run to its end.
func isJobOrPod(key object.Key) bool {
	return isJob(key) || isPod(key)
}

// isPassive reports whether the kind is one of Kubernetes' own that runs no Pods, so that creating such an object
// anew would start nothing.
func isPassive(key object.Key) bool {
	runsPods := isOneOf(key, "CronJob DaemonSet Deployment Job Pod ReplicaSet ReplicationController StatefulSet")
	return object.IsBuiltIn(key.Group, key.Kind) && !runsPods
}

// isContainer reports whether deleting such an object takes others, or their data, with it.
func isContainer(key object.Key) bool {
	return isOneOf(key, "CustomResourceDefinition Namespace PersistentVolume")
}

func holdsData(key object.Key) bool {
	return isContainer(key) || isOneOf(key, "PersistentVolumeClaim")
}

// isPrerequisite reports whether other objects may need this one, and it is ready within moments of being written.
func isPrerequisite(manifest object.Object) bool {
	const kinds = `PriorityClass Namespace NetworkPolicy ResourceQuota LimitRange ServiceAccount Secret ConfigMap
		StorageClass CustomResourceDefinition ClusterRole ClusterRoleBinding Role RoleBinding Service`
	return isOneOf(manifest.Key(""), kinds) && manifest.Text("spec", "type") != "LoadBalancer"
}
