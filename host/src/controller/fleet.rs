//! One controller's parents: what wakes them, what is remembered of each, and the workers.
//!
//! Nothing that is remembered here is needed for correctness. It saves requests, or sets the pace.

use std::{
    collections::{HashMap, HashSet},
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, RwLock, Semaphore},
    task::JoinSet,
    time::Instant,
};

use super::{
    Host,
    pace::Pace,
    pass,
    queue::{Next, Priority, Queue},
    subscriptions::Subscriptions,
};
use crate::{
    api::Limits,
    cluster::{Api, Cache, Caches, Fence, Listener, Notice, Origin, Recorder, Resource, Role},
    engine::{Policies, Revision},
    model::{Event, Grant, GroupKind, Object, ObjectKey},
    plan::rollout::{Standing, Ticket},
    telemetry::Series,
};

/// What passes go by. The steward replaces it whole.
pub struct Setup {
    /// The WasmController.
    pub controller: Object,
    pub api: Api,
    pub grant: Arc<Grant>,
    pub limits: Limits,
    pub caches: Arc<Caches>,
    pub parents: Arc<Cache>,
    pub resource: Arc<Resource>,
    pub policies: Policies,
    pub current: Option<Revision>,
    pub candidate: Option<Revision>,
    /// The candidate's share.
    pub percent: i64,
    /// The WasmController has the finalizer that keeps those on parents from being stranded.
    pub guarded: bool,
}

impl Setup {
    /// `None` if that revision's module is not at hand.
    pub fn revision_for(&self, parent: &Object) -> Option<&Revision> {
        let is_moved = self.percent > 0 && Ticket::of(&parent.uid).is_within(self.percent);
        if is_moved { self.candidate.as_ref() } else { self.current.as_ref() }
    }
}

#[derive(Clone, Default)]
pub struct Track {
    pub uid: Box<str>,
    pub generation: Option<i64>,
    pub standing: Option<Standing>,
    pub failures: u32,
    pub pace: Pace,
    /// A hash of the versions that the last pass left behind.
    pub left: u64,
    /// Hashes of the last events, and of the last status with the version that it led to.
    pub told: Option<u64>,
    pub reported: u64,
    /// Since when, and in how many passes in a row, writes have been refused in a way that may pass.
    pub refusals: Option<(Instant, u32)>,
    /// See [`Memory::sources`](crate::plan::Memory::sources).
    pub sources: Box<[(ObjectKey, u64)]>,
}

/// What the next pass must do besides deciding.
#[derive(Default)]
pub struct Errands {
    /// To be looked at live. The parent is, whenever anything is.
    pub doubts: HashSet<ObjectKey>,
    /// Those among the doubts that someone else seems to have deleted.
    pub vanished: HashSet<ObjectKey>,
    pub resync: bool,
    /// See [`Memory::succeeded`](crate::plan::Memory::succeeded).
    pub succeeded: HashMap<ObjectKey, u64>,
    /// The parent as it last was, if it has been seen to go.
    pub departed: Option<Object>,
}

pub struct Fleet {
    pub name: String,
    pub queue: Queue,
    pub setup: Mutex<Option<Arc<Setup>>>,
    pub tracks: Mutex<HashMap<ObjectKey, Track>>,
    pub errands: Mutex<HashMap<ObjectKey, Errands>>,
    pub subscriptions: Mutex<Subscriptions>,
    /// The parents that were there at the start and have had no pass yet.
    unseen: Mutex<Option<HashSet<ObjectKey>>>,
    pub wants_guard: AtomicBool,
    pub recorder: Recorder,
    pub series: Arc<Series>,
    /// Makes the steward take a step.
    pub poke: Arc<Notify>,
    /// Threads for plugin calls. A parent that has run out of time gets the slow lane.
    pub lane: Semaphore,
    pub slow_lane: Semaphore,
    pub writes: Semaphore,
    /// Each pass holds this for reading.
    pub passes: RwLock<()>,
    pub fence: Fence,
    workers: usize,
}

