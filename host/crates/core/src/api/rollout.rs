//! The spec and the status of a rollout, which moves parents to a new revision in steps. The doc
//! comments on types that derive `JsonSchema` are the CRD's field descriptions.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::{LabelSelector, Period, controller::is_default};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RolloutSpec {
    /// Each step adds parents to those of the steps before it. After the last come all the others. Without
    /// this field the steps are a canary, 10% and 50%. An empty list moves all parents at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 20))]
    pub steps: Option<Vec<RolloutStep>>,
    /// How long a parent may take to become ready on a new revision before its step has failed.
    pub step_timeout: Period,
    /// How long a container must stay up after a step has restarted it, or after it has crashed.
    pub min_ready: Period,
    /// What follows when a step stalls a parent, crashes its Pods or times out. Hold moves no parent back.
    pub on_failure: OnFailure,
    /// Hold a revision that would delete or recreate more children than this: a number, or a
    /// percentage of all children.
    pub max_deletes: Amount,
    /// Manual: hold every revision until it is approved.
    pub approval: Approval,
    /// How many entries status.history keeps.
    #[schemars(range(min = 1, max = 50))]
    pub history_limit: i64,
    /// Whether the annotation oarlock.dev/revision keeps a parent on a revision of the history.
    pub allow_pins: bool,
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
    /// Only one parent, which the host chooses among those that are ready and that the revision changes.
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
    /// How long the candidate's parents must stay ready before the step has passed. It replaces minReady.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub soak: Option<Period>,
    /// Manual: hold the rollout before this step, until it is approved.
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
    /// Where the rollout stands.
    pub phase: Phase,
    /// Why it is held or was rolled back, or what its step waits for.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// The parents that were rehearsed.
    pub parents: i64,
    /// The children that the candidate would create.
    pub create: i64,
    /// The children that it would change in place.
    pub update: i64,
    /// The children that it would delete or recreate.
    pub delete: i64,
    /// The parents that work today and would fail.
    pub failed: i64,
    /// A few of those failures and deletions.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub samples: Vec<String>,
    /// The generation of the spec that was rehearsed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rehearsed_for: Option<i64>,
    /// The share of all parents that the candidate serves.
    pub percent: i64,
    /// The steps with a selector or a canary that have begun. The candidate serves their parents too.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub selected: Vec<RolloutStep>,
    /// Some parents that would make good canaries, as eight hex digits of a hash each.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub eligible: String,
    /// The parents that have been chosen as canaries, in the same form.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub canaries: String,
    /// The step that is under way.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<RolloutStep>,
    /// Since when every parent of the step has been ready, while it soaks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready_since: Option<String>,
    /// The step has passed, and the next one waits for approval.
    #[serde(skip_serializing_if = "is_default")]
    pub awaits_approval: bool,
    /// How many steps selected no parent when the revision was rehearsed.
    #[serde(skip_serializing_if = "is_default")]
    pub empty_steps: i64,
    /// When the step began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step_started: Option<String>,
    /// Written only by hosts that had no status.holds. The host moves it there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spent_approval: Option<String>,
    /// The objects that the rehearsal would delete or recreate, as eight hex digits of a hash each.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub deletes: String,
    /// A person has approved what the rehearsal found.
    #[serde(skip_serializing_if = "is_default")]
    pub approved: bool,
    /// The parents that count for nothing in a step, as eight hex digits of a hash each.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub exempt: String,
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
    /// While a rollout is held: the value of the annotation oarlock.dev/approve that releases it.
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
    /// The revision that last served them.
    pub revision: String,
    /// The parents, as eight hex digits of a hash each.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub parents: String,
    /// If set, also every parent outside these namespaces, which were the only ones watched.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub outside: Vec<String>,
}

/// A revision that has reached some parents, and has not completed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Attempt {
    /// The revision.
    pub revision: String,
    /// When its first step began.
    pub started: String,
}
