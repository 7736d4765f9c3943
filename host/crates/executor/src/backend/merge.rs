//! Server-side apply without a server or a schema, for the backends that keep objects in memory.
//!
//! The field set that a real apply has left on an object says which of its lists are merged by key, and which of its
//! maps are atomic. That stands in for the schema.

use oarlock_core::model::fields::{self, items};
use serde_json::{Map, Value, json};

/// The fields of the metadata that an apply can change, besides the ownerReferences.
const APPLIED_METADATA: [&str; 3] = ["labels", "annotations", "finalizers"];

/// Returns the object with the manifest applied by `manager`. What the API server and others have added stays.
pub(super) fn apply(mut object: Value, manifest: &Value, manager: &str) -> Value {
    let entry = fields::applied_entry(&object, manager);
    let owned = entry.map(|it| it["fieldsV1"].clone()).unwrap_or_default();
    let mut metadata = object["metadata"].take();
    let status = object.get_mut("status").map(Value::take);

    // Nothing tells the manager's fields from those of others in an object that has no field set, as one from a file.
    if owned.is_null() {
        object = json!({});
    }
    let is_body = |name: &str| name != "metadata" && name != "status";
    merge_fields(&mut object, &owned, manifest, is_body);
    let wanted = &manifest["metadata"];
    merge_fields(&mut metadata, &owned["f:metadata"], wanted, |name| {
        APPLIED_METADATA.contains(&name)
    });
    for name in ["name", "namespace", "resourceVersion", "ownerReferences"] {
        if let Some(value) = wanted.get(name) {
            metadata[name] = value.clone();
        }
    }
    metadata["managedFields"] =
        json!([entry_of(manager, &manifest["apiVersion"], set_of(manifest))]);

    object["metadata"] = metadata;
    if let Some(status) = status {
        object["status"] = status;
    }
    object
}

/// The entry of managedFields which says that `manager` has applied these fields.
pub(super) fn entry_of(manager: &str, api_version: &Value, set: Value) -> Value {
    let mut entry = json!({"manager": manager, "operation": "Apply", "apiVersion": api_version});
    entry["fieldsV1"] = set;
    entry
}

/// The field set of a manifest. Every list in it is a leaf, since the keys of a list are not known.
fn set_of(value: &Value) -> Value {
    let fields = value.as_object().into_iter().flatten();
    let members = fields.map(|(name, value)| (format!("f:{name}"), set_of(value)));
    Value::Object(members.collect())
}

/// Merges the fields of `wanted` that `is_applied` names into `live`, and removes those that are only in `owned`.
fn merge_fields(
    live: &mut Value,
    owned: &Value,
    wanted: &Value,
    is_applied: impl Fn(&str) -> bool,
) {
    if !live.is_object() {
        *live = Map::new().into();
    }
    let dropped = fields::named_fields(owned);
    let dropped = dropped.filter(|(name, _)| is_applied(name) && wanted[name].is_null());
    let dropped = dropped.map(|(name, set)| (format!("f:{name}"), set.clone()));
    fields::prune(live, &Value::Object(dropped.collect()), &Value::Null);

    for (name, wanted) in wanted.as_object().into_iter().flatten() {
        if is_applied(name) && !wanted.is_null() {
            merge(&mut live[name], &owned[format!("f:{name}")], wanted);
        }
    }
}

fn merge(live: &mut Value, owned: &Value, wanted: &Value) {
    let is_owned_whole = !owned.is_null() && fields::is_leaf(owned);
    match wanted {
        Value::Object(map) if map.is_empty() || !is_owned_whole => {
            merge_fields(live, owned, wanted, |_| true)
        }
        Value::Array(wanted) if !fields::is_leaf(owned) => merge_items(live, owned, wanted),
        _ => *live = wanted.clone(),
    }
}

/// Merges a list whose items have keys. The items of others come last.
fn merge_items(live: &mut Value, owned: &Value, wanted: &[Value]) {
    let mut merged = wanted.to_vec();
    let mut theirs: Vec<_> = items(live).collect();
    for (id, owned) in fields::list_items(owned) {
        theirs.retain(|item| !id.is_of(item));
        if let Some(index) = id.position_in(wanted.iter())
            && wanted[index].is_object()
        {
            merged[index] = id.find(live).clone();
            merge_fields(&mut merged[index], owned, &wanted[index], |_| true);
        }
    }
    theirs.retain(|item| !wanted.iter().any(|it| fields::holds(item, it)));
    merged.extend(theirs.into_iter().cloned());
    *live = merged.into();
}

#[cfg(test)]
mod tests {
    use super::*;

    fn service(spec: Value) -> Value {
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": spec})
    }

    #[test]
    fn an_apply_removes_its_own_dropped_fields_and_keeps_what_others_have_set() {
        let mut live = service(json!({
            "clusterIP": "10.0.0.7",
            "selector": {"app": "web", "tier": "front"},
            "externalName": "old",
            "ports": [
                {"port": 80, "protocol": "TCP", "nodePort": 30080, "name": "old"},
                {"port": 81, "protocol": "TCP"},
                {"port": 9090, "protocol": "TCP"},
            ],
        }));
        live["metadata"]["labels"] = json!({"ours": "1", "theirs": "1"});
        let owned = json!({
            "f:metadata": {"f:labels": {"f:ours": {}}},
            "f:spec": {
                "f:selector": {},
                "f:externalName": {},
                "f:ports": {
                    r#"k:{"port":80,"protocol":"TCP"}"#: {".": {}, "f:port": {}, "f:name": {}},
                    r#"k:{"port":81,"protocol":"TCP"}"#: {".": {}, "f:port": {}},
                },
            },
        });
        live["metadata"]["managedFields"] = json!([entry_of("us", &"v1".into(), owned)]);

        let wanted = json!({"selector": {"app": "web"}, "ports": [{"port": 80}, {"port": 82}]});
        let applied = apply(live, &service(wanted), "us");
        let ports = json!([
            {"port": 80, "protocol": "TCP", "nodePort": 30080},
            {"port": 82},
            {"port": 9090, "protocol": "TCP"},
        ]);
        assert_eq!(
            applied["spec"],
            json!({"clusterIP": "10.0.0.7", "selector": {"app": "web"}, "ports": ports})
        );
        assert_eq!(applied["metadata"]["labels"], json!({"theirs": "1"}));

        let again = apply(applied, &service(json!({"ports": [{"port": 82}]})), "us");
        assert_eq!(
            again["spec"],
            json!({"clusterIP": "10.0.0.7", "ports": [{"port": 82}]})
        );
    }
}