impl Fleet {
    pub fn new(host: &Host, name: &str, series: Arc<Series>, poke: Arc<Notify>) -> Arc<Self> {
        Arc::new(Self {
            name: name.into(),
            queue: Queue::default(),
            setup: Mutex::default(),
            tracks: Mutex::default(),
            errands: Mutex::default(),
            subscriptions: Mutex::default(),
            unseen: Mutex::default(),
            wants_guard: AtomicBool::new(false),
            recorder: Recorder::start(host.api.clone(), crate::model::marks::field_manager(name)),
            series,
            poke,
            lane: super::lane(),
            slow_lane: Semaphore::new(1),
            writes: Semaphore::new(host.workers * 4),
            passes: RwLock::default(),
            fence: host.fence.clone(),
            workers: host.workers,
        })
    }

    /// Hands parents to workers for as long as it is polled.
    pub async fn work(self: Arc<Self>) {
        let (mut workers, busy) = (JoinSet::new(), Arc::new(AtomicUsize::new(0)));
        // The last worker is kept for edits, so that one never waits for a backlog.
        let least = || {
            if self.workers > 1 && busy.load(Ordering::Relaxed) + 1 >= self.workers {
                Priority::Edit
            } else {
                Priority::Backlog
            }
        };
        loop {
            while workers.try_join_next().is_some()
                || (workers.len() >= self.workers && workers.join_next().await.is_some())
            {}
            let turn = self.queue.pop(least).await;
            busy.fetch_add(1, Ordering::Relaxed);
            let (fleet, busy) = (self.clone(), busy.clone());
            workers.spawn(async move {
                let _passing = fleet.passes.read().await;
                let next = std::panic::AssertUnwindSafe(pass::run(&fleet, &turn)).catch_unwind().await;
                busy.fetch_sub(1, Ordering::Relaxed);
                let after_a_panic = Next { after: Some(std::time::Duration::from_secs(30)), hold: None };
                fleet.queue.done(&turn.key, next.unwrap_or(after_a_panic));
                fleet.series.set_depth(fleet.queue.depth());
            });
        }
    }

    pub fn listener(self: &Arc<Self>, role: Role, parent: &Resource) -> Listener {
        let (fleet, kind, namespaced) = (Arc::downgrade(self), parent.kind.clone(), parent.namespaced);
        Arc::new(move |notice| {
            let Some(fleet) = Weak::upgrade(&fleet) else { return };
            match (notice, role) {
                (Notice::Loading, _) => fleet.poke.notify_one(),
                (Notice::Changed { old, new, origin }, Role::Parents) => {
                    fleet.parent_changed(old, new, origin)
                }
                (Notice::Changed { old, new, origin }, Role::Children) => {
                    fleet.child_changed(old, new, origin, &kind, namespaced)
                }
                (Notice::Changed { old, new, .. }, Role::Reads) => {
                    let readers = |object| fleet.subscriptions.lock().readers_of(object);
                    old.into_iter()
                        .chain(new)
                        .flat_map(readers)
                        .for_each(|reader| fleet.queue.wake(&reader, Priority::Event));
                }
            }
        })
    }

    fn parent_changed(&self, old: Option<&Object>, new: Option<&Object>, origin: Origin) {
        let Some(parent) = new.or(old) else { return };
        if new.is_none() {
            self.errands.lock().entry(parent.key.clone()).or_default().departed = Some(parent.clone());
        }
        let is_edit = |(old, new): (&Object, &Object)| {
            (&old.uid, old.generation, old.deleting, old.paused)
                != (&new.uid, new.generation, new.deleting, new.paused)
        };
        match origin {
            Origin::List if old.is_none() => self.queue.wake(&parent.key, Priority::Backlog),
            Origin::Reply if old.is_some() => self.queue.follow_up(&parent.key),
            _ if old.zip(new).is_none_or(is_edit) => self.queue.wake(&parent.key, Priority::Edit),
            _ => self.queue.wake(&parent.key, Priority::Event),
        }
    }

