//! Keeps every WasmPolicy loaded, on the leader and on a standby alike.

mod set;

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use oarlock_core::{
    api::{API_VERSION, PolicyStatus, Target, WasmPolicy},
    guest::PluginType,
    model::{Object, Problem, parse_resource, quick_hash, reason::LOADING},
};
use oarlock_engine::{Policies, Policy};
use oarlock_kube::{ApiError, Cache, CacheEvent, Caches, Listener, Loading, Scope};
use tokio::{
    sync::{Notify, Semaphore},
    time::Instant,
};

pub use self::set::PolicySet;
use super::{
    HostContext,
    context::plugin_threads,
    report::Reporter,
    revisions::RevisionLoader,
    telemetry::{Gate, Series},
};

/// For this long, whatever a new policy covers waits for it to load. After that the policy denies.
const GRACE: Duration = Duration::from_secs(60);

pub fn namespaces_scope() -> Scope {
    Scope {
        metadata_only: true,
        ..Scope::all("v1", "Namespace")
    }
}

/// The state that is kept for one WasmPolicy.
struct PolicyTask {
    uid: Box<str>,
    revisions: RevisionLoader,
    caches: Caches,
    /// The service account that the caches were started with.
    user: String,
    series: Arc<Series>,
    /// Counts the changes to the objects that the policy reads.
    read_changes: Arc<AtomicU64>,
    plugin_threads: Arc<Semaphore>,
    created: Instant,
    reporter: Reporter,
    /// The policy in force, and a hash of its spec.
    serving: Option<(Arc<Policy>, u64)>,
}

