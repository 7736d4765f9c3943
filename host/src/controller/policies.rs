//! Keeps every WasmPolicy loaded, on the leader and on a standby alike.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use tokio::{
    sync::{Notify, Semaphore},
    time::Instant,
};

use super::{Host, PolicySet, parse, report::Reporter, shelf::Shelf};
use crate::{
    api::{API_VERSION, PolicyStatus, Target, WasmPolicy},
    cluster::{ApiError, Cache, Caches, Listener, Loading, Notice, Scope},
    engine::{Policies, Policy},
    model::{Object, Problem, quick_hash, reason::LOADING},
    sandbox::World,
    telemetry::{Gate, Series},
};

/// For this long, those whom a new policy covers wait for it to load. After that it denies.
const GRACE: Duration = Duration::from_secs(60);

pub fn namespaces_scope() -> Scope {
    Scope { metadata_only: true, ..Scope::all("v1", "Namespace") }
}

struct Keeper {
    uid: Box<str>,
    shelf: Shelf,
    caches: Caches,
    /// Whom the caches were started as.
    user: String,
    series: Arc<Series>,
    /// Counts changes to what it reads.
    reads: Arc<AtomicU64>,
    lane: Arc<Semaphore>,
    born: Instant,
    reporter: Reporter,
    /// With a hash of its spec.
    serving: Option<(Arc<Policy>, u64)>,
}

