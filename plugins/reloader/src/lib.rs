//! A Reloader restarts the Deployments of its namespace when a ConfigMap that they use changes.
//!
//! Each Deployment gets an annotation with the digests of its ConfigMaps as they were last seen. Only a digest that
//! differs from that one restarts it. So neither adding a Reloader nor deleting one restarts anything.

use std::collections::BTreeMap;

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, PodSpec},
};
use kube::ResourceExt;
use oarlock_sdk::{Reconcile, Request, Response, Result, json, plugin};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

const SEEN: &str = "reloader.example.com/seen";
const RESTARTED_FOR: &str = "reloader.example.com/restarted-for";

#[derive(kube::CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "examples.oarlock.dev",
    version = "v1",
    kind = "Reloader",
    namespaced
)]
pub struct ReloaderSpec {
    /// A label selector for the Deployments, such as tier=web. The default is all of them.
    #[serde(default)]
    selector: String,
}

plugin!(Reloaders {
    parent: Reloader,
    reads: [Deployment, ConfigMap],
    patches: [Deployment {
        fields: [
            "/metadata/annotations/reloader.example.com~1seen",
            "/spec/template/metadata/annotations/reloader.example.com~1restarted-for",
        ],
        // Removing an annotation from the Pod template would restart the Pods once more.
        on_release: "Keep",
    }],
});

impl Reconcile for Reloaders {
    fn reconcile(request: &Request<Self>, response: &mut Response<Self>) -> Result<()> {
        for deployment in
            request.select::<Deployment>(&request.parent_without_status().spec.selector)?
        {
            let seen = deployment
                .annotations()
                .get(SEEN)
                .map_or("", String::as_str);
            let seen: BTreeMap<String, String> = serde_json::from_str(seen).unwrap_or_default();

            let mut digests = BTreeMap::new();
            let pod = deployment
                .spec
                .as_ref()
                .and_then(|it| it.template.spec.as_ref());
            for name in pod.map(config_maps_of).unwrap_or_default() {
                // New Pods could not start without the ConfigMap, so its absence is no change.
                let digest = request.get::<ConfigMap>(name)?.as_ref().map(digest_of);
                digests.extend(digest.or(seen.get(name).cloned()).map(|it| (name, it)));
            }
            if digests.is_empty() {
                continue;
            }

            let mut fields =
                json!({"metadata": {"annotations": {SEEN: json!(digests).to_string()}}});
            if digests
                .iter()
                .any(|(name, digest)| seen.get(*name).is_some_and(|old| old != digest))
            {
                // This is never the same twice, even if a ConfigMap gets earlier content back.
                let generation = deployment.metadata.generation.unwrap_or_default();
                let cause = format!(
                    "generation {generation} of {}",
                    deployment.uid().unwrap_or_default()
                );
                fields["spec"]["template"]["metadata"]["annotations"][RESTARTED_FOR] = cause.into();
                response.event(
                    "Restarted",
                    format!(
                        "a ConfigMap of Deployment {} has changed",
                        deployment.name_any()
                    ),
                );
            }
            response.add_patch::<Deployment>(&deployment.name_any(), fields);
        }
        Ok(())
    }
}

fn digest_of(map: &ConfigMap) -> String {
    let hash = Sha256::digest(json!([map.data, map.binary_data]).to_string());
    hash[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The names of the ConfigMaps in a Pod's volumes and environment.
fn config_maps_of(pod: &PodSpec) -> Vec<&str> {
    let mut names = Vec::new();
    for volume in pod.volumes.iter().flatten() {
        names.extend(volume.config_map.iter().map(|it| &*it.name));
        let sources = volume.projected.iter().flat_map(|it| &it.sources).flatten();
        names.extend(sources.flat_map(|it| &it.config_map).map(|it| &*it.name));
    }
    for container in pod
        .containers
        .iter()
        .chain(pod.init_containers.iter().flatten())
    {
        let whole = container.env_from.iter().flatten();
        names.extend(whole.flat_map(|it| &it.config_map_ref).map(|it| &*it.name));
        let keys = container.env.iter().flatten().flat_map(|it| &it.value_from);
        names.extend(
            keys.flat_map(|it| &it.config_map_key_ref)
                .map(|it| &*it.name),
        );
    }
    names
}
