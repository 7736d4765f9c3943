//! The status of Oarlock's resources. It holds everything that a host needs to carry on after a
//! restart. The doc comments on the types are the CRDs' field descriptions.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    Attempt, Behind, ChildRule, Holds, Phase, PluginSource, RolloutStatus, Terms,
    controller::{atomic_free_form, is_default},
};

/// What the host has made of the spec.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ControllerStatus {
    /// The generation of the spec that this status is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Ready: the spec's revision is the one that serves. Reconciling and Stalled appear when true.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The revision that serves.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current: Option<RevisionRecord>,
    /// The revision that is being rolled out, or that was rolled back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub candidate: Option<RevisionRecord>,
    /// The revision that served before the current one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous: Option<RevisionRecord>,
    /// The latest rollout.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<RolloutStatus>,
    /// The holds of its rollouts, and the approval that the present one waits for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub holds: Holds,
    /// The parents that have yet to meet the current revision.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub behind: Vec<Behind>,
    /// The revisions that have been tried since the current one. A parent stays on one that has run a once child for it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attempts: Vec<Attempt>,
    /// The latest rollouts, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    pub history: Vec<HistoryEntry>,
    /// The state of the parent kind's CRD, if the host manages it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub crd: CrdStatus,
    /// How the parents are doing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parents: Option<ParentCounts>,
    /// For a decorator, whose parents have no status of its making: those that are not ready, by reason.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unready: Vec<UnreadyGroup>,
    /// The granted kinds, and retired ones that still have children.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub child_kinds: Vec<ChildRule>,
    /// Where parents may carry this controller's finalizer. "*" is every namespace.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parent_namespaces: Vec<String>,
}

/// What the host has made of the spec.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PolicyStatus {
    /// The generation of the spec that this status is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Ready: the spec's revision is the one that serves. Reconciling and Stalled appear when true.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The revision that serves.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current: Option<RevisionRecord>,
    /// What the current revision serves under. It differs from the spec while a change waits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub terms: Option<Terms>,
    /// The revision that is being rehearsed, or is held.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub candidate: Option<RevisionRecord>,
    /// The latest rollout.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<PolicyRolloutStatus>,
    /// The holds of its rollouts, and the approval that the present one waits for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub holds: Holds,
    /// The latest audit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub audit: Option<AuditStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PolicyRolloutStatus {
    /// Rehearsing, Held or Complete.
    pub phase: Phase,
    /// Why it is held.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    #[serde(flatten)]
    pub rehearsed: Denied,
    /// The generation of the spec that was rehearsed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rehearsed_for: Option<i64>,
    /// Written only by hosts that had no status.holds. The host moves it there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spent_approval: Option<String>,
}

/// What passes today, and would not under a changed policy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Denied {
    /// The parents that work today and would stall.
    pub stalled_parents: i64,
    /// The objects that pass today and would be denied.
    pub denied_objects: i64,
    /// A few of those.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub samples: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AuditStatus {
    /// The objects that were judged.
    pub objects: i64,
    /// Those that the policy denies, whatever its mode.
    pub violations: i64,
    /// Those that it only warns of, or would change.
    pub warnings: i64,
    /// Those on which it gave no verdict.
    pub failures: i64,
    /// A few of those three, the violations first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub samples: Vec<String>,
    /// What could not be listed or reported.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// The revision that judged.
    pub revision: String,
    /// The generation of the spec at the time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// When it ended.
    pub ended: String,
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
    /// The digest of the OCI manifest that the image stood for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manifest: Option<String>,
    /// The generation of the spec for which that was looked up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resolved_for: Option<i64>,
    /// The config that it runs with.
    // Shared, since a config can be large and each step of a controller copies its records.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schemars(schema_with = "atomic_free_form")]
    pub config: Arc<Map<String, Value>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HistoryEntry {
    // Its config is left out while the status has the same revision in another field. Get the whole
    // record from `plan::history::entries`.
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
    /// The field manager that put it in the spec. Absent if only its file, ConfigMap or tag changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requested_by: Option<String>,
    /// How many parents are pinned to it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pinned_parents: i64,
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
    /// The CRD has yet to get the current revision's defaults, validation and storage version.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pending: bool,
    /// The CRD's validation has been widened for a candidate.
    #[serde(default, skip_serializing_if = "is_default")]
    pub widened: bool,
    /// The revision that converts parents between the CRD's versions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub converter: Option<RevisionRecord>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ParentCounts {
    /// The parents that this controller serves.
    pub total: i64,
    /// Those that are ready.
    pub ready: i64,
    /// Those that need a person.
    pub stalled: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct UnreadyGroup {
    /// Why these parents are not ready.
    pub reason: String,
    /// Whether they need a person.
    pub stalled: bool,
    /// How many they are.
    pub count: i64,
    /// A few of them.
    pub parents: Vec<UnreadyParent>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct UnreadyParent {
    /// Absent if it is cluster-scoped.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// The cause, for people.
    pub message: String,
    /// Since when it has not been ready, if that is known.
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
    /// The cause, for people.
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
