//! The status of Oarlock's resources. It holds everything that a host needs to carry on after a
//! restart. The doc comments on the types are the CRDs' field descriptions.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    Attempt, Behind, ChildRule, Holds, Limits, Phase, PluginSource, RolloutStatus, TeamRequest,
    Terms,
    controller::{atomic_free_form, is_default},
};
use crate::model::text;

/// The state that the host reports.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ControllerStatus {
    /// The version of the format that this status is stored in. The host migrates a status of an earlier format.
    #[serde(default, skip_serializing_if = "is_default")]
    pub format: i64,
    /// The generation of the spec that this status is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Ready is true when the revision that the spec names is in use. Stalled parents do not affect Ready. Reconciling
    /// and Stalled are present only while they are true.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The current revision: the last one whose rollout completed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current: Option<RevisionRecord>,
    /// The revision that is being rolled out, or that was rolled back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub candidate: Option<RevisionRecord>,
    /// The revision that was current before the current one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous: Option<RevisionRecord>,
    /// The latest rollout.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<RolloutStatus>,
    /// The record of held rollouts, including the value that approves the present hold.
    #[serde(default, skip_serializing_if = "is_default")]
    pub holds: Holds,
    /// The parents that the current revision has not yet reconciled, such as paused parents.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub behind: Vec<Behind>,
    /// Revisions that were tried after the current one, but did not finish rolling out. A parent stays on such a
    /// revision if that revision has already run a `once` child, such as a migration Job, for the parent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attempts: Vec<Attempt>,
    /// The latest rollouts, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    pub history: Vec<HistoryEntry>,
    /// The state of the CRDs that the host manages.
    #[serde(default, skip_serializing_if = "is_default")]
    pub crd: CrdStatus,
    /// The numbers of parents by state.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parents: Option<ParentCounts>,
    /// The number of externals that the parents own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub externals: Option<i64>,
    /// The number of patches that the parents have set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patches: Option<i64>,
    /// The externals and patches whose parent no longer exists. The host leaves them as they are.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub left_behind: Option<LeftBehind>,
    /// For a decorator, which does not write its parents' status, and for a delegated controller: the parents that are not ready, in up to 10
    /// groups by reason.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unready: Vec<UnreadyGroup>,
    /// The rules of spec.children, and removed rules whose kinds still have children.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub child_kinds: Vec<ChildRule>,
    /// The namespaces in which parents may have this controller's finalizer. "*" is every namespace.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parent_namespaces: Vec<String>,
    /// For a delegated controller: its WasmRollout as the host has last read it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delegated: Option<TeamRequest>,
}

/// The state that the host reports.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PolicyStatus {
    /// The version of the format that this status is stored in. The host migrates a status of an earlier format.
    #[serde(default, skip_serializing_if = "is_default")]
    pub format: i64,
    /// The generation of the spec that this status is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Ready is true when the revision that the spec names is in use. Stalled parents do not affect Ready. Reconciling
    /// and Stalled are present only while they are true.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The current revision: the last one whose rollout completed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current: Option<RevisionRecord>,
    /// The policy's settings that are in force. While a change is being rehearsed or is held, the spec has the new
    /// settings and this field has the old settings.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub terms: Option<Terms>,
    /// The revision that is being rehearsed, or is held.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub candidate: Option<RevisionRecord>,
    /// The latest rollout.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<PolicyRolloutStatus>,
    /// The record of held rollouts, including the value that approves the present hold.
    #[serde(default, skip_serializing_if = "is_default")]
    pub holds: Holds,
    /// The recent changes, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 10))]
    pub history: Vec<PolicyHistoryEntry>,
    /// The latest audit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub audit: Option<AuditStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PolicyRolloutStatus {
    /// Rehearsing, Held or Complete.
    pub phase: Phase,
    /// Why the change is held.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    #[serde(flatten)]
    pub rehearsed: Denied,
    /// The generation of the spec that was rehearsed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rehearsed_for: Option<i64>,
    /// The last approval that was used, in a status of format 1 or 2. The host moves it to status.holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spent_approval: Option<String>,
}

/// What passes today, and would not under a changed policy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Denied {
    /// The number of parents that work today and would stall.
    pub stalled_parents: i64,
    /// The number of objects that pass today and would be denied.
    pub denied_objects: i64,
    /// Examples of the parents that would stall and the objects that would be denied.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub samples: Vec<String>,
}

