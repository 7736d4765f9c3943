//! Keeps a copy in the cluster of each module that a status names, and of no other. It also deletes the shared
//! code that is no longer needed.

use std::{collections::HashSet, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use oarlock_core::{
    api::{API_VERSION, RevisionRecord},
    model::{Object, marks},
};
use oarlock_kube::{Cache, Loading, Scope, clock, source::copies};
use serde_json::Value;
use tokio::{sync::Notify, time::Instant};

use super::HostContext;

/// The longest time between two rounds. It is also how often a copy that has failed is tried again, and
/// how often the shared code is pruned.
const CHECK_EVERY: Duration = Duration::from_secs(60);
/// How often the caches are looked at while one of them is loading.
const WHILE_LOADING: Duration = Duration::from_secs(1);
/// How long a new copy may take to reach the cache of ConfigMaps.
const SEEN_WITHIN: Duration = Duration::from_secs(10);

/// Never returns.
pub async fn keep(host: Arc<HostContext>) {
    let wake = Arc::new(Notify::new());
    let caches = ["WasmController", "WasmPolicy"].map(|kind| {
        let signal = wake.clone();
        Cache::signalling(&host.api, Scope::all(API_VERSION, kind), move || {
            signal.notify_one()
        })
    });
    let mut leading = host.leading.clone();
    let mut keeper = Keeper {
        host: &host,
        too_large: HashSet::new(),
        failed: HashSet::new(),
        failed_since: Instant::now(),
    };

    loop {
        let mut next_round_in = CHECK_EVERY;
        let mut pause = Duration::ZERO;
        if *leading.borrow_and_update()
            && let Some(config_maps) = &host.sources.config_maps
        {
            if caches
                .iter()
                .chain([config_maps])
                .all(|it| it.loading() == Loading::Done)
            {
                let objects = caches.iter().flat_map(|cache| cache.all());
                let resources: Vec<_> = objects.map(|object| object.value()).collect();
                keeper.bring_up_to_date(&resources, config_maps).await;
                // A busy controller's status changes every second, and a round reads every
                // resource. So the pause after a round is 1 ms for each, within bounds.
                pause = Duration::from_millis((resources.len() as u64).clamp(100, 1000));
            } else {
                next_round_in = WHILE_LOADING;
            }
        }
        tokio::time::sleep(pause).await;
        tokio::select! {
            () = wake.notified() => {}
            Ok(()) = leading.changed() => {}
            () = tokio::time::sleep(next_round_in) => {}
        }
    }
}

struct Keeper<'a> {
    host: &'a HostContext,
    /// The digests of modules that get no copy.
    too_large: HashSet<String>,
    /// The digests of modules for which copying has failed since `failed_since`.
    failed: HashSet<String>,
    failed_since: Instant,
}

impl Keeper<'_> {
    async fn bring_up_to_date(&mut self, resources: &[Value], config_maps: &Cache) {
        if self.failed_since.elapsed() >= CHECK_EVERY {
            self.failed.clear();
            self.failed_since = Instant::now();
            if let Some(shared) = &self.host.shared_code
                && let Err(error) = shared.prune(resources).await
            {
                tracing::warn!("unused code cannot be deleted: {error:#}");
            }
        }

        let existing = config_maps.all();
        let mut seen = HashSet::new();
        // Another shard's modules may be in a folder that only its hosts have.
        let shard = self.host.shard.as_deref();
        let ours = resources
            .iter()
            .filter(|it| it["metadata"]["labels"][marks::SHARD].as_str() == shard);
        for record in ours.flat_map(|it| copies::records_in(&it["status"])) {
            let sha256 = record["sha256"].as_str().unwrap_or_default();
            let is_given_up = self.too_large.contains(sha256) || self.failed.contains(sha256);
            if !seen.insert(sha256) || is_given_up || copies::is_among(sha256, &existing) {
                continue;
            }
            if let Err(error) = self.copy(record, config_maps).await {
                tracing::warn!("the module {sha256} cannot be copied into the cluster: {error:#}");
                self.failed.insert(sha256.into());
            }
        }

        let now = clock::now();
        let is_spared = |part: &Object| copies::is_being_uploaded(part, now);
        // This must include the new copies, since a new pack may need code that is otherwise unused.
        let existing = config_maps.all();
        if let Err(error) = copies::prune(&self.host.api, &existing, resources, is_spared).await {
            tracing::warn!("the copy of an unused module cannot be deleted: {error}");
        }
    }

    /// Returns once the cache holds the copy, so that it is neither made again nor partly pruned.
    async fn copy(&mut self, record: &Value, config_maps: &Cache) -> Result<()> {
        let host = self.host;
        let record: RevisionRecord = serde_json::from_value(record.clone())?;
        let module = host.sources.recall(&record).await.context(record.plugin)?;
        let namespace = host.namespace.clone();
        let parts = tokio::task::spawn_blocking(move || copies::parts(&namespace, &module));
        if let Some(parts) = parts.await?? {
            copies::store(&host.api, &parts).await?;
            wait_for_copy(&record.sha256, config_maps).await?;
        } else {
            tracing::info!(
                "the module {} gets no copy in the cluster, since it is above {} MiB gzipped",
                record.sha256,
                copies::MOST_PARTS,
            );
            self.too_large.insert(record.sha256);
        }
        Ok(())
    }
}

async fn wait_for_copy(sha256: &str, config_maps: &Cache) -> Result<()> {
    let started = Instant::now();
    while !copies::is_among(sha256, &config_maps.all()) {
        ensure!(
            started.elapsed() < SEEN_WITHIN,
            "its ConfigMaps were written, but the host's watch does not show them all"
        );
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}
