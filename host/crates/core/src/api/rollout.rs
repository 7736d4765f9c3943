//! The spec and the status of a rollout, which moves parents to a new revision in steps. The doc
//! comments on types that derive `JsonSchema` are the CRD's field descriptions.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::{LabelSelector, Period, controller::is_default};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RolloutSpec {
    /// The stages of a rollout. Each step moves more parents to the new revision, and after the last step all
    /// remaining parents move. The default steps are one canary for each kind of change, 10% and 50%. An empty list moves all parents at
    /// once.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 20))]
    pub steps: Option<Vec<RolloutStep>>,
    /// How long a parent may take to become ready on a new revision. If a parent takes longer, the step fails.
    pub step_timeout: Period,
    /// How long a container must stay up to count as healthy, after a step has restarted it or after it has
    /// crashed. With `0s`, it only has to be ready.
    #[schemars(extend("pattern" = "^[0-9]{1,6}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$"))]
    pub min_ready: Period,
    /// What happens when a step stalls a parent, crashes its Pods or times out. RollBack moves the parents back to
    /// the current revision. Hold moves no parent back, and holds the rollout.
    pub on_failure: OnFailure,
    /// Hold a revision that would delete or recreate more children than this: a number, or a
    /// percentage of all children.
    pub max_deletes: Amount,
    /// With Manual, the host holds every revision after its rehearsal, until it is approved.
    pub approval: Approval,
    /// How many entries status.history keeps.
    #[schemars(range(min = 1, max = 50))]
    pub history_limit: i64,
    /// Whether the annotation oarlock.dev/revision can pin a parent to a revision in status.history, and the annotation
    /// oarlock.dev/version to a version of the plugin. `oarlock load` sets this field for a plugin that requests it, as a
    /// chart does.
    pub allow_pins: bool,
    // Set where a team's steps add to the default ones.
    #[serde(skip)]
    pub keeps_default_canaries: bool,
}

impl Default for RolloutSpec {
    fn default() -> Self {
        Self {
            steps: None,
            step_timeout: Period::seconds(600),
            min_ready: Period::seconds(30),
            on_failure: OnFailure::RollBack,
            max_deletes: Amount::Count(0),
            approval: Approval::Auto,
            history_limit: 5,
            allow_pins: false,
            keeps_default_canaries: false,
        }
    }
}

