//! Looks after one WasmController: loads its revisions, sets up its fleet, and keeps its status.

mod serving;

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use super::{
    Host, Kin,
    pace::backoff,
    parse, release_controller,
    report::Reporter,
    shelf::{Load, Shelf},
    sweep::sweep,
    term::Term,
};
use crate::{
    api::{ControllerStatus, ParentCounts, Phase, WasmController},
    cluster::{Api, ApiError, Cache, Loading, Resource},
    model::{Namespaces, Object, ObjectKey, Problem, marks},
    sandbox::World,
    telemetry::Series,
};

const IDLE: Duration = Duration::from_secs(60);
/// The least time between two writes that change only the counts of parents.
const COUNT_EVERY: Duration = Duration::from_secs(1);

/// As it was looked up for one generation of the spec.
struct ParentKind {
    generation: Option<i64>,
    resource: Arc<Resource>,
    /// The revision that was found to fit it.
    fitted: Option<Arc<str>>,
}

pub struct Steward {
    host: Arc<Host>,
    controllers: Arc<Cache>,
    key: ObjectKey,
    kin: watch::Receiver<Kin>,
    poke: Arc<Notify>,
    series: Arc<Series>,
    shelf: Shelf,
    reporter: Reporter,
    term: Option<Term>,
    parent: Option<ParentKind>,
    counted: Option<Instant>,
    /// Steps in a row that left something to try again.
    setbacks: u32,
    wake_in: Duration,
}

impl Steward {
    pub fn new(
        host: Arc<Host>,
        controllers: Arc<Cache>,
        key: ObjectKey,
        kin: watch::Receiver<Kin>,
        poke: Arc<Notify>,
    ) -> Self {
        let (series, reporter) = (Series::of("controller", &key.name), Reporter::new(&host));
        let shelf = Shelf::new(host.clone(), World::Reconciler, poke.clone());
        let (term, parent, counted) = (None, None, None);
        Self {
            host,
            controllers,
            key,
            kin,
            poke,
            series,
            shelf,
            reporter,
            term,
            parent,
            counted,
            setbacks: 0,
            wake_in: IDLE,
        }
    }

    pub async fn run(mut self, stop: CancellationToken) {
        let (mut leading, mut policies) = (self.host.leading.clone(), self.host.policies.subscribe());
        let work = async {
            loop {
                let setbacks = self.setbacks;
                self.wake_in = IDLE;
                // A panic has been logged already, and must not be the end of the controller.
                let stepped = AssertUnwindSafe(self.step()).catch_unwind().await;
                if !stepped.is_ok_and(|it| {
                    it.inspect_err(|error| tracing::debug!("the step failed: {error}")).is_ok()
                }) {
                    self.try_again();
                }
                self.setbacks = if self.setbacks > setbacks { setbacks + 1 } else { 0 };
                // Passes poke far more often than a large fleet is worth counting.
                let tracked = self.term.as_ref().map_or(0, |term| term.fleet.tracks.lock().len());
                tokio::time::sleep(Duration::from_millis(2 + (tracked as u64 / 50).min(250))).await;
                tokio::select! {
                    () = self.poke.notified() => {}
                    () = tokio::time::sleep(self.wake_in) => {}
                    Ok(()) = leading.changed() => {}
                    Ok(()) = policies.changed() => {}
                }
            }
        };
        stop.run_until_cancelled(work).await;
        self.stand_down().await;
    }

    async fn stand_down(&mut self) {
        if let Some(term) = self.term.take() {
            term.stop().await;
        }
    }

    /// Stops serving until the WasmControllers are listed again, and drops what was worked out for a
    /// generation of the spec: after a restore of etcd, the same number can stand for another spec.
    fn wait_for_list(&mut self) {
        self.parent = None;
        if let Some(term) = &mut self.term {
            term.fleet.queue.set_open(false);
            term.end_rehearsal();
        }
    }

    fn wake_within(&mut self, delay: Duration) {
        self.wake_in = self.wake_in.min(delay);
    }

    fn try_again(&mut self) {
        self.wake_within(backoff(self.setbacks, Duration::from_millis(50), Duration::from_secs(3)));
        self.setbacks += 1;
    }

