//! What only the leader does for a policy: its rollout and its audits.

use std::sync::Arc;

use oarlock_core::{
    api::{PolicyStatus, RevisionRecord, WasmPolicy},
    model::{Problem, marks},
    rollout::{of_policy, of_policy::PolicyRolloutFacts, terms},
};
use oarlock_engine::{Policy, Revision};

use oarlock_kube::clock;

use super::PolicyTask;
use crate::operator::policy::{audit, rehearsal, rehearsal::Rehearsal};

impl PolicyTask {
    /// Moves the rollout on, and starts the rehearsal that it waits for.
    pub(super) fn roll_out(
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
        let facts = PolicyRolloutFacts {
            spec: &resource.spec,
            generation,
            approval: approval.map(String::as_str),
            wanted: wanted.map(|(_, record)| record),
            rehearsed: self.rehearsal.as_ref().and_then(Rehearsal::result),
        };
        of_policy::advance(status, &facts);
        // Drop the rehearsal only when the stored status has no candidate either. If the write of the new status fails,
        // the next sync needs the rehearsal's result again.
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
    pub(super) fn audit(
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
        let subject = audit::Audited {
            revision: policy.revision.as_ref().ok()?.id.to_string(),
            generation: resource.metadata.generation,
            spec: policy.spec.clone(),
            expired_exceptions: policy.spec.expired_exceptions(clock::now()),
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
                    self.series.clone(),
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
