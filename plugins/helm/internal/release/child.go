package release

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"oarlock.dev/plugins/helm/internal/object"
	"oarlock.dev/sdk"
)

// A child is one of the release's objects as it is in the cluster. Its fields are fetched one at a time, since
// decoding every child in every call would be slow.
type child struct {
	*oarlock.Observed
	key     object.Key
	request *oarlock.LazyRequest[Parent]
}

// fieldOf returns the value at a JSON Pointer, or the zero value if there is none of that type.
func fieldOf[T any](c *child, pointer string) (value T) {
	_, _ = c.request.ChildField(c.Ref, pointer, &value)
	return value
}

// live returns the whole object.
func (c *child) live() object.Object {
	// The host hands over only valid JSON.
	live, _ := object.FromJSON(c.Object())
	return live
}

func (c *child) annotation(key string) string {
	return fieldOf[string](c, "/metadata/annotations/"+escapedForPointer(key))
}

func escapedForPointer(key string) string {
	return strings.ReplaceAll(key, "/", "~1")
}

func (c *child) isHook() bool {
	return c.annotation(hookAnnotation) != ""
}

// isKept reports whether the live object asks to be kept, as someone may have annotated it by hand.
func (c *child) isKept() bool {
	return meansKeep(c.annotation(resourcePolicyAnnotation))
}

func (c *child) isRetained() bool {
	return c.annotation("oarlock.dev/retain") == "true"
}

func (c *child) isTerminating() bool {
	return fieldOf[string](c, "/metadata/deletionTimestamp") != ""
}

// awaitsOperator reports whether the child has a finalizer that is not one of Kubernetes' own.
func (c *child) awaitsOperator() bool {
	return slices.ContainsFunc(fieldOf[[]string](c, "/metadata/finalizers"), func(finalizer string) bool {
		domain, _, _ := strings.Cut(finalizer, "/")
		isKubernetes := domain == "kubernetes.io" || strings.HasSuffix(domain, ".kubernetes.io")
		return !isKubernetes && finalizer != "foregroundDeletion" && finalizer != "orphan"
	})
}

// run returns the name of the run that made a hook; see [release.runOf].
func (c *child) run() string {
	if isJob(c.key) {
		return fieldOf[string](c, "/spec/template/metadata/annotations/"+escapedForPointer(runAnnotation))
	}
	return c.annotation(runAnnotation)
}

// hasSucceeded is for a hook. Helm waits only for a Job or a Pod.
func (c *child) hasSucceeded() bool {
	switch {
	case isJob(c.key):
		return c.Ready()
	case isPod(c.key):
		// The host takes a running Pod for ready.
		return fieldOf[string](c, "/status/phase") == "Succeeded"
	default:
		return true
	}
}

// hasFailed is for a hook.
func (c *child) hasFailed() bool {
	if isPod(c.key) {
		return fieldOf[string](c, "/status/phase") == "Failed"
	}
	return isJob(c.key) && c.Failed()
}

// isUnfinished is for a hook.
func (c *child) isUnfinished() bool {
	return !c.hasSucceeded() && !c.hasFailed() && !c.isTerminating()
}

// mayBeAtWork is for an unfinished Job or Pod. A Job's status does not show an init container that runs, so any Pod of
// the Job counts. The host calls the Job failed if that Pod's containers cannot start.
func (c *child) mayBeAtWork() bool {
	if isJob(c.key) {
		return fieldOf[int](c, "/status/active") > 0 || fieldOf[int](c, "/status/failed") > 0
	}
	type container struct{ State struct{ Running any } }
	isRunning := func(each container) bool { return each.State.Running != nil }
	return fieldOf[string](c, "/status/phase") == "Running" ||
		slices.ContainsFunc(fieldOf[[]container](c, "/status/initContainerStatuses"), isRunning)
}

func (c *child) createdAt() time.Time {
	return fieldOf[time.Time](c, "/metadata/creationTimestamp")
}

// causeOfFailure is for a Job or a Pod that has failed.
func (c *child) causeOfFailure() string {
	type cause struct{ Type, Status, Reason, Message string }
	for _, condition := range fieldOf[[]cause](c, "/status/conditions") {
		if condition.Type == "Failed" && condition.Status == "True" {
			return cmp.Or(condition.Message, condition.Reason)
		}
	}
	if isJob(c.key) {
		return "its Pod cannot start"
	}
	return fieldOf[string](c, "/status/message")
}

// claims returns the PersistentVolumeClaims that a Job or a Pod mounts.
func (c *child) claims() []object.Key {
	pointer := "/spec/volumes"
	if isJob(c.key) {
		pointer = "/spec/template/spec/volumes"
	}
	type volume struct{ PersistentVolumeClaim struct{ ClaimName string } }
	var keys []object.Key
	for _, each := range fieldOf[[]volume](c, pointer) {
		if name := each.PersistentVolumeClaim.ClaimName; name != "" {
			keys = append(keys, object.Key{Kind: "PersistentVolumeClaim", Namespace: c.key.Namespace, Name: name})
		}
	}
	return keys
}
