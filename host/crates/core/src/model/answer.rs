//! What a plugin returned from a call, with what the mutating policies then changed in it. Nothing here has been
//! validated yet. The files in `wit/` define what each part means.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use super::{HttpRequest, IdLookup};
use crate::api::Condition;

/// The desired state that a plugin returned from `reconcile` or `finalize`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Answer {
    pub children: Vec<AnsweredChild>,
    /// Children to delete at once, even if others are waiting or failing.
    pub deletes: Vec<ObjectRef>,
    /// Externals to delete at once, each as its endpoint and its name.
    pub external_deletes: Vec<(String, String)>,
    /// What the plugin waits for, if the answer lacks children that it cannot work out yet.
    pub incomplete: Option<String>,
    /// The parent's status, as JSON. `None` leaves the status as it is.
    pub status: Option<String>,
    pub conditions: Vec<Condition>,
    pub events: Vec<Event>,
    /// Labels to set on the parent.
    pub labels: BTreeMap<String, String>,
    /// Annotations to set on the parent.
    pub annotations: BTreeMap<String, String>,
    pub delete_parent: bool,
    pub requeue_after: Option<Duration>,
    /// Whether `finalize` returned `done`.
    pub done: bool,
    /// Set by the host when a mutating policy failed and was ignored. The children may then lack
    /// that policy's changes.
    pub mutation_failed: bool,
}

/// One child in an [`Answer`], with the options that the plugin set for it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AnsweredChild {
    pub body: Body,
    pub options: ChildOptions,
    /// The manifest after the mutating policies, as JSON. `None` if they did not change it.
    pub mutated: Option<String>,
}

/// What an answer says a child should be.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Body {
    /// The manifest to apply, as JSON.
    Manifest(String),
    /// An existing child to leave as it is.
    Keep(ObjectRef),
    External(AnsweredExternal),
    /// Someone else's object, and the fields that it should have, as JSON.
    Patch(ObjectRef, String),
}

/// Something outside the cluster that should exist.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AnsweredExternal {
    pub endpoint: String,
    pub name: String,
    pub write: Option<HttpRequest>,
    pub delete: Option<HttpRequest>,
    pub lookup: Option<IdLookup>,
    /// Set by the host if what `delete` would delete exists, and the parent has no record of it.
    pub is_found: bool,
    /// Set by the host if `delete` would delete another thing than the delete in the parent's record.
    pub is_another_thing: bool,
}

/// How one child is managed. Each field is set by a method of `child` in the WIT interface.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ChildOptions {
    /// Delete and create the child again when more than its labels and annotations change.
    pub recreate: bool,
    /// Create the child, and never change it.
    pub create_only: bool,
    /// Create the child, and change it only when this differs from the epoch in its marks. It overrides `create_only`.
    pub epoch: Option<String>,
    /// Keep the child when its parent is deleted or a later answer leaves it out.
    pub retain: bool,
    /// After the child has succeeded, create it again only if its content changes.
    pub once: bool,
    /// Keep the child from the garbage collector, so that it is still there when `finalize` runs.
    pub needed_by_finalize: bool,
    /// Overrides the host's own readiness check.
    pub ready: Option<bool>,
    /// The children that must be up to date and ready before this one is created or changed, as
    /// indexes into [`Answer::children`].
    pub after: Vec<usize>,
    /// Like `after`, but this child is still created at once if it is missing.
    pub update_after: Vec<usize>,
}

impl ChildOptions {
    /// Whether a new manifest alone never changes the child, so that the manifest may hold random values.
    pub fn may_be_random(&self) -> bool {
        self.create_only || self.epoch.is_some()
    }
}

/// An object as a plugin names it. Without a namespace, the parent's is meant.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObjectRef {
    pub api_version: String,
    pub kind: String,
    pub namespace: Option<String>,
    pub name: String,
}

/// A Kubernetes event to record on a parent.
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct Event {
    pub warning: bool,
    pub reason: String,
    pub message: String,
}

/// A policy's result for one object. With no report that denies, the object is accepted.
#[derive(Clone, Debug, Default)]
pub struct Verdict {
    pub reports: Vec<Report>,
    /// The object to store in place of the reviewed one, as JSON.
    pub replacement: Option<String>,
}

/// One call of a verdict's `deny`, `warn` or `report`.
#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    /// `None` for `deny` and `warn`.
    pub rule: Option<String>,
    pub action: RuleAction,
    pub message: String,
    /// The path of the offending field, such as `spec.containers[0].image`.
    pub field: Option<String>,
}

/// What follows when a policy's rule is broken.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum RuleAction {
    Deny,
    Warn,
    Log,
    /// An exception waives the rule. Only the host gives this action.
    Skip,
}

impl RuleAction {
    pub fn word(self) -> &'static str {
        match self {
            Self::Deny => "deny",
            Self::Warn => "warn",
            Self::Log => "log",
            Self::Skip => "skip",
        }
    }
}

/// One line that a plugin has logged or printed.
#[derive(Clone, Debug, PartialEq)]
pub struct LogLine {
    pub level: Level,
    pub text: String,
}

/// The severity of a [`LogLine`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Level {
    Debug,
    Info,
    Warn,
    Error,
}
