//! A plugin's CRD, and how it is merged with the live one so that no stored value is lost.

pub mod child;
mod extend;
mod loss;
pub mod names;
mod retype;
mod schema;
pub mod versions;

use anyhow::{Context, Result, bail, ensure};
pub use extend::extended;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinitionSpec;
pub use loss::{missing_fields, refuse_lossy_rewrite};
use oarlock_core::{
    api::{Description, GROUP},
    model::fields::items,
};
pub use retype::{refuse_retyped_values, with_both_types, with_room_for};
pub use schema::{Schema, Violation, apply_defaults, prune};
use serde::Deserialize;
use serde_json::{Value, json};

/// A schema with this keyword is called *open* here: the API server keeps fields that it does not name.
const OPEN: &str = "x-kubernetes-preserve-unknown-fields";
const INT_OR_STRING: &str = "x-kubernetes-int-or-string";

/// Returns the CRD that a plugin brings, if any. `load` applies it with the user's own rights, so
/// it is refused unless it defines the plugin's parent kind, and only its spec is used.
pub fn of_parent(description: &Description) -> Result<Option<Value>> {
    let Some(crd) = &description.crd else {
        return Ok(None);
    };
    let parent = description.required_parent()?.group_kind();
    let spec = &crd["spec"];
    let typed: CustomResourceDefinitionSpec =
        serde_path_to_error::deserialize(spec).context("the plugin's crd is malformed")?;
    let name = format!("{}.{}", typed.names.plural, typed.group);
    if typed.group != *parent.group || typed.names.kind != *parent.kind || typed.group == GROUP {
        bail!("the plugin's crd does not define its parent, {parent}");
    }
    ensure!(
        spec["conversion"]["webhook"].is_null(),
        "the plugin's crd has a conversion webhook; install it yourself, and leave it out of the plugin"
    );
    Ok(Some(json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": name},
        "spec": spec,
    })))
}

/// Returns `crd` with the versions and fields of the `live` CRD added. `live` is null if there is
/// none. The revision that still serves may need those fields, and the API server would otherwise
/// prune their values. Fails if values would be lost even so.
pub fn merged(crd: &Value, live: &Value, has_converter: bool) -> Result<Value> {
    let converts = has_converter || versions::has_webhook(live);
    let mut crd = crd.clone();
    keep_versions(
        &mut crd["spec"]["versions"],
        &live["spec"]["versions"],
        converts,
    );
    loss::refuse_loss(&crd, live, converts)?;
    Ok(crd)
}

/// Whether two CRDs have the same spec. Their JSON may still differ, since a plugin may write a limit
/// as `1.0` where the API server writes `1`.
pub fn has_same_spec(a: &Value, b: &Value) -> bool {
    let typed = |crd: &Value| CustomResourceDefinitionSpec::deserialize(&crd["spec"]).ok();
    typed(a).is_some_and(|spec| Some(spec) == typed(b))
}

/// Whether `new` changes or removes a default that `live` has. A parent that has not been written
/// since that default was added would then read differently.
pub fn changes_a_default(live: &Value, new: &Value) -> bool {
    if live
        .get("default")
        .is_some_and(|default| *default != new["default"])
    {
        return true;
    }
    let mut fields = live["properties"].as_object().into_iter().flatten();
    let is_changed_below = |keyword: &str| {
        live[keyword].is_object() && changes_a_default(&live[keyword], &new[keyword])
    };
    fields.any(|(name, field)| changes_a_default(field, &new["properties"][name]))
        || is_changed_below("items")
        || is_changed_below("additionalProperties")
}

