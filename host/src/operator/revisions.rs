//! Loads the revisions that one controller or policy needs: the one that its spec asks for, and
//! those that its status records. They load in the background, and are dropped once nothing names
//! them.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
    time::Duration,
};

use oarlock_core::{
    api::{Condition, Delegate, OciSource, PluginSource, RevisionRecord, check_config_size},
    guest::PluginType,
    model::{Problem, StoredController},
};
use oarlock_engine::Revision;
use oarlock_modules::{Artifact, Fetched, Origin, Pick, Picks, Sources};
use oarlock_sandbox::compiler::Interrupted;
use parking_lot::Mutex;
use serde_json::{Map, Value};
use tokio::{
    sync::{Notify, SemaphorePermit},
    time::Instant,
};
use tokio_util::task::AbortOnDropHandle;

use super::{HostContext, backoff::backoff, compiled, fitness::Lack};

/// How often a file or a ConfigMap is checked for changes, and the shortest registry poll interval.
const CHECK_EVERY: Duration = Duration::from_secs(1);

/// The state of loading one revision. It is still loading while both fields are `None`.
#[derive(Clone, Default)]
pub struct Load {
    /// The last revision that loaded.
    pub loaded: Option<(Revision, RevisionRecord)>,
    /// Why the latest attempt failed.
    pub fault: Option<Problem>,
}

impl Load {
    pub fn is_pending(&self) -> bool {
        self.loaded.is_none() && self.fault.is_none()
    }

    pub fn revision(&self) -> Option<Revision> {
        self.loaded.as_ref().map(|(revision, _)| revision.clone())
    }

    /// Why this host lacks the revision, or `None` if it has loaded. `conditions` are those of its controller or
    /// policy.
    pub fn lack(&self, revision: &str, conditions: &[Condition]) -> Option<Lack> {
        let failed = |fault: &Problem| Lack::failed(revision, &fault.message, conditions);
        self.loaded
            .is_none()
            .then(|| self.fault.as_ref().map_or(Lack::Loading, failed))
    }

    /// The fault, if it keeps the spec's revision from serving. It does not if the spec pins a digest
    /// and that module is loaded.
    pub fn obstacle(&self) -> Option<Problem> {
        self.fault.clone().filter(|_| {
            self.loaded
                .as_ref()
                .is_none_or(|(_, record)| record.plugin.sha256.is_none())
        })
    }
}

struct LoadTask {
    load: Arc<Mutex<Load>>,
    _task: Option<AbortOnDropHandle<()>>,
}

/// The parts of a spec that determine its revision.
struct FollowedSpec {
    generation: Option<i64>,
    source: PluginSource,
    config: Arc<Map<String, Value>>,
    /// What the status last said that this spec has been resolved to.
    recorded: Option<Origin>,
}

/// Holds the revisions of one controller or policy, loaded or still loading, and wakes its task when a load ends.
pub struct RevisionLoader {
    host: Arc<HostContext>,
    sources: Sources,
    /// The digests of the modules that a delegated controller's status names. Its team may use the host's copies of those.
    own_modules: Vec<String>,
    plugin_type: PluginType,
    wake: Arc<Notify>,
    /// The spec that is being loaded and watched for a new module. Its generation alone does not
    /// identify it, since the same number can be used again after a restore of etcd.
    followed: Option<(FollowedSpec, LoadTask)>,
    /// Keeps each of the spec's ranges from going below what the status records.
    floors: Arc<Mutex<Picks>>,
    /// The revisions that the status records, by id.
    recalled: HashMap<String, LoadTask>,
}

impl RevisionLoader {
    pub fn new(host: Arc<HostContext>, plugin_type: PluginType, wake: Arc<Notify>) -> Self {
        Self {
            sources: host.sources.clone(),
            own_modules: Vec::new(),
            host,
            plugin_type,
            wake,
            followed: None,
            floors: Arc::default(),
            recalled: HashMap::new(),
        }
    }

    /// Prepares for the sources of a delegated controller, which are read as its team's account.
    pub fn serve_team(&mut self, controller: &StoredController) {
        let account = Delegate::account(&controller.object.key.name);
        self.sources.team_api = Some(self.host.api.acting_as(&self.host.namespace, &account));
        let history = controller.status.history.iter();
        self.own_modules = history.map(|it| it.record.sha256.clone()).collect();
    }

    /// Stops loading the spec's revision. Takes `stored` as [`Self::follow`] does.
    pub fn unfollow(&mut self, stored: &[&RevisionRecord]) {
        self.followed = None;
        self.keep_only(stored);
    }

