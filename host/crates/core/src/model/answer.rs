//! What a plugin said, exactly as it said it. Nothing here has been checked.

use std::{collections::BTreeMap, time::Duration};

use crate::api::Condition;

#[derive(Clone, Debug, Default)]
pub struct Answer {
    pub children: Vec<AnsweredChild>,
    pub deletes: Vec<ObjectRef>,
    /// JSON. `None` leaves the status as it is.
    pub status: Option<String>,
    pub conditions: Vec<Condition>,
    pub events: Vec<Event>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub delete_parent: bool,
    pub requeue_after: Option<Duration>,
    /// `finalize` returned `done`.
    pub done: bool,
    /// A mutating policy gave no verdict and was ignored, so children may lack its changes.
    pub mutation_failed: bool,
}

#[derive(Clone, Debug)]
pub struct AnsweredChild {
    pub body: Body,
    pub options: Options,
    /// JSON: the manifest as the mutating policies left it, if they changed it.
    pub mutated: Option<String>,
}

#[derive(Clone, Debug)]
pub enum Body {
    /// JSON.
    Manifest(String),
    Keep(ObjectRef),
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub recreate: bool,
    pub create_only: bool,
    pub retain: bool,
    pub once: bool,
    pub ready: Option<bool>,
    /// Indexes into the answer's children.
    pub after: Vec<usize>,
    pub update_after: Vec<usize>,
}

#[derive(Clone, Debug)]
pub struct ObjectRef {
    pub api_version: String,
    pub kind: String,
    pub namespace: Option<String>,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Event {
    pub warning: bool,
    pub reason: String,
    pub message: String,
}

/// What a policy said about one object.
#[derive(Clone, Debug, Default)]
pub struct Verdict {
    pub denials: Vec<Denial>,
    pub warnings: Vec<String>,
    /// JSON.
    pub replacement: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Denial {
    pub message: String,
    pub field: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LogLine {
    pub level: Level,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Level {
    Debug,
    Info,
    Warn,
    Error,
}
