//! The state that a controller has only while this host leads: its caches, its reconciler and its
//! rehearsal.
//!
//! Each sync builds the reconciler's [`config`], gathers the [`facts`], decides, and takes the
//! [`actions`].

mod actions;
mod config;
mod facts;

use std::{sync::Arc, time::Duration};

use oarlock_core::{
    controller::{Action, ControllerPlan, WantedRevision},
    model::Problem,
};
use oarlock_endpoints::{Endpoints, Surroundings};
use oarlock_kube::{Cache, Caches};
use oarlock_live::parent_kind::ParentKind;
use tokio::{sync::Notify, time::Instant};
use tokio_util::task::AbortOnDropHandle;

use self::actions::ActionResults;
use super::{
    child_crds::{ChildCrdJob, MoveSubject},
    crd::ManagedCrd,
    input::SyncInput,
    logins::LoginTrial,
    rehearsal::Rehearsal,
};
use crate::operator::{
    HostContext,
    reconciler::{Reconciler, ServingConfig},
    telemetry::Series,
};

/// How long the reconciles that are under way get to finish when the controller stops.
const GRACE: Duration = Duration::from_secs(2);
/// A slow disk must not hold up the next leader.
const SAVE_TIMEOUT: Duration = Duration::from_millis(500);

/// The part of a controller's task that exists only on the leader. Dropping it stops the workers.
pub struct Leadership {
    host: Arc<HostContext>,
    /// The cache of the WasmControllers.
    controllers: Arc<Cache>,
    /// Makes the controller's task sync.
    wake: Arc<Notify>,
    reconciler: Arc<Reconciler>,
    parent_kind: Option<ParentKind>,
    /// The id of the revision that was last found to fit `parent_kind`.
    fitting: Option<Arc<str>>,
    crd: Option<ManagedCrd>,
    child_crds: Option<ChildCrdJob>,
    namespaces: Option<Arc<Cache>>,
    caches: Arc<Caches>,
    endpoints: Endpoints,
    logins: Option<LoginTrial>,
    /// The user that the caches were started as.
    user: Option<String>,
    rehearsal: Option<Rehearsal>,
    last_resync: Instant,
    _workers: AbortOnDropHandle<()>,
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
        let endpoints = Endpoints::new(Surroundings {
            api: host.api.clone(),
            namespace: host.namespace.clone(),
            fence: host.fence.clone(),
            observer: reconciler.endpoint_listener(),
        });
        Self {
            endpoints,
            logins: None,
            _workers: oarlock_kube::task::spawn("hands out parents", reconciler.clone().run()),
            host,
            controllers,
            wake,
            reconciler,
            parent_kind: None,
            fitting: None,
            crd: None,
            child_crds: None,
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
    pub async fn sync(&mut self, input: &SyncInput<'_>) -> Result<ControllerPlan, Problem> {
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
        let mut plan = self.decide(input, &config, &wanted, Some(ActionResults::default()));
        if let Some(written) = self.write(&plan.actions, input, &config).await {
            // Decide again, so that the status says how the writes went. They are not repeated.
            plan = self.decide(input, &config, &wanted, Some(written));
        }
        for action in &plan.actions {
            self.act_in_memory(action, input, &config);
        }
        let moves_crd = plan
            .actions
            .iter()
            .any(|it| matches!(it, Action::MoveCrd(_)));
        if !moves_crd && let Some(crd) = &mut self.crd {
            crd.give_up_move();
        }
        if !plan.actions.contains(&Action::MoveChildCrds) {
            self.child_crds = None;
        }
        Ok(plan)
    }

    /// The running or finished move on the child CRDs, unless another is due by now.
    fn child_crd_job_for(&self, input: &SyncInput<'_>) -> Option<&ChildCrdJob> {
        let job = self.child_crds.as_ref()?;
        (MoveSubject::of(input)? == job.subject).then_some(job)
    }

    /// The running or finished rehearsal, unless it is of another candidate or another spec.
    fn rehearsal_for(&self, config: &ServingConfig) -> Option<&Rehearsal> {
        let subject = super::rehearsal::subject_of(config)?;
        self.rehearsal.as_ref().filter(|it| it.subject == subject)
    }

    /// Queues every parent for a resync if `period` has passed since the last one. Returns the time until the next.
    pub fn resync_if_due(&mut self, period: Duration) -> Duration {
        if self.last_resync.elapsed() >= period {
            self.last_resync = Instant::now();
            self.reconciler.resync();
        }
        period.saturating_sub(self.last_resync.elapsed())
    }

    /// Stops serving until the next sync, and drops what was worked out for a generation of the
    /// spec. After a restore of etcd, the same number can stand for another spec.
    pub fn distrust_spec(&mut self) {
        self.reconciler.close();
        self.parent_kind = None;
        self.rehearsal = None;
        self.crd = None;
        self.child_crds = None;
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
