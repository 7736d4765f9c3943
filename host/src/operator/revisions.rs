//! The revisions that one controller or policy has at hand: the spec's, and those that status names.
//! They load in the background, and leave memory when nothing names them.

use std::{collections::HashMap, sync::Arc, time::Duration};

use oarlock_core::{
    api::{PluginSource, RevisionRecord},
    guest::PluginType,
    model::{Problem, text},
};
use oarlock_engine::Revision;
use oarlock_kube::source::Fetched;
use oarlock_sandbox::compiler::Interrupted;
use parking_lot::Mutex;
use serde_json::{Map, Value};
use tokio::{sync::Notify, time::Instant};
use tokio_util::task::AbortOnDropHandle;

use super::{HostContext, backoff::backoff};

const LOOK_EVERY: Duration = Duration::from_secs(1);

/// With neither part, it is still loading.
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

    /// The fault, unless the spec pins the very module that is loaded.
    pub fn obstacle(&self) -> Option<Problem> {
        self.fault.clone().filter(|_| {
            self.loaded
                .as_ref()
                .is_none_or(|(_, record)| record.plugin.sha256.is_none())
        })
    }
}

struct Job {
    load: Arc<Mutex<Load>>,
    _task: Option<AbortOnDropHandle<()>>,
}

/// A spec's generation, source and config.
type Followed = (Option<i64>, PluginSource, Map<String, Value>);

pub struct RevisionLoader {
    host: Arc<HostContext>,
    plugin_type: PluginType,
    wake: Arc<Notify>,
    /// The spec that is followed. Its generation alone can come round again after a restore of etcd.
    followed: Option<(Followed, Job)>,
    recalled: HashMap<String, Job>,
}

impl RevisionLoader {
    pub fn new(host: Arc<HostContext>, plugin_type: PluginType, wake: Arc<Notify>) -> Self {
        Self {
            host,
            plugin_type,
            wake,
            followed: None,
            recalled: HashMap::new(),
        }
    }

    /// The spec's revision. `stored` are the records in status, the newest first; others are dropped.
    pub fn follow(
        &mut self,
        source: &PluginSource,
        config: &Map<String, Value>,
        generation: Option<i64>,
        stored: &[&RevisionRecord],
    ) -> Load {
        let is_followed = |(spec, _): &(Followed, Job)| {
            (spec.0, &spec.1, &spec.2) == (generation, source, config)
        };
        if !self.followed.as_ref().is_some_and(is_followed) {
            let loader = self.loader(source, config, generation);
            let resolved = stored
                .iter()
                .find(|record| record.manifest.is_some() && record.resolved_for == generation);
            self.followed = Some((
                (generation, source.clone(), config.clone()),
                spawn(
                    loader.load.clone(),
                    loader.follow(resolved.map(|it| (*it).clone())),
                ),
            ));
        }
        self.recalled
            .retain(|id, _| stored.iter().any(|record| record.revision == *id));
        let load = self
            .followed
            .as_ref()
            .map(|(_, job)| job.load.lock().clone())
            .unwrap_or_default();
        if let Some((revision, _)) = &load.loaded {
            let whole = Load {
                loaded: load.loaded.clone(),
                fault: None,
            };
            self.recalled.insert(
                revision.id.to_string(),
                Job {
                    load: Arc::new(Mutex::new(whole)),
                    _task: None,
                },
            );
        }
        load
    }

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
        config: &Map<String, Value>,
        generation: Option<i64>,
    ) -> LoadJob {
        let (host, wake, source, config) = (
            self.host.clone(),
            self.wake.clone(),
            source.clone(),
            config.clone(),
        );
        LoadJob {
            host,
            plugin_type: self.plugin_type,
            wake,
            source,
            config,
            generation,
            load: Arc::default(),
        }
    }
}

fn spawn(load: Arc<Mutex<Load>>, work: impl Future<Output = ()> + Send + 'static) -> Job {
    Job {
        load,
        _task: Some(oarlock_kube::task::spawn("loads a revision", work)),
    }
}

struct LoadJob {
    host: Arc<HostContext>,
    plugin_type: PluginType,
    wake: Arc<Notify>,
    source: PluginSource,
    config: Map<String, Value>,
    generation: Option<i64>,
    load: Arc<Mutex<Load>>,
}

