//! The task for one WasmController. It loads the controller's revisions, runs its reconciler while
//! this host leads, and writes its status.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use oarlock_core::{
    api::{ControllerStatus, ParentCounts, Phase, RevisionRecord, WasmController},
    controller::Action,
    guest::PluginType,
    model::{
        Namespaces, Object, ObjectKey, OtherControllers, Problem, Stored, StoredController,
        grant_of, marks,
    },
    rollout::{delete_gate, history},
};
use oarlock_kube::{ApiError, Cache, Loading, Resource};
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use super::{crd::removal, input::StepInput, leadership::Leadership, sweep};
use crate::operator::{
    HostContext,
    backoff::backoff,
    fitness::LackReporter,
    report::Reporter,
    revisions::{Load, RevisionLoader},
    telemetry::Series,
};

/// The longest time between two steps.
const IDLE: Duration = Duration::from_secs(60);
/// The least time between two writes that change only the counts of parents.
const COUNT_EVERY: Duration = Duration::from_secs(1);

pub struct ControllerTask {
    host: Arc<HostContext>,
    controllers: Arc<Cache>,
    key: ObjectKey,
    other_controllers: watch::Receiver<OtherControllers>,
    /// Notified to make this task take a step.
    wake: Arc<Notify>,
    series: Arc<Series>,
    revisions: RevisionLoader,
    reporter: Reporter,
    lacks: LackReporter,
    leadership: Option<Leadership>,
    last_status_write: Option<Instant>,
    /// How many steps in a row have asked for a retry. It sets the backoff.
    failures: u32,
    /// Whether the current step has asked for a retry.
    must_retry: bool,
    next_step_in: Duration,
}

/// The revisions of the history that some parents still need.
#[derive(Default)]
struct EarlierRevisions {
    pinned: Vec<RevisionRecord>,
    baselines: Vec<RevisionRecord>,
}

impl EarlierRevisions {
    fn of(controller: &WasmController, status: &ControllerStatus) -> Self {
        let allows_pins = controller.spec.rollout.allow_pins;
        let baselines = delete_gate::baselines(&controller.spec, status);
        let mut earlier = Self::default();
        if !allows_pins && baselines.is_empty() && status.attempts.is_empty() {
            return earlier;
        }
        for entry in history::entries(status) {
            let is_given_up = status.is_attempted(&entry.record.revision)
                && status
                    .candidate
                    .as_ref()
                    .is_none_or(|it| it.revision != entry.record.revision);
            if is_given_up || (allows_pins && entry.pinned_parents > 0) {
                earlier.pinned.push(entry.record.clone());
            }
            if baselines.contains(&&*entry.record.revision) {
                earlier.baselines.push(entry.record);
            }
        }
        earlier
    }
}

impl ControllerTask {
    pub fn new(
        host: Arc<HostContext>,
        controllers: Arc<Cache>,
        key: ObjectKey,
        other_controllers: watch::Receiver<OtherControllers>,
        wake: Arc<Notify>,
    ) -> Self {
        Self {
            series: Series::of("controller", &key.name),
            reporter: Reporter::new(&host),
            lacks: host.lacks.reporter(format!("controller/{}", key.name)),
            revisions: RevisionLoader::new(host.clone(), PluginType::Reconciler, wake.clone()),
            host,
            controllers,
            key,
            other_controllers,
            wake,
            leadership: None,
            last_status_write: None,
            failures: 0,
            must_retry: false,
            next_step_in: IDLE,
        }
    }

    pub async fn run(mut self, stop: CancellationToken) {
        stop.run_until_cancelled(self.keep_stepping()).await;
        self.stop_serving().await;
    }

    async fn keep_stepping(&mut self) {
        let mut leading = self.host.leading.clone();
        let mut policies = self.host.policies.subscribe();
        let mut webhook = self.host.webhook.subscribe();
        loop {
            self.next_step_in = IDLE;
            self.must_retry = false;
            // A step's future is large. In a box, it takes no memory between steps.
            let step = Box::pin(self.step());
            // A panic has been logged already. One controller's bad spec must not end the host for
            // all.
            match AssertUnwindSafe(step).catch_unwind().await {
                Ok(Ok(())) => {}
                Ok(Err(error)) => {
                    tracing::debug!("the step failed: {error}");
                    self.must_retry = true;
                }
                Err(_) => self.must_retry = true,
            }
            if self.must_retry {
                self.step_within(backoff(
                    self.failures,
                    Duration::from_millis(50),
                    Duration::from_secs(3),
                ));
                self.failures += 1;
            } else {
                self.failures = 0;
            }

            // Each step counts every parent, so the pause between steps grows with their number.
            let parents = self.leadership.as_ref().map_or(0, |leadership| {
                leadership.reconciler().parent_states().count()
            });
            tokio::time::sleep(Duration::from_millis(2 + (parents as u64 / 50).min(250))).await;
            tokio::select! {
                () = self.wake.notified() => {}
                () = tokio::time::sleep(self.next_step_in) => {}
                Ok(()) = leading.changed() => {}
                Ok(()) = policies.changed() => {}
                Ok(()) = webhook.changed() => {}
            }
        }
    }

