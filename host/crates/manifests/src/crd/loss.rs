//! Finds the stored values that a change of a CRD would lose.
//!
//! Without a conversion webhook, the API server prunes every field that is missing from the schema
//! of the version in which an object is read or stored.

use anyhow::{Result, bail};
use oarlock_core::model::{fields::items, text};
use serde_json::Value;

use super::{INT_OR_STRING, OPEN, versions};

/// The most lost fields that an error message names.
const MOST_NAMED: usize = 20;

/// Fails if applying `crd` would lose stored values. `live` is the CRD in the cluster, or null.
/// `converts` says whether a webhook will convert between its versions.
pub fn refuse_loss(crd: &Value, live: &Value, converts: bool) -> Result<()> {
    for version in items(&crd["spec"]["versions"]) {
        for stored in items(&live["spec"]["versions"]) {
            if !holds_objects_of(version, stored, live, converts) {
                continue;
            }
            let mut lost = Vec::new();
            collect_lost(
                &stored["schema"]["openAPIV3Schema"],
                &version["schema"]["openAPIV3Schema"],
                "",
                &mut lost,
            );
            if !lost.is_empty() {
                let more = if lost.len() > MOST_NAMED {
                    " and more"
                } else {
                    ""
                };
                lost.truncate(MOST_NAMED);
                bail!(
                    "the plugin's CRD would lose data, so nothing was changed: its version {} cannot hold {}{more}, which \
                     parents stored as {} may have; keep those fields with their types, or change them in a new version with a converter",
                    version["name"].as_str().unwrap_or_default(),
                    lost.join(", "),
                    stored["name"].as_str().unwrap_or_default(),
                );
            }
        }
    }
    Ok(())
}

/// Whether objects that are stored in `stored`, a version of the `live` CRD, will be read or rewritten through the schema
/// of `version`, a version of the new CRD.
pub(super) fn holds_objects_of(
    version: &Value,
    stored: &Value,
    live: &Value,
    converts: bool,
) -> bool {
    let has_objects = stored["storage"] == true
        || items(&live["status"]["storedVersions"]).any(|name| *name == stored["name"]);
    let before = items(&live["spec"]["versions"]).find(|live| live["name"] == version["name"]);
    // `role` is "served" or "storage". This is true if the version has that role only in the new CRD.
    let is_new =
        |role: &str| version[role] == true && before.is_none_or(|before| before[role] != true);
    // With no converter, a version that is newly served or stored holds the objects of every version.
    let holds_other_versions = !converts && (is_new("served") || is_new("storage"));
    has_objects && (holds_other_versions || stored["name"] == version["name"])
}

/// Whether the `new` schema of a field gives it a type that some values of its `stored` type do not have.
pub(super) fn has_other_type(stored: &Value, new: &Value) -> bool {
    let is_wider = stored["type"] == "integer" && new["type"] == "number";
    let differs =
        stored["type"].is_string() && new["type"].is_string() && stored["type"] != new["type"];
    let is_only_scalar =
        new[INT_OR_STRING] == true && (stored["type"] == "object" || stored["type"] == "array");
    (differs && !is_wider) || is_only_scalar
}

/// Fails if rewriting the parents in the storage version would drop what their stored versions hold.
pub fn refuse_lossy_rewrite(live: &Value) -> Result<()> {
    let all = || items(&live["spec"]["versions"]);
    let Some(storage) = all().find(|it| it["storage"] == true) else {
        return Ok(());
    };
    let is_stored = |version: &&Value| {
        items(&live["status"]["storedVersions"]).any(|name| *name == version["name"])
    };
    let mut lost = Vec::new();
    for stored in all().filter(is_stored) {
        let [from, to] = [stored, storage].map(|it| &it["schema"]["openAPIV3Schema"]);
        collect_lost(from, to, "", &mut lost);
    }
    if !lost.is_empty() && !versions::has_webhook(live) {
        bail!(
            "the parents are not rewritten, since the CRD has no converter and its storage version cannot hold {}",
            text::some_of(lost)
        );
    }
    Ok(())
}

/// The path of each field of the `wanted` schema that the `live` schema would drop.
pub fn missing_fields(wanted: &Value, live: &Value) -> Vec<String> {
    let mut missing = Vec::new();
    collect_missing(wanted, live, "", &mut missing);
    missing
}

fn collect_missing(wanted: &Value, live: &Value, path: &str, missing: &mut Vec<String>) {
    let is_open = live[OPEN] == true || live["additionalProperties"].is_object();
    for (name, wanted) in wanted["properties"].as_object().into_iter().flatten() {
        match live["properties"].get(name) {
            Some(live) => collect_missing(wanted, live, &format!("{path}{name}."), missing),
            None if is_open
                || (path.is_empty() && ["apiVersion", "kind", "metadata"].contains(&&**name)) => {}
            None => missing.push(format!("{path}{name}")),
        }
    }
    for part in ["items", "additionalProperties"] {
        if let Some((wanted, live)) = wanted.get(part).zip(live.get(part)) {
            collect_missing(wanted, live, path, missing);
        }
    }
}