impl RolloutSpec {
    /// The steps that are listed, or else the default ones.
    pub fn steps(&self) -> Vec<RolloutStep> {
        let canary = RolloutStep {
            canary: true,
            ..RolloutStep::default()
        };
        let default = || {
            vec![
                canary,
                RolloutStep::of_percent(10),
                RolloutStep::of_percent(50),
            ]
        };
        self.steps.clone().unwrap_or_else(default)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum OnFailure {
    RollBack,
    Hold,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RolloutStep {
    /// Move only one parent. The host picks a ready parent that the revision changes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub canary: bool,
    /// Only this share of the parents, chosen by a hash of their UIDs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100))]
    pub percent: Option<i64>,
    /// Only parents with these labels.
    #[serde(default, skip_serializing_if = "LabelSelector::is_empty")]
    pub selector: LabelSelector,
    /// Only parents in namespaces with these labels.
    #[serde(default, skip_serializing_if = "LabelSelector::is_empty")]
    pub namespace_selector: LabelSelector,
    /// How long the moved parents must stay ready before the step passes. The soak replaces minReady for this step.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub soak: Option<Period>,
    /// With Manual, the host holds the rollout before this step, until it is approved.
    #[serde(default, skip_serializing_if = "is_default")]
    pub approval: Approval,
}

impl RolloutStep {
    pub fn of_percent(percent: i64) -> Self {
        Self {
            percent: Some(percent),
            ..Self::default()
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Approval {
    #[default]
    Auto,
    Manual,
}

/// A number, or a percentage such as `10%`, like Kubernetes' IntOrString.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Amount {
    Count(i64),
    Percentage(String),
}

impl Amount {
    /// Whether it is `100%`.
    pub fn is_all(&self) -> bool {
        matches!(self, Self::Percentage(text) if text == "100%")
    }
    /// The amount as a number. A percentage is taken of `total` and rounded down.
    pub fn of(&self, total: i64) -> i64 {
        match self {
            Self::Count(count) => *count,
            Self::Percentage(text) => {
                let percent: i64 = text.trim_end_matches('%').parse().unwrap_or(0);
                total * percent / 100
            }
        }
    }
}

impl JsonSchema for Amount {
    fn schema_name() -> Cow<'static, str> {
        "Amount".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-int-or-string": true, "pattern": "^(100|[1-9]?[0-9])%$", "minimum": 0})
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Rehearsing,
    Held,
    Progressing,
    Complete,
    RolledBack,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RolloutStatus {
    /// The phase of the rollout.
    pub phase: Phase,
    /// Why the rollout is held or was rolled back, or what its step is waiting for.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// The number of parents that were rehearsed.
    pub parents: i64,
    /// The number of children that the candidate would create.
    pub create: i64,
    /// The number of children that the candidate would update in place.
    pub update: i64,
    /// The number of children that the candidate would delete or recreate.
    pub delete: i64,
    /// The number of workloads whose Pods the candidate would restart.
    #[serde(skip_serializing_if = "is_default")]
    pub restart: i64,
    /// The number of parents whose own labels, annotations, finalizers or status the candidate would change.
    #[serde(skip_serializing_if = "is_default")]
    pub edited_parents: i64,
    /// The number of changes that could not be tried in a dry run. The API server may yet refuse those.
    #[serde(skip_serializing_if = "is_default")]
    pub untried: i64,
    /// Whether an outage has kept the dry runs from being made. The host goes on trying while the rollout is held.
    #[serde(skip_serializing_if = "is_default")]
    pub awaits_dry_runs: bool,
    /// The number of parents that work today and would fail on the candidate.
    pub failed: i64,
    /// Examples of the failures and deletions that the rehearsal found, and of the changes that it could not try.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub samples: Vec<String>,
    /// The generation of the spec that was rehearsed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rehearsed_for: Option<i64>,
    /// The percentage of all parents that have been moved to the candidate.
    pub percent: i64,
    /// The steps with a selector or a canary that have begun. The parents that those steps selected are on the
    /// candidate too.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub selected: Vec<RolloutStep>,
    /// Internal: hashes of the parents from which the host chooses the canary.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub eligible: String,
    /// Internal: hashes of parents that between them have every kind of change. The first default step moves those.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub representatives: String,
    /// Internal: hashes of the parents that were chosen as canaries.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub canaries: String,
    /// The step that is under way.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<RolloutStep>,
    /// During a soak: the time since which all of the step's parents have been ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready_since: Option<String>,
    /// Whether the step has passed and the next step is waiting for approval.
    #[serde(skip_serializing_if = "is_default")]
    pub awaits_approval: bool,
    /// How many steps selected no parent when the revision was rehearsed.
    #[serde(skip_serializing_if = "is_default")]
    pub empty_steps: i64,
    /// When the step began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step_started: Option<String>,
    /// The last approval that was used, in a status of format 1 or 2. The host moves it to status.holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spent_approval: Option<String>,
    /// Internal: hashes of the objects that the candidate would delete or recreate, or "*" for any object.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub deletes: String,
    /// Whether a person has approved what the rehearsal found.
    #[serde(skip_serializing_if = "is_default")]
    pub approved: bool,
    /// Internal: hashes of the parents that cannot fail a step, such as those that were already not ready.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub exempt: String,
}

impl RolloutStatus {
    /// The value of `deletes` that releases every delete.
    pub const ANY_DELETE: &str = "*";
}

/// The holds that a controller's or a policy's rollouts have had. Each has an approval of its own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Holds {
    /// How many holds there have been.
    pub count: i64,
    /// The revisions that have been held, up to 64.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub revisions: Vec<String>,
    /// While a rollout is held: the value of the annotation oarlock.dev/approve that releases the hold.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<String>,
    /// While a rollout is held: a digest of what is held, and why.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
}

/// Parents that a completed rollout did not reach, such as paused ones.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Behind {
    /// The revision that last reconciled the parents in this entry.
    pub revision: String,
    /// Internal: hashes of the parents in this entry.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub parents: String,
    /// If set, the rollout watched only these namespaces, so it also missed every parent outside them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub outside: Vec<String>,
}

/// A revision that has reached some parents, and has not completed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Attempt {
    /// The revision.
    pub revision: String,
    /// When the first step of the revision's rollout began.
    pub started: String,
}
