//! Finds the stored values that a change of a CRD would lose.
//!
//! Without a conversion webhook, the API server prunes from an object whatever the version that it is read
//! or stored in has no place for.

use anyhow::{Result, bail};
use oarlock_core::model::fields::items;
use serde_json::Value;

const OPEN: &str = "x-kubernetes-preserve-unknown-fields";
const MOST_NAMED: usize = 20;

/// `crd` is as it is to be applied, and `live` is the one in the cluster, or null.
pub fn refuse_loss(crd: &Value, live: &Value) -> Result<()> {
    let is_stored = |version: &&Value| {
        version["storage"] == true
            || items(&live["status"]["storedVersions"]).any(|name| *name == version["name"])
    };
    let converts = live["spec"]["conversion"]["strategy"] == "Webhook";
    for version in items(&crd["spec"]["versions"]) {
        let before = items(&live["spec"]["versions"]).find(|live| live["name"] == version["name"]);
        let is_new =
            |role: &str| version[role] == true && before.is_none_or(|before| before[role] != true);
        let takes_others = !converts && (is_new("served") || is_new("storage"));
        for stored in items(&live["spec"]["versions"]).filter(is_stored) {
            if !takes_others && stored["name"] != version["name"] {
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
                     parents stored as {} may have; keep those fields with their types",
                    version["name"].as_str().unwrap_or_default(),
                    lost.join(", "),
                    stored["name"].as_str().unwrap_or_default(),
                );
            }
        }
    }
    Ok(())
}

/// Adds the paths of the values that fit `stored`, and that `new` would prune or has another type for.
fn collect_lost(stored: &Value, new: &Value, path: &str, lost: &mut Vec<String>) {
    let below = |name: &str| {
        if path.is_empty() {
            name.to_owned()
        } else {
            format!("{path}.{name}")
        }
    };
    let is_wider = stored["type"] == "integer" && new["type"] == "number";
    let has_other_type =
        stored["type"].is_string() && new["type"].is_string() && stored["type"] != new["type"];
    let is_only_scalar = new["x-kubernetes-int-or-string"] == true
        && (stored["type"] == "object" || stored["type"] == "array");
    if (has_other_type && !is_wider) || is_only_scalar {
        return lost.push(format!(
            "{path} as {}",
            stored["type"].as_str().unwrap_or_default()
        ));
    }
    let is_open = new[OPEN] == true;
    let any_field = new
        .get("additionalProperties")
        .filter(|schema| schema.is_object());
    for (name, field) in stored["properties"].as_object().into_iter().flatten() {
        match new["properties"].get(name).or(any_field) {
            _ if path.is_empty() && ["apiVersion", "kind", "metadata"].contains(&name.as_str()) => {
            }
            Some(new) => collect_lost(field, new, &below(name), lost),
            None if is_open => {}
            None => lost.push(below(name)),
        }
    }
    // Below an open schema, a field that it does not name can hold anything at any depth.
    let anything = serde_json::json!({OPEN: true});
    if stored[OPEN] == true {
        let named_now = new["properties"].as_object().into_iter().flatten();
        for (name, new) in named_now.filter(|(name, _)| {
            stored["properties"].get(name).is_none() && below(name) != "metadata"
        }) {
            collect_lost(&anything, new, &below(name), lost);
        }
    }
    match (stored.get("additionalProperties"), any_field) {
        (Some(values), Some(new)) => collect_lost(values, new, &below("*"), lost),
        (Some(_), None) if !is_open => lost.push(below("*")),
        _ if stored[OPEN] == true && !is_open && (new["type"] == "object" || path.is_empty()) => {
            lost.push(below("*"))
        }
        _ => {}
    }
    if let Some((stored, new)) = stored
        .get("items")
        .or((stored[OPEN] == true).then_some(&anything))
        .zip(new.get("items"))
    {
        collect_lost(stored, new, &format!("{path}[]"), lost);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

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
