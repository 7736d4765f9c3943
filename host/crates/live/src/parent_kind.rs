//! Looks up a controller's parent kind. The host and the commands both use it, so that they read the parents in the
//! same version.

use std::sync::Arc;

use anyhow::Context;
use oarlock_core::{
    api::{ParentSpec, Role, WasmController},
    model::{ObjectKey, Problem},
};
use oarlock_kube::{Api, ApiError, Resource};
use oarlock_manifests::crd::versions;

pub const INVALID: &str = "InvalidParent";

pub fn lookup_failed(error: ApiError) -> Problem {
    match error.code {
        403 => Problem::stalled("Forbidden", error.message),
        _ => Problem::waiting(
            "WatchFailed",
            format!("the parent kind cannot be looked up: {error}"),
        ),
    }
}

/// The parent kind, as it was looked up for one generation of the spec.
pub struct ParentKind {
    pub generation: Option<i64>,
    /// In the version in which the parents are watched.
    pub resource: Arc<Resource>,
    /// The CRD's storage version, if the host manages the CRD.
    pub managed_storage: Option<String>,
}

impl ParentKind {
    /// The parents of a managed CRD are watched in its storage version, so that reading them needs no
    /// webhook. The version in the spec may be one that is not even served yet.
    pub async fn find(api: &Api, controller: &WasmController) -> Result<Self, Problem> {
        let spec = &controller.spec.parent;
        let mut version = spec.api_version.clone();
        let mut managed_storage = None;
        if spec.manages_crd()
            && let Some(crd) = live_crd(api, spec).await.map_err(lookup_failed)?
            && !versions::has_foreign_webhook(&crd, controller.name())
        {
            managed_storage = versions::storage(&crd);
            let served = versions::served(&crd);
            // Watch the first of these that is served: the storage version, the spec's version, or any other.
            let mut choices = managed_storage
                .iter()
                .chain([&spec.api_version])
                .chain(&served);
            if let Some(chosen) = choices.find(|it| served.contains(it)) {
                version = chosen.clone();
            }
        }
        Ok(Self {
            generation: controller.metadata.generation,
            resource: discover(api, spec, &version).await?,
            managed_storage,
        })
    }
}

/// The resource through which to read a controller's parents. It is the one that the host watches,
/// unless the user may not read the CRD.
pub async fn parent_resource(
    api: &Api,
    controller: &WasmController,
) -> anyhow::Result<Arc<Resource>> {
    let parent = &controller.spec.parent;
    if parent.manages_crd()
        && let Ok(found) = ParentKind::find(api, controller).await
    {
        return Ok(found.resource);
    }
    let found = api
        .discover_in_group(&parent.api_version, &parent.kind)
        .await?;
    found.with_context(|| format!("the cluster serves no {}", parent.kind))
}

pub fn crd_key(resource: &Resource) -> ObjectKey {
    Resource::crds().key("", &format!("{}.{}", resource.plural, resource.kind.group))
}

/// The CRD of the parent kind, in whichever version that is served.
pub async fn live_crd(api: &Api, spec: &ParentSpec) -> Result<Option<serde_json::Value>, ApiError> {
    match api.discover_in_group(&spec.api_version, &spec.kind).await? {
        Some(resource) => api.get(&Resource::crds(), &crd_key(&resource)).await,
        None => Ok(None),
    }
}

async fn discover(api: &Api, spec: &ParentSpec, version: &str) -> Result<Arc<Resource>, Problem> {
    let kind = &spec.kind;
    let found = api.discover(version, kind).await.map_err(lookup_failed)?;
    let resource = found.ok_or_else(|| {
        Problem::stalled(
            INVALID,
            format!(
                "the cluster serves no {kind} in {version}; install its CRD, or correct spec.parent"
            ),
        )
    })?;
    if spec.role == Role::Own && !resource.has_status {
        let remedy = "add `subresources: {status: {}}` to its CRD, or use role: Decorate";
        return Err(Problem::stalled(
            INVALID,
            format!("{kind} has no status subresource; {remedy}"),
        ));
    }
    if !spec.allow_conditions.is_empty() && !resource.has_status {
        return Err(Problem::stalled(
            INVALID,
            format!("{kind} has no status subresource, which spec.parent.allowConditions needs"),
        ));
    }
    Ok(resource)
}
