//! Keeps a copy, in ConfigMaps, of each module that the status of a controller or policy names, and deletes all other
//! copies. It also deletes the shared compiled code that is no longer needed.

use std::{collections::HashSet, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use oarlock_core::{
    api::{API_VERSION, RevisionRecord},
    guest::PluginType,
    model::{Managed, Object},
};
use oarlock_kube::{Cache, Loading, Scope, clock};
use oarlock_modules::copies;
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
    let caches = PluginType::ALL.map(|plugin_type| {
        let signal = wake.clone();
        Cache::signalling(
            &host.api,
            Scope::all(API_VERSION, plugin_type.kind()),
            move || signal.notify_one(),
        )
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
                let (mut resources, mut has_parsed_all) = (Vec::new(), true);
                for object in objects {
                    match Managed::parse(&object) {
                        Ok(resource) => resources.push(resource),
                        Err(_) => has_parsed_all = false,
                    }
                }
                let is_check_due = keeper.begin_check_if_due();
                keeper.copy_missing(&resources, config_maps).await;
                // A status that cannot be read may name any module.
                if has_parsed_all && is_check_due {
                    keeper.delete_unused_code(&resources).await;
                }
                if has_parsed_all {
                    keeper.delete_unused(&resources, config_maps).await;
                }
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
    /// Returns true once in [`CHECK_EVERY`], and then lets the copies that have failed be tried again.
    fn begin_check_if_due(&mut self) -> bool {
        let is_due = self.failed_since.elapsed() >= CHECK_EVERY;
        if is_due {
            self.failed.clear();
            self.failed_since = Instant::now();
        }
        is_due
    }

    async fn copy_missing(&mut self, resources: &[Managed], config_maps: &Cache) {
        let existing = config_maps.all();
        let mut seen = HashSet::new();
        // Another shard's modules may be in a folder that only its hosts have.
        let ours = resources
            .iter()
            .filter(|it| it.shard() == self.host.shard.as_deref());
        for record in Vec::from_iter(ours.flat_map(Managed::records)) {
            let sha256 = &record.sha256;
            let is_given_up = self.too_large.contains(sha256) || self.failed.contains(sha256);
            let is_duplicate = !seen.insert(sha256);
            if is_duplicate || is_given_up || copies::is_among(sha256, &existing) {
                continue;
            }
            if let Err(error) = self.copy(record, config_maps).await {
                tracing::warn!("the module {sha256} cannot be copied into the cluster: {error:#}");
                self.failed.insert(sha256.into());
            }
        }
    }

    /// Call it after [`Self::copy_missing`], since a new pack may need code that is otherwise unused.
    async fn delete_unused(&self, resources: &[Managed], config_maps: &Cache) {
        let now = clock::now();
        let is_spared = |part: &Object| copies::is_being_uploaded(part, now);
        if let Err(error) =
            copies::prune(&self.host.api, &config_maps.all(), resources, is_spared).await
        {
            tracing::warn!("the copy of an unused module cannot be deleted: {error}");
        }
    }

    async fn delete_unused_code(&self, resources: &[Managed]) {
        if let Some(shared) = &self.host.shared_code
            && let Err(error) = shared.prune(resources).await
        {
            tracing::warn!("unused code cannot be deleted: {error:#}");
        }
    }

    /// Returns once the cache holds the copy, so that it is neither made again nor partly pruned.
    async fn copy(&mut self, record: &RevisionRecord, config_maps: &Cache) -> Result<()> {
        let host = self.host;
        let module = host
            .sources
            .recall(record)
            .await
            .with_context(|| record.plugin.clone())?;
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
            self.too_large.insert(record.sha256.clone());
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
