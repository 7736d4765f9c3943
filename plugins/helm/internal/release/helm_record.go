package release

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"reflect"
	"strconv"
	"strings"

	releaseutil "helm.sh/helm/v4/pkg/release/v1/util"
	"oarlock.dev/plugins/helm/internal/object"
	"oarlock.dev/sdk"
)

// A helmRecord is the Secret in which Helm stores one revision of a release. Its key "release" holds
// JSON, gzipped and in base64.
type helmRecord struct {
	secret   object.Object
	revision int
	content  object.Object
}

const (
	helmRecordPrefix = "sh.helm.release.v1."

	statusDeployed    = "deployed"
	statusUninstalled = "uninstalled"
)

// lastHelmRecord returns the last record in this namespace of a release that Helm still has, or that this parent is
// taking over. It returns nil if there is none.
func (r *release) lastHelmRecord(namespace string) (*helmRecord, error) {
	secrets := oarlock.Kind[object.Object]{APIVersion: "v1", Kind: "Secret"}
	found, err := secrets.Select(r.request.Context, namespace, "owner=helm,name="+r.name)
	if len(found) == 0 || err != nil {
		return nil, err
	}
	last := new(helmRecord)
	for _, secret := range found {
		if revision, _ := strconv.Atoi(secret.Text("metadata", "labels", "version")); revision >= last.revision {
			last = &helmRecord{secret: secret, revision: revision}
		}
	}
	if last.content, err = decodeHelmRecord(last.secret.Fields()["data.release"].Text); err != nil {
		return nil, oarlock.Stalled("TakeOverFailed", "Helm's record %s cannot be read: %v", last.secret.Name(), err)
	}

	switch status := last.status(); {
	case last.content.Text("namespace") != r.namespace:
		// It is stored here for a release in another namespace.
		return nil, nil
	case status == statusUninstalled && (r.observedAs(last.secret) == nil || r.parent.Status.HelmRevision == 0):
		// Helm has uninstalled the release, or an earlier parent of this name has taken it over.
		return nil, nil
	case status != statusUninstalled && status != statusDeployed:
		return nil, oarlock.Stalled("TakeOverFailed",
			"Helm's release %s is %s; it can be taken over when `helm status` says %s", r.name, status, statusDeployed)
	}
	return last, nil
}

func (h *helmRecord) namespace() string {
	return h.secret.Text("metadata", "namespace")
}

// chart returns the chart's name and version, without the build metadata that Flux adds.
func (h *helmRecord) chart() string {
	return withoutBuild(h.content.Text("chart", "metadata", "name") + "-" + h.content.Text("chart", "metadata", "version"))
}

func withoutBuild(chart string) string {
	plain, _, _ := strings.Cut(chart, "+")
	return plain
}

// values returns those that the release was given.
func (h *helmRecord) values() map[string]any {
	return decodedAnew(h.content["config"])
}

// hasValues reports whether the release was given exactly these values.
func (h *helmRecord) hasValues(values map[string]any) bool {
	given := h.values()
	return len(given)+len(values) == 0 || reflect.DeepEqual(given, decodedAnew(values))
}

// decodedAnew gives each number the form that it has in a values file.
func decodedAnew(values any) (decoded map[string]any) {
	// The values were decoded from JSON or YAML, so they can be encoded.
	encoded, _ := json.Marshal(values)
	_ = json.Unmarshal(encoded, &decoded)
	return decoded
}

func (h *helmRecord) status() string {
	return h.secret.Text("metadata", "labels", "status")
}

func decodeHelmRecord(encoded string) (object.Object, error) {
	data, err := unzipped(base64.NewDecoder(base64.StdEncoding, strings.NewReader(encoded)))
	if err != nil {
		return nil, err
	}
	return object.FromJSON(data)
}

// manifests returns what Helm has rendered for this revision.
func (h *helmRecord) manifests() (objects, hooks []object.Object, err error) {
	for _, document := range releaseutil.SplitManifests(h.content.Text("manifest")) {
		parsed, err := object.FromYAML(document)
		if err != nil {
			return nil, nil, fmt.Errorf("%s: %w", h.secret.Name(), err)
		}
		objects = append(objects, parsed...)
	}
	entries, _ := h.content["hooks"].([]any)
	for _, entry := range entries {
		fields, _ := entry.(map[string]any)
		parsed, err := object.FromYAML(object.Object(fields).Text("manifest"))
		if err != nil {
			return nil, nil, fmt.Errorf("%s: %w", h.secret.Name(), err)
		}
		hooks = append(hooks, parsed...)
	}
	return objects, hooks, nil
}

// uninstalled returns the record as `helm uninstall --keep-history` would leave it. Helm then refuses to
// upgrade the release, and `helm uninstall` removes only its records.
func (h *helmRecord) uninstalled(description string) (object.Object, error) {
	info := h.content.Map("info")
	info["status"] = statusUninstalled
	info["description"] = description

	zipped, err := zippedJSON(h.content)
	if err != nil {
		return nil, err
	}

	labels := h.secret.Map("metadata", "labels")
	labels["status"] = statusUninstalled
	return object.Object{
		"apiVersion": "v1",
		"kind":       "Secret",
		"metadata":   map[string]any{"name": h.secret.Name(), "namespace": h.namespace(), "labels": labels},
		"type":       h.secret["type"],
		"stringData": map[string]any{"release": base64.StdEncoding.EncodeToString(zipped)},
	}, nil
}
