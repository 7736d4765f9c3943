//! Keeps every WasmPolicy loaded, on the leader and on a standby alike. The leader also rehearses and
//! audits them.

mod audit;
mod rehearsal;
pub mod reports;
mod serving;
mod set;
mod task;

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use oarlock_core::{api::API_VERSION, model::Object};
use oarlock_engine::Policies;
use oarlock_kube::{Cache, CacheEvent, Caches, Listener, Scope};
use tokio::sync::Notify;

pub use self::set::{InForce, PolicySet, Readiness};
use self::{
    reports::ReportCleanup,
    task::{NextStatus, PolicyTask},
};
use super::{HostContext, fitness::LackReporter};

pub fn namespaces_scope() -> Scope {
    Scope {
        metadata_only: true,
        ..Scope::all("v1", "Namespace")
    }
}

/// Loads the policies, publishes them as a [`PolicySet`], and writes their status. Never returns.
pub async fn keep_policies(host: Arc<HostContext>, first_list: LackReporter) {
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
    let mut cleanup: Option<ReportCleanup> = None;
    let mut must_poll = false;
    let mut registrations = host.registrations.subscribe();
    loop {
        tokio::select! {
            () = wake.notified() => {}
            Ok(()) = registrations.changed() => {}
            Ok(()) = leading.changed() => {}
            () = tokio::time::sleep(Duration::from_secs(1)), if must_poll => {}
        }

        if !cache.is_up_to_date() {
            mark_stale(&host);
            continue;
        }

        let objects = cache.all();
        leading.mark_unchanged();
        let leads = host.leads_policies();
        let statuses = update_tasks(&mut tasks, &host, &objects, leads, &wake);
        if namespaces.is_none() && tasks.values().any(|task| task.serving.selects_namespaces()) {
            namespaces = Some(Cache::start(
                &host.api,
                namespaces_scope(),
                counting_listener(&label_changes, &wake, true),
            ));
        }

        let set = policy_set(&tasks, namespaces.as_ref(), &label_changes);
        must_poll = set
            .in_force
            .iter()
            .any(|it| it.readiness == Readiness::Loading);
        let is_settled = set
            .in_force
            .iter()
            .all(|it| it.readiness == Readiness::Settled);
        must_poll |= !set.awaited.is_empty();
        host.policies.send_if_modified(|old| {
            old.replace(set.clone())
                .is_none_or(|old| old.differs_from(&set))
        });
        must_poll |= host.user.get().is_none();
        if is_settled {
            first_list.report(Vec::new());
        }

        let audited = audited(&tasks);
        cleanup.take_if(|cleanup| !leads || cleanup.audited != audited);
        if leads {
            cleanup.get_or_insert_with(|| ReportCleanup::start(&host.api, audited));
            // The objects and the tasks are both sorted by name.
            for ((object, task), status) in objects.iter().zip(tasks.values_mut()).zip(statuses) {
                let written = task.write_status(&host, &cache, object, status).await;
                must_poll |= written != Ok(true);
            }
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// The names of the policies that apply to Audit.
fn audited(tasks: &BTreeMap<Arc<str>, PolicyTask>) -> Vec<String> {
    let audited = tasks.iter().filter(|(_, task)| task.is_audited);
    audited.map(|(name, _)| name.to_string()).collect()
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

/// Keeps one task for each WasmPolicy, and updates it. Returns the next status of each of `objects`.
fn update_tasks(
    tasks: &mut BTreeMap<Arc<str>, PolicyTask>,
    host: &Arc<HostContext>,
    objects: &[Object],
    leads: bool,
    wake: &Arc<Notify>,
) -> Vec<NextStatus> {
    tasks.retain(|name, task| {
        objects
            .iter()
            .any(|object| object.key.name == *name && object.uid == task.uid)
    });
    let mut statuses = Vec::new();
    for object in objects {
        let task = tasks
            .entry(object.key.name.clone())
            .or_insert_with(|| PolicyTask::new(host, object, wake));
        statuses.push(task.update(host, object, leads, wake));
    }
    statuses
}

/// Collects the policies that are in force.
fn policy_set(
    tasks: &BTreeMap<Arc<str>, PolicyTask>,
    namespaces: Option<&Arc<Cache>>,
    label_changes: &AtomicU64,
) -> PolicySet {
    let labels = namespaces
        .filter(|cache| cache.is_up_to_date())
        .map(|_| label_changes.load(Ordering::Relaxed));
    let in_force: Vec<_> = tasks
        .values()
        .filter_map(|task| task.serving.in_force(labels))
        .collect();
    let view = namespaces.cloned().map(Caches::reading).unwrap_or_default();
    PolicySet {
        policies: Policies {
            all: in_force.iter().map(|it| it.policy.clone()).collect(),
            namespaces: Arc::new(view),
        },
        in_force,
        awaited: tasks
            .values()
            .filter_map(|task| task.awaited.clone())
            .collect(),
        is_stale: false,
    }
}
