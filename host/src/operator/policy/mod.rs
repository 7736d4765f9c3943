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
    api::{API_VERSION, PolicySpec, PolicyStatus, Target, WasmPolicy},
    guest::PluginType,
    model::{Grant, Object, Problem, parse_resource, quick_hash, reason::LOADING},
};
use oarlock_engine::{Policies, Policy, Revision};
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
            mark_stale(&host);
            continue;
        }

        let objects = cache.all();
        let reports = update_tasks(&mut tasks, &host, &objects, &wake);
        if namespaces.is_none() && tasks.values().any(PolicyTask::selects_namespaces) {
            namespaces = Some(Cache::start(
                &host.api,
                namespaces_scope(),
                counting_listener(&label_changes, &wake, true),
            ));
        }

        let set = policy_set(&tasks, namespaces.as_ref(), &label_changes);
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

/// Marks the published set as out of date, since the WasmPolicies are not being watched.
fn mark_stale(host: &HostContext) {
    host.policies.send_if_modified(|set| match set {
        Some(set) if !set.is_stale => {
            set.is_stale = true;
            true
        }
        _ => false,
    });
}

/// Keeps one task for each WasmPolicy, and updates it. Returns a report for each of `objects`.
fn update_tasks(
    tasks: &mut BTreeMap<Arc<str>, PolicyTask>,
    host: &Arc<HostContext>,
    objects: &[Object],
    wake: &Arc<Notify>,
) -> Vec<Report> {
    tasks.retain(|name, task| {
        objects
            .iter()
            .any(|object| object.key.name == *name && object.uid == task.uid)
    });
    let mut reports = Vec::new();
    for object in objects {
        let task = tasks
            .entry(object.key.name.clone())
            .or_insert_with(|| PolicyTask::new(host, object, wake));
        reports.push(task.update(host, object, wake));
    }
    reports
}

/// Collects the policies that are in force.
fn policy_set(
    tasks: &BTreeMap<Arc<str>, PolicyTask>,
    namespaces: Option<&Arc<Cache>>,
    label_changes: &AtomicU64,
) -> PolicySet {
    let knows_namespaces = namespaces.is_none_or(|cache| cache.loading() != Loading::Underway);
    let has_stale_namespaces = namespaces.is_some_and(|cache| cache.loading() == Loading::Stale);

    let mut all = Vec::new();
    let mut states = Vec::new();
    let mut stale_inputs = Vec::new();
    for task in tasks.values() {
        let Some((policy, _)) = &task.serving else {
            continue;
        };
        all.push(policy.clone());
        states.push(task.state(knows_namespaces, label_changes));
        stale_inputs
            .push(task.caches.is_stale() || (has_stale_namespaces && task.selects_namespaces()));
    }

    let view = namespaces.cloned().map(Caches::reading).unwrap_or_default();
    let plugin_threads = tasks
        .iter()
        .map(|(name, task)| (name.clone(), task.plugin_threads.clone()))
        .collect();
    PolicySet {
        policies: Policies {
            all: all.into(),
            namespaces: Arc::new(view),
        },
        states,
        stale_inputs,
        is_stale: false,
        plugin_threads,
    }
}

const STILL_LOADING: &str = "it is still loading";

fn is_still_loading(revision: &Result<Revision, String>) -> bool {
    revision.as_ref().is_err_and(|cause| cause == STILL_LOADING)
}

/// Why the API server does not call a policy that applies to admission, if it does not.
fn why_not_called(host: &HostContext, name: &str, spec: &PolicySpec) -> Option<Problem> {
    if !spec.applies_to.contains(&Target::Admission) || host.shard.is_some() {
        return None;
    }
    let cause = match &*host.refused_webhooks.borrow() {
        Some(refused) => format!("the API server refuses its match: {}", refused.get(name)?),
        None => {
            "the host serves no webhook; set the chart's webhook.enabled, or pass --webhook-listen"
                .to_owned()
        }
    };
    Some(Problem::stalled(
        "NotCalled",
        format!("it judges no API request, since {cause}"),
    ))
}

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

    /// Whether the policy in force has a namespace selector.
    fn selects_namespaces(&self) -> bool {
        self.serving
            .as_ref()
            .is_some_and(|(policy, _)| !policy.spec.matches.namespace_selector.is_empty())
    }

    /// This policy's entry in [`PolicySet::states`].
    fn state(&self, knows_namespaces: bool, label_changes: &AtomicU64) -> Option<u64> {
        let (policy, spec_hash) = self.serving.as_ref()?;
        let waits = is_still_loading(&policy.revision) && self.created.elapsed() < GRACE;
        if waits || (self.selects_namespaces() && !knows_namespaces) {
            return None;
        }
        let labels = if self.selects_namespaces() {
            Some(label_changes.load(Ordering::Relaxed))
        } else {
            None
        };
        let revision = policy.revision.as_ref().map(|revision| &revision.id);
        let reads = self.read_changes.load(Ordering::Relaxed);
        Some(quick_hash((&self.uid, spec_hash, revision, reads, labels)))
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
        let grant = Policy::grant(resource.name(), spec, &host.namespace);
        let no_client = self
            .start_caches(host, resource.service_account(), &grant, wake)
            .err();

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
        let unusable = no_client.filter(|problem| problem.stalled || !spec.reads.is_empty());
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

        let is_swapping = load.is_pending() || is_still_loading(&revision);
        let has_working_policy = self
            .serving
            .as_ref()
            .is_some_and(|(policy, _)| policy.revision.is_ok());
        if !is_swapping || !has_working_policy {
            status.current = load
                .loaded
                .map(|(_, record)| record)
                .filter(|_| revision.is_ok())
                .or(status.current);
            self.put_in_force(grant, spec, revision);
        }

        let obstacle = obstacle.or(why_not_called(host, resource.name(), spec));
        self.series.set_ready(obstacle.is_none());
        Report { status, obstacle }
    }

    /// Starts the caches of the policy's reads as `account`, and keeps those that already run as
    /// it. Fails if the host cannot impersonate the account.
    fn start_caches(
        &mut self,
        host: &HostContext,
        account: String,
        grant: &Grant,
        wake: &Arc<Notify>,
    ) -> Result<(), Problem> {
        let api = host.impersonate(&account, &self.series);
        if self.user != account {
            self.user = account;
            self.caches = Caches::default();
        }
        let api = api?;
        self.caches = Caches::start(&api, grant, None, &self.caches, |_| {
            counting_listener(&self.read_changes, wake, false)
        });
        Ok(())
    }

    fn put_in_force(
        &mut self,
        grant: Grant,
        spec: &PolicySpec,
        revision: Result<Revision, String>,
    ) {
        let policy = Policy::new(grant, spec.clone(), revision, Arc::new(self.caches.clone()));
        let series = self.series.clone();
        let policy = policy.observed_by(Arc::new(move |verdict, usage| {
            series.judged(verdict, usage)
        }));
        self.serving = Some((Arc::new(policy), quick_hash(serde_json::json!(spec))));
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
