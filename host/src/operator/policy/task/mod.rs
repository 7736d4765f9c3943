//! The task for one WasmPolicy. It loads the policy's revisions, posts what is in force, and writes the status.

mod follow;
mod leading;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use oarlock_core::{
    api::{Match, Phase, PolicyStatus},
    guest::PluginType,
    model::{Object, Problem, StoredPolicy},
};
use oarlock_kube::{ApiError, Cache};
use tokio::sync::{Notify, watch};

use crate::operator::{
    HostContext,
    context::Registration,
    driver::{NextSync, Task},
    fitness::LackReporter,
    policy::{
        PolicyReadiness,
        audit::Auditor,
        board::{Board, Posting},
        rehearsal::Rehearsal,
        serving::{ReadCaches, Serving},
    },
    report::Reporter,
    revisions::RevisionLoader,
    telemetry::Series,
};

/// The state that is kept for one WasmPolicy.
pub struct PolicyTask {
    host: Arc<HostContext>,
    /// The cache of the WasmPolicies.
    policies: Arc<Cache>,
    board: Arc<Board>,
    /// The WasmPolicy, as it was at the last sync.
    object: Object,
    /// Notified to make this task sync.
    wake: Arc<Notify>,
    leading: watch::Receiver<bool>,
    registrations: watch::Receiver<Option<BTreeMap<String, Registration>>>,
    revisions: RevisionLoader,
    /// The caches of the spec's reads.
    inputs: ReadCaches,
    /// The caches of the reads that the status has in force. They differ from `inputs` only while a change
    /// to `spec.reads` is held back.
    recorded_inputs: ReadCaches,
    series: Arc<Series>,
    reporter: Reporter,
    lacks: LackReporter,
    serving: Serving,
    /// See [`Posting::awaited`].
    awaited: Option<Match>,
    is_audited: bool,
    auditor: Option<Auditor>,
    /// Whether an auditor has been started before. Only the first may skip an audit because the status
    /// has a recent one. A later one is started by a change, so it audits at once.
    has_audited: bool,
    rehearsal: Option<Rehearsal>,
    /// The last sync has panicked, and the status does not say so yet.
    has_panicked: bool,
}

impl Task for PolicyTask {
    /// Only the host that leads rehearses, audits and moves a rollout on. Any other follows the status.
    async fn sync(&mut self) -> Result<NextSync, ApiError> {
        if !self.policies.is_up_to_date() {
            return Ok(NextSync::POLL);
        }
        let Some(object) = self
            .policies
            .get(&self.object.key)
            .filter(|it| it.uid == self.object.uid)
        else {
            return Ok(NextSync::IDLE);
        };
        self.object = object.clone();
        let leads = self.host.leads_policies();
        let last_sync_panicked = std::mem::take(&mut self.has_panicked);
        if last_sync_panicked && leads {
            self.reporter.write_problem(&object, &panicked()).await;
        }
        let stored = match StoredPolicy::parse(&object) {
            Ok(stored) => stored,
            Err(problem) => {
                self.fail_unless_serving(&problem);
                if leads {
                    self.reporter.write_problem(&object, &problem).await;
                }
                return Ok(NextSync::IDLE);
            }
        };

        // This comes first, so that an exception which expires during the sync is followed by another sync.
        let until_next_expiry = self.serving.until_next_expiry();
        let mut status = stored.status.clone();
        let mut obstacle = self.follow(&stored, leads, &mut status);
        if is_taking_effect(&stored, &status) {
            let message = "the change has passed its gates, and is taking effect";
            obstacle = Some(Problem::waiting("Progressing", message));
        }
        // The board comes first, so that a slow write of the status delays no verdict.
        let mut next = self.post();
        for time in until_next_expiry
            .into_iter()
            .chain(self.serving.until_next_expiry())
        {
            next.within(time);
        }
        let audit = status.audit.as_ref().filter(|_| leads);
        self.series.set_audit(audit.map_or(&[], |it| &it.rules));
        if leads && !self.write_status(&stored, status, obstacle).await? {
            next.poll();
        }
        Ok(next)
    }

    async fn input_changed(&mut self) {
        tokio::select! {
            Ok(()) = self.leading.changed() => {}
            Ok(()) = self.registrations.changed() => {}
        }
    }

    fn pause(&self) -> Duration {
        Duration::from_millis(20)
    }