    fn step_within(&mut self, delay: Duration) {
        self.next_step_in = self.next_step_in.min(delay);
    }

    async fn stop_serving(&mut self) {
        if let Some(leadership) = self.leadership.take() {
            leadership.stop().await;
        }
    }

    async fn step(&mut self) -> Result<(), ApiError> {
        if self.controllers.loading() != Loading::Done {
            if let Some(leadership) = &mut self.leadership {
                leadership.distrust_spec();
            }
            // The watch may be back before the supervisor has seen that it was lost.
            self.step_within(Duration::from_secs(1));
            return Ok(());
        }
        let Some(object) = self.controllers.get(&self.key) else {
            return Ok(());
        };

        let Ok(Stored {
            resource: controller,
            status: stored,
            ..
        }) = StoredController::parse(&object)
        else {
            return Ok(());
        };
        let earlier = match &controller {
            Ok(controller) => EarlierRevisions::of(controller, &stored),
            Err(_) => EarlierRevisions::default(),
        };
        let named = [&stored.candidate, &stored.current, &stored.crd.converter];
        let records: Vec<_> = named
            .into_iter()
            .flatten()
            .chain(&earlier.pinned)
            .chain(&earlier.baselines)
            .collect();
        let wanted = match &controller {
            Ok(WasmController { spec, .. }) => {
                self.revisions
                    .follow(&spec.plugin, &spec.config, object.generation, &records)
            }
            Err(_) => Load::default(),
        };

        // A standby loads the revisions too, so that it can take over at once.
        let lacks = records.iter().filter_map(|it| {
            self.revisions
                .recall(it)
                .lack(&it.revision, &stored.conditions)
        });
        self.lacks.report(lacks.collect());

        if !*self.host.leading.borrow() {
            self.stop_serving().await;
            // Drop the controller's metrics. The leader exports them, and a standby's outdated
            // values would mislead.
            self.series = Series::of("controller", &self.key.name);
            return Ok(());
        }

        let served = match controller {
            Ok(controller) if object.deleting => match self.release(&object, &controller).await {
                Ok(()) => return Ok(()),
                Err(problem) => Err(problem),
            },
            Ok(controller) => {
                self.serve(&object, &controller, &stored, &wanted, &earlier)
                    .await
            }
            Err(problem) => Err(problem),
        };
        let (status, obstacle) = served.unwrap_or_else(|problem| {
            if let Some(leadership) = &self.leadership {
                leadership.reconciler().pause();
            }
            self.must_retry = true;
            (stored.clone(), Some(problem))
        });
        self.report(&object, &stored, status, obstacle.as_ref(), &wanted)
            .await
    }

    /// Returns the next status, and what keeps the spec's revision from serving.
    async fn serve(
        &mut self,
        object: &Object,
        controller: &WasmController,
        stored: &ControllerStatus,
        wanted: &Load,
        earlier: &EarlierRevisions,
    ) -> Result<(ControllerStatus, Option<Problem>), Problem> {
        let others = self.other_controllers.borrow().clone();
        let grant = grant_of(controller, &others, &self.host.namespace);
        let mut recall = |record: &RevisionRecord| self.revisions.recall(record);
        let input = StepInput {
            object,
            controller,
            stored,
            api: self
                .host
                .impersonate(&controller.service_account(), &self.series)?,
            grant,
            others: &others,
            wanted,
            current: stored.current.as_ref().map(&mut recall),
            candidate: stored.candidate.as_ref().map(&mut recall),
            converter: stored.crd.converter.as_ref().map(&mut recall),
            pinned: earlier.pinned.iter().map(&mut recall).collect(),
            baselines: earlier.baselines.iter().map(&mut recall).collect(),
        };

        let leadership = self.leadership.get_or_insert_with(|| {
            Leadership::start(
                self.host.clone(),
                self.controllers.clone(),
                &self.key.name,
                self.series.clone(),
                self.wake.clone(),
            )
        });
        let step = leadership.step(&input).await?;

        let next_resync = leadership.resync_if_due(controller.spec.resync_period.0);
        self.step_within(next_resync);
        if step.actions.contains(&Action::WatchClock) {
            self.step_within(Duration::from_secs(1));
        }
        self.must_retry |= step.actions.contains(&Action::Retry);
        Ok((step.status, step.obstacle))
    }

