//! Takes a controller's converter out of its CRD, so that the parents stay usable once it is gone.

use futures::{StreamExt, TryStreamExt};
use oarlock_core::{
    api::WasmController,
    model::{ObjectKey, Problem, fields::items},
};
use oarlock_kube::{Api, ApiError, Patch, Resource};
use oarlock_live::parent_kind::live_crd;
use oarlock_manifests::crd::versions;
use serde_json::{Value, json};

use super::{migration, moves::failed, write::CrdClient};

/// The parent kind's CRD, if this controller has a converter and the CRD calls no other.
pub async fn converted_crd(
    api: &Api,
    controller: &WasmController,
) -> Result<Option<Value>, Problem> {
    let has_converter = controller
        .status
        .as_ref()
        .is_some_and(|it| it.crd.converter.is_some());
    if !has_converter {
        return Ok(None);
    }
    let crd = live_crd(api, &controller.spec.parent)
        .await
        .map_err(failed)?;
    Ok(crd.filter(|crd| !versions::has_foreign_webhook(crd, controller.name())))
}

/// Leaves the CRD with only its storage version. Parents in another version are rewritten first,
/// which needs a running host. It can be cut short at any point and called again.
pub async fn remove_converter(api: &Api, controller: &WasmController) -> Result<(), Problem> {
    let Some(live) = converted_crd(api, controller).await? else {
        return Ok(());
    };
    let key = Resource::crds().key("", live["metadata"]["name"].as_str().unwrap_or_default());
    let client = CrdClient::new(api, key, controller.name());
    if versions::has_old_stored(&live) {
        migration::migrate(&client, &live).await?;
    }
    let mut wanted = live.clone();
    versions::keep_only_storage(&mut wanted);
    wanted["spec"]["conversion"] = json!({"strategy": "None"});
    client.write(&live, &wanted).await.map_err(failed)?;

    let (resource, parents) = migration::list_all(&client, &wanted).await?;
    let edits: Vec<_> = parents
        .iter()
        .map(|parent| forget_other_versions(&client, &resource, &parent.key))
        .collect();
    let edits = futures::stream::iter(edits).buffer_unordered(migration::WRITES_AT_ONCE);
    edits.try_collect().await.map_err(|error| {
        Problem::waiting(
            "ReleaseFailed",
            format!("a parent's managedFields cannot be updated: {error}"),
        )
    })
}

/// Drops the entries of a parent's managedFields that are in a version that the CRD no longer has. The
/// API server would refuse every server-side apply to the parent for as long as one is there.
async fn forget_other_versions(
    client: &CrdClient,
    resource: &Resource,
    key: &ObjectKey,
) -> Result<(), ApiError> {
    while let Some(parent) = client.api.get(resource, key).await? {
        let metadata = &parent["metadata"];
        let (mut kept, dropped): (Vec<_>, Vec<_>) = items(&metadata["managedFields"])
            .cloned()
            .partition(|entry| entry["apiVersion"] == resource.api_version);
        if dropped.is_empty() {
            break;
        }
        // The API server takes an empty list to mean "leave managedFields as they are". One empty entry clears them.
        if kept.is_empty() {
            kept.push(json!({}));
        }
        let patch = json!({"metadata": {"resourceVersion": metadata["resourceVersion"], "managedFields": kept}});
        match client
            .api
            .patch(resource, key, &client.manager, Patch::Merge(&patch))
            .await
        {
            Err(error) if error.is_conflict() || error.is_not_found() => {}
            patched => return patched.map(drop),
        }
    }
    Ok(())
}
