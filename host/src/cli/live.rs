//! Reads a cluster with the user's credentials, so that a command can call plugins as the host would.
//! It needs no running host, and writes nothing to the cluster.

use std::sync::Arc;

use anyhow::Result;
use oarlock_core::api::{Target, WasmController};
use oarlock_engine::Policies;
use oarlock_kube::Api;
use oarlock_sandbox::Runtime;

use super::{
    Global,
    output::{spinner, warn},
};
use crate::operator::live::{Live, Reader, list_own};

pub fn reader(global: &Global, api: &Api) -> Result<Arc<Reader>> {
    let own = api.clone();
    Ok(Arc::new(Reader {
        api: api.clone(),
        client_for: Box::new(move |_| Ok(own.clone())),
        sources: global.sources(api)?,
        runtime: Arc::new(Runtime::new(global.cache())?),
    }))
}

pub async fn controllers(api: &Api) -> Result<Vec<WasmController>> {
    list_own(api, "WasmController").await
}

/// Reads one controller's objects, and the policies that judge its children.
pub async fn open(
    global: &Global,
    api: &Api,
    controller: WasmController,
    all: &[WasmController],
) -> Result<Live> {
    let _spinner = spinner("reading the cluster");
    let reader = reader(global, api)?;
    let policies = reader.policies(|policy| policy.spec.applies_to.contains(&Target::Children));
    let policies = policies.await.unwrap_or_else(|error| {
        warn(format!("the policies are left out: {error:#}"));
        Policies::default()
    });
    Live::open(reader, controller, all, policies).await
}
