//! The single writes of one reconcile, and how they went. Each is conditional on what the plan was made from.

use std::sync::Arc;

use oarlock_core::model::{Object, ObjectKey, Problem, marks, reason};
use oarlock_kube::{ApiError, Patch, Resource};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::{Reconciler, ServingConfig};

/// How the writes went.
#[derive(Default)]
pub struct Outcome {
    pub failures: Vec<Problem>,
    /// A write found that what the plan was made from is out of date.
    pub stale: bool,
    pub stale_keys: Vec<ObjectKey>,
    /// Each object that a write changed, with its new version unless it is gone.
    pub changed: Vec<(ObjectKey, Option<u64>)>,
    /// A write was refused in a way that is permanent only if it lasts.
    pub was_refused: bool,
    /// The failures of writes into a namespace that is being deleted.
    pub(super) in_terminating_namespace: Vec<(ObjectKey, Problem)>,
}

/// The cause is in the [`Outcome`].
pub struct Failed;

pub struct Writer<'a> {
    pub reconciler: &'a Reconciler,
    pub config: &'a ServingConfig,
    /// As the last reply showed it.
    pub parent: Object,
    pub manager: String,
    pub outcome: Mutex<Outcome>,
    /// Refusals have gone on for long enough to count as permanent.
    pub is_out_of_patience: bool,
    /// The plan is for a parent that was seen to go.
    pub parent_is_gone: bool,
    pub(super) parent_confirmed: OnceCell<bool>,
    may_delete: OnceCell<bool>,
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
            is_out_of_patience: false,
            parent_is_gone: false,
            parent_confirmed: OnceCell::new(),
            may_delete: OnceCell::new(),
        }
    }

    pub(super) async fn delete_child(&self, child: &Object) -> Result<(), Failed> {
        if !*self
            .may_delete
            .get_or_init(|| self.is_parent_as_planned())
            .await
        {
            return Err(Failed);
        }
        tracing::debug!(child = %child.key, "Delete");
        self.delete_as(
            &*self.resource(&child.key, &child.api_version).await?,
            child,
        )
        .await
    }

    /// A delete cannot be taken back, so it does not rest on the cache's word for what the parent wants.
    async fn is_parent_as_planned(&self) -> bool {
        if !self.parent_is_gone {
            return self
                .read_as_seen(&self.config.resource, &self.parent)
                .await
                .is_ok();
        }
        match self
            .config
            .api
            .get(&self.config.resource, &self.parent.key)
            .await
        {
            Ok(None) => return true,
            Ok(Some(_)) => self.is_stale(&self.parent.key),
            Err(error) => self.failed(&self.parent.key, "read", &error),
        };
        false
    }

    /// The live object with its managedFields. It fails unless that is the version that was `seen`.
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
        let is_as_seen = |live: &Value| {
            live["metadata"]["uid"] == *seen.uid
                && live["metadata"]["resourceVersion"] == seen.version.to_string()
        };
        live.filter(is_as_seen).ok_or_else(|| self.is_stale(key))
    }

    pub(super) async fn delete_as(
        &self,
        resource: &Resource,
        object: &Object,
    ) -> Result<(), Failed> {
        match self
            .config
            .api
            .delete(resource, &object.key, Some(object))
            .await
            .transpose()
        {
            Some(reply) => self.learn(self.parse(&object.key, "deleted", reply)?, Some(object)),
            None => {
                self.config.caches.forget(object);
                self.outcome.lock().changed.push((object.key.clone(), None));
            }
        }
        Ok(())
    }

    pub async fn patch_parent(&mut self, mut metadata: Value) -> Result<(), Failed> {
        metadata["resourceVersion"] = self.parent.version.to_string().into();
        let (config, key, patch) = (self.config, &self.parent.key, json!({"metadata": metadata}));
        let reply = config
            .api
            .patch(&config.resource, key, &self.manager, Patch::Merge(&patch))
            .await;
        let reply = self.parse(key, "changed", reply)?;
        self.learn_parent(reply);
        Ok(())
    }

    pub fn learn_parent(&mut self, reply: Object) {
        self.learn(reply.clone(), Some(&self.parent));
        self.parent = reply;
    }

    pub(super) fn learn(&self, reply: Object, before: Option<&Object>) {
        let is_held = self.config.caches.learn(&reply);
        let mut outcome = self.outcome.lock();
        // It was written in another version than the one that is watched.
        if !is_held && reply.key != self.parent.key {
            outcome.stale_keys.push(reply.key.clone());
        }
        if before.is_none_or(|before| before.version != reply.version) {
            outcome
                .changed
                .push((reply.key.clone(), Some(reply.version)));
        }
    }

    pub(super) async fn resource(
        &self,
        key: &ObjectKey,
        api_version: &str,
    ) -> Result<Arc<Resource>, Failed> {
        let cache = self.config.caches.children(&key.kind);
        // Nothing is written that is not watched, or the next pass would not see it.
        let found = match cache.and_then(|cache| cache.resource()) {
            Some(watched) if watched.api_version == api_version => Ok(Some(watched)),
            Some(_) => self.config.api.find(api_version, &key.kind.kind).await,
            None => Ok(None),
        };
        let found = found.map_err(|error| self.failed(key, "written", &error))?;
        found.filter(|resource| resource.namespaced != key.namespace.is_empty()).ok_or_else(|| {
            cache.inspect(|cache| cache.hurry());
            let kind = &key.kind.kind;
            let message = format!("{key} cannot be written: the cluster serves no {kind} in {api_version}; check the spelling, or install its CRD");
            self.outcome.lock().failures.push(Problem::waiting(reason::APPLY_FAILED, message).retried());
            Failed
        })
    }

    pub fn parse(
        &self,
        key: &ObjectKey,
        verb: &str,
        reply: Result<Value, ApiError>,
    ) -> Result<Object, Failed> {
        let unreadable = |error| ApiError::new(0, format!("the reply is malformed: {error}"));
        reply
            .and_then(|reply| Object::parse(reply).map_err(unreadable))
            .map_err(|error| self.failed(key, verb, &error))
    }

    pub(super) fn is_stale(&self, key: &ObjectKey) -> Failed {
        let mut outcome = self.outcome.lock();
        outcome.stale = true;
        outcome.stale_keys.push(key.clone());
        Failed
    }

    pub(super) fn failed(&self, key: &ObjectKey, verb: &str, error: &ApiError) -> Failed {
        if error.is_conflict() || (error.is_not_found() && *key == self.parent.key) {
            return self.is_stale(key);
        }
        let mut outcome = self.outcome.lock();
        outcome.was_refused |= error.is_permanent_if_it_lasts();
        outcome
            .stale_keys
            .extend(error.is_ambiguous().then(|| key.clone()));
        let problem = Problem {
            stalled: error.is_permanent()
                || (error.is_permanent_if_it_lasts() && self.is_out_of_patience),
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

/// The manifest, such that applying it fails unless the object is as it was seen, or absent.
pub(super) fn conditional(manifest: &Value, seen: Option<&Object>) -> Value {
    let mut manifest = manifest.clone();
    // No object has the first version, and a create ignores it.
    manifest["metadata"]["resourceVersion"] =
        seen.map_or(1, |seen| seen.version).to_string().into();
    if let Some(seen) = seen {
        manifest["metadata"]["uid"] = (*seen.uid).into();
    }
    manifest
}
