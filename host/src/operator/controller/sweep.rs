//! Handles two finalizers. `marks::finalizer` is on parents, and [`sweep`] removes it from those that the controller no
//! longer serves, which could otherwise never be deleted. `marks::RELEASE_PARENTS` is on the WasmController, and keeps
//! it until that sweep is done.

use futures::{StreamExt, TryStreamExt};
use oarlock_core::{
    api::WasmController,
    children::ParentEdit,
    guest::PluginType,
    model::{Namespaces, Object, Problem, marks},
};
use oarlock_kube::{Api, ApiError, Patch, Resource};
use serde_json::json;

/// Removes the controller's finalizer from its parents in every namespace that it has served, except in the namespaces
/// in `kept`.
pub async fn sweep(
    api: &Api,
    controller: &WasmController,
    kept: &Namespaces,
) -> Result<(), ApiError> {
    let spec = &controller.spec.parent;
    let finalizer = marks::finalizer(controller.name());
    let Some(resource) = api.discover_in_group(&spec.api_version, &spec.kind).await? else {
        return Ok(());
    };

    let served = controller
        .status
        .as_ref()
        .map_or(&spec.watch_namespaces, |status| &status.parent_namespaces);
    for namespace in Namespaces::listed(served).each() {
        if namespace.is_some_and(|namespace| kept.contains(namespace)) {
            continue;
        }
        let mut parents = api
            .list(&resource, namespace.unwrap_or_default(), "")
            .await?;
        parents.retain(|parent| {
            parent.has_finalizer(&finalizer) && !kept.contains(&parent.key.namespace)
        });
        let releases: Vec<_> = parents
            .into_iter()
            .map(|parent| release(api, &resource, parent, controller.name()))
            .collect();
        futures::stream::iter(releases)
            .buffer_unordered(16)
            .try_collect::<()>()
            .await?;
    }
    Ok(())
}

async fn release(
    api: &Api,
    resource: &Resource,
    parent: Object,
    controller: &str,
) -> Result<(), ApiError> {
    edit(api, resource, parent, |parent| {
        ParentEdit::release(controller).to_patch(parent, controller)
    })
    .await
    .map(drop)
}

/// Removes the WasmController's own finalizer. Call this once its parents have been swept.
pub async fn release_controller(api: &Api, controller: Object) -> Result<(), ApiError> {
    let without_finalizer = |it: &Object| json!({"finalizers": other_finalizers(it)});
    edit(
        api,
        &Resource::own(PluginType::Reconciler),
        controller,
        without_finalizer,
    )
    .await
    .map(drop)
}

/// Adds the finalizer that keeps a WasmController until its parents have been swept.
pub(super) async fn add_release_parents_finalizer(
    api: &Api,
    controller: Object,
) -> Result<Option<Object>, ApiError> {
    let with_finalizer = |it: &Object| {
        let mut finalizers = other_finalizers(it);
        finalizers.push(marks::RELEASE_PARENTS);
        json!({"finalizers": finalizers})
    };
    edit(
        api,
        &Resource::own(PluginType::Reconciler),
        controller,
        with_finalizer,
    )
    .await
}

/// The finalizers of a WasmController, without the host's own.
fn other_finalizers(controller: &Object) -> Vec<&str> {
    controller
        .finalizers
        .iter()
        .map(|name| &**name)
        .filter(|name| *name != marks::RELEASE_PARENTS)
        .collect()
}

/// Patches an object's metadata. After a conflict, reads the object again and retries. Returns
/// `None` if the object is gone.
async fn edit(
    api: &Api,
    resource: &Resource,
    mut object: Object,
    metadata: impl Fn(&Object) -> serde_json::Value,
) -> Result<Option<Object>, ApiError> {
    let mut attempts = 0;
    loop {
        let mut patch = json!({"metadata": metadata(&object)});
        patch["metadata"]["resourceVersion"] = object.version.to_string().into();
        let live = match api
            .patch(resource, &object.key, "oarlock", Patch::Merge(&patch))
            .await
        {
            Err(error) if error.is_conflict() && attempts < 8 => {
                api.get(resource, &object.key).await?
            }
            Err(error) if error.is_not_found() => None,
            reply => return Ok(Object::parse(reply?).ok()),
        };
        let Some(live) = live
            .and_then(|live| Object::parse(live).ok())
            .filter(|live| live.uid == object.uid)
        else {
            return Ok(None);
        };
        object = live;
        attempts += 1;
    }
}

pub(super) fn cannot_release(controller: &WasmController, error: &ApiError) -> Problem {
    let remedy = format!(
        "restore its RBAC, or run `oarlock unload --force {}`",
        controller.name()
    );
    let message = format!("its finalizer cannot be removed from its parents: {error}; {remedy}");
    Problem {
        stalled: error.is_permanent() || error.code == 403,
        ..Problem::waiting("ReleaseFailed", message)
    }
}