/// Loads the policies, publishes them as a [`PolicySet`], and writes their status. Never returns.
pub async fn keep_policies(host: Arc<HostContext>, mut loaded: Gate) {
    let wake = Arc::new(Notify::new());
    let label_changes = Arc::<AtomicU64>::default();
    let signal = wake.clone();
    let cache = Cache::signalling(
        &host.api,
        Scope::all(API_VERSION, "WasmPolicy"),
        move || signal.notify_one(),
    );
    let mut tasks = BTreeMap::<Arc<str>, PolicyTask>::new();
    // Namespaces are watched only once a policy has a namespace selector.
    let mut namespaces: Option<Arc<Cache>> = None;
    let mut leading = host.leading.clone();
    let mut must_poll = false;
    let mut refused = host.refused_webhooks.subscribe();
    loop {
        tokio::select! {
            () = wake.notified() => {}
            Ok(()) = refused.changed() => {}
            Ok(()) = leading.changed() => {}
            () = tokio::time::sleep(Duration::from_secs(1)), if must_poll => {}
        }

        if !matches!(cache.loading(), Loading::Done | Loading::NotServed) {
            host.policies.send_if_modified(|set| {
                set.as_mut()
                    .is_some_and(|set| !std::mem::replace(&mut set.is_stale, true))
            });
            continue;
        }

        let objects = cache.all();
        tasks.retain(|name, task| {
            objects
                .iter()
                .any(|object| object.key.name == *name && object.uid == task.uid)
        });
        let mut reports = Vec::new();
        for object in &objects {
            let task = tasks
                .entry(object.key.name.clone())
                .or_insert_with(|| PolicyTask::new(&host, object, &wake));
            reports.push(task.update(&host, object, &wake));
        }

        let serving = || {
            tasks
                .values()
                .filter_map(|task| Some((task, task.serving.as_ref()?)))
        };
        let selects_namespaces =
            |policy: &Policy| !policy.spec.matches.namespace_selector.is_empty();
        if namespaces.is_none() && serving().any(|(_, (policy, _))| selects_namespaces(policy)) {
            namespaces = Some(Cache::start(
                &host.api,
                namespaces_scope(),
                counting_listener(&label_changes, &wake, true),
            ));
        }
        let knows_namespaces = namespaces
            .as_ref()
            .is_none_or(|cache| cache.loading() != Loading::Underway);

        // See `PolicySet::states`.
        let state = |(task, (policy, spec)): (&PolicyTask, &(Arc<Policy>, u64))| {
            let waits = policy
                .revision
                .as_ref()
                .is_err_and(|cause| cause == STILL_LOADING)
                && task.created.elapsed() < GRACE;
            if waits || (selects_namespaces(policy) && !knows_namespaces) {
                return None;
            }
            let labels = selects_namespaces(policy).then(|| label_changes.load(Ordering::Relaxed));
            let revision = policy.revision.as_ref().map(|revision| &revision.id);
            let reads = task.read_changes.load(Ordering::Relaxed);
            Some(quick_hash((&task.uid, spec, revision, reads, labels)))
        };

        let view = namespaces.clone().map(Caches::reading).unwrap_or_default();
        let policies = Policies {
            all: serving().map(|(_, (policy, _))| policy.clone()).collect(),
            namespaces: Arc::new(view),
        };
        let plugin_threads = tasks
            .iter()
            .map(|(name, task)| (name.clone(), task.plugin_threads.clone()))
            .collect();
        let has_stale_namespaces = namespaces
            .as_ref()
            .is_some_and(|cache| cache.loading() == Loading::Stale);
        let has_stale_input = |(task, (policy, _)): (&PolicyTask, &(Arc<Policy>, u64))| {
            task.caches.is_stale() || (has_stale_namespaces && selects_namespaces(policy))
        };
        let set = PolicySet {
            policies,
            states: serving().map(state).collect(),
            stale_inputs: serving().map(has_stale_input).collect(),
            is_stale: false,
            plugin_threads,
        };

        must_poll = set.states.contains(&None);
        if !must_poll {
            loaded.set_ready(true);
        }
        host.policies.send_if_modified(|old| {
            old.replace(set.clone())
                .is_none_or(|old| old.differs_from(&set))
        });
        must_poll |= host.user.get().is_none();

        if *leading.borrow_and_update() && host.shard.is_none() {
            for ((object, task), report) in objects.iter().zip(tasks.values_mut()).zip(reports) {
                must_poll |= task.report(&host, &cache, object, report).await != Ok(true);
            }
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

const STILL_LOADING: &str = "it is still loading";

/// A listener that counts changes and notifies `wake`. With `labels_only`, it counts only new
/// objects and changes to labels.
fn counting_listener(count: &Arc<AtomicU64>, wake: &Arc<Notify>, labels_only: bool) -> Listener {
    let count = count.clone();
    let wake = wake.clone();
    Arc::new(move |event| {
        if let CacheEvent::Changed { old, new, .. } = event {
            let labels = |object: &Object| object.value()["metadata"]["labels"].take();
            if labels_only
                && new.is_none_or(|new| old.is_some_and(|old| labels(old) == labels(new)))
            {
                return;
            }
            count.fetch_add(1, Ordering::Relaxed);
        }
        wake.notify_one();
    })
}

struct Report {
    status: PolicyStatus,
    obstacle: Option<Problem>,
}

impl PolicyTask {
    fn new(host: &Arc<HostContext>, object: &Object, wake: &Arc<Notify>) -> Self {
        Self {
            uid: object.uid.clone(),
            revisions: RevisionLoader::new(host.clone(), PluginType::Policy, wake.clone()),
            caches: Caches::default(),
            user: String::new(),
            series: Series::of("policy", &object.key.name),
            read_changes: Arc::default(),
            plugin_threads: Arc::new(plugin_threads()),
            created: Instant::now(),
            reporter: Reporter::new(host),
            serving: None,
        }
    }

    /// Puts the spec and its revision in force together, once the revision and the caches of its
    /// reads have loaded. Until then, an earlier policy that works stays in force.
    fn update(&mut self, host: &HostContext, object: &Object, wake: &Arc<Notify>) -> Report {
        let mut status: PolicyStatus = serde_json::from_value(object.status()).unwrap_or_default();
        let resource = match parse_resource::<WasmPolicy>(object) {
            Ok(resource) => resource,
            Err(problem) => {
                return Report {
                    status,
                    obstacle: Some(problem),
                };
            }
        };

        let spec = &resource.spec;
        let account = resource.service_account();
        let grant = Policy::grant(resource.name(), spec, &host.namespace);
        let api = host.impersonate(&account, &self.series);
        if self.user != account {
            self.user = account;
            self.caches = Caches::default();
        }
        if let Ok(api) = &api {
            self.caches = Caches::start(api, &grant, None, &self.caches, |_| {
                counting_listener(&self.read_changes, wake, false)
            });
        }

        let load = self.revisions.follow(
            &spec.plugin,
            &spec.config,
            object.generation,
            &Vec::from_iter(&status.current),
        );
        let fallback = status
            .current
            .as_ref()
            .filter(|_| load.loaded.is_none())
            .map(|record| self.revisions.recall(record));

        // A policy that reads nothing impersonates nobody, so it need not wait to learn who the
        // host is.
        let unusable = api
            .err()
            .filter(|problem| problem.stalled || !spec.reads.is_empty());
        let unready = unusable.or_else(|| self.caches.unready());
        let is_loading = load.is_pending() || fallback.as_ref().is_some_and(|it| it.is_pending());
        let loading = is_loading.then(|| Problem::waiting(LOADING, STILL_LOADING));
        let obstacle = load.obstacle().or(unready.clone()).or(loading.clone());

        let revision = match (load.revision().or_else(|| fallback?.revision()), &unready) {
            (Some(revision), None) => Ok(revision),
            _ if loading
                .iter()
                .chain(&unready)
                .any(|it| it.reason == LOADING) =>
            {
                Err(STILL_LOADING.to_owned())
            }
            _ => Err(unready
                .as_ref()
                .or(obstacle.as_ref())
                .map(|it| it.message.clone())
                .unwrap_or_default()),
        };

        let is_swapping =
            load.is_pending() || revision.as_ref().is_err_and(|cause| cause == STILL_LOADING);
        if !is_swapping
            || self
                .serving
                .as_ref()
                .is_none_or(|(serving, _)| serving.revision.is_err())
        {
            status.current = load
                .loaded
                .map(|(_, record)| record)
                .filter(|_| revision.is_ok())
                .or(status.current);
            let policy = Policy::new(grant, spec.clone(), revision, Arc::new(self.caches.clone()));
            let series = self.series.clone();
            let policy = policy.observed_by(Arc::new(move |verdict, usage| {
                series.judged(verdict, usage)
            }));
            self.serving = Some((Arc::new(policy), quick_hash(serde_json::json!(spec))));
        }

        let why_not_called = match &*host.refused_webhooks.borrow() {
            _ if !spec.applies_to.contains(&Target::Admission) || host.shard.is_some() => None,
            Some(refused) => {
                refused.get(resource.name()).map(|cause| format!("the API server refuses its match: {cause}"))
            }
            None => Some(
                "the host serves no webhook; set the chart's webhook.enabled, or pass --webhook-listen"
                    .into(),
            ),
        };
        let obstacle = obstacle.or(why_not_called.map(|cause| {
            Problem::stalled(
                "NotCalled",
                format!("it judges no API request, since {cause}"),
            )
        }));
        self.series.set_ready(obstacle.is_none());
        Report { status, obstacle }
    }

    /// Returns whether the status is up to date.
    async fn report(
        &mut self,
        host: &HostContext,
        cache: &Cache,
        object: &Object,
        report: Report,
    ) -> Result<bool, ApiError> {
        let Report {
            mut status,
            obstacle,
        } = report;
        let ready = format!(
            "the revision {} serves",
            status
                .current
                .as_ref()
                .map_or("", |current| &current.revision)
        );
        let Some(conditions) =
            self.reporter
                .conditions(object, &status.conditions, obstacle.as_ref(), &ready)
        else {
            return Ok(false);
        };

        status.conditions = conditions;
        status.observed_generation = object.generation;
        if serde_json::json!(status) != object.status() {
            self.reporter
                .write(host, cache, object, &status, obstacle.as_ref())
                .await?;
        }
        Ok(true)
    }
}
