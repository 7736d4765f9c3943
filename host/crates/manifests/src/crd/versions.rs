//! Reads and edits the versions of a CRD, and the webhook that converts between them.

use oarlock_core::model::fields::items;
use serde_json::{Value, json};

/// The start of the URL path of the host's conversion webhook. The controller's name follows it.
pub const CONVERT_PATH: &str = "/convert-parents/";

fn api_version(crd: &Value, name: &Value) -> String {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    format!("{}/{}", text(&crd["spec"]["group"]), text(name))
}

fn matching(crd: &Value, is_wanted: impl Fn(&Value) -> bool) -> Vec<String> {
    items(&crd["spec"]["versions"])
        .filter(|version| is_wanted(version))
        .map(|version| api_version(crd, &version["name"]))
        .collect()
}

/// Every version, as an apiVersion.
pub fn all(crd: &Value) -> Vec<String> {
    matching(crd, |_| true)
}

pub fn served(crd: &Value) -> Vec<String> {
    matching(crd, |version| version["served"] == true)
}

/// The apiVersion in which objects are written to etcd.
pub fn storage(crd: &Value) -> Option<String> {
    matching(crd, |version| version["storage"] == true).pop()
}

/// The name and the schema of each version.
pub(super) fn schemas_mut(crd: &mut Value) -> impl Iterator<Item = (String, &mut Value)> {
    let versions = crd
        .pointer_mut("/spec/versions")
        .and_then(Value::as_array_mut);
    versions.into_iter().flatten().filter_map(|version| {
        let name = version["name"].as_str()?.to_owned();
        Some((name, version.pointer_mut("/schema/openAPIV3Schema")?))
    })
}

/// Whether etcd may still hold objects in a version other than the storage version.
pub fn has_old_stored(crd: &Value) -> bool {
    items(&crd["status"]["storedVersions"]).count() > 1
}

pub fn has_webhook(crd: &Value) -> bool {
    crd["spec"]["conversion"]["strategy"] == "Webhook"
}

/// The name of the WasmController whose converter the CRD calls, if it calls the host.
pub fn converting_controller(crd: &Value) -> Option<&str> {
    let client = &crd["spec"]["conversion"]["webhook"]["clientConfig"];
    let address = client["url"]
        .as_str()
        .or(client["service"]["path"].as_str())?;
    Some(address.rsplit_once(CONVERT_PATH)?.1)
}

/// Whether the CRD has a conversion webhook that is not this controller's.
pub fn has_foreign_webhook(crd: &Value, controller: &str) -> bool {
    has_webhook(crd) && converting_controller(crd) != Some(controller)
}

/// Makes the CRD call the webhook that this `clientConfig` describes.
pub fn set_webhook(crd: &mut Value, client_config: Value) {
    let webhook = json!({"clientConfig": client_config, "conversionReviewVersions": ["v1"]});
    crd["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": webhook});
}

/// Removes every version but the storage version, so that the CRD needs no converter. The API server
/// refuses such a CRD for as long as parents may be stored in another version.
pub fn keep_only_storage(crd: &mut Value) {
    if let Some(versions) = crd["spec"]["versions"].as_array_mut() {
        versions.retain(|version| version["storage"] == true);
        for version in versions {
            version["served"] = true.into();
        }
    }
}
