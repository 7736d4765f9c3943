//! Runs each WebApp as a Deployment, with a ConfigMap for its settings and a Service.

use std::collections::BTreeMap;

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Service},
};
use oarlock_sdk::{Reconcile, Request, Response, Result, json, plugin};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(kube::CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "examples.oarlock.dev",
    version = "v1",
    kind = "WebApp",
    namespaced,
    status = "WebAppStatus"
)]
#[kube(printcolumn = r#"{"name":"Replicas","type":"integer","jsonPath":".status.readyReplicas"}"#)]
pub struct WebAppSpec {
    /// The container image.
    image: String,
    /// How many Pods to run.
    #[serde(default = "number::<1>")]
    replicas: u16,
    /// The port on which the container listens. The Service has port 80.
    #[serde(default = "number::<8080>")]
    #[schemars(range(min = 1))]
    port: u16,
    /// Whether the Service goes without a cluster IP, so that its name resolves to the Pods. It cannot
    /// be changed later.
    headless: Option<bool>,
    /// Environment variables. A change rolls the Pods.
    #[serde(default)]
    settings: BTreeMap<String, String>,
}

/// Lets a number be written as a serde default, which has to be a function.
fn number<const N: u16>() -> u16 {
    N
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WebAppStatus {
    /// How many Pods are ready.
    ready_replicas: i32,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// Put before every image's name, such as a mirror's host.
    #[serde(default)]
    registry: String,
}

plugin!(WebApps {
    parent: WebApp,
    children: [ConfigMap, Deployment, Service],
    config: Config
});

impl Reconcile for WebApps {
    fn reconcile(request: &Request<Self>, response: &mut Response<Self>) -> Result<()> {
        let name = request.name();
        let spec = &request.parent_without_status().spec;
        let registry = &request.config().registry;
        let labels = json!({"app.kubernetes.io/name": name});
        let metadata = json!({"name": name, "labels": labels});

        let config_map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": spec.settings});
        let settings = response.add(config_map).id();

        let image = if registry.is_empty() {
            spec.image.clone()
        } else {
            format!("{registry}/{}", spec.image)
        };
        let container = json!({
            "name": "app",
            "image": image,
            "ports": [{"containerPort": spec.port}],
            "envFrom": [{"configMapRef": {"name": name}}],
        });
        // A Pod reads its environment only when it starts. With a checksum of the settings in the
        // template, changing them rolls the Pods.
        let settings_checksum = checksum(&json!(spec.settings).to_string());
        let annotations = json!({"examples.oarlock.dev/settings": settings_checksum});
        let deployment = json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": metadata,
            "spec": {
                "replicas": spec.replicas,
                "selector": {"matchLabels": labels},
                "template": {
                    "metadata": {"labels": labels, "annotations": annotations},
                    "spec": {"containers": [container]},
                },
            },
        });
        response.add(deployment).update_after(settings);

        let mut service = json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": metadata,
            "spec": {"selector": labels, "ports": [{"port": 80, "targetPort": spec.port}]},
        });
        if spec.headless == Some(true) {
            service["spec"]["clusterIP"] = "None".into();
        }
        response.add(service);

        // Since the plugin reads only this field, no other change of a child costs a call.
        let ready = request.child_field::<Deployment>(name, "/status/readyReplicas");
        response.set_status(WebAppStatus {
            ready_replicas: ready.as_i64().unwrap_or(0) as i32,
        });
        Ok(())
    }
}

/// Hashes `text` with FNV-1a. The standard library's hash may change between builds, which would
/// roll every Pod.
fn checksum(text: &str) -> String {
    let mut hash: u64 = 0xcbf2_9ce4_8422_2325;
    for byte in text.bytes() {
        hash ^= u64::from(byte);
        hash = hash.wrapping_mul(0x100_0000_01b3);
    }
    format!("{hash:016x}")
}

#[cfg(test)]
mod tests {
    use oarlock_sdk::{Value, testing::Scenario};

    use super::*;

    fn shop(spec: Value) -> Scenario<WebApps> {
        Scenario::new(
            json!({"apiVersion": "examples.oarlock.dev/v1", "kind": "WebApp", "metadata": {"name": "shop"}, "spec": spec}),
        )
    }

    #[test]
    fn a_change_of_settings_changes_the_pod_template() {
        let template = |settings| {
            let response = shop(json!({"image": "shop:1", "settings": settings}))
                .reconcile()
                .unwrap();
            response.child("Deployment", "shop").unwrap().manifest()["spec"]["template"].take()
        };
        assert_ne!(
            template(json!({"MODE": "a"})),
            template(json!({"MODE": "b"}))
        );
    }

    #[test]
    fn status_shows_the_ready_replicas() {
        let deployment = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "shop"}, "status": {"readyReplicas": 2}});
        assert_eq!(
            shop(json!({"image": "shop:1"}))
                .child(deployment)
                .reconcile()
                .unwrap()
                .status(),
            json!({"readyReplicas": 2})
        );
    }

    #[test]
    fn a_spec_that_does_not_parse_names_the_field() {
        let error = shop(json!({"image": "shop:1", "replicas": "two"}))
            .reconcile()
            .unwrap_err();
        assert!(
            error.reason() == "InvalidSpec" && error.message().contains("spec.replicas"),
            "{error}"
        );
    }
}
