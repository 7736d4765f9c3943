//! Parses and cleans the manifest of one child, and adds the host's marks to it.
//!
//! An error here is the end of a sentence, such as "has no kind". The caller puts the name of the
//! object in front of it.

use base64::prelude::*;
use serde_json::{Map, Value, json};

use crate::{
    api::GROUP,
    model::{GroupKind, Object, ObjectKey, ObjectRef, marks, marks::Marks, nulls},
};

/// The top-level fields that are not a child's body.
pub const NOT_BODY: [&str; 4] = ["apiVersion", "kind", "metadata", "status"];
/// The deepest nesting that a manifest may have. It leaves room, within what JSON parsers accept,
/// for the managedFields that mirror the manifest.
const MAX_DEPTH: usize = 64;

/// Parses a JSON object and drops what the API server would: nulls, and the `.0` of whole numbers.
pub fn parse_object(json: &str) -> Result<Value, String> {
    let mut value = parse(json)?;
    nulls::remove_all(&mut value);
    Ok(value)
}

/// Like [`parse_object`], except that nulls within a custom resource's body stay. Its schema may
/// preserve them, as for the values of a Helm chart, where a null unsets a default.
pub fn parse_manifest(json: &str) -> Result<Value, String> {
    let mut manifest = parse(json)?;
    if GroupKind::new(manifest["apiVersion"].as_str().unwrap_or_default(), "").is_built_in() {
        nulls::remove_all(&mut manifest);
    } else if let Some(fields) = manifest.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
        if let Some(metadata) = fields.get_mut("metadata") {
            nulls::remove_all(metadata);
        }
    }
    Ok(manifest)
}

fn too_deep() -> String {
    format!("is nested more than {MAX_DEPTH} levels deep, the recursion limit for an object")
}

/// Parses a JSON object, and keeps its nulls.
pub(super) fn parse(json: &str) -> Result<Value, String> {
    let mut value: Value = serde_json::from_str(json).map_err(|error| {
        // Parsing into `IgnoredAny` checks the syntax without a limit on depth. If that succeeds,
        // the JSON is valid and was probably refused for its depth.
        match serde_json::from_str::<serde::de::IgnoredAny>(json) {
            Ok(_) if json.matches(['[', '{']).count() > MAX_DEPTH => too_deep(),
            _ => format!("is not JSON: {error}"),
        }
    })?;
    if !value.is_object() {
        return Err("is not a JSON object".into());
    }
    normalise(&mut value, 0)?;
    Ok(value)
}

/// Turns whole floats into integers, and enforces [`MAX_DEPTH`].
fn normalise(value: &mut Value, depth: usize) -> Result<(), String> {
    if depth > MAX_DEPTH {
        return Err(too_deep());
    }
    match value {
        Value::Object(map) => map
            .values_mut()
            .try_for_each(|value| normalise(value, depth + 1)),
        Value::Array(items) => items
            .iter_mut()
            .try_for_each(|item| normalise(item, depth + 1)),
        Value::Number(number) => {
            let whole = number
                .as_f64()
                .filter(|n| number.is_f64() && n.fract() == 0.0 && n.abs() < 1e15);
            if let Some(whole) = whole {
                *number = (whole as i64).into();
            }
            Ok(())
        }
        _ => Ok(()),
    }
}

/// Reads the apiVersion, kind, namespace and name of a manifest.
pub fn reference(manifest: &Value) -> Result<ObjectRef, String> {
    let text = |value: &Value| {
        value
            .as_str()
            .filter(|text| !text.is_empty())
            .map(str::to_owned)
    };
    let metadata = &manifest["metadata"];
    let kind = text(&manifest["kind"]).ok_or("has no kind")?;
    let api_version =
        text(&manifest["apiVersion"]).ok_or_else(|| format!("is a {kind} with no apiVersion"))?;
    let name = text(&metadata["name"]).ok_or_else(|| match metadata.get("generateName") {
        Some(_) => {
            format!("is a {kind} with generateName; names must be stable, so set metadata.name")
        }
        None => format!("is a {kind} with no metadata.name"),
    })?;
    if metadata
        .get("namespace")
        .is_some_and(|namespace| !namespace.is_string())
    {
        return Err(format!(
            "is a {kind} whose metadata.namespace is not a string"
        ));
    }
    Ok(ObjectRef {
        api_version,
        kind,
        namespace: text(&metadata["namespace"]),
        name,
    })
}

/// Drops the status and all metadata but the name, namespace, labels, annotations and finalizers. A
/// Secret's `stringData` is moved into its `data`.
pub fn clean(manifest: &mut Value, key: &ObjectKey) -> Result<(), String> {
    let mut metadata = json!({"name": *key.name});
    if !key.namespace.is_empty() {
        metadata["namespace"] = json!(*key.namespace);
    }
    for part in ["labels", "annotations"] {
        let Some(mut value) = manifest["metadata"].get_mut(part).map(Value::take) else {
            continue;
        };
        let entries = value
            .as_object_mut()
            .ok_or_else(|| format!("has metadata.{part} that is not a map"))?;
        // A plugin may copy all of its parent's annotations to a child. Oarlock's annotations for parents are dropped
        // here, since `forbidden` would otherwise reject the answer.
        entries.retain(|key, _| !marks::is_only_for_parents(key));
        if let Some((name, _)) = entries.iter().find(|(_, value)| !value.is_string()) {
            return Err(format!(
                "has metadata.{part}[{name:?}] that is not a string"
            ));
        }
        if !entries.is_empty() {
            metadata[part] = value;
        }
    }

    if let Some(finalizers) = manifest["metadata"].get_mut("finalizers").map(Value::take) {
        let names = finalizers
            .as_array()
            .filter(|names| names.iter().all(Value::is_string))
            .ok_or("has metadata.finalizers that is not a list of strings")?;
        if !names.is_empty() {
            metadata["finalizers"] = finalizers;
        }
    }
    manifest["metadata"] = metadata;

    let Some(fields) = manifest.as_object_mut() else {
        return Ok(());
    };
    fields.remove("status");
    if key.kind.is_secret() {
        fold_string_data(fields)?;
        check_secret_data(fields)?;
    }
    Ok(())
}

