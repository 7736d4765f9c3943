//! The task for one WasmController. It loads the controller's revisions, runs its reconciler while
//! this host leads, and writes its status.

use std::{sync::Arc, time::Duration};

use oarlock_core::{
    api::{ControllerStatus, RevisionRecord, WasmController},
    controller::Action,
    guest::PluginType,
    model::{
        Managed, Namespaces, Object, ObjectKey, OtherControllers, Problem, StoredController,
        command_for, grant_of, marks,
    },
};
use oarlock_kube::{ApiError, Cache, Loading};
use oarlock_manifests::install::{AccessRequest, Draft};
use tokio::sync::{Notify, watch};

use super::{
    crd::removal,
    input::{EarlierRevisions, SyncInput},
    leadership::Leadership,
    status::{StatusWriter, SyncOutcome},
    sweep,
};
use crate::operator::{
    HostContext,
    context::WebhookState,
    driver::{NextSync, Task},
    fitness::LackReporter,
    policy::PolicySet,
    revisions::{Load, RevisionLoader},
    team::Team,
    telemetry::Series,
};

/// Adds to the obstacle of a stopped rollout how to grant the access that its revision lacks, if it lacks any. Nobody
/// was asked for that access if the revision came with a push.
fn with_remedy(
    mut obstacle: Problem,
    controller: &Object,
    wanted: &Load,
    host_namespace: &str,
) -> Problem {
    if matches!(&*obstacle.reason, "Held" | "RolledBack")
        && let Some((revision, record)) = &wanted.loaded
        && record.plugin.is_polled()
        && let Ok(granted) = Draft::parse(PluginType::Reconciler, controller.value())
        && AccessRequest::of(revision.plugin.description(), PluginType::Reconciler)
            .exceeds(&granted)
    {
        obstacle.message = format!(
            "{}. The revision asks for more access than is granted; `{}` lists and grants that{}",
            obstacle.message.trim_end_matches('.'),
            command_for(host_namespace, "load --name", &controller.key.name),
            match &*obstacle.reason {
                "RolledBack" => ", for the next version or config",
                _ => "",
            }
        );
    }
    obstacle
}

/// What the host keeps for one WasmController between its syncs. The driver runs it as a [`Task`].
pub struct ControllerTask {
    host: Arc<HostContext>,
    controllers: Arc<Cache>,
    key: ObjectKey,
    other_controllers: watch::Receiver<OtherControllers>,
    /// Notified to make this task sync.
    wake: Arc<Notify>,
    series: Arc<Series>,
    revisions: RevisionLoader,
    status_writer: StatusWriter,
    lacks: LackReporter,
    leadership: Option<Leadership>,
    /// Set while this host leads a delegated controller.
    team: Option<Team>,
    leading: watch::Receiver<bool>,
    policies: watch::Receiver<Option<PolicySet>>,
    webhook: watch::Receiver<WebhookState>,
}

impl Task for ControllerTask {
    async fn sync(&mut self) -> Result<NextSync, ApiError> {
        if self.controllers.loading() != Loading::Done {
            if let Some(leadership) = &mut self.leadership {
                leadership.distrust_spec();
            }
            // The watch may be back before the supervisor has seen that it was lost.
            return Ok(NextSync::POLL);
        }
        let Some(object) = self.controllers.get(&self.key) else {
            return Ok(NextSync::IDLE);
        };
        let is_leading = *self.host.leading.borrow();
        let stored = match StoredController::parse(&object) {
            Ok(stored) => stored,
            Err(problem) => {
                return Ok(self.sync_unreadable(&object, problem, is_leading).await);
            }
        };

        let mut next = NextSync::IDLE;
        let (stored, team_fault) = match is_leading {
            true => self.sync_team(stored, &mut next).await,
            false => (stored, None),
        };
        let object = stored.object.clone();

        // A standby loads the revisions too, so that it can take over at once.
        let (wanted, earlier) = self.load_revisions(&stored);
        if !is_leading {
            self.stop_serving().await;
            // Drop the controller's metrics. The leader exports them, and a standby's outdated
            // values would mislead.
            self.series = Series::of("controller", &self.key.name);
            return Ok(NextSync::IDLE);
        }

        let served = match &stored.resource {
            Ok(controller) if object.deleting => match self.release(&object, controller).await {
                Ok(()) => return Ok(next),
                Err(problem) => Err(problem),
            },
            Ok(controller) => {
                self.serve(&stored, controller, &wanted, &earlier, &mut next)
                    .await
            }
            Err(problem) => Err(problem.clone()),
        };
        let (status, obstacle) = served.unwrap_or_else(|problem| {
            if let Some(leadership) = &self.leadership {
                leadership.reconciler().pause();
            }
            next.retries = true;
            (stored.status.clone(), Some(problem))
        });
        // While there is a queue, it reports its own depth.
        if self.leadership.is_none() {
            self.series.set_depth(0);
        }
        let outcome = SyncOutcome {
            status,
            obstacle: team_fault.or(obstacle),
            load_fault: wanted.fault,
        };
        self.status_writer
            .write(
                &stored,
                outcome,
                self.team.as_ref(),
                &self.series,
                &mut next,
            )
            .await?;
        Ok(next)
    }

    async fn input_changed(&mut self) {
        tokio::select! {
            Ok(()) = self.leading.changed() => {}
            Ok(()) = self.policies.changed() => {}
            Ok(()) = self.webhook.changed() => {}
        }
    }

