package validation

import (
	"encoding/base64"
	"strings"

	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

type object = map[string]any

// specDefaults are the plain defaults in the spec of each kind, by its group and its name.
var specDefaults = map[string]object{
	"/ReplicationController": {"replicas": int64(1)},
	"/Service":               {"type": "ClusterIP", "sessionAffinity": "None"},
	"/PersistentVolumeClaim": {"volumeMode": "Filesystem"},
	"apps/ReplicaSet":        {"replicas": int64(1)},
	"apps/Deployment":        {"replicas": int64(1), "revisionHistoryLimit": int64(10), "progressDeadlineSeconds": int64(600)},
	"apps/StatefulSet":       {"replicas": int64(1), "revisionHistoryLimit": int64(10), "podManagementPolicy": "OrderedReady"},
	"apps/DaemonSet":         {"revisionHistoryLimit": int64(10)},
	"batch/Job":              {"parallelism": int64(1), "backoffLimit": int64(6), "completionMode": "NonIndexed", "suspend": false},
	"batch/CronJob":          {"concurrencyPolicy": "Allow", "suspend": false, "successfulJobsHistoryLimit": int64(3), "failedJobsHistoryLimit": int64(1)},
}

// AddDefaults gives an object the commonest of the API server's defaults, and its spelling of quantities. In CEL a missing
// field is an error, so a policy that works in the API server would otherwise fail on a file or a child.
func AddDefaults(subject object, group, kind string) {
	if subject == nil {
		return
	}
	dropNulls(subject)
	id := group + "/" + kind
	for name, value := range specDefaults[id] {
		setDefault(child(subject, "spec"), name, value)
	}
	switch id {
	case "/Namespace":
		metadata := child(subject, "metadata")
		child(metadata, "labels")[core.LabelMetadataName] = metadata["name"]
	case "/Secret":
		addToSecret(subject)
	case "/Service":
		for _, port := range objectsIn(child(subject, "spec")["ports"]) {
			setDefault(port, "protocol", "TCP")
			setDefault(port, "targetPort", port["port"])
		}
	case "/Pod":
		addToTemplate(subject)
		addToPod(child(subject, "spec"))
	case "/PodTemplate":
		addToTemplate(child(subject, "template"))
	case "apps/Deployment":
		addToRollingUpdate(child(subject, "spec", "strategy"), object{"maxSurge": "25%", "maxUnavailable": "25%"})
	case "apps/StatefulSet":
		addToRollingUpdate(child(subject, "spec", "updateStrategy"), object{"partition": int64(0)})
	case "apps/DaemonSet":
		addToRollingUpdate(child(subject, "spec", "updateStrategy"), object{"maxSurge": int64(0), "maxUnavailable": int64(1)})
	case "batch/CronJob":
		addToTemplate(child(subject, "spec", "jobTemplate", "spec", "template"))
	}
	if spec, _ := subject["spec"].(object); specDefaults[id] != nil && spec["template"] != nil {
		addToTemplate(child(spec, "template"))
	}
}

func addToSecret(secret object) {
	setDefault(secret, "type", string(core.SecretTypeOpaque))
	texts, _ := secret["stringData"].(object)
	for key, value := range texts {
		text, _ := value.(string)
		child(secret, "data")[key] = base64.StdEncoding.EncodeToString([]byte(text))
	}
	delete(secret, "stringData")
}

func addToRollingUpdate(strategy, defaults object) {
	setDefault(strategy, "type", "RollingUpdate")
	for name, value := range defaults {
		if strategy["type"] == "RollingUpdate" {
			setDefault(child(strategy, "rollingUpdate"), name, value)
		}
	}
}

// addToTemplate takes a Pod or a Pod template.
func addToTemplate(template object) {
	child(template, "metadata")
	// The Go type spells quantities as the API server does, and leaves out the same empty fields. A spec that does not fit
	// it would be refused before any policy saw it.
	var typed core.PodSpec
	if runtime.DefaultUnstructuredConverter.FromUnstructured(child(template, "spec"), &typed) == nil {
		if stored, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&typed); err == nil {
			dropNulls(stored)
			template["spec"] = stored
		}
	}

	spec := child(template, "spec")
	child(spec, "securityContext")
	setDefault(spec, "restartPolicy", "Always")
	setDefault(spec, "dnsPolicy", "ClusterFirst")
	setDefault(spec, "schedulerName", core.DefaultSchedulerName)
	setDefault(spec, "terminationGracePeriodSeconds", int64(core.DefaultTerminationGracePeriodSeconds))
	for _, container := range containersOf(spec) {
		image, _ := container["image"].(string)
		name := image[strings.LastIndex(image, "/")+1:]
		if name, _, hasDigest := strings.Cut(name, "@"); strings.HasSuffix(name, ":latest") || !hasDigest && !strings.Contains(name, ":") {
			setDefault(container, "imagePullPolicy", "Always")
		}
		setDefault(container, "imagePullPolicy", "IfNotPresent")
		setDefault(container, "terminationMessagePath", core.TerminationMessagePathDefault)
		setDefault(container, "terminationMessagePolicy", "File")
		for _, port := range objectsIn(container["ports"]) {
			setDefault(port, "protocol", "TCP")
		}
		for _, probe := range objectsIn([]any{container["livenessProbe"], container["readinessProbe"], container["startupProbe"]}) {
			for name, value := range map[string]int64{"timeoutSeconds": 1, "periodSeconds": 10, "successThreshold": 1, "failureThreshold": 3} {
				setDefault(probe, name, value)
			}
		}
	}
}

// addToPod adds what a Pod gets and a template does not.
func addToPod(spec object) {
	setDefault(spec, "enableServiceLinks", true)
	setDefault(spec, "serviceAccountName", "default")
	for _, container := range containersOf(spec) {
		limits, _ := child(container, "resources")["limits"].(object)
		for name, limit := range limits {
			setDefault(child(container, "resources", "requests"), name, limit)
		}
		for _, port := range objectsIn(container["ports"]) {
			if spec["hostNetwork"] == true {
				setDefault(port, "hostPort", port["containerPort"])
			}
		}
	}
}

func containersOf(spec object) []object {
	return append(objectsIn(spec["initContainers"]), objectsIn(spec["containers"])...)
}

func objectsIn(list any) []object {
	items, _ := list.([]any)
	var objects []object
	for _, item := range items {
		if fields, isObject := item.(object); isObject {
			objects = append(objects, fields)
		}
	}
	return objects
}

// child returns the object at a path, and makes it if it is missing.
func child(parent object, path ...string) object {
	for _, name := range path {
		next, isObject := parent[name].(object)
		if !isObject {
			next = object{}
			parent[name] = next
		}
		parent = next
	}
	return parent
}

func setDefault(fields object, name string, value any) {
	if fields[name] == nil {
		fields[name] = value
	}
}

func dropNulls(fields object) {
	for name, value := range fields {
		if value == nil {
			delete(fields, name)
		} else if inner, isObject := value.(object); isObject {
			dropNulls(inner)
		}
		for _, item := range objectsIn(value) {
			dropNulls(item)
		}
	}
}
