package release

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strconv"

	helmrelease "helm.sh/helm/v4/pkg/release/v1"
	"oarlock.dev/plugins/helm/internal/object"
	"oarlock.dev/plugins/helm/internal/render"
)

// A release with hooks has a record, which is a Secret that is written after all the objects of a revision. So it
// shows which revision has been applied, and the host prunes nothing while it waits to be written. It holds that
// revision's hooks, which may have to run when the values that rendered them are gone.
//
// Every later version of this plugin must read this format.
const (
	recordRevision = "charts.oarlock.dev/revision"
	recordDigest   = "charts.oarlock.dev/digest"
	recordChart    = "charts.oarlock.dev/chart"
	// recordHooks is the key of a gzipped list of recordedHooks.
	recordHooks = "hooks"
)

type recordedHook struct {
	Events   []helmrelease.HookEvent `json:"events"`
	Manifest json.RawMessage         `json:"manifest"`
}

func (r *release) recordKey() object.Key {
	return r.ownSecret("release")
}

func zipHooks(hooks []render.Hook) ([]byte, error) {
	recorded := make([]recordedHook, len(hooks))
	for index, each := range hooks {
		manifest, err := json.Marshal(each.Object)
		if err != nil {
			return nil, err
		}
		recorded[index] = recordedHook{Events: each.Events, Manifest: manifest}
	}
	return zippedJSON(recorded)
}

// newRecord returns the manifest of the record of the present revision.
func (r *release) newRecord(hooks []render.Hook) (object.Object, error) {
	zipped, err := zipHooks(hooks)
	annotations := map[string]any{
		recordRevision: strconv.Itoa(r.status.Revision),
		recordDigest:   r.status.Digest,
		recordChart:    r.status.Chart,
	}
	return object.Object{
		"apiVersion": "v1",
		"kind":       "Secret",
		"metadata":   map[string]any{"name": r.recordKey().Name, "annotations": annotations},
		"type":       "charts.oarlock.dev/release",
		"data":       map[string]any{recordHooks: zipped},
	}, err
}

// sealOf returns a digest of the hooks in a record. Whoever can edit the namespace's Secrets could otherwise have any
// object written as a hook, with the controller's rights. The UID salts the digest, since hooks may hold passwords.
func sealOf(record *child) string {
	return fmt.Sprintf("%.16x", sha256.Sum256(append([]byte(fieldOf[string](record, "/metadata/uid")), zippedHooks(record)...)))
}

func zippedHooks(record *child) []byte {
	return fieldOf[[]byte](record, "/data/"+recordHooks)
}

// isRedacted reports whether the record is from a case that `oarlock why --capture` has saved.
func isRedacted(record *child) bool {
	return bytes.HasPrefix(zippedHooks(record), []byte("replaced-"))
}

// confirmRecord reports whether the record is that of the present revision, and seals it if it has just been written.
func (r *release) confirmRecord(hooks []render.Hook) bool {
	record := r.observed[r.recordKey()]
	if record == nil || record.annotation(recordRevision) != strconv.Itoa(r.status.Revision) || record.annotation(recordDigest) != r.status.Digest {
		return false
	}
	if isRedacted(record) || sealOf(record) == r.status.RecordSeal {
		return true
	}
	wanted, err := zipHooks(hooks)
	if err != nil || !bytes.Equal(wanted, zippedHooks(record)) {
		return false
	}
	r.status.RecordSeal = sealOf(record)
	return true
}

// recordedHooks returns the hooks of the applied revision. exists is false unless there is a record with the
// status's seal.
func (r *release) recordedHooks() (hooks []render.Hook, exists bool, err error) {
	record := r.observed[r.recordKey()]
	if record == nil || sealOf(record) != r.status.RecordSeal {
		return nil, false, nil
	}
	var recorded []recordedHook
	data, err := unzipped(bytes.NewReader(zippedHooks(record)))
	if err == nil {
		err = json.Unmarshal(data, &recorded)
	}
	if err != nil {
		return nil, false, fmt.Errorf("the Secret %s is damaged; delete it, and the hooks are rendered anew: %w", record.Name, err)
	}
	for _, each := range recorded {
		manifest, err := object.FromJSON(each.Manifest)
		if err != nil {
			return nil, false, err
		}
		hooks = append(hooks, render.Hook{Object: manifest, Events: each.Events})
	}
	return hooks, true, nil
}

// restoreStatus goes on from the record if the parent has no status, as after a restore from a backup. The release
// would otherwise be installed again, with its install hooks.
func (r *release) restoreStatus() {
	record := r.observed[r.recordKey()]
	if r.status.Revision > 0 || record == nil {
		return
	}
	r.status.Revision, _ = strconv.Atoi(record.annotation(recordRevision))
	r.status.AppliedRevision = r.status.Revision
	r.status.Digest = record.annotation(recordDigest)
	r.status.Chart = record.annotation(recordChart)
	r.status.AppliedChart = r.status.Chart
}
