package release

import "time"

// Status is also the plugin's memory of a release. Every later version of this plugin must read these
// fields.
type Status struct {
	Chart string `json:"chart,omitempty"`
	// Charts has a digest of each chart that the release has come through, with the present one last. A
	// rollback takes the later ones off.
	Charts []string `json:"charts,omitempty"`
	// Revision is .Release.Revision. It goes up when Digest changes, once the release is installed.
	Revision int `json:"revision,omitempty"`
	// Digest is of the chart, the values and the patches.
	Digest string `json:"digest,omitempty"`
	// AppliedRevision is the last one whose objects were all written.
	AppliedRevision int `json:"appliedRevision,omitempty"`
	// AppliedChart is the Chart of that revision.
	AppliedChart string `json:"appliedChart,omitempty"`
	// RecordSeal shows whether the record is as this plugin has written it; see [sealOf].
	RecordSeal string `json:"recordSeal,omitempty"`
	// GeneratedValues is the name of the Secret that holds them, if there are any.
	GeneratedValues string `json:"generatedValues,omitempty"`
	// HasDeleteHooks is set if the applied revision has hooks to run when the release is deleted.
	HasDeleteHooks bool `json:"hasDeleteHooks,omitempty"`
	// HasRunPreDelete is set when the pre-delete hooks have succeeded.
	HasRunPreDelete bool `json:"hasRunPreDelete,omitempty"`

	Operation

	// HelmRevision is the one at which the release was taken over. Helm has run its hooks.
	HelmRevision int `json:"helmRevision,omitempty"`
	// HelmNamespace is where Helm's record is, if that is not the release's namespace.
	HelmNamespace string `json:"helmNamespace,omitempty"`
	// Preview says what taking the release over would change, until that is allowed.
	Preview []string `json:"preview,omitempty"`
}

// An Operation is an install, upgrade, rollback or deletion of a release that has hooks. All its fields are
// empty while none is under way.
type Operation struct {
	Stage      Stage `json:"stage,omitempty"`
	IsRollback bool  `json:"rollback,omitempty"`
	// Attempt tells apart several runs of one revision's hooks; see [release.runOf].
	Attempt int `json:"attempt,omitempty"`
	// HooksDone has the id of each hook of this stage that has succeeded.
	HooksDone []string `json:"hooksDone,omitempty"`
	// Failure is set while the stage's next hook has failed.
	Failure *HookFailure `json:"failure,omitempty"`
	// Retries is how often a failed hook has been tried again by itself.
	Retries int `json:"retries,omitempty"`
	// These two are set if the chart or the values have changed again, while the post- hooks were still to run.
	// SupersededAt is when that was, or when one of those hooks last succeeded since. Awaited is the id of the hook that
	// was last seen at work.
	SupersededAt time.Time `json:"supersededAt,omitzero"`
	Awaited      string    `json:"awaited,omitempty"`
}

// A Stage is one part of an Operation.
type Stage string

const (
	stageNone Stage = ""

	stagePreHooks  Stage = "PreHooks"
	stageApplying  Stage = "Applying"
	stagePostHooks Stage = "PostHooks"

	stagePreDeleteHooks  Stage = "PreDeleteHooks"
	stageDeleting        Stage = "Deleting"
	stagePostDeleteHooks Stage = "PostDeleteHooks"
	stageDeleted         Stage = "Deleted"
)

// A HookFailure outlasts the hook, which `hook-failed` may delete.
type HookFailure struct {
	// Run is the value of [RetryAnnotation] that tries the hook again.
	Run     string    `json:"run"`
	Message string    `json:"message"`
	Time    time.Time `json:"time"`
}

// enter begins a stage. The last stage of an operation is followed by stageNone.
func (o *Operation) enter(stage Stage) {
	if stage == stageNone {
		*o = Operation{}
	}
	o.Stage = stage
	o.HooksDone = nil
	o.Failure = nil
}
