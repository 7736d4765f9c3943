//! The backend of offline cases and of rehearsals: writes change objects in memory.
//!
//! It checks each write's conditions, and nothing else. It has no schemas and no defaults, and of an object's field
//! managers it knows only the object's own controller.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use futures::FutureExt;
use oarlock_core::{
    children::{Conclusion, Written},
    model::{Grant, Object, ObjectKey, Query, marks, marks::Marks},
};
use oarlock_kube::{ApiError, Patch, Resource};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{Backend, merge};
use crate::{Executor, LastSent};

/// What the rest of a cluster does to an object that has been written. It gets the object before and after the write.
type Reaction = dyn Fn(&ObjectKey, Option<&Object>, &mut Value) + Send + Sync;

/// The backend that writes to a map of objects.
pub struct InMemory {
    objects: Mutex<BTreeMap<ObjectKey, Object>>,
    reaction: Box<Reaction>,
}

impl InMemory {
    /// A cluster in which nothing else acts.
    pub fn new(objects: BTreeMap<ObjectKey, Object>) -> Self {
        Self::reacting(objects, |_, _, _| {})
    }

    /// A cluster in which `reaction` follows each write at once. It gets the object before and after the write.
    pub fn reacting(
        objects: BTreeMap<ObjectKey, Object>,
        reaction: impl Fn(&ObjectKey, Option<&Object>, &mut Value) + Send + Sync + 'static,
    ) -> Self {
        Self {
            objects: Mutex::new(objects),
            reaction: Box::new(reaction),
        }
    }

    pub fn object(&self, key: &ObjectKey) -> Option<Object> {
        self.objects.lock().get(key).cloned()
    }

    pub fn put(&self, object: Object) {
        self.objects.lock().insert(object.key.clone(), object);
    }

    pub fn into_objects(self) -> BTreeMap<ObjectKey, Object> {
        self.objects.into_inner()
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
        let written = Self::execute(&memory, conclusion, grant, parent);
        *children = memory.into_objects();
        if let Some(changed) = children.remove(&parent.key) {
            *parent = changed;
        }
        written
    }

    /// Carries out a decision, and writes the parent's status. `backend` must pass its requests on to an [`InMemory`].
    pub fn execute(
        backend: &dyn Backend,
        conclusion: Conclusion<'_>,
        grant: &Grant,
        parent: &Object,
    ) -> Written {
        let resource = resource_of(&parent.key, &parent.api_version);
        let mut executor = Executor::new(backend, grant, &resource, parent);
        Self::run(async {
            if let Ok(plan) = conclusion.plan {
                executor.execute(plan, conclusion.stage).await.ok();
            }
            executor
                .write_status(conclusion, &parent.status(), None, &mut LastSent::default())
                .await
        });
        executor.finish()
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
        let object = self.object(key)?;
        let mut value = object.value();
        let metadata = &mut value["metadata"];
        metadata["uid"] = json!(*object.uid);
        metadata["resourceVersion"] = object.version.to_string().into();
        let applied = object.applied_fields();
        if let Some(controller) = object.label(marks::CONTROLLER)
            && !applied.is_null()
        {
            let manager = marks::field_manager(controller);
            let entry = merge::entry_of(&manager, &json!(*object.api_version), applied);
            metadata["managedFields"] = vec![entry].into();
        }
        Some(value)
    }

    /// The object after the patch, with its old resourceVersion.
    fn patched(&self, key: &ObjectKey, manager: &str, patch: Patch<'_>) -> Result<Value, ApiError> {
        let Some(before) = self.read(key) else {
            let Patch::Apply(manifest) = patch else {
                return Err(ApiError::new(404, format!("{key} is not found")));
            };
            if !manifest["metadata"]["uid"].is_null() {
                return Err(conflict(key));
            }
            let blank = json!({"metadata": {"uid": key.to_mark()}});
            return Ok(merge::apply(blank, manifest, manager));
        };
        let version = before["metadata"]["resourceVersion"].clone();
        let after = patched(before, manager, patch)?;
        if after["metadata"]["resourceVersion"] != version {
            return Err(conflict(key));
        }
        Ok(after)
    }