    async fn step(&mut self) -> Result<(), ApiError> {
        if self.controllers.loading() != Loading::Done {
            self.wait_for_list();
            return Ok(());
        }
        let Some(object) = self.controllers.get(&self.key) else { return Ok(()) };
        let old: ControllerStatus = serde_json::from_value(object.status()).unwrap_or_default();
        let controller = parse::<WasmController>(&object);
        let stored: Vec<_> = old.candidate.iter().chain(&old.current).collect();
        let follow = |it: &WasmController| {
            self.shelf.follow(&it.spec.plugin, &it.spec.config, object.generation, &stored)
        };
        let load = controller.as_ref().map(follow).unwrap_or_default();
        if !*self.host.leading.borrow() {
            stored.into_iter().for_each(|record| drop(self.shelf.recall(record)));
            self.stand_down().await;
            // The leader reports on it, and a standby's stale figures would only mislead.
            self.series = Series::of("controller", &self.key.name);
            return Ok(());
        }

        let mut status = old.clone();
        let served = async {
            let controller = controller?;
            let api = self.host.impersonate(&controller.service_account(), &self.series);
            if object.deleting {
                return self.retire(&object, &controller, api).await.map(|()| None);
            }
            self.serve(&object, &controller, &api?, &load, &mut status).await
        };
        let obstacle = served.await.unwrap_or_else(|problem| {
            self.term.iter().for_each(Term::pause);
            self.try_again();
            Some(problem)
        });
        if object.deleting && obstacle.is_none() {
            return Ok(());
        }
        self.report(&object, &old, status, obstacle.as_ref(), &load).await
    }

    async fn retire(
        &mut self,
        object: &Object,
        controller: &WasmController,
        api: Result<Api, Problem>,
    ) -> Result<(), Problem> {
        self.stand_down().await;
        if !object.has_finalizer(marks::RELEASE_PARENTS) {
            return Ok(());
        }
        sweep(&api?, controller, &Namespaces::none())
            .await
            .map_err(|error| cannot_release(controller, &error))?;
        release_controller(&self.host.api, object.clone())
            .await
            .map_err(|error| cannot_release(controller, &error))
    }

    async fn report(
        &mut self,
        object: &Object,
        old: &ControllerStatus,
        mut status: ControllerStatus,
        obstacle: Option<&Problem>,
        load: &Load,
    ) -> Result<(), ApiError> {
        let serving = status.current.as_ref().map_or("", |current| &current.revision);
        let ready = match &load.fault {
            Some(fault) => format!("the revision {serving} serves, though {}", fault.message),
            None => format!("the revision {serving} serves"),
        };
        match self.reporter.conditions(object, &old.conditions, obstacle, &ready) {
            Some(conditions) => {
                (status.conditions, status.observed_generation) = (conditions, object.generation)
            }
            None => self.wake_within(Duration::from_secs(1)),
        }
        self.measure(&status);
        let is_count = ControllerStatus { parents: old.parents, ..status.clone() } == *old;
        let too_soon = self
            .counted
            .map(|at| COUNT_EVERY.saturating_sub(at.elapsed()))
            .filter(|left| is_count && !left.is_zero());
        if status == *old || too_soon.is_some() {
            self.wake_within(too_soon.filter(|_| status != *old).unwrap_or(IDLE));
            return Ok(());
        }
        self.counted = Some(Instant::now());
        self.reporter
            .write(&self.host, &self.controllers, object, &status, obstacle.or(load.fault.as_ref()))
            .await?;
        if let Some(current) =
            status.current.filter(|new| old.current.as_ref().is_none_or(|old| old.revision != new.revision))
        {
            self.reporter.announce(object, &current.revision);
        }
        Ok(())
    }

    fn measure(&self, status: &ControllerStatus) {
        let ParentCounts { total, ready, stalled } = status.parents.unwrap_or_default();
        for (state, count) in
            [("ready", ready), ("stalled", stalled), ("progressing", total - ready - stalled)]
        {
            self.series.set_parents(state, count);
        }
        for phase in [Phase::Rehearsing, Phase::Held, Phase::Progressing, Phase::Complete, Phase::RolledBack]
        {
            self.series.set_phase(
                &format!("{phase:?}"),
                status.rollout.as_ref().is_some_and(|it| it.phase == phase),
            );
        }
        self.series.set_ready(status.conditions.first().is_some_and(|ready| ready.is_true()));
        self.series.set_depth(self.term.as_ref().map_or(0, |term| term.fleet.queue.depth()));
    }
}

fn cannot_release(controller: &WasmController, error: &ApiError) -> Problem {
    let remedy = format!("restore its RBAC, or run `oarlock unload --force {}`", controller.name());
    let problem = Problem::waiting(
        "ReleaseFailed",
        format!("its finalizer cannot be removed from its parents: {error}; {remedy}"),
    );
    Problem { stalled: error.is_permanent() || error.code == 403, ..problem }
}
