//! Sends the individual writes of one reconcile and collects their results. Each write is
//! conditional on the object version that the plan was made from.

use std::sync::Arc;

use oarlock_core::model::{Object, ObjectKey, Problem, marks, reason};
use oarlock_kube::{ApiError, Patch, Resource};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::{Reconciler, ServingConfig, deletes::DeleteCause};

/// How the writes went.
#[derive(Default)]
pub struct Outcome {
    pub failures: Vec<Problem>,
    /// A write found that what the plan was made from is out of date.
    pub stale: bool,
    /// The objects that the next reconcile must read from the API server.
    pub stale_keys: Vec<ObjectKey>,
    /// Each object that a write changed, with its new version unless it is gone.
    pub changed: Vec<(ObjectKey, Option<u64>)>,
    /// A write was refused with an error that counts as permanent only if it keeps happening.
    pub was_refused: bool,
    /// The deletes that have no event yet.
    pub(super) deleted: Vec<(DeleteCause, ObjectKey)>,
    /// The children whose update can never succeed, since it changes what is immutable.
    pub(super) immutable: Vec<ObjectKey>,
    /// The failures of writes into a namespace that is being deleted.
    pub(super) in_terminating_namespace: Vec<(ObjectKey, Problem)>,
}

/// A write has failed. Its cause is recorded in the [`Outcome`].
pub struct Failed;

pub struct Writer<'a> {
    pub reconciler: &'a Reconciler,
    pub config: &'a ServingConfig,
    /// The parent, updated from the reply to each write to it.
    pub parent: Object,
    /// The field manager for server-side apply.
    pub manager: String,
    pub outcome: Mutex<Outcome>,
    /// Refusals have gone on for long enough to count as permanent.
    pub refusals_are_permanent: bool,
    /// The plan cleans up after a parent that no longer exists.
    pub parent_is_gone: bool,
    /// The result of `confirm_parent`, which asks the API server at most once in a reconcile.
    pub(super) may_add_owner: OnceCell<bool>,
    /// The result of `is_parent_as_planned`, which is also asked at most once.
    pub(super) may_delete: OnceCell<bool>,
}

impl<'a> Writer<'a> {
    pub fn new(reconciler: &'a Reconciler, config: &'a ServingConfig, parent: Object) -> Self {
        let manager = marks::field_manager(&reconciler.name);
        Self {
            reconciler,
            config,
            parent,
            manager,
            outcome: Mutex::default(),
            refusals_are_permanent: false,
            parent_is_gone: false,
            may_add_owner: OnceCell::new(),
            may_delete: OnceCell::new(),
        }
    }

    /// Reads the live object with its managedFields. Fails unless it is the version that was
    /// `seen`.
    pub(super) async fn read_as_seen(
        &self,
        resource: &Resource,
        seen: &Object,
    ) -> Result<Value, Failed> {
        let key = &seen.key;
        let live = self
            .config
            .api
            .get(resource, key)
            .await
            .map_err(|error| self.failed(key, "read", &error))?;

        // A resourceVersion is a string in JSON, so it never equals a number.
        let seen_version = seen.version.to_string();
        let is_as_seen = |live: &Value| {
            live["metadata"]["uid"] == *seen.uid
                && live["metadata"]["resourceVersion"] == seen_version
        };
        live.filter(is_as_seen).ok_or_else(|| self.mark_stale(key))
    }

    pub async fn patch_parent(&mut self, mut metadata: Value) -> Result<(), Failed> {
        metadata["resourceVersion"] = self.parent.version.to_string().into();
        let config = self.config;
        let key = &self.parent.key;
        let patch = json!({"metadata": metadata});
        let reply = config
            .api
            .patch_object(&config.resource, key, &self.manager, Patch::Merge(&patch))
            .await;
        let reply = self.accept(key, "changed", reply)?;
        self.learn_parent(reply);
        Ok(())
    }

    pub fn learn_parent(&mut self, reply: Object) {
        self.learn(reply.clone(), Some(&self.parent));
        self.parent = reply;
    }

