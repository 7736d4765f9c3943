//! Keeps one controller task running for each WasmController of this host's shard.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use oarlock_core::{
    api::API_VERSION,
    model::{ControllerSummary, Object, OtherControllers, StoredController, marks},
};
use oarlock_kube::{Cache, CacheEvent, Loading, Scope};
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use super::task::ControllerTask;
use crate::operator::{
    HostContext, driver::Driver, fitness::LackReporter, telemetry::ReadinessGate,
};

/// A WasmController as the supervisor last saw it.
struct Seen {
    object: Object,
    /// `None` if its spec is invalid.
    summary: Option<ControllerSummary>,
    /// It is new or has changed since the round before.
    has_changed: bool,
}

/// Brings `last` up to date, and parses only what has changed. The result is sorted by name.
fn see_all(objects: Vec<Object>, last: Vec<Seen>) -> Vec<Seen> {
    let mut last: HashMap<_, _> = last
        .into_iter()
        .map(|it| (it.object.key.clone(), it))
        .collect();
    let see = |object: Object| match last.remove(&object.key) {
        Some(seen) if seen.object.is_same_as(&object) => Seen {
            has_changed: false,
            ..seen
        },
        _ => {
            let controller = StoredController::parse(&object)
                .and_then(|it| it.resource)
                .ok();
            Seen {
                summary: controller.as_ref().map(ControllerSummary::of),
                has_changed: true,
                object,
            }
        }
    };
    objects.into_iter().map(see).collect()
}

/// Returns after `stop` is cancelled, once every controller task has ended. `listed` is ready while the list of
/// WasmControllers is known. `startup` keeps a new host unready until the first list's tasks have been started.
pub async fn supervise(
    host: Arc<HostContext>,
    stop: CancellationToken,
    mut listed: ReadinessGate,
    startup: LackReporter,
) {
    let driver = Driver::new(stop.clone());
    let changed = Arc::new(Notify::new());
    let (tasks, signal) = (driver.clone(), changed.clone());
    let listen = move |event: CacheEvent<'_>| {
        let CacheEvent::Changed { old, new, .. } = event else {
            return signal.notify_one();
        };

        // A change to one of these concerns the supervisor. Any other change only wakes the
        // controller's own task.
        let supervised_fields = |it: &Object| {
            (
                it.uid.clone(),
                it.generation,
                it.label(marks::SHARD).map(str::to_owned),
                StoredController::current_module_of(it),
            )
        };
        if old.map(supervised_fields) != new.map(supervised_fields) {
            signal.notify_one();
        } else if let Some(new) = new {
            tasks.wake(new);
        }
    };
    let controllers = Cache::start(
        &host.api,
        Scope::all(API_VERSION, "WasmController"),
        Arc::new(listen),
    );
    // Tells each task about the other controllers. The key is the UID of the task's own controller.
    let mut senders = HashMap::<Box<str>, watch::Sender<OtherControllers>>::new();
    let mut seen = Vec::new();

    while stop.run_until_cancelled(changed.notified()).await.is_some() {
        let loading = controllers.loading();
        let is_listed = matches!(loading, Loading::Done | Loading::NotServed);
        listed.set_ready(is_listed);
        if !is_listed {
            // Each task stops serving when it wakes, since its spec may have changed unseen.
            driver.wake_all();
            // Forget the controllers, so that each counts as changed and its task is woken when the list is back.
            seen.clear();
        }
        match loading {
            Loading::Underway | Loading::Stale => continue,
            Loading::Failed(error) => {
                tracing::warn!("WasmControllers cannot be listed: {error}");
                continue;
            }
            Loading::NotServed => {
                tracing::info!("waiting for Oarlock's CRDs; `oarlock load` installs them")
            }
            Loading::Done => {}
        }

        seen = see_all(controllers.all(), seen);
        let all: Vec<_> = seen.iter().filter_map(|it| it.summary.as_ref()).collect();
        let ours = || {
            let is_ours = |it: &&Seen| it.object.label(marks::SHARD) == host.shard.as_deref();
            seen.iter().filter(is_ours)
        };
        let our_uids: HashSet<_> = ours().map(|it| &*it.object.uid).collect();
        driver.keep_only(|uid| our_uids.contains(uid));
        senders.retain(|uid, _| our_uids.contains(&**uid));

        for Seen {
            object,
            summary,
            has_changed,
        } in ours()
        {
            let other_controllers = summary
                .as_ref()
                .map(|it| OtherControllers::among(it, &all))
                .unwrap_or_default();
            let sender = senders.entry(object.uid.clone()).or_default();
            let have_peers_changed = *sender.borrow() != other_controllers;
            sender.send_replace(other_controllers);
            driver.start(object, |wake| {
                let task = ControllerTask::new(
                    host.clone(),
                    controllers.clone(),
                    object.key.clone(),
                    sender.subscribe(),
                    wake,
                );
                (
                    task,
                    tracing::info_span!("controller", controller = &*object.key.name),
                )
            });
            if *has_changed || have_peers_changed {
                driver.wake(object);
            }
        }
        startup.report(Vec::new());
    }
    driver.join().await;
}
