//! Builds Kubernetes objects, and reads their fields.

use super::*;

pub fn merged(mut base: Value, more: Value) -> Value {
    json_patch::merge(&mut base, &more);
    base
}

pub fn object(kind: &str, name: &str, fields: Value) -> Value {
    let metadata = name.split_once('/').map_or(
        json!({"name": name}),
        |(namespace, name)| json!({"namespace": namespace, "name": name}),
    );
    merged(
        json!({"apiVersion": Client::api_version(kind), "kind": kind, "metadata": metadata}),
        fields,
    )
}

pub fn pod_spec(image: &str) -> Value {
    json!({"spec": {"containers": [{"name": "main", "image": image}]}})
}

pub fn job_spec(image: &str) -> Value {
    let pod = merged(pod_spec(image), json!({"spec": {"restartPolicy": "Never"}}));
    json!({"spec": {"template": pod}})
}

/// The first container of a Deployment or a Job.
pub fn container(workload: &Value) -> &Value {
    &workload["spec"]["template"]["spec"]["containers"][0]
}

pub fn deployment_spec(pod: Value) -> Value {
    json!({"spec": {"selector": {"matchLabels": {"app": "a"}}, "template": merged(pod, json!({"metadata": {"labels": {"app": "a"}}}))}})
}

pub fn rule(kind: &str) -> Value {
    json!({"apiVersion": Client::api_version(kind), "kind": kind})
}

pub fn rules(kinds: &[&str]) -> Value {
    kinds.iter().map(|kind| rule(kind)).collect()
}

pub fn crd(kind: &str, scope: &str, has_status: bool) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let (group, version) = Client::api_version(kind).split_once('/').unwrap();
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version = json!({"name": version, "served": true, "storage": true, "schema": schema, "subresources": if has_status { json!({"status": {}}) } else { json!({}) }});
    let spec = json!({"group": group, "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": [version]});
    object(
        "CustomResourceDefinition",
        &format!("{plural}.{group}"),
        json!({"spec": spec}),
    )
}

pub fn uid(object: &Value) -> String {
    object["metadata"]["uid"].as_str().unwrap().into()
}

/// The text under a key of a Secret.
pub fn secret_value(secret: &Value, key: &str) -> String {
    use base64::prelude::*;
    String::from_utf8(BASE64_STANDARD.decode(text(&secret["data"][key])).unwrap()).unwrap()
}
