//! The backend of a rehearsal's dry runs: writes go through the API server's validation and admission, and are not stored.
//!
//! The API server forgets a dry run at once, though an executor's next write may build on it. So this backend keeps
//! each reply, and answers from that.

use std::{collections::HashMap, sync::Arc};

use async_trait::async_trait;
use oarlock_core::model::{
    Object, ObjectKey, fields,
    fields::{applied_entry, items},
};
use oarlock_kube::{Api, ApiError, Caches, Patch, Resource};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{Backend, api_server::watched_resource};

/// The backend that sends each write as a dry run, and remembers the replies.
pub struct DryRun<'a> {
    api: Api,
    caches: &'a Caches,
    /// Each object that has been written, as it would be now. It is `None` if it would be gone.
    written: Mutex<HashMap<ObjectKey, Option<Value>>>,
}

impl<'a> DryRun<'a> {
    pub fn new(api: &Api, caches: &'a Caches) -> Self {
        Self {
            api: api.dry_run(),
            caches,
            written: Mutex::default(),
        }
    }

    /// The object as the writes would leave it, or `None` if they would not change it or would delete it.
    pub fn after(&self, key: &ObjectKey) -> Option<Value> {
        self.written.lock().get(key).cloned().flatten()
    }

    /// Has the API server check the whole object in place of the stored one, and fill in its defaults.
    async fn try_replace(
        &self,
        resource: &Resource,
        key: &ObjectKey,
        manager: &str,
        object: Value,
    ) -> Result<Value, ApiError> {
        let replace = json!([{"op": "replace", "path": "", "value": object}]);
        self.api
            .patch(resource, key, manager, Patch::Json(&replace))
            .await
    }

    /// Tries an apply on top of earlier dry runs. `before` is the object as those would leave it, with other owners
    /// and field managers than the stored object has. The API server knows only the stored object, so it does not
    /// remove the fields that `manager` owns only in `before` and no longer applies. This function removes them
    /// itself.
    async fn try_apply_to(
        &self,
        before: &Value,
        resource: &Resource,
        key: &ObjectKey,
        manager: &str,
        manifest: &Value,
    ) -> Result<Value, ApiError> {
        // The stored object may still have another controller, and can have only one.
        let mut manifest = manifest.clone();
        if let Some(metadata) = manifest["metadata"].as_object_mut() {
            metadata.remove("ownerReferences");
        }
        let applied = self
            .api
            .patch(resource, key, manager, Patch::Apply(&manifest))
            .await?;
        let mut after = applied.clone();
        if let Some((owned_before, owned_after)) =
            applied_entry(before, manager).zip(applied_entry(&applied, manager))
        {
            // A field stays if `manager` still applies it, or if another field manager owns it.
            let mut still_owned = owned_after["fieldsV1"].clone();
            for other in
                items(&before["metadata"]["managedFields"]).filter(|it| *it != owned_before)
            {
                fields::add(&mut still_owned, &other["fieldsV1"]);
            }
            fields::prune(&mut after, &owned_before["fieldsV1"], &still_owned);
        }
        after["metadata"]["ownerReferences"] = before["metadata"]["ownerReferences"].clone();
        if let Some(Value::Array(finalizers)) = after["metadata"].get_mut("finalizers") {
            let has = |object: &Value, name: &Value| {
                items(&object["metadata"]["finalizers"]).any(|it| it == name)
            };
            finalizers.retain(|name| has(before, name) || has(&manifest, name));
        }
        // Most of the removed fields are defaults, which the API server puts back.
        self.try_replace(resource, key, manager, after).await
    }
}

#[async_trait]
impl Backend for DryRun<'_> {
    async fn resource(
        &self,
        key: &ObjectKey,
        api_version: &str,
    ) -> Result<Option<Arc<Resource>>, ApiError> {
        watched_resource(&self.api, self.caches, key, api_version).await
    }

    async fn get(&self, resource: &Resource, key: &ObjectKey) -> Result<Option<Value>, ApiError> {
        let written = self.written.lock().get(key).cloned();
        match written {
            Some(object) => Ok(object),
            None => self.api.get(resource, key).await,
        }
    }

    async fn patch(
        &self,
        resource: &Resource,
        key: &ObjectKey,
        manager: &str,
        patch: Patch<'_>,
    ) -> Result<Object, ApiError> {
        let after = self.try_patch(resource, key, manager, patch).await?;
        self.written.lock().insert(key.clone(), Some(after.clone()));
        Object::parse(after).map_err(ApiError::malformed)
    }

    async fn try_patch(
        &self,
        resource: &Resource,
        key: &ObjectKey,
        manager: &str,
        patch: Patch<'_>,
    ) -> Result<Value, ApiError> {
        match (self.after(key), patch) {
            (None, _) => self.api.patch(resource, key, manager, patch).await,
            (Some(before), Patch::Apply(manifest)) => {
                self.try_apply_to(&before, resource, key, manager, manifest)
                    .await
            }
            (Some(before), Patch::Merge(_) | Patch::Json(_)) => {
                self.try_replace(
                    resource,
                    key,
                    manager,
                    super::memory::patched(before, manager, patch)?,
                )
                .await
            }
        }
    }

    async fn try_create(&self, resource: &Resource, manifest: &Value) -> Result<(), ApiError> {
        self.api.create(resource, manifest).await.map(drop)
    }

    async fn delete(&self, resource: &Resource, seen: &Object) -> Result<Option<Object>, ApiError> {
        self.api.delete(resource, &seen.key, Some(seen)).await?;
        self.written.lock().insert(seen.key.clone(), None);
        Ok(None)
    }

    async fn set_status(
        &self,
        resource: &Resource,
        seen: &Object,
        manager: &str,
        status: &Value,
    ) -> Result<Object, ApiError> {
        self.api.set_status(resource, seen, manager, status).await
    }

    async fn set_conditions(
        &self,
        resource: &Resource,
        seen: &Object,
        manager: &str,
        conditions: &[Value],
    ) -> Result<Object, ApiError> {
        self.api
            .set_conditions(resource, seen, manager, conditions)
            .await
    }

    async fn target_resource(
        &self,
        key: &ObjectKey,
        api_version: &str,
    ) -> Result<Option<Resource>, ApiError> {
        Ok(self
            .api
            .find(api_version, &key.kind.kind)
            .await?
            .as_deref()
            .cloned())
    }

    /// No record is tried in a dry run.
    async fn patches_like(&self, _: &ObjectKey) -> Result<Vec<Object>, ApiError> {
        Ok(Vec::new())
    }

    async fn create_anchor(&self, _: &Object) -> Result<(), ApiError> {
        Ok(())
    }

    async fn delete_anchor(&self, _: &Object) {}

    fn learn(&self, _: &Object) -> bool {
        true
    }

    fn forget(&self, _: &Object) {}
}
