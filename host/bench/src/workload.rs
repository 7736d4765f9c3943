//! The children and the status that every contender must write for a WebApp.

use serde_json::{Value, json};

pub const LABEL: &str = "app.kubernetes.io/name";

/// Returns the WebApp's ConfigMap, Deployment and headless Service.
pub fn children(app: &Value) -> [Value; 3] {
    let (spec, name) = (&app["spec"], &app["metadata"]["name"]);
    let owner = json!({"apiVersion": "examples.oarlock.dev/v1", "kind": "WebApp", "name": name, "uid": app["metadata"]["uid"], "controller": true, "blockOwnerDeletion": true});
    let labels = json!({LABEL: name});
    let metadata = json!({"name": name, "namespace": app["metadata"]["namespace"], "labels": labels, "ownerReferences": [owner]});
    let checksum = spec["settings"]
        .to_string()
        .bytes()
        .fold(0xcbf2_9ce4_8422_2325, |hash: u64, byte| {
            (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
        });
    let container = json!({"name": "app", "image": spec["image"], "ports": [{"containerPort": spec["port"]}], "envFrom": [{"configMapRef": {"name": name}}]});
    let template = json!({"metadata": {"labels": labels, "annotations": {"examples.oarlock.dev/settings": format!("{checksum:016x}")}}, "spec": {"containers": [container]}});
    [
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": spec["settings"]}),
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": {"replicas": spec["replicas"], "selector": {"matchLabels": labels}, "template": template}}),
        json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"clusterIP": "None", "selector": labels, "ports": [{"port": 80, "targetPort": spec["port"]}]}}),
    ]
}

/// Returns the WebApp's status as a merge patch.
pub fn status(app: &Value, ready: i32) -> Value {
    let generation = &app["metadata"]["generation"];
    let is_ready = app["spec"]["replicas"] == ready;
    let condition = json!({
        "type": "Ready", "status": if is_ready { "True" } else { "False" }, "reason": if is_ready { "Reconciled" } else { "Progressing" },
        "message": "", "observedGeneration": generation, "lastTransitionTime": format!("{:.0}", jiff::Timestamp::now()),
    });
    json!({"status": {"observedGeneration": generation, "readyReplicas": ready, "conditions": [condition]}})
}

/// Whether `live` has every field of `wanted`.
pub fn contains(live: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Object(fields) => fields
            .iter()
            .all(|(name, wanted)| contains(&live[name], wanted)),
        Value::Array(items) => live.as_array().is_some_and(|live| {
            live.len() == items.len()
                && live
                    .iter()
                    .zip(items)
                    .all(|(live, wanted)| contains(live, wanted))
        }),
        _ => live == wanted,
    }
}
