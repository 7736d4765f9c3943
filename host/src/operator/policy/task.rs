//! One WasmPolicy: loads its revisions, decides which is in force, and writes its status.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use oarlock_core::{
    api::{Match, Mode, Phase, PolicySpec, PolicyStatus, RevisionRecord, Target, WasmPolicy},
    guest::PluginType,
    model::{
        Object, Problem, StoredPolicy, marks,
        reason::{INVALID_SPEC, LOADING},
    },
    rollout::{
        of_policy::{
            Facts, {self},
        },
        terms,
    },
};
use oarlock_engine::{NotLoaded, Policy, Revision};
use oarlock_kube::{ApiError, Cache};
use tokio::sync::{Notify, watch};

use super::{
    Readiness,
    audit::{
        Auditor, {self},
    },
    board::{Board, Posting},
    rehearsal,
    rehearsal::Rehearsal,
    serving::{Inputs, Serving},
};
use crate::operator::{
    HostContext,
    context::Registration,
    driver::{NextSync, Task},
    fitness::LackReporter,
    report::Reporter,
    revisions::{Load, RevisionLoader},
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
    inputs: Inputs,
    /// The caches of the reads that the status has in force. They differ from `inputs` only while a change
    /// to `spec.reads` is held back.
    recorded_inputs: Inputs,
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
}

/// The revision that has loaded, or why there is none.
fn revision_of(load: &Load) -> Result<Revision, Problem> {
    let loading = || Problem::waiting(LOADING, NotLoaded::Loading.to_string());
    load.revision()
        .ok_or_else(|| load.fault.clone().unwrap_or_else(loading))
}