    /// Each sync counts every parent, so the pause grows with their number.
    fn pause(&self) -> Duration {
        let parents = self
            .leadership
            .as_ref()
            .map_or(0, |it| it.reconciler().parent_states().count());
        Duration::from_millis(2 + (parents as u64 / 50).min(250))
    }

    async fn stop(&mut self) {
        if let Some(team) = self
            .team
            .take_if(|_| self.controllers.get(&self.key).is_none())
        {
            team.report_end().await;
        }
        self.stop_serving().await;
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
            status_writer: StatusWriter::new(&host, &controllers),
            leading: host.leading.clone(),
            policies: host.policies.subscribe(),
            webhook: host.webhook.subscribe(),
            lacks: host.lacks.reporter(format!("controller/{}", key.name)),
            revisions: RevisionLoader::new(host.clone(), PluginType::Reconciler, wake.clone()),
            host,
            controllers,
            key,
            other_controllers,
            wake,
            leadership: None,
            team: None,
        }
    }

    /// For a delegated controller: records what its team asks for, and tells the team how it is doing. Returns the controller
    /// as it is stored now, and why its team cannot be heard. Nothing that a team does keeps the rest of a sync from running.
    async fn sync_team(
        &mut self,
        stored: StoredController,
        next: &mut NextSync,
    ) -> (StoredController, Option<Problem>) {
        Team::follow(&mut self.team, &self.host, &stored, &self.wake).await;
        let Some(team) = &self.team else {
            return (stored, None);
        };
        let Some(request) = team.new_request(&stored) else {
            let fault = team.sync(&stored).await.err();
            next.retries |= fault.is_some();
            return (stored, fault.filter(|it| it.stalled));
        };
        next.retries |= self
            .status_writer
            .write_request(&stored, request)
            .await
            .is_err();
        let latest = self
            .controllers
            .get(&self.key)
            .filter(|it| it.uid == stored.object.uid);
        (
            latest
                .and_then(|it| StoredController::parse(&it).ok())
                .unwrap_or(stored),
            None,
        )
    }

    async fn stop_serving(&mut self) {
        self.team = None;
        if let Some(leadership) = self.leadership.take() {
            leadership.stop().await;
        }
    }

    /// Handles a WasmController whose status cannot be read. It is not served, but it can be deleted.
    async fn sync_unreadable(
        &mut self,
        object: &Object,
        mut problem: Problem,
        is_leading: bool,
    ) -> NextSync {
        self.stop_serving().await;
        self.lacks.report(Vec::new());
        let mut next = NextSync::IDLE;
        if !is_leading {
            return next;
        }
        let shown = Managed::parse_for_display(object).ok();
        if object.deleting
            && let Some(controller) = shown.as_ref().and_then(Managed::controller)
        {
            match self.release(object, controller).await {
                Ok(()) => return next,
                Err(failure) => problem = failure,
            }
            next.retries = true;
        }
        self.status_writer
            .reporter
            .write_problem(object, &problem)
            .await;
        next
    }

    /// Starts loading the revisions that the controller needs, and reports those that this host lacks. Returns the
    /// state of the one that the spec asks for.
    fn load_revisions(&mut self, stored: &StoredController) -> (Load, EarlierRevisions) {
        let status = &stored.status;
        let controller = stored.resource.as_ref().ok();
        let earlier = controller
            .map(|it| EarlierRevisions::of(it, status))
            .unwrap_or_default();
        // `follow` starts loading the spec's revision, and `recall` starts loading each revision that the status
        // records.
        let named = [&status.candidate, &status.current, &status.crd.converter];
        let records: Vec<_> = named
            .into_iter()
            .flatten()
            .chain(&earlier.pinned)
            .chain(&earlier.baselines)
            .collect();
        if stored.delegate().is_some() {
            self.revisions.serve_team(stored);
        }
        let wanted = controller.map(|WasmController { metadata, spec, .. }| {
            let Some(refusal) = &stored.refusal else {
                return self.revisions.follow(
                    &spec.plugin,
                    &spec.config,
                    metadata.generation,
                    &records,
                );
            };
            self.revisions.unfollow(&records);
            Load {
                loaded: None,
                fault: refusal.stalled.then(|| refusal.clone()),
            }
        });

        let lacks = records.iter().filter_map(|it| {
            self.revisions
                .recall(it)
                .lack(&it.revision, &status.conditions)
        });
        self.lacks.report(lacks.collect());
        (wanted.unwrap_or_default(), earlier)
    }

    /// Returns the next status, and what keeps the spec's revision from serving.
    async fn serve(
        &mut self,
        StoredController {
            object,
            status: stored,
            ..
        }: &StoredController,
        controller: &WasmController,
        wanted: &Load,
        earlier: &EarlierRevisions,
        next: &mut NextSync,
    ) -> Result<(ControllerStatus, Option<Problem>), Problem> {
        let others = self.other_controllers.borrow().clone();
        let grant = grant_of(controller, &others, &self.host.namespace);
        let mut recall = |record: &RevisionRecord| self.revisions.recall(record);
        let input = SyncInput {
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
        let plan = leadership.sync(&input).await?;

        next.within(leadership.resync_if_due(controller.spec.resync_period.0));
        if plan.actions.contains(&Action::WatchClock) {
            next.poll();
        }
        next.retries |= plan.actions.contains(&Action::Retry);
        let obstacle = plan
            .obstacle
            .map(|it| with_remedy(it, object, wanted, &self.host.namespace));
        Ok((plan.status, obstacle))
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
}
