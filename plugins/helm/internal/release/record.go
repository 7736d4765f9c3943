package release

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"strconv"

	releaseutil "helm.sh/helm/v4/pkg/release/v1/util"
	"oarlock.dev/plugins/helm/internal/object"
	"oarlock.dev/sdk"
)

// A record is the Secret in which Helm stores one revision of a release. Its key "release" holds
// JSON, gzipped and in base64.
type record struct {
	secret   object.Object
	revision int
	content  object.Object
}

const (
	statusDeployed    = "deployed"
	statusUninstalled = "uninstalled"
)

// helmRecord returns the last record of a release that Helm still has, or that this parent is taking
// over. It returns nil if there is none.
func (r *release) helmRecord() (*record, error) {
	secrets := oarlock.Kind[object.Object]{APIVersion: "v1", Kind: "Secret"}
	found, err := secrets.Select(r.request.Context, "", "owner=helm,name="+r.name)
	if len(found) == 0 || err != nil {
		return nil, err
	}
	last := new(record)
	for _, secret := range found {
		if revision, _ := strconv.Atoi(secret.Text("metadata", "labels", "version")); revision >= last.revision {
			last = &record{secret: secret, revision: revision}
		}
	}

	switch status := last.status(); {
	case status == statusUninstalled && r.observedAs(last.secret) == nil:
		return nil, nil
	case status != statusUninstalled && status != statusDeployed:
		return nil, oarlock.Stalled("TakeOverFailed",
			"Helm's release %s is %s; it can be taken over when `helm status` says %s", r.name, status, statusDeployed)
	}
	if last.content, err = decodeRecord(last.secret.Fields()["data.release"].Text); err != nil {
		return nil, oarlock.Stalled("TakeOverFailed", "Helm's record %s cannot be read: %v", last.secret.Name(), err)
	}
	return last, nil
}

func (h *record) status() string {
	return h.secret.Text("metadata", "labels", "status")
}

func decodeRecord(encoded string) (object.Object, error) {
	unzipped, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, bytes.NewBufferString(encoded)))
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(unzipped)
	if err != nil {
		return nil, err
	}
	return object.FromJSON(data)
}

// manifests returns what Helm has rendered for this revision.
func (h *record) manifests() (objects, hooks []object.Object, err error) {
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
func (h *record) uninstalled(description string) (object.Object, error) {
	info := h.content.Map("info")
	info["status"] = statusUninstalled
	info["description"] = description

	var zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	if err := json.NewEncoder(zipper).Encode(h.content); err != nil {
		return nil, err
	}
	if err := zipper.Close(); err != nil {
		return nil, err
	}

	labels := h.secret.Map("metadata", "labels")
	labels["status"] = statusUninstalled
	return object.Object{
		"apiVersion": "v1",
		"kind":       "Secret",
		"metadata":   map[string]any{"name": h.secret.Name(), "labels": labels},
		"type":       h.secret["type"],
		"stringData": map[string]any{"release": base64.StdEncoding.EncodeToString(zipped.Bytes())},
	}, nil
}