    /// Returns the state of the spec's revision, and starts loading it if the spec has changed.
    /// `stored` holds the records in the status, newest first. Any other revision is dropped.
    pub fn follow(
        &mut self,
        source: &PluginSource,
        config: &Map<String, Value>,
        generation: Option<i64>,
        stored: &[&RevisionRecord],
    ) -> Load {
        *self.floors.lock() = Picks::not_below(source, stored.first().copied());
        let resolved = stored.iter().find(|record| {
            let is_same_spec = record.resolved_for == generation && record.plugin == *source;
            is_same_spec && Origin::of(record) != Origin::default()
        });
        let recorded = resolved.map(|record| Origin::of(record));
        let is_followed = self.followed.as_mut().is_some_and(|(spec, job)| {
            // The leader may see a push before a standby does. The standby must then drop the module that it has, or
            // it would roll that out again if it took over.
            let before = std::mem::replace(&mut spec.recorded, recorded.clone());
            let loaded = job
                .load
                .lock()
                .loaded
                .as_ref()
                .map(|(_, it)| Origin::of(it));
            let is_overtaken = recorded.is_some() && recorded != before && recorded != loaded;
            let is_same_spec =
                spec.generation == generation && spec.source == *source && *spec.config == *config;
            is_same_spec && !is_overtaken
        });
        if !is_followed {
            let config = Arc::new(config.clone());
            let loader = self.loader(source, &config, generation);
            let spec = FollowedSpec {
                generation,
                source: source.clone(),
                config,
                recorded,
            };
            let resolved = resolved.map(|record| (*record).clone());
            let known = stored.iter().map(|record| &*record.config);
            let job = match check_config_size(&loader.config, known) {
                Ok(()) => spawn(loader.load.clone(), loader.follow(resolved)),
                Err(error) => {
                    loader.publish(Err(Problem::stalled("InvalidConfig", error.to_string())));
                    LoadTask {
                        load: loader.load,
                        _task: None,
                    }
                }
            };
            self.followed = Some((spec, job));
        }

        self.keep_only(stored);
        let load = self
            .followed
            .as_ref()
            .map(|(_, job)| job.load.lock().clone())
            .unwrap_or_default();

        // Keep it by its id too, so that `recall` need not load it again once the status records
        // it.
        if let Some((revision, _)) = &load.loaded {
            let without_fault = Load {
                loaded: load.loaded.clone(),
                fault: None,
            };
            self.recalled.insert(
                revision.id.to_string(),
                LoadTask {
                    load: Arc::new(Mutex::new(without_fault)),
                    _task: None,
                },
            );
        }
        load
    }

    /// Drops the recalled revisions that are not among these.
    pub fn keep_only(&mut self, stored: &[&RevisionRecord]) {
        self.recalled
            .retain(|id, _| stored.iter().any(|record| record.revision == *id));
    }

    /// Returns the state of a revision that the status records, and starts loading it if need be.
    pub fn recall(&mut self, record: &RevisionRecord) -> Load {
        if !self.recalled.contains_key(&record.revision) {
            let loader = self.loader(&record.plugin, &record.config, record.resolved_for);
            self.recalled.insert(
                record.revision.clone(),
                spawn(loader.load.clone(), loader.recall(record.clone())),
            );
        }
        self.recalled[&record.revision].load.lock().clone()
    }

    fn loader(
        &self,
        source: &PluginSource,
        config: &Arc<Map<String, Value>>,
        generation: Option<i64>,
    ) -> LoadJob {
        LoadJob {
            host: self.host.clone(),
            sources: self.sources.clone(),
            may_use_kept: source.namespace.is_none()
                || source
                    .sha256
                    .as_ref()
                    .is_some_and(|it| self.own_modules.contains(it)),
            plugin_type: self.plugin_type,
            wake: self.wake.clone(),
            source: source.clone(),
            config: config.clone(),
            generation,
            floors: self.floors.clone(),
            load: Arc::default(),
        }
    }
}

fn spawn(load: Arc<Mutex<Load>>, work: impl Future<Output = ()> + Send + 'static) -> LoadTask {
    LoadTask {
        load,
        _task: Some(oarlock_kube::task::spawn("loads a revision", work)),
    }
}

/// When files and ConfigMaps are next checked. It is the same moment for every controller and policy,
/// so that an idle host wakes once for them all.
fn next_check() -> Instant {
    static FIRST: LazyLock<Instant> = LazyLock::new(Instant::now);
    let checks_so_far = FIRST.elapsed().div_duration_f64(CHECK_EVERY) as u32;
    *FIRST + CHECK_EVERY * (checks_so_far + 1)
}

fn poll_interval(oci: &OciSource) -> Option<Duration> {
    oci.polled_every().map(|period| period.0.max(CHECK_EVERY))
}

