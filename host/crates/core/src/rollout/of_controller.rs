//! The rollout of a WasmController. After the gates, each *step* moves more of the parents to the candidate. A parent
//! is *exempt* if its failure could not be blamed on the candidate, as when it was not ready before the step. An
//! exempt parent cannot roll the rollout back, and delays a step only if the step has no other parents.
//!
//! If the host manages the CRD, a rollout is Progressing before its first step, while the CRD gets
//! the candidate's new fields and versions.

use std::collections::BTreeSet;

use super::{
    assignment::Cohort,
    facts::{ParentProgress, RolloutFacts},
    gates,
    gates::objection_to_step,
    machine,
    machine::{CommonFields, Phased, Progress, RolloutSubject, Standing},
    steps,
    steps::StepState,
};
use crate::{
    api::{ControllerStatus, OnFailure, Phase, RevisionRecord, RolloutStatus, RolloutStep},
    model::{Problem, UidHash, UidSet, reason::UPDATING_CRD, text, uid_set},
};

/// Records the revision that the spec asks for. If that is neither the current revision nor the
/// candidate, a new rollout starts.
pub fn propose(status: &mut ControllerStatus, wanted: &RevisionRecord) {
    if machine::is_same(&status.current, wanted) {
        status.current = Some(wanted.clone());
        status.attempts.clear();
        withdraw(status);
    } else if common_fields_of(status).propose(wanted) {
        // A new rollout has started. Its rehearsal shows the parents to the revision with the defaults of the
        // revision's own CRD, so the revision no longer needs to be served without them.
        status
            .crd
            .without_defaults
            .retain(|revision| *revision != wanted.revision);
    }
}

/// Drops a candidate that the spec no longer asks for.
pub fn withdraw(status: &mut ControllerStatus) {
    common_fields_of(status).withdraw();
}

/// Makes at most one transition.
pub fn advance(status: &mut ControllerStatus, facts: &RolloutFacts<'_>) {
    machine::advance(&mut ControllerRollout { status, facts }, facts.approval);
}

/// Gives a new hold its approval. Call it after every change to the rollout.
pub fn record_hold(status: &mut ControllerStatus, facts: &RolloutFacts<'_>) {
    machine::record_hold(&mut ControllerRollout { status, facts }, facts.approval);
}

/// The gates' objections to the rehearsed candidate, or `None` while the facts do not suffice to judge it. A first
/// revision takes no steps.
pub fn objections(facts: &RolloutFacts<'_>, takes_steps: bool) -> Option<Vec<String>> {
    Some(gates::of_controller(&gates::Candidate {
        rehearsed: facts.rehearsed?,
        first_step: steps::next(&RolloutStatus::default(), facts.spec).filter(|_| takes_steps),
        empty_steps: &empty_steps(facts, takes_steps)?,
        facts,
    }))
}

/// Describes each step that selects no parent. Returns `None` if that is not known yet.
fn empty_steps(facts: &RolloutFacts<'_>, takes_steps: bool) -> Option<Vec<String>> {
    let has_selectors = takes_steps && facts.spec.steps().iter().any(RolloutStep::has_selector);
    Some(match has_selectors && !facts.suspended {
        true => steps::empty_steps(facts.parents?, facts),
        false => Vec::new(),
    })
}

/// Why the candidate has not become the current revision, or `None` if there is no candidate.
pub fn obstacle(
    name: &str,
    status: &ControllerStatus,
    parents: Option<&[ParentProgress]>,
) -> Option<Problem> {
    let id = &status.candidate.as_ref()?.revision;
    let state = status.rollout.as_ref()?;
    Some(match state.phase {
        Phase::Complete => return None,
        Phase::Rehearsing => machine::rehearsing(id),
        Phase::Progressing if Cohort::of(state).is_empty() => Problem::waiting(
            UPDATING_CRD,
            format!("the CRD is getting the fields and versions of the revision {id}"),
        ),
        Phase::Progressing => {
            let mut message = format!("the revision {id} serves {}", Cohort::of(state).describe());
            if state.ready_since.is_some() {
                message += "; they are ready, and the step soaks";
            } else if !state.message.is_empty() {
                message += &format!("; {}", state.message);
            }
            Problem::waiting("Progressing", message)
        }
        Phase::RolledBack => {
            let mut message = format!("the revision {id} was rolled back: {}", state.message);
            let staying = parents
                .into_iter()
                .flatten()
                .filter(|it| it.stays_on.as_deref() == Some(id));
            let staying = text::some_of(BTreeSet::from_iter(staying.map(|it| &it.key)));
            if !staying.is_empty() {
                message += &format!(
                    ". It has run a once child for {staying}, and so goes on serving there until another revision or `oarlock rollout undo {name}`"
                );
            }
            Problem::stalled("RolledBack", message)
        }
        Phase::Held if has_failed_step(state) => {
            let cause = format!(
                "{}. `oarlock rollout undo {name}` moves its parents back",
                state.message
            );
            status.holds.obstacle(name, id, &cause)
        }
        Phase::Held => status.holds.obstacle(name, id, &state.message),
    })
}

