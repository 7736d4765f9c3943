//! The leader's part of a steward's step: set the fleet up by the stored status, and move the rollout on.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use super::{ParentKind, Steward, cannot_release};
use crate::{
    api::{ControllerStatus, ParentCounts, Phase, WasmController},
    cluster::{Api, Loading, Resource},
    controller::{
        fleet::{Fleet, Setup},
        grant_of, grants, parent_kind,
        report::rollout_obstacle,
        shelf::Load,
        sweep::{guard_controller, sweep},
        term::Term,
    },
    model::{Namespaces, Object, Problem, marks, reason::LOADING},
    plan::rollout::{self, Facts, Standing},
};

impl Steward {
    /// Serves what the stored status says, and works out the next status. After an error nothing is served.
    pub(super) async fn serve(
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
            controller: object.clone(),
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
        let can_decide = fleet.can_decide_on(&caches) && !is_loading && knows_policies;
        let open = may_write && can_decide && self.host.fence.is_open();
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
        let approval = object.annotation(marks::APPROVE);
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
                rollout::propose(status, record, approval.as_deref());
            }
        }
        let is_outdated = status
            .candidate
            .as_ref()
            .is_some_and(|it| (&it.plugin, &it.config) != (&spec.plugin, &spec.config));
        if is_outdated && !load.is_pending() {
            rollout::withdraw(status, approval.as_deref());
        }
        let phase = status.candidate.as_ref().and(status.rollout.as_ref()).map(|rollout| rollout.phase);
        let is_set_up = before.as_ref() == status.candidate.as_ref().map(|it| &it.revision) && !is_outdated;
        let rehearses = phase == Some(Phase::Rehearsing) && is_set_up && may_rehearse;
        let rehearsed = if rehearses { term.rehearsed(setup, object.generation) } else { None };
        if !rehearses {
            term.end_rehearsal();
        }
        if is_set_up && setup.candidate.is_some() {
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
}

fn count(fleet: &[Standing]) -> ParentCounts {
    let ready = fleet.iter().filter(|parent| parent.obstacle.is_none()).count();
    let stalled = fleet.iter().filter(|parent| parent.obstacle.as_ref().is_some_and(|it| it.stalled)).count();
    ParentCounts { total: fleet.len() as i64, ready: ready as i64, stalled: stalled as i64 }
}
