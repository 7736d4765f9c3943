//! The state that a controller has only while this host leads: its caches, its reconciler and its
//! rehearsal. This module gathers the facts for each step and takes the step's actions.

use std::{sync::Arc, time::Duration};

use oarlock_core::{
    api::WasmController,
    model::{Grant, Namespaces, Object, Problem, marks, reason},
    plan::{
        controller::{self, Action, CacheFacts, Facts, Step, StoredRevision, WantedRevision},
        rollout,
    },
};
use oarlock_kube::{Api, Cache, Caches, Loading};
use tokio::{sync::Notify, time::Instant};
use tokio_util::task::AbortOnDropHandle;

use super::{parent_kind::ParentKind, rehearsal::Rehearsal, retired, sweep};
use crate::operator::{
    HostContext,
    reconciler::{Reconciler, ServingConfig},
    revisions::Load,
    telemetry::Series,
};

/// How long the reconciles that are under way get to finish when the controller stops.
const GRACE: Duration = Duration::from_secs(2);

/// What the controller's task knows before the cluster has been looked at.
pub struct StepInput<'a> {
    pub object: &'a Object,
    pub controller: &'a WasmController,
    /// The client that impersonates the controller's service account.
    pub api: Api,
    pub grant: Grant,
    /// The revision that the spec asks for. `current` and `candidate` are those in the status.
    pub wanted: &'a Load,
    pub current: Option<Load>,
    pub candidate: Option<Load>,
}

pub struct Leadership {
    host: Arc<HostContext>,
    /// The cache of the WasmControllers.
    controllers: Arc<Cache>,
    /// Makes the controller's task take a step.
    wake: Arc<Notify>,
    reconciler: Arc<Reconciler>,
    parent_kind: Option<ParentKind>,
    caches: Arc<Caches>,
    /// The user that the caches were started as.
    user: Option<String>,
    rehearsal: Option<Rehearsal>,
    last_resync: Instant,
    _workers: AbortOnDropHandle<()>,
}

/// How the writes among one step's actions went.
#[derive(Default)]
struct Written {
    has_released_parents: bool,
    failure: Option<Problem>,
}

impl Leadership {
    pub fn start(
        host: Arc<HostContext>,
        controllers: Arc<Cache>,
        name: &str,
        series: Arc<Series>,
        wake: Arc<Notify>,
    ) -> Self {
        let reconciler = Reconciler::new(&host, name, series, wake.clone());
        Self {
            _workers: oarlock_kube::task::spawn(
                "hands out parents",
                reconciler.clone().run_workers(),
            ),
            host,
            controllers,
            wake,
            reconciler,
            parent_kind: None,
            caches: Arc::default(),
            user: None,
            rehearsal: None,
            last_resync: Instant::now(),
        }
    }

    pub fn reconciler(&self) -> &Reconciler {
        &self.reconciler
    }

    /// Gathers the facts, decides, and takes the actions. After an error, the caller must pause the
    /// reconciler.
    pub async fn step(&mut self, input: &StepInput<'_>) -> Result<Step, Problem> {
        let config = Arc::new(self.serving_config(input).await?);
        // How the parents are served does not depend on the wanted revision. Checking that may take
        // a request, for which a rollback or a new policy must not wait.
        let early = self.facts(input, &config, WantedRevision::default());
        for action in &controller::decide(&early).actions {
            if matches!(action, Action::Serve { .. }) {
                self.act_in_memory(action, &config);
            }
        }

        let wanted = self.wanted_revision(input).await;
        let mut step = self.decide(input, &config, &wanted, Written::default());
        if let Some(written) = self.write(&step.actions, input, &config).await {
            // Decide again, so that the status says how the writes went. They are not repeated.
            step = self.decide(input, &config, &wanted, written);
        }
        for action in &step.actions {
            self.act_in_memory(action, &config);
        }
        Ok(step)
    }

    fn decide(
        &self,
        input: &StepInput<'_>,
        config: &ServingConfig,
        wanted: &WantedRevision,
        written: Written,
    ) -> Step {
        let parents = self.reconciler.parent_states().all_progress();
        controller::decide(&Facts {
            parents: parents.as_deref(),
            has_released_parents: written.has_released_parents,
            action_failure: written.failure,
            ..self.facts(input, config, wanted.clone())
        })
    }