fn common_fields_of(status: &mut ControllerStatus) -> CommonFields<'_, RolloutStatus> {
    CommonFields {
        current: &mut status.current,
        candidate: &mut status.candidate,
        rollout: &mut status.rollout,
        holds: &mut status.holds,
    }
}

impl Phased for RolloutStatus {
    fn phase(&self) -> Phase {
        self.phase
    }

    fn enter(&mut self, phase: Phase, message: String) {
        self.phase = phase;
        self.message = message;
    }
}

struct ControllerRollout<'a> {
    status: &'a mut ControllerStatus,
    facts: &'a RolloutFacts<'a>,
}

impl RolloutSubject for ControllerRollout<'_> {
    type Status = RolloutStatus;

    fn common_fields(&mut self) -> CommonFields<'_, RolloutStatus> {
        common_fields_of(self.status)
    }

    fn what_is_approved(&self) -> String {
        let rollout = self.status.rollout.as_ref();
        serde_json::json!(rollout.map(|it| (it.rehearsed_for, &it.step_started, &it.message)))
            .to_string()
    }

    fn review(&mut self) -> Option<Vec<String>> {
        let facts = self.facts;
        let rehearsed = facts.rehearsed?;
        let takes_steps = self.takes_steps();
        let empty_steps = empty_steps(facts, takes_steps)?;
        let deleted = rehearsed.deleted.iter().take(uid_set::MOST_STORED);
        let rollout = self.status.rollout.insert(RolloutStatus {
            parents: rehearsed.parents,
            create: rehearsed.create,
            update: rehearsed.update,
            delete: rehearsed.delete,
            restart: rehearsed.restart,
            edited_parents: rehearsed.edited_parents,
            untried: rehearsed.untried,
            awaits_dry_runs: rehearsed.outage.is_some(),
            failed: rehearsed.failed,
            samples: rehearsed.samples.clone(),
            rehearsed_for: facts.generation,
            empty_steps: empty_steps.len() as i64,
            deletes: UidSet::of(deleted).to_stored(),
            eligible: UidSet::of(rehearsed.eligible.iter().filter(|_| takes_steps)).to_stored(),
            representatives: UidSet::of(rehearsed.representatives.iter().filter(|_| takes_steps))
                .to_stored(),
            ..Default::default()
        });
        steps::add_exempt(
            rollout,
            rehearsed.failing.iter().map(|uid| UidHash::of(uid)),
        );

        objections(facts, takes_steps)
    }

    /// The rehearsal is outdated if the spec has changed, a step that was empty has got a parent, or the outage that cut
    /// it short is over.
    fn standing(&self) -> Standing {
        let facts = self.facts;
        let is_outdated = |rollout: &RolloutStatus| {
            let has_fewer_empty_steps = |parents| {
                rollout.empty_steps > 0
                    && (steps::empty_steps(parents, facts).len() as i64) < rollout.empty_steps
            };
            rollout.rehearsed_for != facts.generation
                || (rollout.awaits_dry_runs
                    && facts.rehearsed.is_some_and(|it| it.outage.is_none()))
                || facts.parents.is_some_and(has_fewer_empty_steps)
        };
        match self.status.rollout.as_ref().is_none_or(is_outdated) {
            true => Standing::Outdated,
            false => Standing::Valid,
        }
    }

    /// Until a step has begun, a rollout that is held starts over at the gates.
    fn has_passed_gates(&self) -> bool {
        !Cohort::of_candidate(self.status).is_empty()
    }

    fn proceed(&mut self, is_approved: bool) -> Progress {
        let facts = self.facts;
        let takes_steps = self.takes_steps();
        let (Some(candidate), Some(rollout)) = (&self.status.candidate, &mut self.status.rollout)
        else {
            return Progress::Underway;
        };
        let has_begun = !Cohort::of(rollout).is_empty();
        let may_go_on = match has_begun {
            true => judge_and_update_step(rollout, &candidate.revision, is_approved, facts),
            false => hold_or_allow_first_step(rollout, facts),
        };
        let next = steps::next(rollout, facts.spec).filter(|_| takes_steps);
        let awaits_crd = !has_begun && facts.awaits_crd;
        let awaits_parents = next.is_some() && !awaits_crd && facts.parents.is_none();
        if !may_go_on || awaits_parents {
            return Progress::Underway;
        }

        rollout.awaits_dry_runs = false;
        rollout.approved |= is_approved && !has_begun;
        if awaits_crd {
            rollout.enter(Phase::Progressing, String::new());
            return Progress::Underway;
        }
        let (Some((number, step)), Some(parents)) = (next, facts.parents) else {
            return Progress::Finished;
        };

        // Only a later step is checked here, since the gates have already checked the first. If `awaits_approval` is
        // set, this step's hold has just ended, so it is not held again.
        if has_begun
            && !rollout.awaits_approval
            && let Some(objection) = objection_to_step(rollout, number, &step, facts)
        {
            rollout.enter(Phase::Held, objection);
            rollout.awaits_approval = true;
        } else {
            steps::begin(rollout, step, parents, facts);
        }
        Progress::Underway
    }

    fn on_complete(&mut self, replaced: Option<RevisionRecord>) {
        if let Some(rollout) = &mut self.status.rollout {
            steps::end(rollout);
            rollout.percent = 100;
            rollout.exempt.clear();
        }
        self.status.attempts.clear();
        self.status.previous = replaced;
    }
}

