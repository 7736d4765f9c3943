//! Merges a plugin's child CRD into the live one. Each function returns the live CRD with its changes.

use anyhow::{Result, ensure};
use oarlock_core::{
    api::schema_of,
    model::{fields::items, marks},
};
use serde_json::Value;

use super::order::{is_oarlock, managers_of};
use crate::crd::{
    INT_OR_STRING, OPEN, extended, keep_fields,
    loss::{has_other_type, holds_objects_of},
    merged,
    retype::{edit_fields, untype, untype_retyped},
    versions,
};

pub(super) fn check_same_kind(own: &Value, live: &Value) -> Result<()> {
    for field in ["/spec/group", "/spec/names/kind", "/spec/scope"] {
        let [new, old] = [own, live].map(|it| it.pointer(field).unwrap_or(&Value::Null));
        ensure!(
            new == old,
            "its {} is {old} and would become {new}, which cannot change",
            field[1..].replace('/', ".")
        );
    }
    Ok(())
}

/// Whether a revision with the CRD `own` knows the storage version of `crd`, or has no need to.
pub(super) fn can_convert(own: &Value, crd: &Value) -> bool {
    !versions::has_webhook(crd)
        || versions::storage(crd).is_some_and(|it| versions::all(own).contains(&it))
}

/// Fails if the conversion webhook of an earlier revision, whose CRD is `own`, could not read the stored objects.
pub(super) fn check_convertible(own: &Value, live: &Value) -> Result<()> {
    ensure!(
        can_convert(own, live),
        "its objects are stored as {}, which this revision's conversion webhook may not know",
        versions::storage(live).unwrap_or_default()
    );
    Ok(())
}

pub(super) fn keep_storage_version(crd: &mut Value, live: &Value) {
    let stored = items(&live["spec"]["versions"]).find(|it| it["storage"] == true);
    for version in crd["spec"]["versions"].as_array_mut().into_iter().flatten() {
        version["storage"] = stored
            .is_some_and(|it| it["name"] == version["name"])
            .into();
    }
}

/// Returns both CRDs, changed so that [`merged`] finds no loss: `own` has room for whatever may be stored, and a field
/// whose type changes is untyped in both.
fn made_lossless(own: &Value, live: &Value) -> Result<[Value; 2]> {
    let converts = versions::has_webhook(live);
    let served = versions::served(live);
    let changes_versions = versions::storage(own) != versions::storage(live)
        || versions::served(own).iter().any(|it| !served.contains(it));
    // That webhook would be sent everyone's objects, and nothing may answer there until the rollout is complete.
    ensure!(
        converts || !versions::has_webhook(own) || !changes_versions,
        "its new version needs a conversion webhook, and the host sets none; add spec.conversion to the CRD yourself"
    );

    let [mut new_own, mut new_live] = [own.clone(), live.clone()];
    for version in items(&own["spec"]["versions"]) {
        for stored in items(&live["spec"]["versions"]) {
            let is_same = version["name"] == stored["name"];
            if !is_same && !holds_objects_of(version, stored, live, converts) {
                continue;
            }
            let [wanted, held] = [version, stored].map(|it| &it["schema"]["openAPIV3Schema"]);
            for (name, schema) in versions::schemas_mut(&mut new_own) {
                if version["name"] == name {
                    edit_fields(schema, held, &keep_type);
                    keep_fields(schema, held, true);
                }
            }
            for (name, schema) in versions::schemas_mut(&mut new_live) {
                if stored["name"] == name {
                    untype_retyped(schema, wanted);
                    // Whatever is written through the other version is stored in this one as it is.
                    if !is_same && stored["storage"] == true {
                        keep_fields(schema, wanted, true);
                    }
                }
            }
        }
    }
    Ok([new_own, new_live])
}

/// Untypes the `own` field unless its type takes every value that the type of the `live` field does.
fn keep_type(own: &mut Value, live: &Value) {
    let takes_more = match live["type"].is_null() {
        true if live[INT_OR_STRING] == true => own["type"].is_string(),
        true => live[OPEN] == true && (own["type"].is_string() || own[INT_OR_STRING] == true),
        false => has_other_type(live, own),
    };
    if takes_more {
        untype(own);
    }
}

