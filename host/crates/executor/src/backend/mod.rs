//! Where an executor's writes go. To add a backend, implement [`Backend`] in a file of this folder.

mod anchors;
mod api_server;
mod dry_run;
mod endpoints;
mod memory;
mod merge;

use std::sync::Arc;

pub use anchors::Anchors;
pub use api_server::ApiServer;
use async_trait::async_trait;
pub use dry_run::DryRun;
pub use endpoints::EndpointBackend;
pub use memory::InMemory;
use oarlock_core::model::{Object, ObjectKey};
use oarlock_kube::{ApiError, Patch, Resource};
use serde_json::Value;

/// The requests that carrying out a plan takes. Each fails as the API server would, so that the executor needs to know
/// only one kind of error.
#[async_trait]
pub trait Backend: Sync {
    /// Whether the writes reach the cluster. Only then are they logged.
    fn is_real(&self) -> bool {
        false
    }

    /// The resource through which a child is written in this version, or `None` if it cannot be written in that.
    async fn resource(
        &self,
        key: &ObjectKey,
        api_version: &str,
    ) -> Result<Option<Arc<Resource>>, ApiError>;

    /// The whole object with its managedFields, or `None` if it does not exist.
    async fn get(&self, resource: &Resource, key: &ObjectKey) -> Result<Option<Value>, ApiError>;

    /// Changes or creates an object. If the patch has a `metadata.resourceVersion` that the object does not have, that is
    /// a conflict.
    async fn patch(
        &self,
        resource: &Resource,
        key: &ObjectKey,
        manager: &str,
        patch: Patch<'_>,
    ) -> Result<Object, ApiError>;

    /// Returns the object as [`Self::patch`] would leave it, and changes nothing.
    async fn try_patch(
        &self,
        resource: &Resource,
        key: &ObjectKey,
        manager: &str,
        patch: Patch<'_>,
    ) -> Result<Value, ApiError>;

    /// Fails if the object could not be created, and changes nothing.
    async fn try_create(&self, resource: &Resource, manifest: &Value) -> Result<(), ApiError>;

    /// Deletes the object, if it is still as it was `seen`. Returns it if it is still terminating.
    async fn delete(&self, resource: &Resource, seen: &Object) -> Result<Option<Object>, ApiError>;

    /// Replaces the whole status, if the object is still as it was `seen`.
    async fn set_status(
        &self,
        resource: &Resource,
        seen: &Object,
        manager: &str,
        status: &Value,
    ) -> Result<Object, ApiError>;

    /// Replaces the conditions alone, if the object is still as it was `seen`.
    async fn set_conditions(
        &self,
        resource: &Resource,
        seen: &Object,
        manager: &str,
        conditions: &[Value],
    ) -> Result<Object, ApiError>;

    /// The resource through which an object is patched, or `None` if its kind is not served in this version.
    async fn target_resource(
        &self,
        key: &ObjectKey,
        api_version: &str,
    ) -> Result<Option<Resource>, ApiError>;

    /// Like [`Self::get`], for an object that a patch is released from.
    async fn get_target(
        &self,
        resource: &Resource,
        key: &ObjectKey,
    ) -> Result<Option<Object>, ApiError> {
        let live = self.get(resource, key).await?;
        live.map(|it| Object::parse(it).map_err(ApiError::malformed))
            .transpose()
    }

    /// Sends a merge patch for an object that is someone else's.
    async fn patch_target(
        &self,
        resource: &Resource,
        key: &ObjectKey,
        manager: &str,
        patch: &Value,
    ) -> Result<Object, ApiError> {
        self.patch(resource, key, manager, Patch::Merge(patch))
            .await
    }

    /// The records of all patches of the object that the record with this key is for.
    async fn patches_like(&self, key: &ObjectKey) -> Result<Vec<Object>, ApiError>;

    fn endpoints(&self) -> &dyn EndpointBackend {
        &endpoints::NO_ENDPOINTS
    }

    /// Gives the parent its [`Anchor`](oarlock_core::api::Anchor), unless it has one.
    async fn create_anchor(&self, parent: &Object) -> Result<(), ApiError>;

    /// Deletes the Anchor of a parent that has been released.
    async fn delete_anchor(&self, parent: &Object);

    /// Takes note of the reply to a write, so that the next plan is made from it. Returns false if it cannot, and the
    /// object must be read again.
    fn learn(&self, reply: &Object) -> bool;

    /// Takes note that an object is gone, so that the next plan is made without it.
    fn forget(&self, deleted: &Object);
}
