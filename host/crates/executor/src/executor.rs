//! The [`Executor`], and what all of its writes share: their conditions, and the record of how they went.

use std::sync::Arc;

use oarlock_core::{
    children::Written,
    model::{Event, Grant, Object, ObjectKey, Problem, marks, reason},
};
use oarlock_kube::{ApiError, Patch, Resource};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{OnceCell, Semaphore, SemaphorePermit};

use crate::{Backend, deletes, deletes::DeleteCause};

/// A write has failed. Its cause is recorded in the executor's [`Written`].
pub struct Failed;

/// What people should be told of the writes. The executor records no events itself.
#[derive(Default)]
pub struct Notices {
    /// Events for the parent that say what has been deleted. Nothing else keeps a record of that.
    pub deletes: Vec<Event>,
    /// Other events for the parent.
    pub events: Vec<Event>,
    /// Why the parent's clean-up has been given up, if it has.
    pub skipped_clean_up: Option<String>,
}

/// What the writes have found out that the rest of the plan, or the notices, depend on.
#[derive(Default)]
pub(crate) struct Findings {
    pub deleted: Vec<(DeleteCause, ObjectKey)>,
    /// The children whose update can never succeed, since it changes what is immutable.
    pub immutable: Vec<ObjectKey>,
    /// The failures of writes into a namespace that is being deleted.
    pub in_terminating_namespace: Vec<(ObjectKey, Problem)>,
    pub notices: Notices,
    /// The reply to the first request that has failed for any cause but a conflict.
    pub first_error: Option<ApiError>,
}

/// Makes the writes of one reconcile of one parent.
pub struct Executor<'a> {
    pub(crate) backend: &'a dyn Backend,
    pub(crate) grant: &'a Grant,
    pub(crate) parent_resource: &'a Resource,
    /// The parent that the plan was made from.
    pub(crate) planned_parent: Object,
    /// The parent, updated from the reply to each write to it.
    pub(crate) parent: Object,
    /// The field manager for server-side apply.
    pub(crate) manager: String,
    pub(crate) written: Mutex<Written>,
    pub(crate) findings: Mutex<Findings>,
    /// The caller sets this once the API server's refusals have lasted so long that another should stall the parent.
    pub refusals_are_permanent: bool,
    /// The plan cleans up after a parent that no longer exists.
    pub parent_is_gone: bool,
    /// Limits how many children are written at once, together with other executors.
    pub write_permits: Option<&'a Semaphore>,
    /// The result of `confirm_parent`, which asks the backend at most once.
    pub(crate) may_add_owner: OnceCell<bool>,
    /// The result of `is_parent_as_planned`, which is also asked at most once.
    pub(crate) may_delete: OnceCell<bool>,
}

impl<'a> Executor<'a> {
    pub fn new(
        backend: &'a dyn Backend,
        grant: &'a Grant,
        parent_resource: &'a Resource,
        parent: &Object,
    ) -> Self {
        Self {
            backend,
            grant,
            parent_resource,
            planned_parent: parent.clone(),
            parent: parent.clone(),
            manager: marks::field_manager(&grant.controller),
            written: Mutex::default(),
            findings: Mutex::default(),
            refusals_are_permanent: false,
            parent_is_gone: false,
            write_permits: None,
            may_add_owner: OnceCell::new(),
            may_delete: OnceCell::new(),
        }
    }

    /// Returns the notices of the writes since the last call.
    pub fn take_notices(&mut self) -> Notices {
        let findings = self.findings.get_mut();
        Notices {
            deletes: deletes::events_for(std::mem::take(&mut findings.deleted)),
            ..std::mem::take(&mut findings.notices)
        }
    }

    /// The reply behind the first failure, unless that was not the failure of a request.
    pub fn first_error(&self) -> Option<ApiError> {
        self.findings.lock().first_error.clone()
    }

    /// Returns how all the writes went.
    pub fn finish(self) -> Written {
        self.written.into_inner()
    }

