//! The interface through which a plugin is called. The sandbox implements [`Guest`] with
//! WebAssembly, and the engine's tests implement it with closures.

use std::{sync::Arc, time::Duration};

use crate::{
    api::{Description, Limits},
    model::{
        Answer, Digest, Grant, LogLine, OwnNamespaces, Problem, Reads, Request, Snapshot, Verdict,
    },
};

/// A loaded plugin. Each call starts from a clean state, and blocks for up to the time limit.
pub trait Guest: Send + Sync {
    /// The SHA-256 of the plugin's module.
    fn digest(&self) -> Digest;

    /// What the plugin's `describe` function returned.
    fn description(&self) -> &Description;

    /// Whether to treat the plugin as a reconciler or a policy when no resource says which, as in
    /// `oarlock load`. It follows from the module's exports.
    fn plugin_type(&self) -> PluginType;

    /// Whether the plugin exports the `finalizer` interface.
    fn finalizes(&self) -> bool;

    /// Whether the plugin exports the `converter` interface.
    fn converts(&self) -> bool;

    /// Calls the plugin's `convert` function. The parent and the result are JSON.
    fn convert(&self, call: Call, parent: &str, api_version: &str) -> CallResult<String>;

    /// Calls the plugin's `reconcile` function, or its `finalize` function if `finalizing` is set.
    fn answer(&self, call: Call, request: Arc<Request>, finalizing: bool) -> CallResult<Answer>;

    /// Calls a policy plugin's `evaluate` function.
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
    /// The resource's `spec.config`, as JSON.
    pub config: Arc<str>,
    pub limits: Limits,
    /// The time that the plugin sees. It does not advance during the call. Give it to the plugin only
    /// through [`Self::read_clock`].
    pub now: jiff::Timestamp,
    /// If set, the random bytes that the plugin gets are repeatable, and so unfit for real secrets.
    pub seed: Option<u64>,
    /// Answers and records the plugin's reads. It is handed back in the [`CallResult`].
    pub reads: Reads,
}

impl Call {
    /// Returns the time, and records that the call's answer cannot be reused.
    pub fn read_clock(&mut self) -> jiff::Timestamp {
        self.reads.mark_unrepeatable();
        self.now
    }

    /// A call with nothing to read, a fixed time and a fixed seed. Its result depends only on the
    /// module, the config and the arguments.
    pub fn isolated(config: Arc<str>, limits: Limits) -> Self {
        let reads = Reads::new(
            Arc::new(Snapshot::default()),
            Arc::new(Grant::default()),
            OwnNamespaces::default(),
            "",
        );
        Self {
            config,
            limits,
            now: jiff::Timestamp::UNIX_EPOCH,
            seed: Some(0),
            reads,
        }
    }
}

/// What a policy is asked about. Each part is JSON.
#[derive(Clone, Default)]
pub struct Subject {
    /// `None` for a delete.
    pub object: Option<String>,
    /// `None` for a create.
    pub old_object: Option<String>,
    /// The other fields of an AdmissionRequest, such as `operation` and `userInfo`.
    pub attributes: String,
}

/// How one call ended. The reads, the log and the usage are filled in even if the call failed.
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

impl PluginType {
    pub const ALL: [Self; 2] = [Self::Reconciler, Self::Policy];

    /// The kind of the resource that runs such a plugin.
    pub fn kind(self) -> &'static str {
        match self {
            Self::Reconciler => "WasmController",
            Self::Policy => "WasmPolicy",
        }
    }
}
