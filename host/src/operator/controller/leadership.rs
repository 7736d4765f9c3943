//! The state that a controller has only while this host leads: its caches, its reconciler and its
//! rehearsal. This module gathers the facts for each step and takes the step's actions.

use std::{sync::Arc, time::Duration};

use oarlock_core::{
    model::{Namespaces, Object, Problem, marks, reason},
    plan::{
        assignment::Assignment,
        controller::{self, Action, CacheFacts, Facts, Step, StoredRevision, WantedRevision},
    },
};
use oarlock_engine::{Converter, Revision};
use oarlock_kube::{Cache, Caches, Loading, Resource};
use tokio::{sync::Notify, time::Instant};
use tokio_util::task::AbortOnDropHandle;

use super::{
    crd::ManagedCrd,
    input::StepInput,
    parent_kind::{self, ParentKind},
    rehearsal::Rehearsal,
    retired, sweep,
};
use crate::operator::{
    HostContext,
    policy::namespaces_scope,
    reconciler::{Reconciler, ServingConfig},
    revisions::Load,
    telemetry::Series,
};

/// How long the reconciles that are under way get to finish when the controller stops.
const GRACE: Duration = Duration::from_secs(2);
/// A slow disk must not hold up the next leader.
const SAVE_TIMEOUT: Duration = Duration::from_millis(500);

pub struct Leadership {
    host: Arc<HostContext>,
    /// The cache of the WasmControllers.
    controllers: Arc<Cache>,
    /// Makes the controller's task take a step.
    wake: Arc<Notify>,
    reconciler: Arc<Reconciler>,
    parent_kind: Option<ParentKind>,
    crd: Option<ManagedCrd>,
    namespaces: Option<Arc<Cache>>,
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
            _workers: oarlock_kube::task::spawn("hands out parents", reconciler.clone().run()),
            host,
            controllers,
            wake,
            reconciler,
            parent_kind: None,
            crd: None,
            namespaces: None,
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
        // Give the reconciler its new config first. Checking the wanted revision may take a request,
        // and a rollback or a new policy must not wait for that. `Serve` does not depend on it.
        let early = self.decide(input, &config, &WantedRevision::default(), None);
        for action in &early.actions {
            if matches!(action, Action::Serve { .. }) {
                self.act_in_memory(action, input, &config);
            }
        }