/// Never returns.
pub async fn keep_policies(host: Arc<Host>, mut loaded: Gate) {
    let (poke, relabelled) = (Arc::new(Notify::new()), Arc::<AtomicU64>::default());
    let signal = poke.clone();
    let cache =
        Cache::signalling(&host.api, Scope::all(API_VERSION, "WasmPolicy"), move || signal.notify_one());
    let (mut keepers, mut namespaces) = (BTreeMap::<Arc<str>, Keeper>::new(), None::<Arc<Cache>>);
    let mut leading = host.leading.clone();
    let mut is_busy = false;
    let mut refused = host.refused_webhooks.subscribe();
    loop {
        tokio::select! {
            () = poke.notified() => {}
            Ok(()) = refused.changed() => {}
            Ok(()) = leading.changed() => {}
            () = tokio::time::sleep(Duration::from_secs(1)), if is_busy => {}
        }
        if !matches!(cache.loading(), Loading::Done | Loading::NotServed) {
            host.policies.send_if_modified(|set| {
                set.as_mut().is_some_and(|set| !std::mem::replace(&mut set.is_stale, true))
            });
            continue;
        }
        let objects = cache.all();
        keepers.retain(|name, keeper| {
            objects.iter().any(|object| object.key.name == *name && object.uid == keeper.uid)
        });
        let mut reports = Vec::new();
        for object in &objects {
            let keeper =
                keepers.entry(object.key.name.clone()).or_insert_with(|| Keeper::new(&host, object, &poke));
            reports.push(keeper.update(&host, object, &poke));
        }
        let serving = || keepers.values().filter_map(|keeper| Some((keeper, keeper.serving.as_ref()?)));
        let selects = |policy: &Policy| !policy.spec.matches.namespace_selector.is_empty();
        if namespaces.is_none() && serving().any(|(_, (policy, _))| selects(policy)) {
            namespaces =
                Some(Cache::start(&host.api, namespaces_scope(), counting(&relabelled, &poke, true)));
        }
        let knows_namespaces = namespaces.as_ref().is_none_or(|cache| cache.loading() != Loading::Underway);
        let state = |(keeper, (policy, spec)): (&Keeper, &(Arc<Policy>, u64))| {
            let waits = policy.revision.as_ref().is_err_and(|cause| cause == STILL_LOADING)
                && keeper.born.elapsed() < GRACE;
            let labels = selects(policy).then(|| relabelled.load(Ordering::Relaxed));
            let revision = policy.revision.as_ref().map(|revision| &revision.id);
            (!waits && (knows_namespaces || !selects(policy))).then(|| {
                quick_hash((&keeper.uid, spec, revision, keeper.reads.load(Ordering::Relaxed), labels))
            })
        };
        let view = namespaces.clone().map(Caches::reading).unwrap_or_default();
        let policies = Policies {
            all: serving().map(|(_, (policy, _))| policy.clone()).collect(),
            namespaces: Arc::new(view),
        };
        let lanes = keepers.iter().map(|(name, keeper)| (name.clone(), keeper.lane.clone())).collect();
        let has_stale_namespaces = namespaces.as_ref().is_some_and(|cache| cache.loading() == Loading::Stale);
        let has_stale_input = |(keeper, (policy, _)): (&Keeper, &(Arc<Policy>, u64))| {
            keeper.caches.is_stale() || (has_stale_namespaces && selects(policy))
        };
        let set = PolicySet {
            policies,
            states: serving().map(state).collect(),
            stale_inputs: serving().map(has_stale_input).collect(),
            is_stale: false,
            lanes,
        };
        is_busy = set.states.contains(&None);
        if !is_busy {
            loaded.set_ready(true);
        }
        host.policies
            .send_if_modified(|old| old.replace(set.clone()).is_none_or(|old| old.differs_from(&set)));
        is_busy |= host.user.get().is_none();

        if *leading.borrow_and_update() && host.shard.is_none() {
            for ((object, keeper), report) in objects.iter().zip(keepers.values_mut()).zip(reports) {
                is_busy |= keeper.report(&host, &cache, object, report).await != Ok(true);
            }
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

const STILL_LOADING: &str = "it is still loading";

/// With `labels_only`, other changes do not count.
fn counting(count: &Arc<AtomicU64>, poke: &Arc<Notify>, labels_only: bool) -> Listener {
    let (count, poke) = (count.clone(), poke.clone());
    Arc::new(move |notice| {
        if let Notice::Changed { old, new, .. } = notice {
            let labels = |object: &Object| object.value()["metadata"]["labels"].take();
            if labels_only && new.is_none_or(|new| old.is_some_and(|old| labels(old) == labels(new))) {
                return;
            }
            count.fetch_add(1, Ordering::Relaxed);
        }
        poke.notify_one();
    })
}

struct Report {
    status: PolicyStatus,
    obstacle: Option<Problem>,
}

impl Keeper {
    fn new(host: &Arc<Host>, object: &Object, poke: &Arc<Notify>) -> Self {
        Self {
            uid: object.uid.clone(),
            shelf: Shelf::new(host.clone(), World::Policy, poke.clone()),
            caches: Caches::default(),
            user: String::new(),
            series: Series::of("policy", &object.key.name),
            reads: Arc::default(),
            lane: Arc::new(super::lane()),
            born: Instant::now(),
            reporter: Reporter::new(host),
            serving: None,
        }
    }

    /// Swaps in the spec and its revision together, once both that and its reads have loaded.
    fn update(&mut self, host: &Host, object: &Object, poke: &Arc<Notify>) -> Report {
        let mut status: PolicyStatus = serde_json::from_value(object.status()).unwrap_or_default();
        let resource = match parse::<WasmPolicy>(object) {
            Ok(resource) => resource,
            Err(problem) => return Report { status, obstacle: Some(problem) },
        };
        let (spec, account) = (&resource.spec, resource.service_account());
        let grant = Policy::grant(resource.name(), spec, &host.namespace);
        let api = host.impersonate(&account, &self.series);
        if std::mem::replace(&mut self.user, account) != self.user {
            self.caches = Caches::default();
        }
        if let Ok(api) = &api {
            self.caches =
                Caches::start(api, &grant, None, &self.caches, |_| counting(&self.reads, poke, false));
        }
        let load = self.shelf.follow(
            &spec.plugin,
            &spec.config,
            object.generation,
            &Vec::from_iter(&status.current),
        );
        let fallback =
            status.current.as_ref().filter(|_| load.loaded.is_none()).map(|record| self.shelf.recall(record));
        // A policy that reads nothing impersonates nobody, so it need not wait to learn who the host is.
        let unusable = api.err().filter(|problem| problem.stalled || !spec.reads.is_empty());
        let unready = unusable.or_else(|| self.caches.unready());
        let is_loading = load.is_pending() || fallback.as_ref().is_some_and(|it| it.is_pending());
        let loading = is_loading.then(|| Problem::waiting(LOADING, STILL_LOADING));
        let obstacle = load.obstacle().or(unready.clone()).or(loading.clone());

        let revision = match (load.revision().or_else(|| fallback?.revision()), &unready) {
            (Some(revision), None) => Ok(revision),
            _ if loading.iter().chain(&unready).any(|it| it.reason == LOADING) => {
                Err(STILL_LOADING.to_owned())
            }
            _ => Err(unready.as_ref().or(obstacle.as_ref()).map(|it| it.message.clone()).unwrap_or_default()),
        };
        let is_swapping = load.is_pending() || revision.as_ref().is_err_and(|cause| cause == STILL_LOADING);
        if !is_swapping || self.serving.as_ref().is_none_or(|(serving, _)| serving.revision.is_err()) {
            status.current =
                load.loaded.map(|(_, record)| record).filter(|_| revision.is_ok()).or(status.current);
            let policy = Policy::new(grant, spec.clone(), revision, Arc::new(self.caches.clone()));
            self.serving =
                Some((Arc::new(policy.counted_in(self.series.clone())), quick_hash(serde_json::json!(spec))));
        }
        let uncalled = match &*host.refused_webhooks.borrow() {
            _ if !spec.applies_to.contains(&Target::Admission) || host.shard.is_some() => None,
            Some(refused) => {
                refused.get(resource.name()).map(|cause| format!("the API server refuses its match: {cause}"))
            }
            None => Some(
                "the host serves no webhook; set the chart's webhook.enabled, or pass --webhook-listen"
                    .into(),
            ),
        };
        let obstacle = obstacle.or(uncalled
            .map(|cause| Problem::stalled("NotCalled", format!("it judges no API request, since {cause}"))));
        self.series.set_ready(obstacle.is_none());
        Report { status, obstacle }
    }

    /// Returns whether the status is up to date.
    async fn report(
        &mut self,
        host: &Host,
        cache: &Cache,
        object: &Object,
        report: Report,
    ) -> Result<bool, ApiError> {
        let Report { mut status, obstacle } = report;
        let ready = format!(
            "the revision {} serves",
            status.current.as_ref().map_or("", |current| &current.revision)
        );
        let Some(conditions) =
            self.reporter.conditions(object, &status.conditions, obstacle.as_ref(), &ready)
        else {
            return Ok(false);
        };
        (status.conditions, status.observed_generation) = (conditions, object.generation);
        if serde_json::json!(status) != object.status() {
            self.reporter.write(host, cache, object, &status, obstacle.as_ref()).await?;
        }
        Ok(true)
    }
}