    /// Waits for a turn to write. Returns `None` at once if the writes are not limited.
    pub(crate) async fn write_permit(&self) -> Option<SemaphorePermit<'_>> {
        self.write_permits?.acquire().await.ok()
    }

    /// Reads the live object with its managedFields. Fails unless it is the version that was
    /// `seen`.
    pub(crate) async fn read_as_seen(
        &self,
        resource: &Resource,
        seen: &Object,
    ) -> Result<Value, Failed> {
        let key = &seen.key;
        let live = self
            .backend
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

    /// Merges `metadata` into the parent's, on condition that the parent is unchanged, and updates `self.parent`.
    pub(crate) async fn patch_parent(&mut self, mut metadata: Value) -> Result<(), Failed> {
        metadata["resourceVersion"] = self.parent.version.to_string().into();
        let key = &self.parent.key;
        let patch = json!({"metadata": metadata});
        let reply = self
            .backend
            .patch(
                self.parent_resource,
                key,
                &self.manager,
                Patch::Merge(&patch),
            )
            .await;
        let reply = self.accept(key, "changed", reply)?;
        self.learn_parent(reply);
        Ok(())
    }

    pub(crate) fn learn_parent(&mut self, reply: Object) {
        self.learn(reply.clone(), Some(&self.parent));
        self.parent = reply;
    }

    /// Passes the reply to a write on to the next plan, and records whether the write changed the object.
    pub(crate) fn learn(&self, reply: Object, before: Option<&Object>) {
        let is_cached = self.backend.learn(&reply);
        let mut written = self.written.lock();
        // The cache cannot hold a child that was written in another API version than the watched
        // one, so the next reconcile must read it from the API server.
        if !is_cached && reply.key != self.parent.key {
            written.stale_keys.push(reply.key.clone());
        }
        if before.is_none_or(|before| before.version != reply.version) {
            written
                .changed
                .push((reply.key.clone(), Some(reply.version)));
        }
    }

    /// Finds the API resource through which a child is written.
    pub(crate) async fn resource(
        &self,
        key: &ObjectKey,
        api_version: &str,
    ) -> Result<Arc<Resource>, Failed> {
        let found = self.backend.resource(key, api_version).await;
        let found = found.map_err(|error| self.failed(key, "written", &error))?;
        if let Some(resource) = found {
            return Ok(resource);
        }

        let kind = &key.kind.kind;
        let message = format!(
            "{key} cannot be written: the cluster serves no {kind} in {api_version}; check the spelling, or install its CRD"
        );
        let problem = Problem::waiting(reason::APPLY_FAILED, message).retried();
        self.written.lock().failures.push(problem);
        Err(Failed)
    }

    /// Returns the reply to a write, or records its failure as "`key` cannot be `verb`".
    pub(crate) fn accept(
        &self,
        key: &ObjectKey,
        verb: &str,
        reply: Result<Object, ApiError>,
    ) -> Result<Object, Failed> {
        reply.map_err(|error| self.failed(key, verb, &error))
    }

    /// Records that the plan was made from an outdated version of this object.
    pub(crate) fn mark_stale(&self, key: &ObjectKey) -> Failed {
        let mut written = self.written.lock();
        written.stale = true;
        written.stale_keys.push(key.clone());
        Failed
    }

    /// Records a failed request. A conflict or a missing parent only makes the plan stale.
    pub(crate) fn failed(&self, key: &ObjectKey, verb: &str, error: &ApiError) -> Failed {
        if error.is_conflict() || (error.is_not_found() && *key == self.parent.key) {
            return self.mark_stale(key);
        }
        let mut findings = self.findings.lock();
        findings.first_error.get_or_insert_with(|| error.clone());
        let mut written = self.written.lock();
        written.was_refused |= error.is_permanent_if_it_lasts();
        if error.is_ambiguous() {
            // The write may have been stored despite the error.
            written.stale_keys.push(key.clone());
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
            findings
                .in_terminating_namespace
                .push((key.clone(), problem.clone()));
        }
        written.failures.push(problem);
        Failed
    }
}

/// Adds preconditions to a manifest. Applying it then fails unless the object is as it was `seen`,
/// or does not exist if `seen` is `None`.
pub(crate) fn conditional(manifest: &Value, seen: Option<&Object>) -> Value {
    let mut manifest = manifest.clone();
    // No existing object has the resourceVersion 1, and an apply that creates ignores it.
    manifest["metadata"]["resourceVersion"] =
        seen.map_or(1, |seen| seen.version).to_string().into();
    if let Some(seen) = seen {
        manifest["metadata"]["uid"] = (*seen.uid).into();
    }
    manifest
}
