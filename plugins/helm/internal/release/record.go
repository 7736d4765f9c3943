package release

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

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

// newRecord returns the manifest of the record of the present revision.
func (r *release) newRecord(hooks []render.Hook) (object.Object, error) {
	recorded := make([]recordedHook, len(hooks))
	for index, each := range hooks {
		manifest, err := json.Marshal(each.Object)
		if err != nil {
			return nil, err
		}
		recorded[index] = recordedHook{Events: each.Events, Manifest: manifest}
	}
	zipped, err := zippedJSON(recorded)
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

// isRecorded reports whether the record is that of the present revision.
func (r *release) isRecorded() bool {
	record := r.observed[r.recordKey()]
	return record != nil && record.annotation(recordRevision) == strconv.Itoa(r.status.Revision) &&
		record.annotation(recordDigest) == r.status.Digest
}

// recordedHooks returns the hooks of the applied revision. exists is false if there is no record, or if it has no
// hooks in it, as in a case that `oarlock why --capture` has saved.
func (r *release) recordedHooks() (hooks []render.Hook, exists bool, err error) {
	record := r.observed[r.recordKey()]
	if record == nil {
		return nil, false, nil
	}
	zipped := string(fieldOf[[]byte](record, "/data/"+recordHooks))
	if strings.HasPrefix(zipped, "replaced-") {
		return nil, false, nil
	}
	var recorded []recordedHook
	data, err := unzipped(strings.NewReader(zipped))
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
}