    /// Puts the reply to a write into the caches, and records whether the write changed the object.
    pub(super) fn learn(&self, reply: Object, before: Option<&Object>) {
        let is_cached = self.config.caches.learn(&reply);
        let mut outcome = self.outcome.lock();
        // The cache cannot hold a child that was written in another API version than the watched
        // one, so the next reconcile must read it from the API server.
        if !is_cached && reply.key != self.parent.key {
            outcome.stale_keys.push(reply.key.clone());
        }
        if before.is_none_or(|before| before.version != reply.version) {
            outcome
                .changed
                .push((reply.key.clone(), Some(reply.version)));
        }
    }

    /// Finds the API resource through which a child is written.
    pub(super) async fn resource(
        &self,
        key: &ObjectKey,
        api_version: &str,
    ) -> Result<Arc<Resource>, Failed> {
        let cache = self.config.caches.children(&key.kind);
        // Only watched kinds are written, since the next reconcile would not see any other.
        let found = match cache.and_then(|cache| cache.resource()) {
            Some(watched) if watched.api_version == api_version => Ok(Some(watched)),
            Some(_) => self.config.api.find(api_version, &key.kind.kind).await,
            None => Ok(None),
        };
        let found = found.map_err(|error| self.failed(key, "written", &error))?;
        if let Some(resource) = found
            && resource.namespaced != key.namespace.is_empty()
        {
            return Ok(resource);
        }

        if let Some(cache) = cache {
            cache.retry_now();
        }
        let kind = &key.kind.kind;
        let message = format!(
            "{key} cannot be written: the cluster serves no {kind} in {api_version}; check the spelling, or install its CRD"
        );
        let problem = Problem::waiting(reason::APPLY_FAILED, message).retried();
        self.outcome.lock().failures.push(problem);
        Err(Failed)
    }

    /// Returns the reply to a write, or records its failure as "`key` cannot be `verb`".
    pub fn accept(
        &self,
        key: &ObjectKey,
        verb: &str,
        reply: Result<Object, ApiError>,
    ) -> Result<Object, Failed> {
        reply.map_err(|error| self.failed(key, verb, &error))
    }

    /// Records that the plan was made from an outdated version of this object.
    pub(super) fn mark_stale(&self, key: &ObjectKey) -> Failed {
        let mut outcome = self.outcome.lock();
        outcome.stale = true;
        outcome.stale_keys.push(key.clone());
        Failed
    }

    /// Records a failed request. A conflict or a missing parent only makes the plan stale.
    pub(super) fn failed(&self, key: &ObjectKey, verb: &str, error: &ApiError) -> Failed {
        if error.is_conflict() || (error.is_not_found() && *key == self.parent.key) {
            return self.mark_stale(key);
        }
        let mut outcome = self.outcome.lock();
        outcome.was_refused |= error.is_permanent_if_it_lasts();
        if error.is_ambiguous() {
            // The write may have been stored despite the error.
            outcome.stale_keys.push(key.clone());
        }

        let problem = Problem {
            stalled: error.is_permanent()
                || (error.is_permanent_if_it_lasts() && self.refusals_are_permanent),
            ..Problem::waiting(
                reason::APPLY_FAILED,
                format!("{key} cannot be {verb}: {error}"),
            )
            .retried()
        };
        if error.is_namespace_terminating() {
            outcome
                .in_terminating_namespace
                .push((key.clone(), problem.clone()));
        }
        outcome.failures.push(problem);
        Failed
    }
}

/// Adds preconditions to a manifest. Applying it then fails unless the object is as it was `seen`,
/// or does not exist if `seen` is `None`.
pub(super) fn conditional(manifest: &Value, seen: Option<&Object>) -> Value {
    let mut manifest = manifest.clone();
    // No existing object has the resourceVersion 1, and an apply that creates ignores it.
    manifest["metadata"]["resourceVersion"] =
        seen.map_or(1, |seen| seen.version).to_string().into();
    if let Some(seen) = seen {
        manifest["metadata"]["uid"] = (*seen.uid).into();
    }
    manifest
}
