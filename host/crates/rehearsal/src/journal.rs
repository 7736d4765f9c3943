//! The executor's backend in a play. It keeps one parent and its children in memory, and records every write.
//!
//! A rehearsal learns of effects only from this record, and never from a plan. The executor can cause nothing except
//! through [`Backend`], so whatever is added to a plan is counted. A new method of that trait must be written here too,
//! and must leave an [`Entry`].

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use jiff::Timestamp;
use oarlock_core::model::{Object, ObjectKey};
use oarlock_executor::{Backend, backend::InMemory};
use oarlock_kube::{ApiError, Patch, Resource};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::reaction;

/// One write that has changed something.
pub struct Entry {
    pub key: ObjectKey,
    pub is_delete: bool,
}

/// The objects of one play, during the execution of one plan.
pub struct Journal {
    memory: InMemory,
    parent: ObjectKey,
    now: Timestamp,
    entries: Mutex<Vec<Entry>>,
}

impl Journal {
    pub fn new(objects: BTreeMap<ObjectKey, Object>, parent: &ObjectKey, now: Timestamp) -> Self {
        let parent_key = parent.clone();
        let react = move |key: &ObjectKey, before: Option<&Object>, object: &mut Value| {
            if *key != parent_key {
                reaction::after_write(key, before, object, now);
            }
        };
        Self {
            memory: InMemory::reacting(objects, react),
            parent: parent.clone(),
            now,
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
        write: impl Future<Output = Result<Object, ApiError>>,
    ) -> Result<Object, ApiError> {
        let before = self.memory.object(key);
        let after = write.await?;
        if before.is_none_or(|it| it.version != after.version) {
            self.entries.lock().push(Entry {
                key: key.clone(),
                is_delete: false,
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
        self.record(key, write).await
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
            is_delete: true,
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
        self.record(&seen.key, write).await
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
        self.record(&seen.key, write).await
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
