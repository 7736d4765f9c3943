//! The backend of offline cases: writes change objects in memory, as in a cluster in which nothing else acts.
//!
//! It checks each write's conditions, and nothing else. It has no schemas, defaults or field managers, so an apply
//! replaces all of an object but its status.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use futures::FutureExt;
use oarlock_core::{
    children::{Conclusion, Written},
    model::{Grant, Object, ObjectKey},
};
use oarlock_kube::{ApiError, Patch, Resource};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::Backend;
use crate::{Executor, LastSent};

/// The backend that writes to a map of objects.
pub struct InMemory(Mutex<BTreeMap<ObjectKey, Object>>);

impl InMemory {
    pub fn new(objects: BTreeMap<ObjectKey, Object>) -> Self {
        Self(Mutex::new(objects))
    }

    /// Carries out a decision on a parent and its children, which are changed in place.
    pub fn carry_out(
        conclusion: Conclusion<'_>,
        grant: &Grant,
        parent: &mut Object,
        children: &mut BTreeMap<ObjectKey, Object>,
    ) -> Written {
        // The backend keeps all objects in one map, so the parent joins its children there and is taken out at the
        // end.
        children.insert(parent.key.clone(), parent.clone());
        let memory = Self::new(std::mem::take(children));
        let resource = resource_of(&parent.key, &parent.api_version);
        let mut executor = Executor::new(&memory, grant, &resource, parent);
        Self::run(async {
            if let Ok(plan) = conclusion.plan {
                executor.execute(plan, conclusion.stage).await.ok();
            }
            executor
                .write_status(conclusion, &parent.status(), None, &mut LastSent::default())
                .await
        });
        let written = executor.finish();
        *children = memory.0.into_inner();
        if let Some(changed) = children.remove(&parent.key) {
            *parent = changed;
        }
        written
    }

    /// Runs an executor's work on this backend to its end. That never waits, so it needs no runtime.
    pub(crate) fn run<T>(work: impl Future<Output = T>) -> T {
        // Within a runtime, tokio's locks would otherwise yield now and then.
        let work = tokio::task::coop::unconstrained(work);
        work.now_or_never()
            .expect("nothing in memory is waited for")
    }

    /// The object as the API server would send it. One from a file may lack a UID and a resourceVersion.
    fn read(&self, key: &ObjectKey) -> Option<Value> {
        let object = self.0.lock().get(key)?.clone();
        let mut value = object.value();
        value["metadata"]["uid"] = json!(*object.uid);
        value["metadata"]["resourceVersion"] = object.version.to_string().into();
        Some(value)
    }

    /// The object after the patch, with its old resourceVersion.
    fn patched(&self, key: &ObjectKey, patch: Patch<'_>) -> Result<Value, ApiError> {
        let Some(before) = self.read(key) else {
            let Patch::Apply(manifest) = patch else {
                return Err(ApiError::new(404, format!("{key} is not found")));
            };
            if !manifest["metadata"]["uid"].is_null() {
                return Err(conflict(key));
            }
            let mut created = manifest.clone();
            created["metadata"]["uid"] = key.to_mark().into();
            return Ok(created);
        };
        let after = patched(before.clone(), patch)?;
        if after["metadata"]["resourceVersion"] != before["metadata"]["resourceVersion"] {
            return Err(conflict(key));
        }
        Ok(after)
    }

    fn write(&self, key: &ObjectKey, patch: Patch<'_>) -> Result<Object, ApiError> {
        let mut after = self.patched(key, patch)?;
        let before = self.0.lock().get(key).cloned();
        if self.read(key).as_ref() != Some(&after) {
            // No object may have the resourceVersion 1, which stands for one that does not exist.
            let version = before.as_ref().map_or(0, |it| it.version).max(1) + 1;
            after["metadata"]["resourceVersion"] = version.to_string().into();
        }
        let mut after =
            Object::parse(after).map_err(|error| ApiError::new(422, error.to_string()))?;
        // This backend has no managedFields. So carry over the record of what was last applied, which is the only way
        // for the planner to tell that the child has not drifted.
        if let Some(before) = &before {
            after.learn_from(before);
        }
        self.0.lock().insert(key.clone(), after.clone());
        Ok(after)
    }
}