impl LoadJob {
    /// `resolved` is what an earlier host found for this very spec, so the tag is not resolved again.
    async fn follow(self, resolved: Option<RevisionRecord>) {
        let sources = &self.host.sources;
        let mut known = match &resolved {
            Some(record) => sources.recall(record).await.ok().map(|module| Fetched {
                module,
                manifest: record.manifest.clone(),
            }),
            None => None,
        };
        let mut failures = 0;
        loop {
            let stamp = sources.stamp(&self.source);
            let fetched = match known.take() {
                Some(known) => Ok(known),
                None => sources.fetch(&self.source, None).await,
            };
            let manifest = fetched
                .as_ref()
                .ok()
                .and_then(|fetched| fetched.manifest.clone());
            let result = match fetched {
                Ok(fetched) => self.build(fetched).await,
                Err(error) => {
                    self.fall_back().await;
                    Err(self
                        .problem("SourceFailed", "cannot be fetched", &error)
                        .retried())
                }
            };
            let retries = self.publish(result);
            let retry = retries.then(|| {
                backoff(
                    failures,
                    Duration::from_millis(500),
                    Duration::from_secs(60),
                )
            });
            failures = if retries { failures + 1 } else { 0 };
            self.until_changed(stamp, manifest, retry).await;
        }
    }

    /// A module that the spec pins is as good from the cache, unless its signature must be checked.
    async fn fall_back(&self) {
        let unsigned = self
            .source
            .oci
            .as_ref()
            .is_none_or(|oci| oci.public_keys.is_empty());
        if let Some(sha256) = self
            .source
            .sha256
            .as_ref()
            .filter(|_| unsigned && self.load.lock().loaded.is_none())
            && let Some(module) = self.host.sources.kept(sha256).await
        {
            let loaded = self
                .build(Fetched {
                    module,
                    manifest: None,
                })
                .await
                .ok();
            self.load.lock().loaded = loaded;
        }
    }

    async fn until_changed(
        &self,
        stamp: Option<u64>,
        manifest: Option<String>,
        retry: Option<Duration>,
    ) {
        let (sources, started) = (&self.host.sources, Instant::now());
        let Some(oci) = &self.source.oci else {
            while sources.stamp(&self.source) == stamp
                && retry.is_none_or(|retry| started.elapsed() < retry)
            {
                tokio::time::sleep(LOOK_EVERY).await;
            }
            return;
        };
        match (
            retry,
            oci.poll_interval.map(|period| period.0.max(LOOK_EVERY)),
        ) {
            (Some(retry), poll) => {
                tokio::time::sleep(poll.map_or(retry, |poll| poll.min(retry))).await
            }
            (None, None) => std::future::pending().await,
            (None, Some(poll)) => loop {
                tokio::time::sleep(poll).await;
                if sources.resolve(oci).await.ok() != manifest {
                    return;
                }
            },
        }
    }

    async fn recall(self, record: RevisionRecord) {
        for failures in 0.. {
            let result = match self.host.sources.recall(&record).await {
                Ok(module) => {
                    self.build(Fetched {
                        module,
                        manifest: record.manifest.clone(),
                    })
                    .await
                }
                Err(error) => {
                    let what = format!(
                        "no longer gives the revision {}, whose parents are left untouched",
                        record.revision
                    );
                    Err(self.problem("RevisionLost", &what, &error).retried())
                }
            };
            if !self.publish(result) {
                return;
            }
            tokio::time::sleep(backoff(failures, LOOK_EVERY, Duration::from_secs(60))).await;
        }
    }

    async fn build(
        &self,
        Fetched { module, manifest }: Fetched,
    ) -> Result<(Revision, RevisionRecord), Problem> {
        let plugin = self
            .host
            .runtime
            .load(&module)
            .await
            .and_then(|plugin| plugin.require(self.plugin_type).map(|()| plugin));
        let plugin = plugin.map_err(|error| Problem {
            retry: error.is::<Interrupted>(),
            ..self.problem("InvalidPlugin", "cannot be loaded", &error)
        })?;
        self.host.sources.keep(plugin.digest, module).await;
        let revision = Revision::new(plugin, &self.config)
            .map_err(|error| Problem::stalled("InvalidConfig", error.to_string()))?;
        let record = RevisionRecord {
            revision: revision.id.to_string(),
            sha256: revision.plugin.digest().to_string(),
            version: text::printable(&revision.plugin.description().version),
            plugin: self.source.clone(),
            resolved_for: manifest.as_ref().and(self.generation),
            manifest,
            config: self.config.clone(),
        };
        Ok((revision, record))
    }

    fn problem(&self, reason: &str, what: &str, error: &anyhow::Error) -> Problem {
        Problem::stalled(reason, format!("{} {what}: {error:#}", self.source))
    }

    /// Returns whether it failed in a way that is worth another try.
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