/// Checks that a Secret's `data` is a map of strings. The API server checks that too, but its error would quote the
/// secret values.
fn check_secret_data(secret: &Map<String, Value>) -> Result<(), String> {
    let Some(data) = secret.get("data") else {
        return Ok(());
    };
    let data = data.as_object().ok_or("has data that is not a map")?;
    match data.iter().find(|(_, value)| !value.is_string()) {
        Some((name, _)) => Err(format!("has data[{name:?}] that is not a string")),
        None => Ok(()),
    }
}

/// Moves a Secret's `stringData` into its `data`. `stringData` is write-only, so applying it would
/// hide drift and leave dropped keys behind.
pub fn fold_string_data(secret: &mut Map<String, Value>) -> Result<(), String> {
    let Some(plain) = secret.remove("stringData") else {
        return Ok(());
    };
    let data = secret.entry("data").or_insert_with(|| json!({}));
    let data = data.as_object_mut().ok_or("has data that is not a map")?;
    let plain = plain
        .as_object()
        .ok_or("has stringData that is not a map")?;
    for (name, value) in plain {
        let text = value
            .as_str()
            .ok_or_else(|| format!("has stringData[{name:?}] that is not a string"))?;
        data.insert(name.clone(), BASE64_STANDARD.encode(text).into());
    }
    Ok(())
}

/// Says why no grant can allow this manifest, or returns `None` if one can.
pub fn forbidden(manifest: &Value, kind: &GroupKind) -> Option<String> {
    let metadata = &manifest["metadata"];
    let keys = |part: &str| {
        metadata[part]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, _)| key.as_str())
    };
    let finalizers = metadata["finalizers"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str);
    let mut names = keys("labels").chain(keys("annotations")).chain(finalizers);
    if let Some(key) = names.find(|name| marks::is_reserved(name)) {
        return Some(format!("sets {key}, and {GROUP} keys are the host's"));
    }
    forbidden_kind(manifest, kind)
}

/// Says why an object of this kind may never be written or adopted, or returns `None` if it may.
pub fn forbidden_kind(manifest: &Value, kind: &GroupKind) -> Option<String> {
    if *kind.group == *GROUP || (kind.is_crd() && manifest["spec"]["group"] == GROUP) {
        return Some(format!(
            "is one of Oarlock's own, and {GROUP} kinds are never granted"
        ));
    }
    if kind.is_secret() && manifest["type"] == "kubernetes.io/service-account-token" {
        return Some("is a service account token, which is never granted".into());
    }
    None
}

pub fn owner_reference(parent: &Object) -> Value {
    json!({
        "apiVersion": *parent.api_version,
        "kind": *parent.key.kind.kind,
        "name": *parent.key.name,
        "uid": *parent.uid,
        "controller": true,
        "blockOwnerDeletion": true,
    })
}

/// Adds the controller label, the marks and, if there is an `owner`, the ownerReference.
pub fn mark(
    manifest: &mut Value,
    key: &ObjectKey,
    controller: &str,
    marks: &Marks,
    owner: Option<&Object>,
) {
    let metadata = &mut manifest["metadata"];
    metadata["labels"][marks::CONTROLLER] = controller.into();
    for (name, value) in marks
        .annotations(key)
        .into_iter()
        .filter(|(_, value)| !value.is_null())
    {
        metadata["annotations"][name] = value;
    }
    if let Some(owner) = owner {
        metadata["ownerReferences"] = json!([owner_reference(owner)]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_server_sets_is_dropped_and_string_data_is_encoded() {
        let json = json!({"kind": "Secret", "apiVersion": "v1", "status": {}, "type": null, "stringData": {"a": "b"},
            "metadata": {"name": "s", "uid": "u", "ownerReferences": [{}], "labels": {}, "annotations": {"k": "v"}}});
        let mut manifest = parse_object(&json.to_string()).unwrap();
        clean(
            &mut manifest,
            &ObjectKey::new(GroupKind::new("v1", "Secret"), "shop", "s"),
        )
        .unwrap();
        let metadata = json!({"name": "s", "namespace": "shop", "annotations": {"k": "v"}});
        assert_eq!(
            manifest,
            json!({"kind": "Secret", "apiVersion": "v1", "data": {"a": "Yg=="}, "metadata": metadata})
        );
    }

    #[test]
    fn a_parents_pin_and_pause_are_not_copied_to_its_child() {
        let annotations = json!({marks::PIN: "0123456789ab", marks::PAUSED: "false", "k": "v"});
        let mut manifest = json!({"metadata": {"annotations": annotations}});
        let key = ObjectKey::new(GroupKind::new("v1", "ConfigMap"), "shop", "a");
        clean(&mut manifest, &key).unwrap();
        assert_eq!(manifest["metadata"]["annotations"], json!({"k": "v"}));
    }

    #[test]
    fn deep_nesting_is_refused() {
        let nested = |depth: usize| format!("{}1{}", r#"{"a":"#.repeat(depth), "}".repeat(depth));
        assert!(parse_object(&nested(MAX_DEPTH)).is_ok());
        assert!(
            parse_object(&nested(MAX_DEPTH + 1))
                .unwrap_err()
                .contains("levels deep")
        );
        assert_eq!(parse_object(&nested(100_000)), Err(too_deep()));
    }
}