#[async_trait]
impl Backend for InMemory {
    async fn resource(
        &self,
        key: &ObjectKey,
        api_version: &str,
    ) -> Result<Option<Arc<Resource>>, ApiError> {
        Ok(Some(Arc::new(resource_of(key, api_version))))
    }

    async fn get(&self, _: &Resource, key: &ObjectKey) -> Result<Option<Value>, ApiError> {
        Ok(self.read(key))
    }

    async fn patch(
        &self,
        _: &Resource,
        key: &ObjectKey,
        _: &str,
        patch: Patch<'_>,
    ) -> Result<Object, ApiError> {
        self.write(key, patch)
    }

    async fn try_patch(
        &self,
        _: &Resource,
        key: &ObjectKey,
        _: &str,
        patch: Patch<'_>,
    ) -> Result<Value, ApiError> {
        self.patched(key, patch)
    }

    async fn try_create(&self, _: &Resource, _: &Value) -> Result<(), ApiError> {
        Ok(())
    }

    async fn delete(&self, _: &Resource, seen: &Object) -> Result<Option<Object>, ApiError> {
        let mut objects = self.0.lock();
        if objects
            .get(&seen.key)
            .is_some_and(|it| it.version != seen.version || it.uid != seen.uid)
        {
            return Err(conflict(&seen.key));
        }
        objects.remove(&seen.key);
        Ok(None)
    }

    async fn set_status(
        &self,
        _: &Resource,
        seen: &Object,
        _: &str,
        status: &Value,
    ) -> Result<Object, ApiError> {
        let patch = json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": seen.version.to_string()},
            {"op": "add", "path": "/status", "value": status},
        ]);
        self.write(&seen.key, Patch::Json(&patch))
    }

    async fn set_conditions(
        &self,
        _: &Resource,
        seen: &Object,
        _: &str,
        conditions: &[Value],
    ) -> Result<Object, ApiError> {
        let version = seen.version.to_string();
        let patch =
            json!({"metadata": {"resourceVersion": version}, "status": {"conditions": conditions}});
        self.write(&seen.key, Patch::Merge(&patch))
    }

    async fn create_anchor(&self, _: &Object) -> Result<(), ApiError> {
        Ok(())
    }

    async fn delete_anchor(&self, _: &Object) {}

    fn learn(&self, reply: &Object) -> bool {
        self.0.lock().insert(reply.key.clone(), reply.clone());
        true
    }

    fn forget(&self, _: &Object) {}
}

fn resource_of(key: &ObjectKey, api_version: &str) -> Resource {
    Resource::known(api_version, &key.kind.kind, !key.namespace.is_empty())
}

fn conflict(key: &ObjectKey) -> ApiError {
    ApiError::new(409, format!("{key} has been modified"))
}

/// Returns the object with the patch applied.
pub(super) fn patched(mut object: Value, patch: Patch<'_>) -> Result<Value, ApiError> {
    let invalid = |cause: String| ApiError::new(422, cause);
    match patch {
        Patch::Apply(manifest) => {
            let mut applied = manifest.clone();
            applied["metadata"]["uid"] = object["metadata"]["uid"].take();
            if let Some(status) = object.get_mut("status") {
                applied["status"] = status.take();
            }
            return Ok(applied);
        }
        Patch::Merge(patch) => json_patch::merge(&mut object, patch),
        Patch::Json(patch) => {
            let patch: json_patch::Patch = serde_json::from_value(patch.clone())
                .map_err(|error| invalid(error.to_string()))?;
            json_patch::patch(&mut object, &patch).map_err(|error| invalid(error.to_string()))?;
        }
    }
    Ok(object)
}
