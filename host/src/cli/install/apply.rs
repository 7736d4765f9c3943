//! Applies manifests with the user's own credentials.

use anyhow::{Context, Result};
use oarlock_core::model::{Object, ObjectKey};
use oarlock_kube::{Api, Patch, Resource};
use serde_json::Value;

use crate::cli::target::MANAGER;

/// Returns the API resource and the key by which to request a manifest, without using discovery.
pub fn address(object: &Value) -> Result<(Resource, ObjectKey)> {
    let object = Object::parse(object.clone())?;
    let is_namespaced = !object.key.namespace.is_empty();
    let resource = Resource::known(&object.api_version, &object.key.kind.kind, is_namespaced);
    Ok((resource, object.key.clone()))
}

pub async fn apply_all(api: &Api, objects: impl IntoIterator<Item = &Value>) -> Result<()> {
    for object in objects {
        let (resource, key) = address(object)?;
        api.patch(&resource, &key, MANAGER, Patch::Apply(object))
            .await
            .with_context(|| format!("{key} cannot be applied"))?;
    }
    Ok(())
}