/// Adds to `lost` the path of each value that the schema `stored` allows, and that the schema `new`
/// would prune or gives another type.
fn collect_lost(stored: &Value, new: &Value, path: &str, lost: &mut Vec<String>) {
    let path_of = |name: &str| {
        if path.is_empty() {
            name.to_owned()
        } else {
            format!("{path}.{name}")
        }
    };

    if has_other_type(stored, new) {
        let stored_type = stored["type"].as_str().unwrap_or_default();
        lost.push(format!("{path} as {stored_type}"));
        return;
    }

    let is_open = new[OPEN] == true;
    let new_map_values = new
        .get("additionalProperties")
        .filter(|schema| schema.is_object());
    for (name, field) in stored["properties"].as_object().into_iter().flatten() {
        if path.is_empty() && ["apiVersion", "kind", "metadata"].contains(&name.as_str()) {
            continue;
        }
        match new["properties"].get(name).or(new_map_values) {
            Some(new) => collect_lost(field, new, &path_of(name), lost),
            None if is_open => {}
            None => lost.push(path_of(name)),
        }
    }

    // In an open schema, a field that is not named can hold anything at any depth.
    let anything = serde_json::json!({OPEN: true});
    if stored[OPEN] == true {
        for (name, new) in new["properties"].as_object().into_iter().flatten() {
            if stored["properties"].get(name).is_none() && path_of(name) != "metadata" {
                collect_lost(&anything, new, &path_of(name), lost);
            }
        }
    }

    // Check the fields that `stored` allows without naming them, which are reported as `*`.
    match (stored.get("additionalProperties"), new_map_values) {
        (Some(values), Some(new)) => collect_lost(values, new, &path_of("*"), lost),
        (Some(values), None) if *values == new["additionalProperties"] => {}
        (Some(_), None) if !is_open => lost.push(path_of("*")),
        _ if stored[OPEN] == true && !is_open && (new["type"] == "object" || path.is_empty()) => {
            lost.push(path_of("*"))
        }
        _ => {}
    }

    let stored_items = stored
        .get("items")
        .or((stored[OPEN] == true).then_some(&anything));
    if let Some(stored) = stored_items
        && let Some(new) = new.get("items")
    {
        collect_lost(stored, new, &format!("{path}[]"), lost);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_map_of_any_values_loses_nothing_to_itself_but_all_to_a_closed_object() {
        let map = json!({"type": "object", "additionalProperties": true});
        let mut lost = Vec::new();
        collect_lost(&map, &map, "spec", &mut lost);
        assert!(lost.is_empty(), "{lost:?}");
        collect_lost(&map, &json!({"type": "object"}), "spec", &mut lost);
        assert_eq!(lost, ["spec.*"]);
    }

    #[test]
    fn parents_are_not_rewritten_into_a_version_that_lacks_their_fields_without_a_converter() {
        let version = |name: &str, field: &str| {
            let schema = json!({"type": "object", "properties": {field: {"type": "string"}}});
            json!({"name": name, "storage": name == "v2", "schema": {"openAPIV3Schema": schema}})
        };
        let mut live = json!({
            "spec": {"versions": [version("v1", "old"), version("v2", "new")]},
            "status": {"storedVersions": ["v1", "v2"]},
        });
        let error = refuse_lossy_rewrite(&live).unwrap_err().to_string();
        assert!(error.ends_with("cannot hold old"), "{error}");
        versions::set_webhook(&mut live, json!({}));
        refuse_lossy_rewrite(&live).unwrap();
    }

    #[test]
    fn every_way_of_having_no_place_for_a_value_is_named() {
        let object = |fields: Value| json!({"type": "object", "properties": fields});
        let text = json!({"type": "string"});
        let stored = object(json!({
            "free": {"type": "object", OPEN: true},
            "gone": text,
            "list": {"type": "array", "items": object(json!({"a": text}))},
            "map": {"type": "object", "additionalProperties": text},
            "opened": object(json!({"a": text})),
            "partly": {"type": "object", OPEN: true},
            "retyped": object(json!({"a": text})),
            "widened": {"type": "integer"},
        }));
        let new = object(json!({
            "free": object(json!({})),
            "list": {"type": "array", "items": object(json!({}))},
            "map": object(json!({"a": text})),
            "opened": {"type": "object", OPEN: true},
            "partly": {"type": "object", OPEN: true, "properties": {"image": object(json!({"tag": text}))}},
            "retyped": text,
            "widened": {"type": "number"},
        }));
        let mut lost = Vec::new();
        collect_lost(&stored, &new, "spec", &mut lost);
        assert_eq!(
            lost,
            [
                "spec.free.*",
                "spec.gone",
                "spec.list[].a",
                "spec.map.*",
                "spec.partly.image.*",
                "spec.retyped as object"
            ]
        );
    }
}