/// The CRD that accepts and keeps whatever either of them does.
pub(super) fn widened(own: &Value, live: &Value) -> Result<Value> {
    let [own, untyped] = made_lossless(own, live)?;
    let mut crd = extended(&own, &untyped, false)?;
    for (name, schema) in versions::schemas_mut(&mut crd) {
        add_harmless_defaults(schema, schema_of(&own, &name), schema_of(live, &name));
    }
    Ok(crd)
}

/// Gives `schema` the defaults of the fields that the `live` schema lacks or requires. They change no value that the
/// current revision reads, and the new revision may rely on them from its first step.
fn add_harmless_defaults(schema: &mut Value, own: &Value, live: &Value) {
    if !live.is_object() {
        return;
    }
    let fields = schema.get_mut("properties").and_then(Value::as_object_mut);
    for (name, field) in fields.into_iter().flatten() {
        let [own_field, live_field] = [own, live].map(|it| &it["properties"][name]);
        let is_required = items(&live["required"]).any(|it| it == name);
        if (live_field.is_null() || is_required)
            && let Some((default, keywords)) = own_field.get("default").zip(field.as_object_mut())
        {
            keywords.entry("default").or_insert(default.clone());
        }
        add_harmless_defaults(field, own_field, live_field);
    }
    for keyword in ["items", "additionalProperties"] {
        if let Some(nested) = schema.get_mut(keyword) {
            add_harmless_defaults(nested, &own[keyword], &live[keyword]);
        }
    }
}

/// The plugin's CRD, with the fields and versions that it has dropped, and with what others have added to the live one.
pub(super) fn replaced(own: &Value, live: &Value) -> Result<Value> {
    let [own, mut crd] = made_lossless(own, live)?;
    crd["spec"]["versions"] = merged(&own, &crd, false)?["spec"]["versions"].take();

    for list in ["shortNames", "categories"] {
        let mut names: Vec<_> = items(&live["spec"]["names"][list]).cloned().collect();
        for name in items(&own["spec"]["names"][list]) {
            if !names.contains(name) {
                names.push(name.clone());
                crd["spec"]["names"][list] = names.clone().into();
            }
        }
    }
    // Whoever has installed the CRD still owns its group, which never changes.
    let installers = managers_of(live, "/f:spec/f:group");
    for map in ["labels", "annotations"] {
        for (key, value) in own["metadata"][map].as_object().into_iter().flatten() {
            let member = key.replace('~', "~0").replace('/', "~1");
            let managers = managers_of(live, &format!("/f:metadata/f:{map}/f:{member}"));
            let may_change = |it: &&str| is_oarlock(it) || installers.contains(it);
            if managers.iter().all(may_change) && !marks::is_reserved(key) && value.is_string() {
                crd["metadata"][map][key] = value.clone();
            }
        }
    }
    Ok(crd)
}

/// The CRD with the fields and the enums' values of `own` that it lacks, so that it prunes nothing that the plugin writes.
pub(super) fn with_missing_fields(own: &Value, live: &Value) -> Value {
    let mut crd = live.clone();
    let [own_storage, storage] = [own, live].map(|it| versions::storage(it).unwrap_or_default());
    for (name, schema) in versions::schemas_mut(&mut crd) {
        // Without a converter, the storage version holds what is written through any version.
        let holds_all = !versions::has_webhook(live) && storage.rsplit('/').next() == Some(&name);
        for version in [&name].into_iter().chain(holds_all.then_some(&own_storage)) {
            let own = schema_of(own, version);
            add_missing(schema, own);
            edit_fields(schema, own, &add_missing);
        }
    }
    crd
}

fn add_missing(live: &mut Value, own: &Value) {
    if live["type"] != own["type"] {
        return;
    }
    if let Some(Value::Array(allowed)) = live.get_mut("enum") {
        for value in items(&own["enum"]) {
            if !allowed.contains(value) {
                allowed.push(value.clone());
            }
        }
    }
    if live[OPEN] == true || !live["additionalProperties"].is_null() {
        return;
    }
    for (name, field) in own["properties"].as_object().into_iter().flatten() {
        if live["properties"].get(name).is_none() {
            let mut added = field.clone();
            if let Some(keywords) = added.as_object_mut() {
                keywords.remove("default");
            }
            live["properties"][name] = added;
        }
    }
}