    fn write(&self, key: &ObjectKey, manager: &str, patch: Patch<'_>) -> Result<Object, ApiError> {
        let mut after = self.patched(key, manager, patch)?;
        // The API server stores no empty list of finalizers or owners.
        if let Some(metadata) = after["metadata"].as_object_mut() {
            metadata.retain(|_, value| value.as_array().is_none_or(|it| !it.is_empty()));
        }
        let before = self.object(key);
        if let Some(before) = before.as_ref().filter(|it| has_content_of(it, &after)) {
            return Ok(before.clone());
        }
        after["metadata"]["resourceVersion"] = next_version(before.as_ref()).to_string().into();
        (self.reaction)(key, before.as_ref(), &mut after);
        let mut after = Object::parse(after).map_err(invalid)?;
        // Carry over the record of what was last applied, by which the planner tells that the child has not drifted.
        if let Some(before) = &before {
            after.learn_from(before);
        }
        self.put(after.clone());
        Ok(after)
    }
}

/// Whether a write that gives `written` leaves the object as it is.
fn has_content_of(object: &Object, written: &Value) -> bool {
    // Nearly every write of a child changes its marks, and those are parsed already.
    if Marks::read(&object.key, &written["metadata"]["annotations"]) != object.marks {
        return false;
    }
    let mut value = object.value();
    for name in ["uid", "resourceVersion", "managedFields"] {
        if let Some(field) = written["metadata"].get(name) {
            value["metadata"][name] = field.clone();
        }
    }
    value == *written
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
        manager: &str,
        patch: Patch<'_>,
    ) -> Result<Object, ApiError> {
        self.write(key, manager, patch)
    }

    async fn try_patch(
        &self,
        _: &Resource,
        key: &ObjectKey,
        manager: &str,
        patch: Patch<'_>,
    ) -> Result<Value, ApiError> {
        self.patched(key, manager, patch)
    }

    async fn try_create(&self, _: &Resource, _: &Value) -> Result<(), ApiError> {
        Ok(())
    }

    async fn delete(&self, _: &Resource, seen: &Object) -> Result<Option<Object>, ApiError> {
        let mut objects = self.objects.lock();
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
        let stored = self.object(&seen.key);
        let stored = stored.filter(|it| it.version == seen.version);
        let after = stored
            .ok_or_else(|| conflict(&seen.key))?
            .with_status(status.clone(), next_version(Some(seen)))
            .map_err(invalid)?;
        self.put(after.clone());
        Ok(after)
    }

    async fn set_conditions(
        &self,
        _: &Resource,
        seen: &Object,
        manager: &str,
        conditions: &[Value],
    ) -> Result<Object, ApiError> {
        let version = seen.version.to_string();
        let patch =
            json!({"metadata": {"resourceVersion": version}, "status": {"conditions": conditions}});
        self.write(&seen.key, manager, Patch::Merge(&patch))
    }

    async fn target_resource(
        &self,
        key: &ObjectKey,
        api_version: &str,
    ) -> Result<Option<Resource>, ApiError> {
        Ok(Some(resource_of(key, api_version)))
    }

    async fn patches_like(&self, key: &ObjectKey) -> Result<Vec<Object>, ApiError> {
        Ok(Query::patches_like(key).find_in(&self.objects.lock()))
    }

    async fn create_anchor(&self, _: &Object) -> Result<(), ApiError> {
        Ok(())
    }

    async fn delete_anchor(&self, _: &Object) {}

    fn learn(&self, reply: &Object) -> bool {
        self.put(reply.clone());
        true
    }

    fn forget(&self, _: &Object) {}
}

fn resource_of(key: &ObjectKey, api_version: &str) -> Resource {
    Resource::known(api_version, &key.kind.kind, !key.namespace.is_empty())
}

/// No object may have the resourceVersion 1, which stands for one that does not exist.
fn next_version(object: Option<&Object>) -> u64 {
    object.map_or(0, |it| it.version).max(1) + 1
}

fn invalid(cause: impl ToString) -> ApiError {
    ApiError::new(422, cause.to_string())
}

fn conflict(key: &ObjectKey) -> ApiError {
    ApiError::new(409, format!("{key} has been modified"))
}

/// Returns the object with the patch applied.
pub(super) fn patched(
    mut object: Value,
    manager: &str,
    patch: Patch<'_>,
) -> Result<Value, ApiError> {
    match patch {
        Patch::Apply(manifest) => return Ok(merge::apply(object, manifest, manager)),
        Patch::Merge(patch) => json_patch::merge(&mut object, patch),
        Patch::Json(patch) => {
            let patch: json_patch::Patch =
                serde_json::from_value(patch.clone()).map_err(invalid)?;
            json_patch::patch(&mut object, &patch).map_err(invalid)?;
        }
    }
    Ok(object)
}
