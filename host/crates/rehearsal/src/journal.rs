//! The executor's backend in a play. It keeps one parent and its children in memory, and records every write.
//!
//! A rehearsal learns of effects only from this record, and never from a plan. The executor can cause nothing except
//! through [`Backend`], so whatever is added to a plan is counted. A new method of that trait must be written here too,
//! and must leave an [`Entry`].

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use async_trait::async_trait;
use jiff::Timestamp;
use oarlock_core::model::{HttpFailure, HttpReply, HttpRequest, Object, ObjectKey, Outside};
use oarlock_engine::DecisionInput;
use oarlock_executor::{
    Backend,
    backend::{EndpointBackend, InMemory},
};
use oarlock_kube::{ApiError, Patch, Resource};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::reaction;

/// One write that has changed something.
pub struct Entry {
    pub key: ObjectKey,
    pub kind: EntryKind,
}

pub enum EntryKind {
    Write,
    Delete,
    /// A request to the named endpoint. The entry's key is that of the external's record.
    Request(String, HttpRequest),
    /// A merge patch of someone else's object.
    Patch(Value),
}

/// The objects of one play, during the execution of one plan.
pub struct Journal {
    memory: InMemory,
    parent: ObjectKey,
    now: Timestamp,
    outside: Arc<dyn Outside>,
    entries: Mutex<Vec<Entry>>,
}

impl Journal {
    /// `targets` are those among the objects that are someone else's, and are there to be patched.
    pub fn new(
        objects: BTreeMap<ObjectKey, Object>,
        targets: &BTreeSet<ObjectKey>,
        input: &DecisionInput,
    ) -> Self {
        let (parent, targets, now) = (input.parent.key.clone(), targets.clone(), input.now);
        let react = move |key: &ObjectKey, before: Option<&Object>, object: &mut Value| {
            if *key != parent && !key.kind.is_record() && !targets.contains(key) {
                reaction::after_write(key, before, object, now);
            }
        };
        Self {
            memory: InMemory::reacting(objects, react),
            parent: input.parent.key.clone(),
            now,
            outside: input.outside.clone(),
            entries: Mutex::default(),
        }
    }

    /// Returns the objects as the writes have left them, and the writes in order.
    pub fn finish(self) -> (BTreeMap<ObjectKey, Object>, Vec<Entry>) {
        (self.memory.into_objects(), self.entries.into_inner())
    }

    /// Makes the write, and records it if it changes the object.
    async fn record(
        &self,
        key: &ObjectKey,
        kind: EntryKind,
        write: impl Future<Output = Result<Object, ApiError>>,
    ) -> Result<Object, ApiError> {
        let before = self.memory.object(key);
        let after = write.await?;
        if before.is_none_or(|it| it.version != after.version) {
            self.entries.lock().push(Entry {
                key: key.clone(),
                kind,
            });
        }
        Ok(after)
    }
}

#[async_trait]
impl Backend for Journal {
    async fn resource(
        &self,
        key: &ObjectKey,
        api_version: &str,
    ) -> Result<Option<Arc<Resource>>, ApiError> {
        self.memory.resource(key, api_version).await
    }

    async fn get(&self, resource: &Resource, key: &ObjectKey) -> Result<Option<Value>, ApiError> {
        self.memory.get(resource, key).await
    }

    async fn patch(
        &self,
        resource: &Resource,
        key: &ObjectKey,
        manager: &str,
        patch: Patch<'_>,
    ) -> Result<Object, ApiError> {
        if let Patch::Apply(manifest) = patch {
            reaction::check_mutable(self.memory.object(key).as_ref(), manifest)?;
        }
        let write = self.memory.patch(resource, key, manager, patch);
        self.record(key, EntryKind::Write, write).await
    }

    async fn try_patch(
        &self,
        resource: &Resource,
        key: &ObjectKey,
        manager: &str,
        patch: Patch<'_>,
    ) -> Result<Value, ApiError> {
        self.memory.try_patch(resource, key, manager, patch).await
    }

    async fn try_create(&self, resource: &Resource, manifest: &Value) -> Result<(), ApiError> {
        self.memory.try_create(resource, manifest).await
    }

    /// A child goes at once. A parent with finalizers stays, so that its clean-up is played too.
    async fn delete(&self, resource: &Resource, seen: &Object) -> Result<Option<Object>, ApiError> {
        let terminating = if seen.key == self.parent && !seen.finalizers.is_empty() {
            let patch = json!({"metadata": {"deletionTimestamp": format!("{:.0}", self.now)}});
            let write = self
                .memory
                .patch(resource, &seen.key, "", Patch::Merge(&patch));
            Some(write.await?)
        } else {
            self.memory.delete(resource, seen).await?
        };
        self.entries.lock().push(Entry {
            key: seen.key.clone(),
            kind: EntryKind::Delete,
        });
        Ok(terminating)
    }

    async fn set_status(
        &self,
        resource: &Resource,
        seen: &Object,
        manager: &str,
        status: &Value,
    ) -> Result<Object, ApiError> {
        let write = self.memory.set_status(resource, seen, manager, status);
        self.record(&seen.key, EntryKind::Write, write).await
    }

    async fn set_conditions(
        &self,
        resource: &Resource,
        seen: &Object,
        manager: &str,
        conditions: &[Value],
    ) -> Result<Object, ApiError> {
        let write = self
            .memory
            .set_conditions(resource, seen, manager, conditions);
        self.record(&seen.key, EntryKind::Write, write).await
    }

    async fn target_resource(
        &self,
        key: &ObjectKey,
        api_version: &str,
    ) -> Result<Option<Resource>, ApiError> {
        self.memory.target_resource(key, api_version).await
    }

    async fn patch_target(
        &self,
        resource: &Resource,
        key: &ObjectKey,
        manager: &str,
        patch: &Value,
    ) -> Result<Object, ApiError> {
        let write = self.memory.patch_target(resource, key, manager, patch);
        self.record(key, EntryKind::Patch(patch.clone()), write)
            .await
    }

    async fn patches_like(&self, key: &ObjectKey) -> Result<Vec<Object>, ApiError> {
        self.memory.patches_like(key).await
    }

    fn endpoints(&self) -> &dyn EndpointBackend {
        self
    }

    /// An Anchor is one of the parent's marks. It is made and removed only with an annotation of the parent, whose write
    /// is recorded.
    async fn create_anchor(&self, parent: &Object) -> Result<(), ApiError> {
        self.memory.create_anchor(parent).await
    }

    async fn delete_anchor(&self, parent: &Object) {
        self.memory.delete_anchor(parent).await;
    }

    fn learn(&self, reply: &Object) -> bool {
        self.memory.learn(reply)
    }

    fn forget(&self, deleted: &Object) {
        self.memory.forget(deleted);
    }
}

#[async_trait]
impl EndpointBackend for Journal {
    async fn send(
        &self,
        record: &ObjectKey,
        endpoint: &str,
        request: &HttpRequest,
    ) -> Result<Option<HttpReply>, HttpFailure> {
        self.entries.lock().push(Entry {
            key: record.clone(),
            kind: EntryKind::Request(endpoint.into(), request.clone()),
        });
        Ok(None)
    }

    fn outside(&self) -> &dyn Outside {
        &*self.outside
    }
}