    /// Handles a WasmController that is being deleted: takes its converter out of the CRD, removes its
    /// finalizer from every parent, and then the finalizer that holds the WasmController itself.
    async fn release(
        &mut self,
        object: &Object,
        controller: &WasmController,
    ) -> Result<(), Problem> {
        self.stop_serving().await;
        if !object.has_finalizer(marks::RELEASE_PARENTS) {
            return Ok(());
        }
        let api = self
            .host
            .impersonate(&controller.service_account(), &self.series)?;
        let removed = removal::remove_converter(&api, controller).await;
        removed.map_err(|problem| Problem {
            reason: "ReleaseFailed".into(),
            ..problem
        })?;
        let cannot_release = |error| sweep::cannot_release(controller, &error);
        sweep::sweep(&api, controller, &Namespaces::none())
            .await
            .map_err(cannot_release)?;
        sweep::release_controller(&self.host.api, object.clone())
            .await
            .map_err(cannot_release)
    }

    async fn report(
        &mut self,
        object: &Object,
        stored: &ControllerStatus,
        mut status: ControllerStatus,
        obstacle: Option<&Problem>,
        wanted: &Load,
    ) -> Result<(), ApiError> {
        let serving = status
            .current
            .as_ref()
            .map_or("", |current| &current.revision);
        let ready = match &wanted.fault {
            Some(fault) => format!("the revision {serving} serves, though {}", fault.message),
            None => format!("the revision {serving} serves"),
        };
        let old = &stored.conditions;
        let is_short_load = self.reporter.is_short_load(object, old, obstacle);
        // The old conditions describe the old phase, so they must not be stored beside a new one.
        let phase = |status: &ControllerStatus| status.rollout.as_ref().map(|it| it.phase);
        if is_short_load && phase(&status) == phase(stored) {
            self.step_within(Duration::from_secs(1));
        } else {
            status.conditions = Reporter::conditions(object, old, obstacle, &ready);
            status.observed_generation = object.generation;
        }

        self.update_metrics(&status);
        if status == *stored {
            return Ok(());
        }

        let changes_only_counts = ControllerStatus {
            parents: stored.parents,
            ..status.clone()
        } == *stored;
        let next_count_in = self.last_status_write.map_or(Duration::ZERO, |at| {
            COUNT_EVERY.saturating_sub(at.elapsed())
        });
        if changes_only_counts && !next_count_in.is_zero() {
            self.step_within(next_count_in);
            return Ok(());
        }

        self.last_status_write = Some(Instant::now());
        self.record_requester(stored, &mut status).await?;
        let warning = obstacle.or(wanted.fault.as_ref());
        self.reporter
            .write(&self.host, &self.controllers, object, &status, warning)
            .await?;
        if let Some(current) = status.current
            && stored
                .current
                .as_ref()
                .is_none_or(|before| before.revision != current.revision)
        {
            self.reporter.announce(object, &current.revision);
        }
        Ok(())
    }

    /// If the status has a new candidate, records in the history who has put it in the spec. The cache
    /// drops managedFields, so this takes a request.
    async fn record_requester(
        &self,
        stored: &ControllerStatus,
        status: &mut ControllerStatus,
    ) -> Result<(), ApiError> {
        let before = stored.candidate.as_ref().or(stored.current.as_ref());
        let is_new = |new: &&RevisionRecord| before.is_none_or(|it| it.revision != new.revision);
        let Some(new) = status.candidate.as_ref().filter(is_new) else {
            return Ok(());
        };
        let mut changed = Vec::new();
        if before.is_none_or(|it| it.plugin != new.plugin) {
            changed.push("plugin");
        }
        if before.is_none_or(|it| it.config != new.config) {
            changed.push("config");
        }

        let live = self
            .host
            .api
            .get(&Resource::own("WasmController"), &self.key)
            .await?;
        if let Some((entry, live)) = status.history.last_mut().zip(live) {
            entry.requested_by =
                history::last_manager_of(&live["metadata"]["managedFields"], &changed);
        }
        Ok(())
    }

    fn update_metrics(&self, status: &ControllerStatus) {
        let ParentCounts {
            total,
            ready,
            stalled,
        } = status.parents.unwrap_or_default();
        for (state, count) in [
            ("ready", ready),
            ("stalled", stalled),
            ("progressing", total - ready - stalled),
        ] {
            self.series.set_parents(state, count);
        }

        for phase in [
            Phase::Rehearsing,
            Phase::Held,
            Phase::Progressing,
            Phase::Complete,
            Phase::RolledBack,
        ] {
            let is_active = status
                .rollout
                .as_ref()
                .is_some_and(|rollout| rollout.phase == phase);
            self.series.set_phase(&format!("{phase:?}"), is_active);
        }

        self.series.set_ready(
            status
                .conditions
                .iter()
                .any(|condition| condition.name == "Ready" && condition.is_true()),
        );
        // While there is a queue, it reports its own depth.
        if self.leadership.is_none() {
            self.series.set_depth(0);
        }
    }
}