impl Denied {
    pub fn describe(&self) -> String {
        format!(
            "it would stall {} and deny {} today",
            text::count(self.stalled_parents, "parent", "parents"),
            text::count(
                self.denied_objects,
                "object that passes",
                "objects that pass"
            )
        )
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AuditStatus {
    /// The number of objects that were evaluated.
    pub objects: i64,
    /// The number of objects that break a rule, whatever its action.
    pub violations: i64,
    /// The number of objects that the policy only warns about, or would mutate.
    pub warnings: i64,
    /// The number of objects on which the plugin failed.
    pub failures: i64,
    /// The number of objects for which an exception waives a rule that they break.
    #[serde(skip_serializing_if = "is_default")]
    pub skipped: i64,
    /// The number of objects by rule and by action.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<RuleCount>,
    /// Up to 20 examples of violations, warnings and failures. Violations come first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub samples: Vec<String>,
    /// What could not be listed or reported.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// The revision that the audit used.
    pub revision: String,
    /// The generation of the spec that the audit used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// When the audit ended.
    pub ended: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RuleCount {
    /// The rule's name.
    pub rule: String,
    /// deny, warn, log, or skip if an exception waives the rule.
    pub action: String,
    /// The number of objects that break the rule.
    pub objects: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RevisionRecord {
    /// Identifies the module together with its config.
    pub revision: String,
    /// The module's digest.
    pub sha256: String,
    /// The version that the plugin gives itself.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub version: String,
    /// Where to get the module again.
    pub plugin: PluginSource,
    /// The digest of the OCI manifest to which the image reference resolved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manifest: Option<String>,
    /// The tag that the module's `semver` chose.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tag: Option<String>,
    /// The digest of the OCI manifest to which the files' reference resolved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files_manifest: Option<String>,
    /// The tag that the files' `semver` chose.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files_tag: Option<String>,
    /// The generation of the spec for which the references were resolved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resolved_for: Option<i64>,
    /// The revision's config. A history entry omits a config that another field of the status already has.
    // Shared, since a config can be large and each step of a controller copies its records.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schemars(schema_with = "atomic_free_form")]
    pub config: Arc<Map<String, Value>>,
}

impl RevisionRecord {
    /// A source that gives this very module, though a tag or a file may have changed since.
    pub fn pinned_source(&self) -> PluginSource {
        let mut source = self.plugin.clone();
        source.sha256 = Some(self.sha256.clone());
        let files = source.files.as_mut().and_then(|it| it.oci.as_mut());
        for (oci, manifest, tag) in [
            (source.oci.as_mut(), &self.manifest, &self.tag),
            (files, &self.files_manifest, &self.files_tag),
        ] {
            if let Some((oci, manifest)) = oci.zip(manifest.as_ref()) {
                let image = oci.image.split('@').next().unwrap_or_default();
                let tag = tag
                    .as_ref()
                    .map(|tag| format!(":{tag}"))
                    .unwrap_or_default();
                oci.image = format!("{image}{tag}@{manifest}");
                (oci.semver, oci.poll_interval) = (None, None);
            }
        }
        source
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HistoryEntry {
    // Its config is left out while the status has the same revision in another field. Get the whole
    // record from `rollout::history::entries`.
    #[serde(flatten)]
    pub record: RevisionRecord,
    /// How the rollout ended.
    pub outcome: Outcome,
    /// When the host first saw the revision.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started: Option<String>,
    /// When the rollout ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended: Option<String>,
    /// The field manager that put this revision in the spec. Absent if only the module's file, ConfigMap or tag
    /// changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requested_by: Option<String>,
    /// The number of parents that are pinned to this revision, by its id or by its version.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pinned_parents: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PolicyHistoryEntry {
    #[serde(flatten)]
    pub rollout: HistoryEntry,
    /// The policy's settings with this change, of those that are rehearsed.
    pub terms: Terms,
    /// Its settings that take effect at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub settings: Option<ImmediateSettings>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ImmediateSettings {
    /// The resource limits of one call of the plugin.
    pub limits: Limits,
    /// The service account, if the spec named one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_account_name: Option<String>,
    /// Whether appliesTo had Audit.
    pub audits: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Outcome {
    Underway,
    Complete,
    RolledBack,
    // The spec moved on to another revision first.
    Abandoned,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CrdStatus {
    /// Whether the CRD has yet to get the current revision's defaults, validation and storage version.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pending: bool,
    /// Whether the CRD's validation has been loosened for a candidate.
    #[serde(default, skip_serializing_if = "is_default")]
    pub widened: bool,
    /// The revision that converts parents between the CRD's versions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub converter: Option<RevisionRecord>,
    /// The revisions that Oarlock's first release rolled out. The host gives such a revision its parents without adding
    /// the defaults of the plugin's own CRD. A revision leaves the list when it is rolled out again.
    #[serde(
        default,
        rename = "withoutDefaults",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub without_defaults: Vec<String>,
    /// A digest of the modules and the names for which the CRDs of spec.manageChildCrds were last upgraded.
    #[serde(
        default,
        rename = "childrenSettledFor",
        skip_serializing_if = "String::is_empty"
    )]
    pub children_settled_for: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ParentCounts {
    /// The number of parents that this controller reconciles.
    pub total: i64,
    /// The number of parents that are ready.
    pub ready: i64,
    /// The number of parents that are stalled.
    pub stalled: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LeftBehind {
    /// How many there are.
    pub count: i64,
    /// Up to 5 of them, each with its parent and the name of its record.
    pub samples: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct UnreadyGroup {
    /// Why the parents in this group are not ready.
    pub reason: String,
    /// Whether the parents in this group are stalled.
    pub stalled: bool,
    /// The number of parents that have this reason.
    pub count: i64,
    /// Up to 5 of the parents in this group.
    pub parents: Vec<UnreadyParent>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct UnreadyParent {
    /// The parent's namespace. Absent if the parent is cluster-scoped.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    /// The parent's name.
    pub name: String,
    /// A human-readable explanation.
    pub message: String,
    /// The time since which the parent has not been ready. Only the output of `oarlock status` has this field.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    /// What the condition is about.
    #[serde(rename = "type")]
    pub name: String,
    /// True, False or Unknown.
    pub status: String,
    /// The cause, as one CamelCase word.
    pub reason: String,
    /// A human-readable explanation.
    pub message: String,
    /// When the status last changed.
    pub last_transition_time: String,
    /// The generation that the condition is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}

impl Condition {
    pub fn new(name: &str, met: bool, reason: &str, message: &str) -> Self {
        let status = if met { "True" } else { "False" }.into();
        Self {
            name: name.into(),
            status,
            reason: reason.into(),
            message: message.into(),
            ..Self::default()
        }
    }

    pub fn is_true(&self) -> bool {
        self.status == "True"
    }
}
