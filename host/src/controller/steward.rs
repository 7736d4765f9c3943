//! Looks after one WasmController: loads its revisions, sets up its fleet, and keeps its status.

use std::{
    panic::AssertUnwindSafe,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures::FutureExt;
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use super::{
    Host, Kin,
    fleet::{Fleet, Setup},
    grant_of, grants,
    pace::backoff,
    parent_kind, parse, release_controller,
    report::{LOADING, Reporter, rollout_obstacle},
    shelf::{Load, Shelf},
    sweep::{guard_controller, sweep},
    term::Term,
};
use crate::{
    api::{ControllerStatus, ParentCounts, Phase, WasmController},
    cluster::{Api, ApiError, Cache, Loading, Resource},
    model::{Namespaces, Object, ObjectKey, Problem, marks},
    plan::rollout::{self, Facts, Standing},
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
                let (started, setbacks) = (Instant::now(), self.setbacks);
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
                tokio::time::sleep(
                    (started.elapsed() * 10).clamp(Duration::from_millis(5), Duration::from_millis(250)),
                )
                .await;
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

    fn wake_within(&mut self, delay: Duration) {
        self.wake_in = self.wake_in.min(delay);
    }

    fn try_again(&mut self) {
        self.wake_within(backoff(self.setbacks, Duration::from_millis(50), Duration::from_secs(3)));
        self.setbacks += 1;
    }

    async fn step(&mut self) -> Result<(), ApiError> {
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

    /// Serves what the stored status says, and works out the next status. After an error nothing is served.
    async fn serve(
        &mut self,
        object: &Object,
        controller: &WasmController,
        api: &Api,
        load: &Load,
        status: &mut ControllerStatus,
    ) -> Result<Option<Problem>, Problem> {
        let spec = &controller.spec;
        let resource = self.parent_kind(api, controller).await?;
        let grant = Arc::new(grant_of(controller, &self.kin.borrow(), &self.host.namespace));
        let new_fleet = || Fleet::new(&self.host, &self.key.name, self.series.clone(), self.poke.clone());
        let term = self.term.get_or_insert_with(|| Term::start(new_fleet()));
        let (fleet, caches) = (term.fleet.clone(), term.caches(api, &grant, &resource));
        let Some(parents) = caches.parents.clone().filter(|parents| parents.loading() != Loading::NotServed)
        else {
            self.parent = None;
            return Err(Problem::waiting(LOADING, "looking up the parent kind"));
        };

        let policies = self.host.policies.borrow().clone();
        let [current, candidate] = [&status.current, &status.candidate]
            .map(|it| it.as_ref().map(|record| self.shelf.recall(record)));
        let setup = Arc::new(Setup {
            api: api.clone(),
            grant: grant.clone(),
            limits: spec.limits,
            caches: caches.clone(),
            parents: parents.clone(),
            resource: resource.clone(),
            policies: policies.as_ref().map(|set| set.policies.clone()).unwrap_or_default(),
            current: current.as_ref().and_then(Load::revision),
            candidate: candidate.as_ref().and_then(Load::revision),
            percent: status
                .candidate
                .as_ref()
                .and(status.rollout.as_ref())
                .map_or(0, |rollout| rollout.percent),
            guarded: object.has_finalizer(marks::RELEASE_PARENTS),
        });
        let is_loading = current.iter().chain(&candidate).any(Load::is_pending);
        let knows_policies = policies.as_ref().is_some_and(|set| !set.is_pending_for(&grant, &*caches));
        let unready = caches
            .unready()
            .or_else(|| is_loading.then(|| Problem::waiting(LOADING, "the plugin is being loaded")))
            .or_else(|| {
                (!knows_policies).then(|| Problem::waiting(LOADING, "the policies are being loaded"))
            });

        // What a later host must know in order to clean up is stored before the first write.
        let watched = if resource.namespaced {
            Namespaces::listed(&spec.parent.watch_namespaces)
        } else {
            Namespaces::All
        };
        let before = Some(Namespaces::listed(&status.parent_namespaces))
            .filter(|_| !status.parent_namespaces.is_empty());
        let reached = before.clone().unwrap_or_else(Namespaces::none).union(watched.clone());
        let is_stored = before.as_ref() == Some(&reached)
            && spec.children.iter().all(|rule| status.child_kinds.contains(rule));
        let may_write = is_stored && !spec.suspend && status.current.is_some();
        let open = may_write && unready.is_none() && self.host.fence.is_open();
        term.install(setup.clone(), policies.as_ref(), open);
        let next_resync = term.resync_if_due(&setup, spec.resync_period.0);

        let in_use = grant
            .retired
            .iter()
            .filter(|rule| !is_stored || grants::is_in_use(rule, &grant, &caches, &parents));
        status.child_kinds = spec.children.iter().chain(in_use).cloned().collect();
        status.parent_namespaces = reached.to_list();
        let mut unswept = None;
        if reached != watched && is_stored && !spec.suspend {
            term.settle().await;
            match if setup.guarded { sweep(api, controller, &watched).await } else { Ok(()) } {
                Ok(()) => status.parent_namespaces = watched.to_list(),
                Err(error) => unswept = Some(cannot_release(controller, &error)),
            }
        }
        if fleet.wants_guard.load(Ordering::Relaxed) && !setup.guarded {
            match guard_controller(&self.host.api, object.clone()).await {
                Ok(guarded) => guarded.iter().for_each(|guarded| _ = self.controllers.learn(guarded)),
                Err(error) => {
                    unswept = Some(Problem::waiting(
                        "ApplyFailed",
                        format!("its finalizer cannot be added: {error}"),
                    ))
                }
            }
        }

        let standings = fleet.standings();
        status.parents = standings.as_deref().map(count).or(status.parents);
        let misfit = self
            .roll_out(
                object,
                controller,
                &setup,
                load,
                status,
                standings.as_deref().filter(|_| open),
                unready.is_none(),
            )
            .await;
        self.wake_within(next_resync);
        if unswept.is_some()
            || misfit.is_some()
            || (may_write && !open)
            || !grant.retired.is_empty()
            || unready.is_some()
        {
            self.try_again();
        }
        let lost = current.iter().chain(&candidate).find_map(|load| load.fault.clone());
        let loading = load.is_pending().then(|| Problem::waiting(LOADING, "the plugin is being loaded"));
        let stalls = [
            load.obstacle(),
            misfit,
            unready.clone().filter(|it| it.reason != LOADING),
            lost,
            caches.refused(),
            unswept,
        ];
        Ok(stalls
            .into_iter()
            .flatten()
            .next()
            .or(loading)
            .or(unready)
            .or_else(|| rollout_obstacle(controller.name(), status)))
    }

    async fn parent_kind(
        &mut self,
        api: &Api,
        controller: &WasmController,
    ) -> Result<Arc<Resource>, Problem> {
        let generation = controller.metadata.generation;
        if let Some(ParentKind { resource, .. }) =
            self.parent.as_ref().filter(|known| known.generation == generation)
        {
            return Ok(resource.clone());
        }
        // The old grant must not serve while this request takes its time.
        self.term.iter().for_each(|term| term.fleet.queue.set_open(false));
        let resource = parent_kind::find(api, &controller.spec.parent).await?;
        self.parent = Some(ParentKind { generation, resource: resource.clone(), fitted: None });
        Ok(resource)
    }

    /// Returns why the spec's revision does not fit the parent kind, if it does not.
    #[allow(clippy::too_many_arguments)]
    async fn roll_out(
        &mut self,
        object: &Object,
        controller: &WasmController,
        setup: &Arc<Setup>,
        load: &Load,
        status: &mut ControllerStatus,
        fleet: Option<&[Standing]>,
        may_rehearse: bool,
    ) -> Option<Problem> {
        let (spec, before) = (&controller.spec, status.candidate.as_ref().map(|it| it.revision.clone()));
        let (term, ParentKind { fitted, .. }) = (self.term.as_mut()?, self.parent.as_mut()?);
        let mut misfit = None;
        if let Some((revision, record)) = &load.loaded {
            if fitted.as_ref() != Some(&revision.id) {
                misfit = parent_kind::check(
                    &setup.api,
                    &spec.parent,
                    &setup.resource,
                    &revision.plugin.description,
                )
                .await
                .err();
            }
            if misfit.is_none() {
                *fitted = Some(revision.id.clone());
                rollout::propose(status, record);
            }
        }
        let is_outdated = status
            .candidate
            .as_ref()
            .is_some_and(|it| (&it.plugin, &it.config) != (&spec.plugin, &spec.config));
        if is_outdated && !load.is_pending() {
            rollout::withdraw(status);
        }
        let phase = status.candidate.as_ref().and(status.rollout.as_ref()).map(|rollout| rollout.phase);
        let is_set_up = before.as_ref() == status.candidate.as_ref().map(|it| &it.revision) && !is_outdated;
        let rehearses = phase == Some(Phase::Rehearsing) && is_set_up && may_rehearse;
        let rehearsed = if rehearses { term.rehearsed(setup, object.generation) } else { None };
        if !rehearses {
            term.end_rehearsal();
        }
        if is_set_up && setup.candidate.is_some() {
            let approval = object.annotation(marks::APPROVE);
            let (generation, suspended, now) = (object.generation, spec.suspend, jiff::Timestamp::now());
            let (approval, rehearsed) = (approval.as_deref(), rehearsed.as_ref());
            rollout::advance(
                status,
                &Facts { spec: &spec.rollout, generation, suspended, approval, rehearsed, fleet, now },
            );
        }
        if phase == Some(Phase::Progressing) {
            self.wake_within(Duration::from_secs(1));
        }
        misfit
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

fn count(fleet: &[Standing]) -> ParentCounts {
    let ready = fleet.iter().filter(|parent| parent.obstacle.is_none()).count();
    let stalled = fleet.iter().filter(|parent| parent.obstacle.as_ref().is_some_and(|it| it.stalled)).count();
    ParentCounts { total: fleet.len() as i64, ready: ready as i64, stalled: stalled as i64 }
}

fn cannot_release(controller: &WasmController, error: &ApiError) -> Problem {
    let remedy = format!("restore its RBAC, or run `oarlock unload --force {}`", controller.name());
    let problem = Problem::waiting(
        "ReleaseFailed",
        format!("its finalizer cannot be removed from its parents: {error}; {remedy}"),
    );
    Problem { stalled: error.is_permanent(), ..problem }
}
