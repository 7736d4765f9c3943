//! Reads WasmControllers and WasmPolicies. There are none while their CRD is missing.

use anyhow::{Context, Result};
use oarlock_core::{
    api::{WasmController, WasmPolicy},
    delegation::ROLLOUT_KIND,
    guest::PluginType,
    model::{Managed, Object, StoredController, StoredPolicy},
};
use oarlock_kube::{Api, Resource};

/// A status that cannot be read is replaced by one that says so. Never write the status of the result back.
pub async fn get(api: &Api, plugin_type: PluginType, name: &str) -> Result<Option<Managed>> {
    let resource = Resource::own(plugin_type);
    let found = api.get(&resource, &resource.key("", name)).await?;
    found
        .map(|value| parse_for_display(&Object::parse(value)?))
        .transpose()
}

/// Like [`get`], for the WasmRollout through which a team sees its controller.
pub async fn get_rollout(api: &Api, namespace: &str, name: &str) -> Result<Option<Managed>> {
    let resource = Resource::of_teams(ROLLOUT_KIND);
    let found = api.get(&resource, &resource.key(namespace, name)).await?;
    found
        .map(|value| parse_for_display(&Object::parse(value)?))
        .transpose()
}

/// The WasmRollouts of a team's namespace, each as [`get_rollout`] would return it.
pub async fn rollouts(api: &Api, namespace: &str) -> Result<Vec<Managed>> {
    let objects = list_objects(api, &Resource::of_teams(ROLLOUT_KIND), namespace).await?;
    objects.iter().map(parse_for_display).collect()
}

/// All of one kind, whether or not their specs are valid, each as [`get`] would return it.
pub async fn list(api: &Api, plugin_type: PluginType) -> Result<Vec<Managed>> {
    list_objects(api, &Resource::own(plugin_type), "")
        .await?
        .iter()
        .map(parse_for_display)
        .collect()
}

/// The WasmControllers that a host could serve. Any whose spec or status cannot be parsed is skipped.
pub async fn controllers(api: &Api) -> Result<Vec<WasmController>> {
    let objects = list_objects(api, &Resource::own(PluginType::Reconciler), "").await?;
    Ok(objects
        .iter()
        .filter_map(|it| StoredController::parse(it).ok()?.resource.ok())
        .collect())
}

/// The WasmPolicies that a host could serve. Any whose spec or status cannot be parsed is skipped.
pub async fn policies(api: &Api) -> Result<Vec<WasmPolicy>> {
    let objects = list_objects(api, &Resource::own(PluginType::Policy), "").await?;
    Ok(objects
        .iter()
        .filter_map(|it| StoredPolicy::parse(it).ok()?.resource.ok())
        .collect())
}

fn parse_for_display(object: &Object) -> Result<Managed> {
    Managed::parse_for_display(object).with_context(|| object.key.to_string())
}

async fn list_objects(api: &Api, resource: &Resource, namespace: &str) -> Result<Vec<Object>> {
    match api.list(resource, namespace, "").await {
        Err(error) if error.is_not_found() => Ok(Vec::new()),
        listed => listed.with_context(|| format!("{} cannot be listed", resource.kind.kind)),
    }
}
