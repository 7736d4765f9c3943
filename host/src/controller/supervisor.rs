//! Keeps one steward running for each WasmController of this host's shard.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};
use tracing::Instrument;

use super::{Host, Kin, parse, steward::Steward};
use crate::{
    api::{API_VERSION, WasmController},
    cluster::{Cache, Loading, Notice, Scope},
    model::{Object, marks},
    telemetry::Gate,
};

struct Running {
    kin: watch::Sender<Kin>,
    poke: Arc<Notify>,
    _stop: DropGuard,
}

/// Returns after `stop`, once every steward has ended.
pub async fn supervise(host: Arc<Host>, stop: CancellationToken, mut listed: Gate) {
    let (running, changed) = (Arc::<Mutex<HashMap<Box<str>, Running>>>::default(), Arc::new(Notify::new()));
    let (stewards, signal) = (running.clone(), changed.clone());
    let listen = move |notice: Notice<'_>| {
        let Notice::Changed { old, new, .. } = notice else { return signal.notify_one() };
        let essence =
            |it: &Object| (it.uid.clone(), it.generation, it.label(marks::SHARD).map(str::to_owned));
        if old.map(essence) != new.map(essence) {
            signal.notify_one();
        } else if let Some(steward) = stewards.lock().get(new.map_or("", |new| &new.uid)) {
            steward.poke.notify_one();
        }
    };
    let controllers = Cache::start(&host.api, Scope::all(API_VERSION, "WasmController"), Arc::new(listen));
    let tasks = TaskTracker::new();

    while stop.run_until_cancelled(changed.notified()).await.is_some() {
        let loading = controllers.loading();
        let is_listed = matches!(loading, Loading::Done | Loading::NotServed);
        listed.set_ready(is_listed);
        if !is_listed {
            // Each then stops serving, since its spec may have changed unseen.
            for steward in running.lock().values() {
                steward.poke.notify_one();
            }
        }
        match loading {
            Loading::Underway | Loading::Stale => continue,
            Loading::Failed(error) => {
                tracing::warn!("WasmControllers cannot be listed: {error}");
                continue;
            }
            Loading::NotServed => tracing::info!("waiting for Oarlock's CRDs; `oarlock load` installs them"),
            Loading::Done => {}
        }

        let objects = controllers.all();
        let all: Vec<WasmController> = objects.iter().filter_map(|object| parse(object).ok()).collect();
        let ours: Vec<_> =
            objects.iter().filter(|object| object.label(marks::SHARD) == host.shard.as_deref()).collect();
        let mut running = running.lock();
        running.retain(|uid, _| ours.iter().any(|object| object.uid == *uid));
        for object in ours {
            let kin = all
                .iter()
                .find(|it| *it.name() == *object.key.name)
                .map(|it| Kin::of(it, &all))
                .unwrap_or_default();
            let steward = running.entry(object.uid.clone()).or_insert_with(|| {
                let (kin, poke, stop) =
                    (watch::Sender::new(kin.clone()), Arc::<Notify>::default(), stop.child_token());
                let steward = Steward::new(
                    host.clone(),
                    controllers.clone(),
                    object.key.clone(),
                    kin.subscribe(),
                    poke.clone(),
                );
                tasks.spawn(
                    steward
                        .run(stop.clone())
                        .instrument(tracing::info_span!("controller", controller = &*object.key.name)),
                );
                Running { kin, poke, _stop: stop.drop_guard() }
            });
            steward.kin.send_replace(kin);
            steward.poke.notify_one();
        }
    }
    tasks.close();
    tasks.wait().await;
}