struct LoadJob {
    host: Arc<HostContext>,
    sources: Sources,
    /// Whether the host's own copy may stand in for a source that fails.
    may_use_kept: bool,
    plugin_type: PluginType,
    wake: Arc<Notify>,
    source: PluginSource,
    config: Arc<Map<String, Value>>,
    generation: Option<i64>,
    floors: Arc<Mutex<Picks>>,
    load: Arc<Mutex<Load>>,
}

impl LoadJob {
    /// Loads the spec's revision, and loads it again whenever its source changes. `resolved` is the
    /// record that a leader has stored for this same spec. With it, no tag is resolved again until its
    /// next poll.
    async fn follow(self, mut resolved: Option<RevisionRecord>) {
        let sources = &self.sources;
        // What was last fetched.
        let mut origin = Origin::default();
        let mut failures = 0;
        loop {
            let mut stamp = sources.stamp(&self.source);
            let mut permit = None;
            let recalled = match resolved.take() {
                Some(record) => self.recall_module(&record, &mut permit).await.ok(),
                None => None,
            };
            let fetched = match recalled {
                Some(recalled) => {
                    // A file or a ConfigMap may have changed since the record was stored, so it is read next.
                    if !self.is_copy() {
                        stamp = None;
                    }
                    Ok(recalled)
                }
                None => {
                    permit = None;
                    let take_permit = async { permit = self.module_permit().await };
                    let picks = self.picks(&origin);
                    sources.fetch(&self.source, &picks, take_permit).await
                }
            };
            if let Ok(fetched) = &fetched {
                origin = fetched.origin.clone();
            }
            let result = match fetched {
                Ok(fetched) => self.build(fetched).await,
                Err(error) => {
                    self.fall_back_to_kept_module().await;
                    Err(self
                        .problem("SourceFailed", "cannot be fetched", &error)
                        .retried())
                }
            };

            drop(permit);
            let retries = self.publish(result);
            let retry = retries.then(|| {
                backoff(
                    failures,
                    Duration::from_millis(500),
                    Duration::from_secs(60),
                )
            });
            failures = if retries { failures + 1 } else { 0 };
            self.until_changed(stamp, &origin, retry).await;
        }
    }

    /// What the next fetch is to pull. An artifact that is not polled stays as it was `last` fetched.
    fn picks(&self, last: &Origin) -> Picks {
        let floors = self.floors.lock().clone();
        let pick = |oci: Option<&OciSource>, last: &Option<Artifact>, newest: Pick| {
            let is_polled = oci.is_some_and(|it| it.polled_every().is_some());
            let fixed = last.clone().filter(|_| !is_polled);
            fixed.map_or(newest, Pick::Exactly)
        };
        Picks {
            module: pick(self.source.oci.as_ref(), &last.module, floors.module),
            files: pick(self.source.files_oci(), &last.files, floors.files),
        }
    }

    /// After a failed fetch, loads the module from the disk cache or the host's copy. That is allowed
    /// only if the spec pins its digest and asks for no signature check.
    async fn fall_back_to_kept_module(&self) {
        let unsigned = self.source.artifacts().all(|it| it.public_keys.is_empty());
        if let Some(sha256) = &self.source.sha256
            && unsigned
            && self.may_use_kept
            && self.load.lock().loaded.is_none()
            && let Some(module) = self.sources.kept(sha256).await
        {
            let loaded = self
                .build(Fetched {
                    module,
                    origin: Origin::default(),
                })
                .await
                .ok();
            self.load.lock().loaded = loaded;
        }
    }

    /// Waits until the source may hold another module, or until `retry` has passed.
    async fn until_changed(&self, stamp: Option<u64>, last: &Origin, retry: Option<Duration>) {
        let source = &self.source;
        let stamp_changes = async {
            if source.oci.is_some() || source.namespace.is_some() {
                return std::future::pending().await;
            }
            while self.sources.stamp(source) == stamp {
                tokio::time::sleep_until(next_check()).await;
            }
        };
        let artifacts_may_change = async {
            if let Some(retry) = retry {
                let polls = source.artifacts().filter_map(poll_interval);
                return tokio::time::sleep(polls.fold(retry, Duration::min)).await;
            }
            tokio::select! {
                () = self.until_moved(source.oci.as_ref(), &last.module) => {}
                () = self.until_moved(source.files_oci(), &last.files) => {}
            }
        };
        tokio::select! {
            () = stamp_changes => {}
            () = artifacts_may_change => {}
        }
    }

    /// Polls a registry until it fails, or has another artifact than the `last`. Never returns if `oci` is not polled.
    async fn until_moved(&self, oci: Option<&OciSource>, last: &Option<Artifact>) {
        let Some((oci, interval)) = oci.zip(oci.and_then(poll_interval)) else {
            return std::future::pending().await;
        };
        loop {
            tokio::time::sleep(interval).await;
            if self.sources.resolve(&self.source, oci, None).await.ok() != *last {
                return;
            }
        }
    }