impl ControllerRollout<'_> {
    /// The first revision has nothing to roll back to, so it takes no steps.
    fn takes_steps(&self) -> bool {
        self.status.current.is_some()
    }
}

/// Returns whether the first step may begin. If the CRD cannot get what the candidate needs, it holds the rollout.
fn hold_or_allow_first_step(rollout: &mut RolloutStatus, facts: &RolloutFacts<'_>) -> bool {
    // Each further try could disturb the kind's clients, so a person must ask for it.
    if rollout.phase == Phase::Progressing
        && let Some(failure) = facts.crd_failure.filter(|it| it.stalled)
    {
        rollout.enter(Phase::Held, text::clipped(&failure.message, 1024));
        return false;
    }
    !facts.suspended
}

/// Whether the rollout is held because the step that is under way has failed.
fn has_failed_step(rollout: &RolloutStatus) -> bool {
    rollout.phase == Phase::Held && !rollout.awaits_approval && !Cohort::of(rollout).is_empty()
}

/// Returns whether the rollout may go on from the current step. If the step fails, it rolls the rollout back or
/// holds it.
fn judge_and_update_step(
    rollout: &mut RolloutStatus,
    candidate: &str,
    approved: bool,
    facts: &RolloutFacts<'_>,
) -> bool {
    let Some(parents) = facts.parents.filter(|_| !facts.suspended) else {
        return false;
    };
    let state = match steps::judge(rollout, candidate, parents, facts) {
        StepState::Failed(message) if facts.spec.on_failure == OnFailure::Hold => {
            StepState::NeedsPerson(message)
        }
        state => state,
    };
    match state {
        // The rollout is already held for a failed step. Only an approval, or the recovery of the step's parents,
        // ends that hold.
        StepState::Failed(_) | StepState::NeedsPerson(_) | StepState::Waiting(_)
            if has_failed_step(rollout) =>
        {
            if approved {
                steps::exempt_unproven(rollout, parents, facts);
            }
            approved
        }
        StepState::NeedsPerson(message) => {
            rollout.phase = Phase::Held;
            rollout.awaits_approval = false;
            rollout.message = message;
            false
        }
        StepState::Failed(message) => {
            steps::end(rollout);
            rollout.phase = Phase::RolledBack;
            rollout.percent = 0;
            rollout.message = message;
            rollout.exempt.clear();
            false
        }
        _ if rollout.phase == Phase::Held && approved => true,
        // The rollout is held before its next step. That hold also ends, without an approval, once the objection to
        // the step is gone.
        _ if rollout.awaits_approval => {
            let next = steps::next(rollout, facts.spec);
            let objection =
                next.and_then(|(number, step)| objection_to_step(rollout, number, &step, facts));
            rollout.message = objection.unwrap_or_default();
            rollout.message.is_empty()
        }
        StepState::Passed => true,
        StepState::Soaking => {
            rollout.phase = Phase::Progressing;
            rollout.message.clear();
            false
        }
        StepState::StayingUp => {
            rollout.phase = Phase::Progressing;
            rollout.message = format!(
                "the new Pods are ready, and must stay up for {}",
                facts.spec.min_ready
            );
            false
        }
        StepState::Waiting(message) => {
            rollout.message = message;
            false
        }
    }
}

#[cfg(test)]
#[path = "of_controller_tests.rs"]
mod tests;
