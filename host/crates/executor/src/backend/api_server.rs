//! The backend of the running host: writes go to the API server, and their replies into the watch caches.

use std::sync::Arc;

use async_trait::async_trait;
use oarlock_core::model::{Object, ObjectKey, record};
use oarlock_kube::{Api, ApiError, Caches, Patch, Resource};
use serde_json::Value;

use super::{Anchors, Backend, EndpointBackend};

/// The backend that really writes to the cluster.
pub struct ApiServer<'a> {
    /// The client of the controller's service account.
    pub api: &'a Api,
    pub caches: &'a Caches,
    pub anchors: &'a Anchors,
    pub endpoints: &'a dyn EndpointBackend,
}

#[async_trait]
impl Backend for ApiServer<'_> {
    fn is_real(&self) -> bool {
        true
    }

    async fn resource(
        &self,
        key: &ObjectKey,
        api_version: &str,
    ) -> Result<Option<Arc<Resource>>, ApiError> {
        watched_resource(self.api, self.caches, key, api_version).await
    }

    async fn get(&self, resource: &Resource, key: &ObjectKey) -> Result<Option<Value>, ApiError> {
        self.api.get(resource, key).await
    }

    async fn patch(
        &self,
        resource: &Resource,
        key: &ObjectKey,
        manager: &str,
        patch: Patch<'_>,
    ) -> Result<Object, ApiError> {
        self.api.patch_object(resource, key, manager, patch).await
    }

    async fn try_patch(
        &self,
        resource: &Resource,
        key: &ObjectKey,
        manager: &str,
        patch: Patch<'_>,
    ) -> Result<Value, ApiError> {
        self.api
            .dry_run()
            .patch(resource, key, manager, patch)
            .await
    }

    async fn try_create(&self, resource: &Resource, manifest: &Value) -> Result<(), ApiError> {
        self.api
            .dry_run()
            .create(resource, manifest)
            .await
            .map(drop)
    }

    async fn delete(&self, resource: &Resource, seen: &Object) -> Result<Option<Object>, ApiError> {
        let terminating = self.api.delete(resource, &seen.key, Some(seen)).await?;
        terminating
            .map(|it| Object::parse(it).map_err(ApiError::malformed))
            .transpose()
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

    /// A namespace that is being deleted may lose the controller's RoleBinding before it loses the object.
    async fn get_target(
        &self,
        resource: &Resource,
        key: &ObjectKey,
    ) -> Result<Option<Object>, ApiError> {
        match self.api.get(resource, key).await {
            Err(error) if error.lacks_rights() && resource.namespaced => {
                let namespace = self.api.namespace(&key.namespace).await?;
                let stays =
                    namespace.is_some_and(|it| it["metadata"]["deletionTimestamp"].is_null());
                if stays { Err(error) } else { Ok(None) }
            }
            live => live?
                .map(|it| Object::parse(it).map_err(ApiError::malformed))
                .transpose(),
        }
    }

    async fn patches_like(&self, key: &ObjectKey) -> Result<Vec<Object>, ApiError> {
        let labels = format!("{}={}", record::TARGET_LABEL, record::prefix_of(key));
        let records = crate::records::resource_of(key);
        self.api.list(&records, &key.namespace, &labels).await
    }

    fn endpoints(&self) -> &dyn EndpointBackend {
        self.endpoints
    }

    async fn create_anchor(&self, parent: &Object) -> Result<(), ApiError> {
        self.anchors.create(parent).await
    }

    async fn delete_anchor(&self, parent: &Object) {
        self.anchors.delete(parent).await;
    }

    fn learn(&self, reply: &Object) -> bool {
        self.caches.learn(reply)
    }

    fn forget(&self, deleted: &Object) {
        self.caches.forget(deleted);
    }
}

/// Finds the resource through which to write a child. Returns `None` if the kind is not watched, since the next
/// reconcile would not see such a child. Also returns `None`, and has the kind's cache retry at once, if the version
/// is not served or the key's namespace does not fit the kind's scope.
pub(super) async fn watched_resource(
    api: &Api,
    caches: &Caches,
    key: &ObjectKey,
    api_version: &str,
) -> Result<Option<Arc<Resource>>, ApiError> {
    let Some(cache) = caches.children(&key.kind) else {
        return Ok(None);
    };
    let found = match cache.resource() {
        Some(watched) if watched.api_version == api_version => Some(watched),
        Some(_) => api.find(api_version, &key.kind.kind).await?,
        None => None,
    };
    let found = found.filter(|resource| resource.namespaced != key.namespace.is_empty());
    if found.is_none() {
        cache.retry_now();
    }
    Ok(found)
}