    fn child_changed(
        &self,
        old: Option<&Object>,
        new: Option<&Object>,
        origin: Origin,
        kind: &GroupKind,
        namespaced: bool,
    ) {
        for child in old.into_iter().chain(new) {
            let Some(parent) = child.claimed_parent(kind, namespaced) else { continue };
            // Whether any other kind has succeeded may be for the plugin to say.
            if child.has_succeeded
                && let Some(source) = child.marks.as_ref().and_then(|marks| marks.source)
                && (child.key.kind.is_job() || child.key.kind.is_pod())
            {
                self.errands
                    .lock()
                    .entry(parent.clone())
                    .or_default()
                    .succeeded
                    .insert(child.key.clone(), source);
            }
            // It may only have lost its label, or its parent may have gone first.
            let disowned =
                new.is_none_or(|new| new.claimed_parent(kind, namespaced).as_ref() != Some(&parent));
            if origin != Origin::Reply && disowned {
                let mut errands = self.errands.lock();
                let errands = errands.entry(parent.clone()).or_default();
                errands.doubts.insert(child.key.clone());
                errands.vanished.extend((!child.deleting).then(|| child.key.clone()));
            }
            match origin {
                Origin::Reply => self.queue.follow_up(&parent),
                Origin::List if old.is_none() => self.queue.wake(&parent, Priority::Backlog),
                _ => self.queue.wake(&parent, Priority::Event),
            }
        }
    }

    /// The parent is about to go, so the warning is put on the WasmController.
    pub fn report_skipped_cleanup(&self, setup: &Setup, cause: &str) {
        let message = format!("clean-up is skipped: {cause}");
        tracing::warn!("{message}");
        self.series.skipped_cleanup();
        self.recorder.record(
            &setup.controller,
            &Event { warning: true, reason: "CleanUpSkipped".into(), message },
            false,
        );
    }

    pub fn doubt(&self, parent: &ObjectKey, keys: impl IntoIterator<Item = ObjectKey>) {
        for key in keys {
            self.errands.lock().entry(parent.clone()).or_default().doubts.insert(key);
        }
    }

    pub fn resync(&self, parents: &Cache) {
        for parent in parents.all() {
            self.errands.lock().entry(parent.key.clone()).or_default().resync = true;
            self.queue.wake(&parent.key, Priority::Backlog);
        }
    }

    /// Passes need not wait for the end of the first list of parents. They do wait for a later one,
    /// since no roll call follows that.
    pub fn can_decide_on(&self, caches: &Caches) -> bool {
        // In this order, since the list may end between the two looks.
        (self.unseen.lock().is_none() && caches.lack_only_parents()) || caches.unready().is_none()
    }

    /// Takes note, once, of the parents that must have had a pass before any count holds.
    pub fn call_roll(&self, parents: &Cache) {
        self.unseen.lock().get_or_insert_with(|| {
            let (errands, tracks) = (Vec::from_iter(self.errands.lock().keys().cloned()), self.tracks.lock());
            let unlisted = errands.iter().chain(tracks.keys()).filter(|key| parents.get(key).is_none());
            unlisted.for_each(|key| self.queue.wake(key, Priority::Backlog));
            let parents = parents.all();
            let unseen = parents.iter().map(|parent| &parent.key).filter(|key| !tracks.contains_key(key));
            // One that a pass has found to be another controller's has left no track.
            unseen.inspect(|key| self.queue.wake(key, Priority::Backlog)).cloned().collect()
        });
    }

    /// `None` forgets the parent.
    pub fn remember(&self, key: &ObjectKey, track: Option<Track>) {
        let summary = |track: &Track| {
            track
                .standing
                .as_ref()
                .map(|it| (it.revision.clone(), it.edited, it.obstacle.as_ref().map(|it| it.stalled)))
        };
        let after = track.as_ref().and_then(summary);
        let before = match track {
            Some(track) => self.tracks.lock().insert(key.clone(), track),
            None => {
                self.subscriptions.lock().keep_only(key, &HashSet::new());
                self.tracks.lock().remove(key)
            }
        };
        let was_last =
            self.unseen.lock().as_mut().is_some_and(|unseen| unseen.remove(key) && unseen.is_empty());
        if was_last || before.as_ref().and_then(summary) != after {
            self.poke.notify_one();
        }
    }

    /// `None` until every parent that was there at the start has had a pass.
    pub fn standings(&self) -> Option<Vec<Standing>> {
        self.unseen.lock().as_mut().filter(|unseen| unseen.is_empty())?.shrink_to_fit();
        Some(self.tracks.lock().values().filter_map(|track| track.standing.clone()).collect())
    }
}
