//! Reads WasmControllers and WasmPolicies. There are none while their CRD is missing.

use anyhow::{Context, Result};
use oarlock_core::{
    api::{WasmController, WasmPolicy},
    guest::PluginType,
    model::{Managed, Object, StoredController, StoredPolicy},
};
use oarlock_kube::{Api, Resource};

pub async fn get(api: &Api, plugin_type: PluginType, name: &str) -> Result<Option<Managed>> {
    let resource = Resource::own(plugin_type);
    let found = api.get(&resource, &resource.key("", name)).await?;
    found.map(|value| parse(&Object::parse(value)?)).transpose()
}

/// All of one kind, whether or not their specs are valid.
pub async fn list(api: &Api, plugin_type: PluginType) -> Result<Vec<Managed>> {
    list_objects(api, plugin_type)
        .await?
        .iter()
        .map(parse)
        .collect()
}

/// The WasmControllers that a host could serve. One that is invalid is left out.
pub async fn controllers(api: &Api) -> Result<Vec<WasmController>> {
    let objects = list_objects(api, PluginType::Reconciler).await?;
    Ok(objects
        .iter()
        .filter_map(|it| StoredController::parse(it).ok()?.resource.ok())
        .collect())
}

/// The WasmPolicies that a host could serve. One that is invalid is left out.
pub async fn policies(api: &Api) -> Result<Vec<WasmPolicy>> {
    let objects = list_objects(api, PluginType::Policy).await?;
    Ok(objects
        .iter()
        .filter_map(|it| StoredPolicy::parse(it).ok()?.resource.ok())
        .collect())
}

fn parse(object: &Object) -> Result<Managed> {
    Managed::parse_for_display(object).with_context(|| object.key.to_string())
}

async fn list_objects(api: &Api, plugin_type: PluginType) -> Result<Vec<Object>> {
    match api.list(&Resource::own(plugin_type), "", "").await {
        Err(error) if error.is_not_found() => Ok(Vec::new()),
        listed => listed.with_context(|| format!("{} cannot be listed", plugin_type.kind())),
    }
}
