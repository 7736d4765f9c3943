//! What a rehearsal takes the cluster to do with a child: the API server fills in what it always does, and the child's
//! own controller makes it ready. A status here is the least that [`Health`] calls ready.

use jiff::Timestamp;
use oarlock_core::model::{
    Digest, GroupKind, Health, Object, ObjectKey,
    fields::{holds, items},
};
use oarlock_kube::ApiError;
use serde_json::{Value, json};

/// Stands for the address that a new Service is given. It is from a range that is kept for documentation.
const CLUSTER_IP: &str = "192.0.2.1";
/// The start of every UID that a new child is given.
const UID_PREFIX: &str = "00000000-0000-4000-8000-";

/// Whether a plugin has copied an address or a UID into this manifest that no cluster has given out.
pub fn has_made_up_value(manifest: &Value) -> bool {
    match manifest {
        Value::String(text) => text.contains(CLUSTER_IP) || text.contains(UID_PREFIX),
        Value::Array(items) => items.iter().any(has_made_up_value),
        Value::Object(fields) => fields.values().any(has_made_up_value),
        _ => false,
    }
}

/// Changes a child that has just been written at the time `now`. `before` is `None` if it has been created.
pub fn after_write(key: &ObjectKey, before: Option<&Object>, child: &mut Value, now: Timestamp) {
    match before {
        None => fill_in_new(key, child, now),
        Some(before) => {
            if let Some(generation) = before.generation {
                child["metadata"]["generation"] = (generation + 1).into();
            }
        }
    }
    if let Some(status) = ready_status(&key.kind, child) {
        child["status"] = status;
    }
}

/// Fails if the manifest changes the data of an immutable Secret or ConfigMap. A dry run cannot show that if it is the
/// play that has made the object immutable.
pub fn check_mutable(child: Option<&Object>, manifest: &Value) -> Result<(), ApiError> {
    let has_data = |it: &&Object| it.key.kind.is_secret() || it.key.kind.is("", "ConfigMap");
    let Some(child) = child
        .filter(|_| manifest["immutable"] == true)
        .filter(has_data)
    else {
        return Ok(());
    };
    let child = child.value();
    match child["immutable"] == true && !holds(&child["data"], &manifest["data"]) {
        true => Err(ApiError::new(
            422,
            "data: field is immutable when `immutable` is set",
        )),
        false => Ok(()),
    }
}

fn fill_in_new(key: &ObjectKey, child: &mut Value, now: Timestamp) {
    let digits = Digest::of(format!("{key} {now}")).short();
    let metadata = &mut child["metadata"];
    metadata["uid"] = format!("{UID_PREFIX}{digits}").into();
    metadata["creationTimestamp"] = format!("{now:.0}").into();
    metadata["generation"] = 1.into();

    let needs_address = |spec: &Value| {
        spec["type"] != "ExternalName" && spec["clusterIP"].as_str().is_none_or(str::is_empty)
    };
    if key.kind.is("", "Service") && child["spec"].is_object() && needs_address(&child["spec"]) {
        child["spec"]["clusterIP"] = CLUSTER_IP.into();
        child["spec"]["clusterIPs"] = json!([CLUSTER_IP]);
    }
}

/// The child once it has become ready, or `None` if it is ready already.
pub fn made_ready(child: &Object) -> Option<Object> {
    if matches!(child.health, Health::Ready | Health::Suspended) && child.grace.is_none() {
        return None;
    }
    let status = ready_status(&child.key.kind, &child.value())?;
    child.with_status(status, child.version).ok()
}