/// Adds to `versions` each `live` version that it lacks, and to the others the fields that they have
/// in `live`. `converts` says whether a webhook will convert between the versions.
fn keep_versions(versions: &mut Value, live: &Value, converts: bool) {
    let Some(versions) = versions.as_array_mut() else {
        return;
    };
    for live in items(live) {
        match versions
            .iter_mut()
            .find(|version| version["name"] == live["name"])
        {
            Some(version) => {
                keep_fields(
                    &mut version["schema"]["openAPIV3Schema"],
                    &live["schema"]["openAPIV3Schema"],
                    true,
                );
                // A version that is served stays served, since clients and ownerReferences may still name it.
                if live["served"] == true {
                    version["served"] = true.into();
                }
            }
            None => {
                let mut older = live.clone();
                older["storage"] = false.into();
                // A write through the older version must not drop what only the new one names.
                if !converts
                    && let Some(storage) =
                        versions.iter().find(|version| version["storage"] == true)
                {
                    keep_fields(
                        &mut older["schema"]["openAPIV3Schema"],
                        &storage["schema"]["openAPIV3Schema"],
                        true,
                    );
                }
                versions.push(older);
            }
        }
    }
}

/// Widens `schema` so that the API server prunes nothing that the `live` schema can hold.
fn keep_fields(schema: &mut Value, live: &Value, is_root: bool) {
    let has = |schema: &Value, keyword: &str| !schema[keyword].is_null();
    // A schema cannot have both `properties` and `additionalProperties`. When one schema is a map
    // and the other is not, only an open schema, which preserves unknown fields, holds both.
    if schema["type"] == "object" {
        if live[OPEN] == true
            || (has(live, "additionalProperties") && !has(schema, "additionalProperties"))
        {
            schema[OPEN] = true.into();
        }
        if has(live, "properties")
            && !has(schema, "properties")
            && !has(schema, "additionalProperties")
        {
            schema["properties"] = json!({});
        }
    }

    // In an open schema, a field that is not named can hold anything at any depth.
    let anything = json!({OPEN: live[OPEN]});
    let live_part = |keyword: &str| live.get(keyword).unwrap_or(&anything);
    // The `metadata` of a resource belongs to the API server, so its schema is not widened below.
    let is_resource = is_root || schema["x-kubernetes-embedded-resource"] == true;
    if let Some(fields) = schema.get_mut("properties").and_then(Value::as_object_mut) {
        for (name, live) in live["properties"].as_object().into_iter().flatten() {
            fields.entry(name).or_insert_with(|| live.clone());
        }
        for (name, field) in fields
            .iter_mut()
            .filter(|(name, _)| !is_resource || *name != "metadata")
        {
            let live_field = live["properties"]
                .get(name)
                .unwrap_or(live_part("additionalProperties"));
            keep_fields(field, live_field, false);
        }
    }
    for keyword in ["items", "additionalProperties"] {
        if let Some(nested) = schema.get_mut(keyword) {
            keep_fields(nested, live_part(keyword), false);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_schema_keeps_room_for_all_that_the_live_one_can_hold() {
        let object = |fields: Value| json!({"type": "object", "properties": fields});
        let open = json!({"type": "object", OPEN: true});
        let text = json!({"type": "string"});
        let live =
            object(json!({"dropped": text, "free": open, "typed": object(json!({"a": text}))}));
        let mut schema =
            object(json!({"free": object(json!({"b": text})), "typed": {"type": "object"}}));
        keep_fields(&mut schema, &live, true);
        let fields = &schema["properties"];
        assert_eq!(
            json!([
                fields["dropped"],
                fields["free"][OPEN],
                fields["typed"]["properties"]["a"]
            ]),
            json!([text, true, text])
        );
    }

    #[test]
    fn what_an_open_schema_held_is_kept_at_every_depth() {
        let object = json!({"type": "object"});
        let list = json!({"type": "array", "items": {"type": "object"}});
        let spec = json!({"type": "object", "properties": {"list": list}});
        let mut schema =
            json!({"type": "object", "properties": {"metadata": object, "spec": spec}});
        keep_fields(&mut schema, &json!({"type": "object", OPEN: true}), true);
        let fields = &schema["properties"];
        let spec = &fields["spec"];
        assert_eq!(
            json!([
                spec[OPEN],
                spec["properties"]["list"]["items"][OPEN],
                fields["metadata"]
            ]),
            json!([true, true, object])
        );
    }
}
