//! Makes, reads and deletes the [`Anchor`](oarlock_core::api::Anchor) of a parent, with the host's own rights.

use oarlock_core::{
    api::API_VERSION,
    model::{Object, ObjectKey, fields::items, marks},
};
use oarlock_kube::{Api, ApiError, Resource};
use serde_json::json;

/// The client for the Anchors of one controller's parents.
pub struct Anchors {
    api: Api,
    controller: String,
    /// Where the Anchor of a cluster-scoped parent goes.
    host_namespace: String,
    resource: Resource,
}

impl Anchors {
    pub fn new(api: &Api, controller: &str, host_namespace: &str) -> Self {
        Self {
            api: api.clone(),
            controller: controller.into(),
            host_namespace: host_namespace.into(),
            resource: Resource::known(API_VERSION, "Anchor", true),
        }
    }

    fn key(&self, parent: &Object) -> ObjectKey {
        let namespace = match &*parent.key.namespace {
            "" => &self.host_namespace,
            own => own,
        };
        self.resource
            .key(namespace, &format!("{}-{}", self.controller, parent.uid))
    }

    /// Creates the parent's Anchor, unless it exists.
    pub async fn create(&self, parent: &Object) -> Result<(), ApiError> {
        let key = self.key(parent);
        // The reply to an earlier create may have been lost.
        if self.api.exists(&self.resource, &key).await? {
            return Ok(());
        }
        let owner = json!({
            "apiVersion": *parent.api_version,
            "kind": *parent.key.kind.kind,
            "name": *parent.key.name,
            "uid": *parent.uid,
        });
        let manifest = json!({
            "apiVersion": API_VERSION,
            "kind": "Anchor",
            "metadata": {"namespace": *key.namespace, "name": *key.name, "ownerReferences": [owner]},
            "spec": {},
        });
        match self.api.upload(&self.resource, &manifest).await {
            Err(error) if error.is_conflict() => Ok(()),
            created => created,
        }
    }

    /// Whether the garbage collector has removed the ownerReference from the parent's Anchor. That shows that the
    /// parent was deleted with `--cascade=orphan`.
    pub async fn is_orphaned(&self, parent: &Object) -> Result<bool, ApiError> {
        if !marks::has_anchor(parent, &self.controller) {
            return Ok(false);
        }
        let anchor = self.api.get(&self.resource, &self.key(parent)).await?;
        Ok(anchor.is_some_and(|it| items(&it["metadata"]["ownerReferences"]).next().is_none()))
    }

    /// Deletes the Anchor of a parent that has been released. Nothing else would delete an orphaned one.
    pub async fn delete(&self, parent: &Object) {
        if marks::has_anchor(parent, &self.controller)
            && let Err(error) = self
                .api
                .delete(&self.resource, &self.key(parent), None)
                .await
        {
            tracing::warn!("{} cannot be deleted: {error}", self.key(parent));
        }
    }
}
