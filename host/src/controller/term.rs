//! One controller's serving side, for as long as this host leads: its caches, workers and rehearsal.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::{
    PolicySet,
    fleet::{Fleet, Setup},
    queue::Priority,
    rehearse_fleet,
};
use crate::{
    cluster::{Api, Caches, Resource},
    engine::{Question, Tally},
    model::{Grant, Object},
    plan::rollout::Rehearsed,
};

/// How long passes that are under way get to finish when the controller stops.
const GRACE: Duration = Duration::from_secs(2);

pub struct Term {
    pub fleet: Arc<Fleet>,
    caches: Arc<Caches>,
    /// Whom the caches were started as.
    user: Option<String>,
    policies: u64,
    rehearsal: Option<Rehearsal>,
    resynced: Instant,
    _workers: AbortOnDropHandle<()>,
}

struct Rehearsal {
    /// The candidate, and the generation of the spec.
    of: (Arc<str>, Option<i64>),
    result: Arc<Mutex<Option<Rehearsed>>>,
    _task: AbortOnDropHandle<()>,
}

impl Term {
    pub fn start(fleet: Arc<Fleet>) -> Self {
        let _workers = crate::task::spawn("hands out parents", fleet.clone().work());
        Self {
            fleet,
            caches: Arc::default(),
            user: None,
            policies: 0,
            rehearsal: None,
            resynced: Instant::now(),
            _workers,
        }
    }

    pub fn caches(&mut self, api: &Api, grant: &Grant, parent: &Resource) -> Arc<Caches> {
        let is_same = self
            .fleet
            .setup
            .lock()
            .as_ref()
            .is_some_and(|setup| *setup.grant == *grant && *setup.resource == *parent);
        if self.user.as_deref() != api.user() {
            (self.user, self.caches) = (api.user().map(str::to_owned), Arc::default());
        } else if is_same {
            return self.caches.clone();
        }
        self.caches = Arc::new(Caches::start(api, grant, Some(parent), &self.caches, |role| {
            self.fleet.listener(role, parent)
        }));
        self.caches.clone()
    }

    /// Wakes the parents for which the new setup differs from the last. Only while `open` do they run.
    pub fn install(&mut self, setup: Arc<Setup>, policies: Option<&PolicySet>, open: bool) {
        let fleet = &self.fleet;
        if !open {
            fleet.queue.set_open(false);
        }
        let old = fleet.setup.lock().replace(setup.clone());
        let policies = policies.map_or(0, |set| set.fingerprint_for(&setup.grant, &*setup.caches));
        let same_policies = std::mem::replace(&mut self.policies, policies) == policies;
        let old = old.filter(|old| {
            same_policies
                && (&old.grant, old.limits, old.guarded) == (&setup.grant, setup.limits, setup.guarded)
        });
        let ids = |it: &Setup| {
            ([&it.current, &it.candidate].map(|it| it.as_ref().map(|it| it.id.clone())), it.percent)
        };
        if old.as_ref().is_none_or(|old| ids(old) != ids(&setup)) {
            let id = |setup: &Setup, parent: &Object| {
                setup.revision_for(parent).map(|revision| revision.id.clone())
            };
            let differs =
                |parent: &Object| old.as_ref().is_none_or(|old| id(old, parent) != id(&setup, parent));
            setup
                .parents
                .all()
                .into_iter()
                .filter(differs)
                .for_each(|parent| fleet.queue.wake(&parent.key, Priority::Backlog));
        }
        if old.is_none() {
            // Those of namespaces that are no longer watched, so that they are forgotten.
            let tracked: Vec<_> = fleet.tracks.lock().keys().cloned().collect();
            tracked.iter().for_each(|key| fleet.queue.wake(key, Priority::Backlog));
        }
        if open && setup.caches.unready().is_none() {
            fleet.call_roll(&setup.parents);
        }
        fleet.queue.set_open(open);
    }

    /// Returns how long it is until the next.
    pub fn resync_if_due(&mut self, setup: &Setup, period: Duration) -> Duration {
        if self.resynced.elapsed() >= period {
            self.resynced = Instant::now();
            self.fleet.resync(&setup.parents);
        }
        period.saturating_sub(self.resynced.elapsed())
    }

    /// The rehearsal of the setup's candidate, which is started if need be.
    pub fn rehearsed(&mut self, setup: &Arc<Setup>, generation: Option<i64>) -> Option<Rehearsed> {
        let candidate = setup.candidate.clone()?;
        let of = (candidate.id.clone(), generation);
        if self.rehearsal.as_ref().is_none_or(|rehearsal| rehearsal.of != of) {
            let result = Arc::<Mutex<_>>::default();
            let (setup, slot, poke, now) =
                (setup.clone(), result.clone(), self.fleet.poke.clone(), jiff::Timestamp::now());
            let task = crate::task::spawn("rehearses a revision", async move {
                let (mut tally, parents, current) =
                    (Tally::default(), setup.parents.all(), setup.current.clone());
                let ask = move |parent: Object| Question {
                    revision: candidate.clone(),
                    policies: setup.policies.clone(),
                    grant: setup.grant.clone(),
                    limits: setup.limits,
                    // A long rehearsal must not hold an old spec against new children.
                    parent: setup.parents.get(&parent.key).unwrap_or(parent),
                    view: setup.caches.clone(),
                    now,
                    seed: None,
                    resync: false,
                    memory: Default::default(),
                };
                match rehearse_fleet(parents, ask, current, |effect| tally.add(&effect)).await {
                    Ok(()) => *slot.lock() = Some(tally.finish()),
                    Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
                    Err(_) => {}
                }
                poke.notify_one();
            });
            self.rehearsal = Some(Rehearsal { of, result, _task: task });
        }
        self.rehearsal.as_ref()?.result.lock().clone()
    }

    pub fn end_rehearsal(&mut self) {
        self.rehearsal = None;
    }

    /// Starts no pass from now on, and drops the caches' hold on the old setup.
    pub fn pause(&self) {
        self.fleet.queue.set_open(false);
        self.fleet.setup.lock().take();
    }

    /// Waits for the passes that began under an earlier setup.
    pub async fn settle(&self) {
        drop(self.fleet.passes.write().await);
    }

    pub async fn stop(self) {
        self.pause();
        tokio::time::timeout(GRACE, self.settle()).await.ok();
    }
}
