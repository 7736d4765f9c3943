//! Decides which spec and revision a policy has in force on this host, and why it is not ready if it is not.

use oarlock_core::{
    api::{AppliesTo, Mode, Phase, PolicySpec, PolicyStatus, WasmPolicy},
    model::{
        Problem, StoredPolicy,
        reason::{INVALID_SPEC, LOADING},
    },
    rollout::{of_policy, policy_history, terms},
};
use oarlock_engine::{NotLoaded, Policy, Revision};
use oarlock_kube::clock;

use super::PolicyTask;
use crate::operator::revisions::Load;

impl PolicyTask {
    /// Brings what is in force, and the next `status`, up to date with the resource. Returns why the policy is not
    /// ready, if it is not.
    pub(super) fn follow(
        &mut self,
        stored: &StoredPolicy,
        leads: bool,
        status: &mut PolicyStatus,
    ) -> Option<Problem> {
        self.serving.is_new = status.current.is_none();
        self.awaited = None;
        let obstacle = match &stored.resource {
            Ok(resource) => self.follow_spec(resource, leads, &stored.status, status),
            Err(problem) => {
                if let Some(mut spec) = terms::spec_of(status) {
                    spec.service_account_name = stored.service_account_name();
                    self.serve_recorded(&WasmPolicy::new(&stored.object.key.name, spec), status);
                }
                Some(problem.clone())
            }
        };
        self.series.set_ready(obstacle.is_none());
        let is_held = status
            .rollout
            .as_ref()
            .is_some_and(|it| it.phase == oarlock_core::api::Phase::Held);
        self.series.set_phase("Held", is_held);
        let current = status.current.as_ref();
        let lack = current.and_then(|it| self.serving.lack(&it.revision, &status.conditions));
        self.lacks.report(Vec::from_iter(lack));
        obstacle
    }

    /// Follows a valid spec: loads its revision, moves the rollout on, puts a revision in force and keeps the audits
    /// going. Returns why the policy is not ready, if it is not.
    fn follow_spec(
        &mut self,
        resource: &WasmPolicy,
        leads: bool,
        stored_status: &PolicyStatus,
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

        let mut current_obstacle = None;
        // A spec with no rollout gates takes effect directly: `offer` puts it in force, and returns whether it can
        // judge. Otherwise, or while the wanted revision cannot replace the current one, the stored status says what
        // is in force. The next status does not, since its write may fail, and the policy would then have to step back.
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
            current_obstacle = self.serve_recorded(resource, stored_status);
        }

        if leads && usable.is_some() {
            let editor = self.object.last_editor.as_deref();
            policy_history::update(stored_status, status, spec, editor, clock::now());
        }

        let is_held = status
            .rollout
            .as_ref()
            .is_some_and(|it| it.phase == Phase::Held);
        let is_first_revision_coming = self.serving.policy().is_none()
            && !is_held
            && (wanted.fault.is_none() || self.serving.is_young());
        if is_first_revision_coming
            && spec.mode == Mode::Enforce
            && spec.applies_to.contains(&AppliesTo::Children)
            && self.serving.is_in_grace(spec.mode)
        {
            self.awaited = Some(spec.matches.clone());
        }

        self.is_audited = spec.applies_to.contains(&AppliesTo::Audit);
        let audit_obstacle = self.audit(resource, leads, status);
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
            current_obstacle,
            down_read,
            self.why_not_called(resource),
            audit_obstacle,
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
        if let Err(cause) = resource.spec.check_rules(description) {
            return Some(Problem::stalled(INVALID_SPEC, cause));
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

    /// Puts in force the revision and the terms that the status records, except where the spec has since loosened those
    /// terms. Returns what keeps that revision from judging.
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
        let is_admission = |spec: &PolicySpec| spec.applies_to.contains(&AppliesTo::Admission);
        if !is_admission(&resource.spec) || self.host.shard.is_some() {
            return None;
        }
        let registrations = self.host.registrations.borrow();
        let Some(registrations) = &*registrations else {
            let message = "it judges no API request, since the host serves no webhook; set the chart's \
                           webhook.enabled, or pass --webhook-listen";
            return Some(Problem::stalled("NotCalled", message));
        };
        // No webhook is expected until a spec that applies to admission is in force.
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