    /// Looks up the parent kind and starts the caches, unless those of the last step still fit.
    async fn serving_config(&mut self, input: &StepInput<'_>) -> Result<ServingConfig, Problem> {
        let spec = &input.controller.spec;
        let resource = match self
            .parent_kind
            .as_ref()
            .filter(|known| known.generation == input.object.generation)
        {
            Some(known) => known.resource.clone(),
            None => {
                // Stop reconciling first, so that the old grant is not used while this request is
                // in flight.
                self.reconciler.close();
                let found =
                    ParentKind::find(&input.api, &spec.parent, input.object.generation).await?;
                self.parent_kind.insert(found).resource.clone()
            }
        };

        let is_same_user = self.user.as_deref() == input.api.user();
        if !is_same_user {
            self.user = input.api.user().map(str::to_owned);
            self.caches = Arc::default();
        }
        let is_same_scope = self
            .reconciler
            .config()
            .is_some_and(|last| *last.grant == input.grant && last.resource == resource);
        if !is_same_user || !is_same_scope {
            let listener = |role| self.reconciler.listener(role, &resource);
            self.caches = Arc::new(Caches::start(
                &input.api,
                &input.grant,
                Some(&resource),
                &self.caches,
                listener,
            ));
        }

        let Some(parents) = self
            .caches
            .parents
            .clone()
            .filter(|parents| parents.loading() != Loading::NotServed)
        else {
            self.parent_kind = None;
            return Err(Problem::waiting(
                reason::LOADING,
                "looking up the parent kind",
            ));
        };

        let policies = self.host.policies.borrow().clone();
        Ok(ServingConfig {
            controller: input.object.clone(),
            api: input.api.clone(),
            grant: Arc::new(input.grant.clone()),
            limits: spec.limits,
            caches: self.caches.clone(),
            parents,
            resource,
            knows_policies: policies
                .as_ref()
                .is_some_and(|set| !set.is_pending_for(&input.grant, &*self.caches)),
            policy_fingerprint: policies
                .as_ref()
                .map_or(0, |set| set.fingerprint_for(&input.grant, &*self.caches)),
            policies: policies.map(|set| set.policies).unwrap_or_default(),
            current: input.current.as_ref().and_then(Load::revision),
            candidate: input.candidate.as_ref().and_then(Load::revision),
            percent: input
                .controller
                .status
                .as_ref()
                .map_or(0, rollout::candidate_share),
            guarded: input.object.has_finalizer(marks::RELEASE_PARENTS),
        })
    }

    async fn wanted_revision(&mut self, input: &StepInput<'_>) -> WantedRevision {
        let load = input.wanted;
        let mut wanted = WantedRevision {
            is_loading: load.is_pending(),
            fault: load.obstacle(),
            ..Default::default()
        };
        if let Some((revision, record)) = &load.loaded
            && let Some(parent_kind) = &mut self.parent_kind
        {
            wanted.record = Some(record.clone());
            wanted.misfit = parent_kind
                .check(&input.api, &input.controller.spec.parent, revision)
                .await
                .err();
        }
        wanted
    }

