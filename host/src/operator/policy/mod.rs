//! Keeps every WasmPolicy loaded, on the leader and on a standby alike. The leader also rehearses and
//! audits them.

mod audit;
mod rehearsal;
pub mod reports;
mod set;
mod task;

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::AtomicU64},
    time::Duration,
};

use oarlock_core::{api::API_VERSION, model::Object};
use oarlock_engine::Policies;
use oarlock_kube::{Cache, Caches, Loading, Scope};
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

pub use self::set::PolicySet;
use self::{
    reports::Reports,
    task::{PolicyTask, Report, counting_listener},
};
use super::{HostContext, backoff::backoff, telemetry::Gate};

pub fn namespaces_scope() -> Scope {
    Scope {
        metadata_only: true,
        ..Scope::all("v1", "Namespace")
    }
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
    let mut sweep: Option<Sweep> = None;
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
        leading.mark_unchanged();
        let leads = host.leads_policies();
        let reports = update_tasks(&mut tasks, &host, &objects, leads, &wake);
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

        let audited = audited(&tasks);
        sweep.take_if(|sweep| !leads || sweep.audited != audited);
        if leads {
            sweep.get_or_insert_with(|| Sweep::start(&host, audited));
            for ((object, task), report) in objects.iter().zip(tasks.values_mut()).zip(reports) {
                must_poll |= task.report(&host, &cache, object, report).await != Ok(true);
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

/// Deletes the reports of the policies that are gone, or are no longer audited.
struct Sweep {
    audited: Vec<String>,
    _task: AbortOnDropHandle<()>,
}

impl Sweep {
    fn start(host: &HostContext, audited: Vec<String>) -> Self {
        let api = host.api.clone();
        let kept = audited.clone();
        let work = async move {
            for failures in 0.. {
                let Some(fault) = Reports::delete_all_but(&api, &kept).await else {
                    return;
                };
                tracing::debug!("{fault}");
                let pause = backoff(failures, Duration::from_secs(1), Duration::from_secs(600));
                tokio::time::sleep(pause).await;
            }
        };
        Self {
            audited,
            _task: oarlock_kube::task::spawn("deletes old reports", work),
        }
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
    leads: bool,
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
        reports.push(task.update(host, object, leads, wake));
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
        stale_inputs.push(
            task.caches_in_force.is_stale() || (has_stale_namespaces && task.selects_namespaces()),
        );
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