    /// Loads a recorded revision, and retries for as long as the failure may be temporary.
    async fn recall(self, record: RevisionRecord) {
        for failures in 0.. {
            let mut permit = None;
            let result = match self.recall_module(&record, &mut permit).await {
                Ok(fetched) => self.build(fetched).await,
                Err(error) => {
                    let what = format!(
                        "no longer gives the revision {}, whose parents are left untouched",
                        record.revision
                    );
                    Err(self.problem("RevisionLost", &what, &error).retried())
                }
            };
            drop(permit);
            let should_retry = self.publish(result);
            if !should_retry {
                return;
            }
            tokio::time::sleep(backoff(failures, CHECK_EVERY, Duration::from_secs(60))).await;
        }
    }

    /// Returns the module of a recorded revision. `permit` gets the permit that the caller must hold while it loads
    /// that, if one is needed.
    async fn recall_module<'a>(
        &'a self,
        record: &RevisionRecord,
        permit: &mut Option<SemaphorePermit<'a>>,
    ) -> anyhow::Result<Fetched> {
        let sources = &self.sources;
        if self.is_copy() || self.source.files.is_some() {
            *permit = self.host.module_permits.acquire().await.ok();
        }
        let module = match sources.kept(&record.sha256).await {
            Some(module) => module,
            None => {
                if self.source.artifacts().next().is_some() {
                    *permit = None;
                }
                sources.fetch_again(record).await?
            }
        };
        let origin = Origin::of(record);
        Ok(Fetched { module, origin })
    }

    /// Whether the source is a module that is stored in parts, which is a pack or a large module. It never changes.
    fn is_copy(&self) -> bool {
        let map = self.source.config_map.as_ref();
        map.is_some_and(|it| it.copied_module().is_some())
    }

    /// Waits for a permit if the source is a copy. Any other source needs none: a small module must not wait while
    /// those are compiled, and a slow registry must not hold a permit.
    async fn module_permit(&self) -> Option<SemaphorePermit<'_>> {
        if !self.is_copy() {
            return None;
        }
        self.host.module_permits.acquire().await.ok()
    }

    async fn build(
        &self,
        Fetched { module, origin }: Fetched,
    ) -> Result<(Revision, RevisionRecord), Problem> {
        let plugin = compiled::load(&self.host, &module)
            .await
            .and_then(|plugin| plugin.require(self.plugin_type).map(|()| plugin));
        let plugin = plugin.map_err(|error| Problem {
            retry: error.is::<Interrupted>(),
            ..self.problem("InvalidPlugin", "cannot be loaded", &error)
        })?;
        self.sources.keep(plugin.digest, module).await;

        let revision = Revision::new(plugin, &self.config)
            .map_err(|error| Problem::stalled("InvalidConfig", error.to_string()))?;
        let is_resolved = origin != Origin::default();
        let [(manifest, tag), (files_manifest, files_tag)] = [origin.module, origin.files]
            .map(|artifact| artifact.map_or((None, None), |it| (Some(it.manifest), it.tag)));
        let record = RevisionRecord {
            revision: revision.id.to_string(),
            sha256: revision.plugin.digest().to_string(),
            version: revision.version(),
            plugin: self.source.clone(),
            resolved_for: self.generation.filter(|_| is_resolved),
            manifest,
            tag,
            files_manifest,
            files_tag,
            config: self.config.clone(),
        };
        Ok((revision, record))
    }

    fn problem(&self, reason: &str, what: &str, error: &anyhow::Error) -> Problem {
        Problem::stalled(reason, format!("{} {what}: {error:#}", self.source))
    }

    /// Stores the result and wakes the owner. Returns whether it is a failure that is worth a
    /// retry.
    fn publish(&self, result: Result<(Revision, RevisionRecord), Problem>) -> bool {
        let retries = result.as_ref().is_err_and(|fault| fault.retry);
        let mut load = self.load.lock();
        match result {
            Ok(loaded) => {
                *load = Load {
                    loaded: Some(loaded),
                    fault: None,
                }
            }
            Err(fault) => load.fault = Some(fault),
        }
        self.wake.notify_one();
        retries
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn loaders_that_start_at_different_times_check_at_the_same_moments() {
        tokio::time::sleep_until(next_check()).await;
        let now = Instant::now();
        let next = next_check();
        assert!(next > now && next <= now + CHECK_EVERY);

        tokio::time::advance(CHECK_EVERY / 3).await;
        assert_eq!(next_check(), next);
        tokio::time::advance(CHECK_EVERY).await;
        assert_eq!(next_check(), next + CHECK_EVERY);
    }
}