/// The status with which the child is ready, or `None` if the one that it has will do.
fn ready_status(kind: &GroupKind, child: &Value) -> Option<Value> {
    let lacks_first_status = !kind.is_built_in() && child["status"].is_null();
    if Health::of(kind, child) == Health::Ready && !lacks_first_status {
        return None;
    }
    let spec = &child["spec"];
    let mut status = Value::Object(child["status"].as_object().cloned().unwrap_or_default());
    let mut set_all = |names: &[&str], value: Value| {
        for name in names {
            status[name] = value.clone();
        }
    };
    let mut conditions = vec!["Ready"];
    match (&*kind.group, &*kind.kind) {
        ("apps", "Deployment" | "StatefulSet" | "ReplicaSet") | ("", "ReplicationController") => {
            let counts = [
                "replicas",
                "updatedReplicas",
                "readyReplicas",
                "availableReplicas",
            ];
            set_all(&counts, spec["replicas"].as_i64().unwrap_or(1).into());
            conditions = vec!["Available"];
        }
        ("apps", "DaemonSet") => {
            let counts = [
                "desiredNumberScheduled",
                "updatedNumberScheduled",
                "numberReady",
                "numberAvailable",
            ];
            let nodes = child["status"][counts[0]].as_i64();
            set_all(&counts, nodes.unwrap_or(1).into());
            conditions.clear();
        }
        ("batch", "Job") if spec["suspend"] == true => conditions = vec!["Suspended"],
        ("batch", "Job") => {
            set_all(
                &["succeeded"],
                spec["completions"].as_i64().unwrap_or(1).into(),
            );
            set_all(&["active"], 0.into());
            conditions = vec!["Complete"];
        }
        ("", "Pod") => {
            let runs_to_an_end =
                matches!(spec["restartPolicy"].as_str(), Some("Never" | "OnFailure"));
            let phase = if runs_to_an_end {
                "Succeeded"
            } else {
                "Running"
            };
            set_all(&["phase"], phase.into());
            set_all(&["containerStatuses", "initContainerStatuses"], json!([]));
        }
        ("", "PersistentVolumeClaim") => {
            set_all(&["phase"], "Bound".into());
            conditions.clear();
        }
        ("apiextensions.k8s.io", _) => conditions = vec!["NamesAccepted", "Established"],
        ("apiregistration.k8s.io", _) => conditions = vec!["Available"],
        ("snapshot.storage.k8s.io", _) => {
            set_all(&["readyToUse"], true.into());
            conditions.clear();
        }
        ("gateway.networking.k8s.io", name) if name.ends_with("Route") => {
            let accepted = met(&["Accepted", "ResolvedRefs"]);
            let report = |gateway| json!({"parentRef": gateway, "controllerName": "oarlock.dev/rehearsal", "conditions": accepted});
            set_all(
                &["parents"],
                items(&spec["parentRefs"]).map(report).collect(),
            );
            conditions.clear();
        }
        ("gateway.networking.k8s.io", _) => conditions = vec!["Accepted", "Programmed"],
        _ => {}
    }
    status["conditions"] = met(&conditions);
    status["observedGeneration"] = child["metadata"]["generation"].as_i64().unwrap_or(1).into();
    Some(status)
}

/// Conditions of these types, which are true. They have every field that a plugin's own types may demand.
fn met(types: &[&str]) -> Value {
    let time = Timestamp::UNIX_EPOCH.to_string();
    let condition = |name| json!({"type": name, "status": "True", "reason": name, "message": "", "lastTransitionTime": time});
    types.iter().map(condition).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_child_of_each_kind_with_a_rule_of_its_own_becomes_ready_whatever_its_status_was() {
        let kinds = [
            "apps/v1 Deployment",
            "apps/v1 StatefulSet",
            "apps/v1 DaemonSet",
            "apps/v1 ReplicaSet",
            "v1 ReplicationController",
            "batch/v1 Job",
            "v1 Pod",
            "v1 PersistentVolumeClaim",
            "apiextensions.k8s.io/v1 CustomResourceDefinition",
            "apiregistration.k8s.io/v1 APIService",
            "snapshot.storage.k8s.io/v1 VolumeSnapshot",
            "gateway.networking.k8s.io/v1 Gateway",
            "gateway.networking.k8s.io/v1 GatewayClass",
            "gateway.networking.k8s.io/v1 HTTPRoute",
            "example.com/v1 Thing",
        ];
        let failed =
            ["Failed", "Stalled", "ReplicaFailure"].map(|it| json!({"type": it, "status": "True"}));
        let statuses = [
            Value::Null,
            json!({"phase": "Failed", "observedGeneration": 1, "conditions": failed}),
        ];
        for (kind, status) in kinds
            .iter()
            .flat_map(|it| statuses.iter().map(move |status| (it, status)))
        {
            let (api_version, kind) = kind.split_once(' ').unwrap();
            let metadata =
                json!({"name": "a", "generation": 2, "creationTimestamp": "2027-01-01T00:00:00Z"});
            let spec = json!({"replicas": 3, "parentRefs": [{"name": "edge"}]});
            let child = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec, "status": status});
            let ready = made_ready(&Object::parse(child).unwrap()).expect(kind);
            assert_eq!(ready.health, Health::Ready, "{kind}");
            assert!(made_ready(&ready).is_none(), "{kind}");
        }
    }
}
