//! Checks that a plugin fits the parent kind as the cluster has it.

use oarlock_core::{
    api::{Description, ParentSpec, Role, schema_of},
    model::{Problem, text},
};
use oarlock_kube::{Api, ApiError, Resource};
use oarlock_live::parent_kind::{INVALID, crd_key, lookup_failed};
use oarlock_manifests::crd::missing_fields;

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