    /// Gathers every fact except the parents' progress and the results of writes, which
    /// [`Self::decide`] adds.
    fn facts<'a>(
        &self,
        input: &StepInput<'a>,
        config: &ServingConfig,
        wanted: WantedRevision,
    ) -> Facts<'a> {
        let stored = |load: &Load| match &load.fault {
            Some(fault) => StoredRevision::Lost(fault.clone()),
            None if load.is_pending() => StoredRevision::Loading,
            None => StoredRevision::Loaded,
        };
        let with_use = |rule| {
            (
                Clone::clone(rule),
                retired::is_in_use(rule, &config.grant, &config.caches, &config.parents),
            )
        };
        Facts {
            controller: input.controller,
            wanted,
            current: input.current.as_ref().map(stored),
            candidate: input.candidate.as_ref().map(stored),
            parent_is_namespaced: config.resource.namespaced,
            caches: CacheFacts {
                unready: config.caches.unready(),
                allow_reconciles: self.reconciler.can_decide_on(&config.caches),
                refused: config.caches.refused(),
            },
            knows_policies: config.knows_policies,
            is_leading: self.host.fence.is_open(),
            retired: config.grant.retired.iter().map(with_use).collect(),
            parents_need_finalizer: self.reconciler.needs_controller_finalizer(),
            has_released_parents: false,
            action_failure: None,
            parents: None,
            rehearsed: self
                .rehearsal
                .as_ref()
                .filter(|rehearsal| rehearsal.is_for(config))
                .and_then(Rehearsal::result),
            now: jiff::Timestamp::now(),
        }
    }

    /// Takes the actions that write to the cluster. Returns `None` if there are none.
    async fn write(
        &self,
        actions: &[Action],
        input: &StepInput<'_>,
        config: &ServingConfig,
    ) -> Option<Written> {
        let mut written = None;
        for action in actions {
            let result = match action {
                Action::ReleaseParents { kept } => self.release_parents(input, config, kept).await,
                Action::AddFinalizer => self.add_finalizer(input.object).await,
                _ => continue,
            };
            let written = written.get_or_insert_with(Written::default);
            match result {
                Ok(()) if matches!(action, Action::AddFinalizer) => {}
                Ok(()) => written.has_released_parents = true,
                Err(failure) => written.failure = Some(failure),
            }
        }
        written
    }

    fn act_in_memory(&mut self, action: &Action, config: &Arc<ServingConfig>) {
        match action {
            Action::Serve { percent, is_open } => {
                debug_assert_eq!(*percent, config.percent);
                self.reconciler.serve(config.clone(), *is_open);
            }
            Action::Rehearse
                if self
                    .rehearsal
                    .as_ref()
                    .is_some_and(|rehearsal| rehearsal.is_for(config)) => {}
            Action::Rehearse => {
                let start =
                    |candidate| Rehearsal::start(config.clone(), candidate, self.wake.clone());
                self.rehearsal = config.candidate.clone().map(start);
            }
            Action::EndRehearsal => self.rehearsal = None,
            // `write` takes these.
            Action::ReleaseParents { .. } | Action::AddFinalizer => {}
            // The controller's task keeps the timers.
            Action::Retry | Action::WatchClock => {}
        }
    }

    async fn release_parents(
        &self,
        input: &StepInput<'_>,
        config: &ServingConfig,
        kept: &Namespaces,
    ) -> Result<(), Problem> {
        // A reconcile that began under the earlier, wider spec could still add a finalizer.
        self.reconciler.wait_for_reconciles().await;
        if config.guarded {
            let released = sweep::sweep(&input.api, input.controller, kept).await;
            released.map_err(|error| sweep::cannot_release(input.controller, &error))?;
        }
        Ok(())
    }

    async fn add_finalizer(&self, object: &Object) -> Result<(), Problem> {
        let guarded = sweep::guard_controller(&self.host.api, object.clone()).await;
        let guarded = guarded.map_err(|error| {
            Problem::waiting(
                reason::APPLY_FAILED,
                format!("its finalizer cannot be added: {error}"),
            )
        })?;
        if let Some(guarded) = guarded {
            self.controllers.learn(&guarded);
        }
        Ok(())
    }

    /// Returns how long it is until the next resync.
    pub fn resync_if_due(&mut self, period: Duration) -> Duration {
        if self.last_resync.elapsed() >= period {
            self.last_resync = Instant::now();
            self.reconciler.resync();
        }
        period.saturating_sub(self.last_resync.elapsed())
    }

    /// Stops serving until the next step, and drops what was worked out for a generation of the
    /// spec. After a restore of etcd, the same number can stand for another spec.
    pub fn distrust_spec(&mut self) {
        self.reconciler.close();
        self.parent_kind = None;
        self.rehearsal = None;
    }

    /// Pauses the reconciler, and gives the running reconciles [`GRACE`] to finish.
    pub async fn stop(self) {
        self.reconciler.pause();
        tokio::time::timeout(GRACE, self.reconciler.wait_for_reconciles())
            .await
            .ok();
    }
}
