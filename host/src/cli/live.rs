//! Reads a cluster with the user's credentials, so that a command can call plugins as the host would.
//! It needs no running host, and writes nothing to the cluster.

use std::sync::Arc;

use anyhow::Result;
use oarlock_core::api::{AppliesTo, WasmController};
use oarlock_engine::Policies;
use oarlock_kube::Api;
use oarlock_live::{LiveCluster, LiveController};
use oarlock_sandbox::Runtime;

use crate::cli::{
    Global,
    output::{spinner, warn},
};

pub fn cluster(global: &Global, api: &Api) -> Result<Arc<LiveCluster>> {
    let own = api.clone();
    Ok(Arc::new(LiveCluster {
        api: api.clone(),
        client_for: Box::new(move |_| Ok(own.clone())),
        sources: global.sources(api)?,
        runtime: Arc::new(Runtime::new(global.cache())?),
    }))
}

/// Reads one controller's objects, and the policies that judge its children.
pub async fn open(
    global: &Global,
    api: &Api,
    mut controller: WasmController,
    all: &[WasmController],
) -> Result<LiveController> {
    let _spinner = spinner("reading the cluster");
    for endpoint in &mut controller.spec.endpoints {
        *endpoint = global.as_reached(endpoint);
    }
    let cluster = cluster(global, api)?;
    let policies = cluster.policies(|policy| policy.spec.applies_to.contains(&AppliesTo::Children));
    let policies = policies.await.unwrap_or_else(|error| {
        warn(format!("the policies are left out: {error:#}"));
        Policies::default()
    });
    LiveController::open(cluster, controller, all, policies).await
}