        let wanted = self.wanted_revision(input, &config).await;
        let mut step = self.decide(input, &config, &wanted, Some(Written::default()));
        if let Some(written) = self.write(&step.actions, input, &config).await {
            // Decide again, so that the status says how the writes went. They are not repeated.
            step = self.decide(input, &config, &wanted, Some(written));
        }
        for action in &step.actions {
            self.act_in_memory(action, input, &config);
        }
        let moves_crd = step
            .actions
            .iter()
            .any(|it| matches!(it, Action::MoveCrd(_)));
        if !moves_crd && let Some(crd) = &mut self.crd {
            crd.give_up_move();
        }
        Ok(step)
    }

    /// Finds the resource through which the parents are watched, unless that of the last step still
    /// fits, and watches its CRD if the host manages that.
    async fn parent_resource(&mut self, input: &StepInput<'_>) -> Result<Arc<Resource>, Problem> {
        self.crd.take_if(|crd| !crd.is_watched_by(&input.api));
        if let Some(crd) = &mut self.crd {
            crd.observe();
        }
        let storage = self.crd.as_ref().and_then(ManagedCrd::storage);
        if let Some(known) = &self.parent_kind
            && known.generation == input.object.generation
            && storage.is_none_or(|storage| known.managed_storage.as_ref() == Some(storage))
        {
            return Ok(known.resource.clone());
        }

        // Stop reconciling first, so that the old grant is not used while this request is in flight.
        self.reconciler.close();
        let found = ParentKind::find(&input.api, input.controller).await?;
        if found.managed_storage.is_none() {
            self.crd = None;
        } else if self.crd.is_none() {
            self.crd = Some(ManagedCrd::start(
                &input.api,
                &found.resource,
                self.wake.clone(),
            ));
        }
        Ok(self.parent_kind.insert(found).resource.clone())
    }

    /// Starts the caches, unless those of the last step still fit.
    async fn serving_config(&mut self, input: &StepInput<'_>) -> Result<ServingConfig, Problem> {
        let spec = &input.controller.spec;
        let resource = self.parent_resource(input).await?;
        let mut grant = input.grant.clone();
        grant.parent.api_version = resource.api_version.clone();

        if !input.needs_namespaces() {
            self.namespaces = None;
        } else if self.namespaces.is_none() {
            let listener = self.reconciler.namespace_listener();
            self.namespaces = Some(Cache::start(&self.host.api, namespaces_scope(), listener));
        }

        let is_same_user = self.user.as_deref() == input.api.user();
        if !is_same_user {
            self.user = input.api.user().map(str::to_owned);
            self.caches = Arc::default();
        }
        let is_same_scope = self
            .reconciler
            .config()
            .is_some_and(|last| *last.grant == grant && last.resource == resource);
        if !is_same_user || !is_same_scope {
            let listener = |role| self.reconciler.listener(role, &resource);
            self.caches = Arc::new(Caches::start(
                &input.api,
                &grant,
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
            grant: Arc::new(grant),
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
            pinned: input
                .pinned
                .iter()
                .filter_map(Load::revision)
                .map(|revision| (revision.id.to_string(), revision))
                .collect(),
            assignment: Assignment::new(&spec.rollout, input.stored),
            namespaces: self.namespaces.clone(),
            converter: match &input.converter {
                _ if self.crd.is_none() => Converter::Unused,
                None => Converter::Identity,
                Some(load) => load.revision().map_or(Converter::Lost, Converter::Plugin),
            },
            has_controller_finalizer: input.object.has_finalizer(marks::RELEASE_PARENTS),
            settings_hash: Default::default(),
        })
    }

    async fn wanted_revision(
        &mut self,
        input: &StepInput<'_>,
        config: &ServingConfig,
    ) -> WantedRevision {
        let load = input.wanted;
        let mut wanted = WantedRevision {
            is_loading: load.is_pending(),
            fault: load.obstacle(),
            ..Default::default()
        };
        if let Some((revision, record)) = &load.loaded {
            wanted.record = Some(record.clone());
            let fitting = self.parent_kind.as_ref().and_then(|it| it.fitting.as_ref());
            if fitting != Some(&revision.id) {
                wanted.misfit = self.check_fit(input, config, revision).await.err();
            }
            if wanted.misfit.is_none()
                && let Some(parent_kind) = &mut self.parent_kind
            {
                parent_kind.fitting = Some(revision.id.clone());
            }
        }
        wanted
    }

    /// Fails if the revision was written for another kind, or cannot have the CRD that it needs.
    async fn check_fit(
        &self,
        input: &StepInput<'_>,
        config: &ServingConfig,
        revision: &Revision,
    ) -> Result<(), Problem> {
        let description = revision.plugin.description();
        parent_kind::check_kind(&config.resource, description)?;
        if self.crd.is_none() || description.crd.is_none() {
            let spec = &input.controller.spec.parent;
            return parent_kind::check_fields(&input.api, spec, &config.resource, description)
                .await;
        }

        let is_current = input
            .stored
            .current
            .as_ref()
            .is_some_and(|it| *it.revision == *revision.id);
        if is_current {
            return Ok(());
        }
        if input
            .current
            .iter()
            .chain(&input.converter)
            .any(Load::is_pending)
        {
            return Err(Problem::waiting(
                reason::LOADING,
                "the plugin is being loaded",
            ));
        }
        input.mover(&self.host, config).check(revision).await
    }

    /// Gathers the facts and decides. Without `written`, only the step's `Serve` action is of use,
    /// and the parents are not counted.
    fn decide(
        &self,
        input: &StepInput<'_>,
        config: &ServingConfig,
        wanted: &WantedRevision,
        written: Option<Written>,
    ) -> Step {
        let parents = written
            .as_ref()
            .and_then(|_| self.reconciler.parent_states().all_progress());
        let written = written.unwrap_or_default();
        let lists_namespaces = self
            .namespaces
            .as_ref()
            .is_some_and(|it| it.loading() != Loading::Done);
        let namespaces_unready =
            lists_namespaces.then(|| Problem::waiting(reason::LOADING, "listing Namespace"));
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
        controller::decide(&Facts {
            controller: input.controller,
            wanted: wanted.clone(),
            current: input.current.as_ref().map(stored),
            candidate: input.candidate.as_ref().map(stored),
            converter: input.converter.as_ref().map(stored),
            pinned: input.pinned.iter().map(stored).collect(),
            crd: self.crd.as_ref().map(|crd| {
                crd.facts(
                    &input.crd_revisions(),
                    input.others.run_another_module_than(input.controller),
                )
            }),
            parent_is_namespaced: config.resource.namespaced,
            caches: CacheFacts {
                unready: config.caches.unready().or(namespaces_unready),
                allow_reconciles: self.reconciler.can_decide_on(&config.caches)
                    && !lists_namespaces,
                refused: config.caches.refused(),
            },
            knows_policies: config.knows_policies,
            is_leading: self.host.fence.is_open(),
            retired: config.grant.retired.iter().map(with_use).collect(),
            parents_need_finalizer: self.reconciler.needs_controller_finalizer(),
            has_released_parents: written.has_released_parents,
            action_failure: written.failure,
            parents: parents.as_deref(),
            selects: &|step, key| config.selects(step, key),
            rehearsed: self.rehearsal_for(config).and_then(Rehearsal::result),
            now: jiff::Timestamp::now(),
        })
    }

    /// The running or finished rehearsal, unless it is of another candidate or another spec.
    fn rehearsal_for(&self, config: &ServingConfig) -> Option<&Rehearsal> {
        self.rehearsal.as_ref().filter(|it| it.is_for(config))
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

    fn act_in_memory(
        &mut self,
        action: &Action,
        input: &StepInput<'_>,
        config: &Arc<ServingConfig>,
    ) {
        match action {
            Action::Serve { cohort, is_open } => {
                debug_assert_eq!(*cohort, config.assignment.cohort);
                self.reconciler.serve(config.clone(), *is_open);
            }
            Action::MoveCrd(crd_move) => {
                let Some(crd) = &mut self.crd else { return };
                let client_config = self.host.conversion_client(input.controller.name());
                crd.make(*crd_move, &input.crd_revisions(), &client_config, || {
                    input.mover(&self.host, config)
                });
            }
            Action::Rehearse if self.rehearsal_for(config).is_some() => {}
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
        if config.has_controller_finalizer {
            let released = sweep::sweep(&input.api, input.controller, kept).await;
            released.map_err(|error| sweep::cannot_release(input.controller, &error))?;
        }
        Ok(())
    }

    async fn add_finalizer(&self, object: &Object) -> Result<(), Problem> {
        let patched = sweep::add_controller_finalizer(&self.host.api, object.clone()).await;
        let patched = patched.map_err(|error| {
            Problem::waiting(
                reason::APPLY_FAILED,
                format!("its finalizer cannot be added: {error}"),
            )
        })?;
        if let Some(patched) = patched {
            self.controllers.learn(&patched);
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
        self.crd = None;
    }

    /// Gives the running reconciles [`GRACE`] to finish, and saves which parents are settled.
    pub async fn stop(self) {
        self.reconciler.close();
        tokio::time::timeout(GRACE, self.reconciler.wait_for_reconciles())
            .await
            .ok();
        tokio::time::timeout(SAVE_TIMEOUT, self.reconciler.save_settled())
            .await
            .ok();
        self.reconciler.pause();
    }
}