    fn on_panic(&mut self) {
        self.has_panicked = true;
        self.fail_unless_serving(&panicked());
    }
}

/// Whether the next status completes a rollout. The change takes effect at the sync that finds this status stored.
fn is_taking_effect(policy: &StoredPolicy, next: &PolicyStatus) -> bool {
    let is_complete = (next.rollout.as_ref()).is_some_and(|it| it.phase == Phase::Complete);
    // A part of an edit can take effect before its rehearsal has begun.
    let terms = policy.resource.as_ref().ok().zip(next.terms.as_ref());
    let is_whole = terms.is_none_or(|(resource, terms)| terms.are_those_of(&resource.spec));
    is_complete
        && is_whole
        && (policy.status.current != next.current || policy.status.terms != next.terms)
}

fn panicked() -> Problem {
    Problem::stalled(
        "HostFailed",
        "the host has failed on it; see the host's log",
    )
}

impl PolicyTask {
    pub fn new(
        host: &Arc<HostContext>,
        policies: &Arc<Cache>,
        board: &Arc<Board>,
        object: &Object,
        wake: Arc<Notify>,
    ) -> Self {
        let series = Series::of("policy", &object.key.name);
        Self {
            host: host.clone(),
            policies: policies.clone(),
            board: board.clone(),
            object: object.clone(),
            leading: host.leading.clone(),
            registrations: host.registrations.subscribe(),
            revisions: RevisionLoader::new(host.clone(), PluginType::Policy, wake.clone()),
            inputs: ReadCaches::default(),
            recorded_inputs: ReadCaches::default(),
            serving: Serving::new(host, object, &series, &wake),
            wake,
            series,
            reporter: Reporter::new(host, PluginType::Policy, policies),
            lacks: host.lacks.reporter(format!("policy/{}", object.key.name)),
            awaited: None,
            is_audited: true,
            auditor: None,
            has_audited: false,
            rehearsal: None,
            has_panicked: false,
        }
    }

    /// Tells the board what is in force. Returns when to sync again, since a grace period ends with no event.
    fn post(&self) -> NextSync {
        let in_force = self.serving.in_force();
        let is_loading = in_force
            .as_ref()
            .is_some_and(|it| it.readiness == PolicyReadiness::Loading);
        let posting = Posting {
            in_force,
            awaited: self.awaited.clone(),
            is_audited: self.is_audited,
        };
        self.board.post(&self.object, posting);
        match is_loading || self.awaited.is_some() || self.host.user.get().is_none() {
            true => NextSync::POLL,
            false => NextSync::IDLE,
        }
    }

    /// Handles a sync that cannot go on. A policy that is in force stays in force. If none is, the policy counts as one
    /// that has failed to load, so its `failurePolicy` decides.
    fn fail_unless_serving(&mut self, problem: &Problem) {
        if self.serving.policy().is_none()
            && let Ok(resource) = StoredPolicy::parse_spec(&self.object)
        {
            self.serving.offer(
                resource.name(),
                &resource.spec,
                Err(problem.clone()),
                ReadCaches::default(),
            );
        }
        self.awaited = None;
        self.series.set_ready(false);
        // Which revision it should have may not be known, so the hosts compare this lack by the policy's UID.
        self.lacks
            .report(Vec::from_iter(self.serving.lack(&self.object.uid, &[])));
        self.post();
    }

    /// Writes the status if it has changed. Returns false if it is held back while the policy loads.
    async fn write_status(
        &mut self,
        stored: &StoredPolicy,
        mut status: PolicyStatus,
        obstacle: Option<Problem>,
    ) -> Result<bool, ApiError> {
        let (object, old) = (&stored.object, &stored.status.conditions);
        if self.reporter.is_short_load(object, old, obstacle.as_ref()) {
            return Ok(false);
        }
        let serving = status
            .current
            .as_ref()
            .map_or("", |current| &current.revision);
        let mut ready = format!("the revision {serving} serves");
        ready.extend(stored.unfollowed().map(|it| format!("; {it}")));
        status.conditions = Reporter::conditions(object, old, obstacle.as_ref(), &ready);
        status.observed_generation = object.generation;
        if status != stored.status {
            self.reporter
                .write(object, &status, obstacle.as_ref())
                .await?;
        }
        Ok(true)
    }
}
