//! How a plugin is called. The sandbox implements [`Guest`] with WebAssembly, and the engine's tests with
//! closures.

use std::{sync::Arc, time::Duration};

use crate::{
    api::{Description, Limits},
    model::{Answer, Digest, LogLine, Object, Problem, Reads, Verdict},
};

/// A loaded plugin. Each call starts from a clean state, and blocks for up to the time limit.
pub trait Guest: Send + Sync {
    /// The SHA-256 of its module.
    fn digest(&self) -> Digest;

    fn description(&self) -> &Description;

    /// What it is, when nothing else says how it is to be used.
    fn plugin_type(&self) -> PluginType;

    /// Whether it exports `finalizer`.
    fn finalizes(&self) -> bool;

    /// Calls `reconcile`, or `finalize` if `finalizing`.
    fn answer(
        &self,
        call: Call,
        parent: &Object,
        children: Vec<Object>,
        finalizing: bool,
    ) -> CallResult<Answer>;

    /// Calls `evaluate`.
    fn judge(&self, call: Call, subject: Subject) -> CallResult<Verdict>;
}

/// What a plugin is used as.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PluginType {
    Reconciler,
    Policy,
}

/// What any plugin is given for one call.
pub struct Call {
    /// JSON.
    pub config: Arc<str>,
    pub limits: Limits,
    pub now: jiff::Timestamp,
    /// Makes random bytes repeatable, and so unfit for real secrets.
    pub seed: Option<u64>,
    pub reads: Reads,
}

/// What a policy is asked about. Each part is JSON.
#[derive(Clone, Default)]
pub struct Subject {
    pub object: Option<String>,
    pub old_object: Option<String>,
    pub attributes: String,
}

/// How one call ended. The reads, the log and the usage are there after a failure too.
pub struct CallResult<T> {
    pub result: Result<T, Problem>,
    pub reads: Reads,
    pub log: Vec<LogLine>,
    pub usage: Usage,
}

/// What one call used.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// CPU time.
    pub time: Duration,
    /// In bytes.
    pub memory: usize,
}
