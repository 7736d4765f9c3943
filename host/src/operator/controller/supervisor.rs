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
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};
use tracing::Instrument;

use super::task::ControllerTask;
use crate::operator::{HostContext, fitness::LackReporter, telemetry::Gate};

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

struct Running {
    other_controllers: watch::Sender<OtherControllers>,
    wake: Arc<Notify>,
    _stop: DropGuard,
}

/// Returns after `stop` is cancelled, once every controller task has ended.
pub async fn supervise(
    host: Arc<HostContext>,
    stop: CancellationToken,
    mut listed: Gate,
    first_list: LackReporter,
) {
    let running = Arc::<Mutex<HashMap<Box<str>, Running>>>::default();
    let changed = Arc::new(Notify::new());
    let tasks_by_uid = running.clone();
    let signal = changed.clone();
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
                it.status()["current"]["sha256"].clone(),
            )
        };
        if old.map(supervised_fields) != new.map(supervised_fields) {
            signal.notify_one();
        } else if let Some(task) = tasks_by_uid.lock().get(new.map_or("", |new| &new.uid)) {
            task.wake.notify_one();
        }
    };
    let controllers = Cache::start(
        &host.api,
        Scope::all(API_VERSION, "WasmController"),
        Arc::new(listen),
    );
    let tasks = TaskTracker::new();
    let mut seen = Vec::new();

    while stop.run_until_cancelled(changed.notified()).await.is_some() {
        let loading = controllers.loading();
        let is_listed = matches!(loading, Loading::Done | Loading::NotServed);
        listed.set_ready(is_listed);
        if !is_listed {
            // Each task stops serving when it wakes, since its spec may have changed unseen.
            for task in running.lock().values() {
                task.wake.notify_one();
            }
            // So that each is woken again when the list is back.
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
        let our_uids: HashSet<_> = ours().map(|it| &it.object.uid).collect();

        let mut running = running.lock();
        running.retain(|uid, _| our_uids.contains(uid));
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
            let task = running.entry(object.uid.clone()).or_insert_with(|| {
                let other_controllers = watch::Sender::new(other_controllers.clone());
                let wake = Arc::<Notify>::default();
                let stop = stop.child_token();
                let task = ControllerTask::new(
                    host.clone(),
                    controllers.clone(),
                    object.key.clone(),
                    other_controllers.subscribe(),
                    wake.clone(),
                );
                tasks.spawn(task.run(stop.clone()).instrument(tracing::info_span!(
                    "controller",
                    controller = &*object.key.name
                )));
                Running {
                    other_controllers,
                    wake,
                    _stop: stop.drop_guard(),
                }
            });
            if *has_changed || *task.other_controllers.borrow() != other_controllers {
                task.other_controllers.send_replace(other_controllers);
                task.wake.notify_one();
            }
        }
        first_list.report(Vec::new());
    }
    tasks.close();
    tasks.wait().await;
}
