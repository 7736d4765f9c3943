//! Loads a module. If the hosts share compiled code, this host first fetches the code that another host has compiled,
//! and afterwards publishes the code in the background.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use oarlock_core::model::Digest;
use oarlock_sandbox::Plugin;

use super::{HostContext, backoff::backoff};

/// How often a host tries to share one module's code.
const TRIES: u32 = 6;

pub async fn load(host: &HostContext, module: &[u8]) -> Result<Arc<Plugin>> {
    let Some(shared) = host.shared_code.clone() else {
        return host.runtime.load(module).await;
    };
    let digest = Digest::of(module);
    let entry = host.runtime.cache_entry(module);
    if let Err(error) = shared.fetch(digest, &entry).await {
        tracing::warn!(
            "the module {digest} is compiled again, since its shared code cannot be used: {error:#}"
        );
    }
    let plugin = host.runtime.load(module).await?;

    let is_optimized = host.runtime.has_optimized(&plugin);
    // A starting host stays unready while this reporter exists, which is until the first attempt to publish has ended.
    // In a rolling update, the next Pod starts as soon as this one is ready, and should find the code.
    let mut readiness_hold = Some(host.lacks.reporter(format!("the shared code of {digest}")));
    let publish = async move {
        for failures in 0..TRIES {
            let Err(error) = shared.publish(digest, &entry, is_optimized).await else {
                return;
            };
            readiness_hold.take();
            tracing::warn!("the code of the module {digest} cannot be shared: {error:#}");
            tokio::time::sleep(backoff(
                failures,
                Duration::from_secs(5),
                Duration::from_secs(300),
            ))
            .await;
        }
    };
    oarlock_kube::task::spawn("shares compiled code", publish).detach();
    Ok(plugin)
}
