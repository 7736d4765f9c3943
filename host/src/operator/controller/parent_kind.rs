//! Looks up the parent kind, and checks that it is fit for a controller and its plugin.

use std::sync::Arc;

use oarlock_core::{
    api::{Description, ParentSpec, Role, WasmController, schema_of},
    model::{ObjectKey, Problem, text},
};
use oarlock_kube::{Api, ApiError, Resource};
use oarlock_manifests::crd::{missing_fields, versions};

pub(super) const INVALID: &str = "InvalidParent";

pub(super) fn lookup_failed(error: ApiError) -> Problem {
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
    /// The revision that was found to fit it.
    pub(super) fitting: Option<Arc<str>>,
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
            fitting: None,
        })
    }
}

pub(super) fn crd_key(resource: &Resource) -> ObjectKey {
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

pub(super) fn check_kind(resource: &Resource, plugin: &Description) -> Result<(), Problem> {
    if let Some(declared) = plugin
        .parent
        .as_ref()
        .filter(|declared| declared.group_kind() != resource.kind)
    {
        let message = format!(
            "the plugin was written for {}, and spec.parent is {}",
            declared.group_kind(),
            resource.kind
        );
        return Err(Problem::stalled("InvalidPlugin", message));
    }

    Ok(())
}

/// Checks that a CRD that the host does not change has every field that the plugin needs. The API
/// server would silently drop a field that the CRD lacks.
pub(super) async fn check_fields(
    api: &Api,
    spec: &ParentSpec,
    resource: &Resource,
    plugin: &Description,
) -> Result<(), Problem> {
    let key = crd_key(resource);
    let live = match api.get(&Resource::crds(), &key).await {
        Ok(Some(live)) => live,
        // A built-in kind has no CRD, and an administrator need not grant reading one.
        Ok(None) | Err(ApiError { code: 403, .. }) => return Ok(()),
        Err(error) => return Err(lookup_failed(error)),
    };

    let live = schema_of(&live, &spec.api_version);
    let missing = if plugin.crd.is_some() {
        missing_fields(plugin.schema(&spec.api_version), live)
    } else if spec.role == Role::Own {
        let host_fields = serde_json::json!({"properties": {"status": {"properties": {"conditions": {}, "observedGeneration": {}}}}});
        missing_fields(&host_fields, live)
    } else {
        Vec::new()
    };
    if missing.is_empty() {
        return Ok(());
    }
    let message = format!(
        "the CRD {} lacks {}; update it, or let the host do that with spec.parent.manageCrd",
        key.name,
        text::some_of(missing),
    );
    Err(Problem::stalled(INVALID, message))
}