/// Whether `policy` may make this read, by its API version and kind.
fn depends_on(policy: &Policy, read: (&str, &str), resource: &WasmPolicy) -> bool {
    let is_granted = policy
        .spec
        .reads
        .iter()
        .any(|rule| (&*rule.api_version, &*rule.kind) == read);
    let is_left_over = |it: &Revision| {
        it.plugin
            .description()
            .is_left_over(read, &resource.metadata)
    };
    is_granted && !policy.revision.as_ref().is_ok_and(is_left_over)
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

        let mut status = stored.status.clone();
        let obstacle = self.follow(&stored, leads, &mut status);
        // The board comes first, so that a slow write of the status delays no verdict.
        let mut next = self.post();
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
        self.fail_unless_serving(&Problem::stalled(INVALID_SPEC, "the host has failed on it"));
    }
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
            inputs: Inputs::default(),
            recorded_inputs: Inputs::default(),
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
        }
    }

    /// Tells the board what is in force. Returns when to sync again, since a grace period ends with no event.
    fn post(&self) -> NextSync {
        let in_force = self.serving.in_force();
        let is_loading = in_force
            .as_ref()
            .is_some_and(|it| it.readiness == Readiness::Loading);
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

    /// For a sync that cannot go on. What is in force stays. Without that, the policy counts as one that has failed to
    /// load, so its `failurePolicy` decides.
    fn fail_unless_serving(&mut self, problem: &Problem) {
        if self.serving.policy().is_none()
            && let Ok(resource) = StoredPolicy::parse_spec(&self.object)
        {
            self.serving.offer(
                resource.name(),
                &resource.spec,
                Err(problem.clone()),
                Inputs::default(),
            );
        }
        self.awaited = None;
        self.series.set_ready(false);
        self.lacks.report(Vec::new());
        self.post();
    }

    /// Brings what is in force, and the next `status`, up to date with the resource. Returns why the policy is not
    /// ready, if it is not.
    fn follow(
        &mut self,
        stored: &StoredPolicy,
        leads: bool,
        status: &mut PolicyStatus,
    ) -> Option<Problem> {
        self.serving.is_new = status.current.is_none();
        self.awaited = None;
        let obstacle = match &stored.resource {
            Ok(resource) => self.follow_spec(resource, leads, status),
            Err(problem) => {
                if let Some(mut spec) = terms::spec_of(status) {
                    spec.service_account_name = stored.service_account_name();
                    self.serve_recorded(&WasmPolicy::new(&stored.object.key.name, spec), status);
                }
                Some(problem.clone())
            }
        };
        self.series.set_ready(obstacle.is_none());
        let current = status.current.as_ref();
        let lack = current.and_then(|it| self.serving.lack(&it.revision, &status.conditions));
        self.lacks.report(Vec::from_iter(lack));
        obstacle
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
        let ready = format!("the revision {serving} serves");
        status.conditions = Reporter::conditions(object, old, obstacle.as_ref(), &ready);
        status.observed_generation = object.generation;
        if status != stored.status || stored.is_migrated {
            self.reporter
                .write(object, &status, obstacle.as_ref())
                .await?;
        }
        Ok(true)
    }

    /// Returns why the policy is not ready, if it is not.
    fn follow_spec(
        &mut self,
        resource: &WasmPolicy,
        leads: bool,
        status: &mut PolicyStatus,
    ) -> Option<Problem> {
        let spec = &resource.spec;
        self.inputs = self.serving.inputs_for(resource, spec, &[&self.inputs]);
        let stored: Vec<_> = status.candidate.iter().chain(&status.current).collect();
        let wanted = self.revisions.follow(
            &spec.plugin,
            &spec.config,
            resource.metadata.generation,
            &stored,
        );

        let blocker = self.blocker(resource, &wanted);
        let usable = wanted.loaded.as_ref().filter(|_| blocker.is_none());
        if leads {
            self.roll_out(resource, usable, status);
        } else {
            self.rehearsal = None;
        }

        let mut of_current = None;
        if spec.gates().is_none() && (usable.is_some() || status.current.is_none()) {
            if self.serving.offer(
                resource.name(),
                spec,
                revision_of(&wanted),
                self.inputs.clone(),
            ) {
                status.current = wanted.loaded.clone().map(|(_, record)| record);
            }
        } else {
            of_current = self.serve_recorded(resource, status);
        }

        let is_held = status
            .rollout
            .as_ref()
            .is_some_and(|it| it.phase == Phase::Held);
        let is_coming = self.serving.policy().is_none()
            && !is_held
            && (wanted.fault.is_none() || self.serving.is_young());
        if is_coming
            && spec.mode == Mode::Enforce
            && spec.applies_to.contains(&Target::Children)
            && self.serving.is_in_grace(spec.mode)
        {
            self.awaited = Some(spec.matches.clone());
        }

        self.is_audited = spec.applies_to.contains(&Target::Audit);
        let of_audit = self.audit(resource, leads, status);
        let down_read = self.serving.policy().and_then(|policy| {
            self.inputs
                .caches
                .down_read(|read| depends_on(policy, read, resource))
        });
        // The first of these that applies is reported.
        let obstacles = [
            wanted.obstacle(),
            blocker,
            revision_of(&wanted).err().filter(|_| wanted.is_pending()),
            of_policy::obstacle(resource.name(), status),
            of_current,
            down_read,
            self.why_not_called(resource),
            of_audit,
        ];
        obstacles.into_iter().flatten().next()
    }

    /// What keeps the spec from taking effect with its revision. A read that is down counts only if it is new,
    /// since otherwise the policy in force is no better off.
    fn blocker(&self, resource: &WasmPolicy, wanted: &Load) -> Option<Problem> {
        if let Some(problem) = self.inputs.unready() {
            return Some(problem);
        }
        let revision = wanted.revision()?;
        let description = revision.plugin.description();
        if let Some(unenforced) = description.unenforced_under(&resource.spec.matches) {
            let message = format!(
                "the revision {} enforces a rule on {unenforced}, which spec.match.rules has only as advisory; \
                 `oarlock inspect` shows the rules that it needs",
                revision.id
            );
            return Some(Problem::stalled(INVALID_SPEC, message));
        }
        let down = self.inputs.caches.down_read(|read| {
            let is_old = self
                .serving
                .policy()
                .is_some_and(|it| depends_on(it, read, resource));
            !is_old && !description.is_left_over(read, &resource.metadata)
        })?;
        let message = format!(
            "the revision {} does not take effect, since {}",
            revision.id, down.message
        );
        Some(Problem { message, ..down })
    }

    /// Puts in force what the status says, as far as the spec has not loosened it. Returns what is in the way.
    fn serve_recorded(&mut self, resource: &WasmPolicy, status: &PolicyStatus) -> Option<Problem> {
        let recorded = terms::recorded_spec(&resource.spec, status);
        let Some((spec, current)) = recorded.zip(status.current.as_ref()) else {
            self.serving.withdraw();
            return None;
        };
        self.recorded_inputs =
            self.serving
                .inputs_for(resource, &spec, &[&self.recorded_inputs, &self.inputs]);
        let revision = revision_of(&self.revisions.recall(current));
        let obstacle = revision.as_ref().err().cloned();
        self.serving.offer(
            resource.name(),
            &spec,
            revision,
            self.recorded_inputs.clone(),
        );
        obstacle.or_else(|| self.recorded_inputs.unready())
    }

    /// Why the API server does not call a policy that applies to admission, if it does not.
    fn why_not_called(&self, resource: &WasmPolicy) -> Option<Problem> {
        let is_admission = |spec: &PolicySpec| spec.applies_to.contains(&Target::Admission);
        if !is_admission(&resource.spec) || self.host.shard.is_some() {
            return None;
        }
        let registrations = self.host.registrations.borrow();
        let Some(registrations) = &*registrations else {
            let message = "it judges no API request, since the host serves no webhook; set the chart's \
                           webhook.enabled, or pass --webhook-listen";
            return Some(Problem::stalled("NotCalled", message));
        };
        self.serving.policy().filter(|it| is_admission(&it.spec))?;
        let registration = registrations
            .get(resource.name())
            .filter(|it| Some(it.spec_hash) == self.serving.spec_hash());
        let Some(registration) = registration else {
            return Some(Problem::waiting(
                LOADING,
                "its webhook is not registered yet",
            ));
        };
        let message = format!(
            "the API server refuses its match, and keeps the last that it accepted, if any: {}",
            registration.refusal.as_ref()?
        );
        Some(Problem::stalled("NotCalled", message))
    }

    /// Moves the rollout on, and starts the rehearsal that it waits for.
    fn roll_out(
        &mut self,
        resource: &WasmPolicy,
        wanted: Option<&(Revision, RevisionRecord)>,
        status: &mut PolicyStatus,
    ) {
        let generation = resource.metadata.generation;
        let subject = wanted.map(|(_, record)| (record.revision.clone(), generation));
        self.rehearsal
            .take_if(|rehearsal| Some(&rehearsal.subject) != subject.as_ref());

        let had_candidate = status.candidate.is_some();
        let annotations = resource.metadata.annotations.as_ref();
        let approval = annotations.and_then(|all| all.get(marks::APPROVE));
        let facts = Facts {
            spec: &resource.spec,
            generation,
            approval: approval.map(String::as_str),
            wanted: wanted.map(|(_, record)| record),
            rehearsed: self.rehearsal.as_ref().and_then(Rehearsal::result),
        };
        of_policy::advance(status, &facts);
        // The result is kept until the status that follows from it has been stored.
        if !had_candidate && status.candidate.is_none() {
            self.rehearsal = None;
        }

        if self.rehearsal.is_none()
            && of_policy::needs_rehearsal(status, generation)
            && let Some(((revision, _), subject)) = wanted.zip(subject)
        {
            let spec = &resource.spec;
            let candidate = Policy::new(
                Policy::grant(resource.name(), spec, &self.host.namespace),
                spec.clone(),
                Ok(revision.clone()),
                Arc::new(self.inputs.caches.clone()),
            );
            let account = resource.service_account();
            let rehearsal =
                rehearsal::start(self.host.clone(), subject, candidate, account, &self.wake);
            self.rehearsal = Some(rehearsal);
        }
    }

    /// Keeps the audits of the policy in force going, and puts the latest into the status. Returns why
    /// they fail, if they do.
    fn audit(
        &mut self,
        resource: &WasmPolicy,
        leads: bool,
        status: &mut PolicyStatus,
    ) -> Option<Problem> {
        if !self.is_audited {
            status.audit = None;
        }
        // Each early return below drops the auditor, which ends its audits.
        let running = self.auditor.take();
        let policy = self.serving.policy().filter(|_| leads && self.is_audited)?;
        let in_force = terms::spec_in_force(&resource.spec, status);
        if in_force.as_ref() != Some(&policy.spec) {
            return None;
        }
        let subject = audit::Subject {
            revision: policy.revision.as_ref().ok()?.id.to_string(),
            generation: resource.metadata.generation,
            spec: policy.spec.clone(),
        };

        let auditor = match running.filter(|auditor| auditor.subject == subject) {
            Some(auditor) => auditor,
            None => {
                let api = self
                    .host
                    .impersonate(&resource.service_account(), &self.series);
                let stored = status.audit.as_ref().filter(|_| !self.has_audited);
                audit::start(
                    self.host.clone(),
                    api.ok()?,
                    policy,
                    subject,
                    stored,
                    &self.wake,
                )
            }
        };
        self.has_audited = true;
        match self.auditor.insert(auditor).result() {
            Some(Ok(latest)) => status.audit = Some(latest),
            Some(Err(problem)) => return Some(problem),
            None => {}
        }
        let latest = status
            .audit
            .as_ref()
            .filter(|it| it.observed_generation == resource.metadata.generation)?;
        if latest.message.is_empty() {
            return None;
        }
        Some(audit::incomplete(&latest.message))
    }
}
