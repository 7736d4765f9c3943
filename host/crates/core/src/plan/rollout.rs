//! The rollout's state machine. All of its state is the WasmController's status.
//!
//! ```text
//! Rehearsing ─► Progressing ─► Complete
//!      │         ▲   │   └───► RolledBack
//!      └──► Held ┴◄──┘ (a step failed under onFailure: Hold, or the next needs approval)
//! ```
//!
//! The *candidate* is the revision that is being rolled out. A *rehearsal* runs it against every
//! parent without writing. Each *step* then moves more of the parents to it. An *exempt* parent
//! cannot roll the rollout back, and holds a step up only if that has no other parents.
//!
//! If the host manages the CRD, a rollout is Progressing before its first step, while the CRD gets
//! the candidate's new fields and versions.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;

use super::{
    approval::Hold,
    assignment::{Cohort, RolloutBucket},
    crd::UPDATING_CRD,
    rollout_step::{self, StepState},
    uid_set::{self, UidSet},
    workloads::NewPods,
};
use crate::{
    api::{
        Approval, ControllerStatus, OnFailure, Phase, RevisionRecord, RolloutSpec, RolloutStatus,
        RolloutStep,
    },
    model::{ObjectKey, Problem, text},
};

/// What a rehearsal found.
#[derive(Clone, Debug, Default)]
pub struct Rehearsed {
    pub parents: i64,
    pub children: i64,
    pub create: i64,
    pub update: i64,
    pub delete: i64,
    pub failed: i64,
    pub samples: Vec<String>,
    /// The UIDs of the parents that the candidate fails, whether or not they work today.
    pub failing: Vec<Box<str>>,
    /// The UIDs of the objects that `delete` counts, those that hold data first.
    pub deleted: Vec<Box<str>>,
    /// The names of those that hold data.
    pub with_data: Vec<String>,
    /// The UIDs of some parents that would make good canaries.
    pub eligible: Vec<Box<str>>,
}

/// The result of one parent's last reconcile.
#[derive(Clone, Debug)]
pub struct ParentProgress {
    pub key: ObjectKey,
    pub bucket: RolloutBucket,
    /// The revision that served the parent. It is `None` if no plugin is called for the parent,
    /// because it is paused or being torn down.
    pub revision: Option<Arc<str>>,
    /// The revision that this host last saw it meet; see [`super::gate`].
    pub met: Option<Arc<str>>,
    /// The revision that the parent is pinned to. A pinned parent takes no part in a rollout.
    pub pin: Option<Arc<str>>,
    /// Why the parent is not ready, or `None` if it is.
    pub obstacle: Option<Problem>,
    /// When its spec was last seen to change.
    pub edited: Option<Timestamp>,
    /// See [`super::assignment::Assignment::stays_on`].
    pub stays_on: Option<Arc<str>>,
    pub new_pods: NewPods,
    /// When one of its Pods was last seen to fail, with no change as the cause.
    pub last_pod_failure: Option<Timestamp>,
    /// Since when this host has waited for it to be ready on the candidate, and for its new Pods to stay up.
    pub awaited_since: Option<Timestamp>,
}

impl ParentProgress {
    /// A ready parent for which no plugin is called.
    pub fn new(key: ObjectKey, bucket: RolloutBucket) -> Self {
        Self {
            key,
            bucket,
            revision: None,
            met: None,
            pin: None,
            obstacle: None,
            edited: None,
            stays_on: None,
            new_pods: NewPods::default(),
            last_pod_failure: None,
            awaited_since: None,
        }
    }
}

/// Everything that [`advance`] decides on, besides the status.
pub struct Facts<'a> {
    pub spec: &'a RolloutSpec,
    pub generation: Option<i64>,
    pub suspended: bool,
    /// The value of the approval annotation.
    pub approval: Option<&'a str>,
    /// The rehearsal of the candidate under this generation, once it has ended.
    pub rehearsed: Option<&'a Rehearsed>,
    /// The progress of all parents, or `None` until each has been reconciled once.
    pub parents: Option<&'a [ParentProgress]>,
    /// Whether a step's selectors match the parent with this key.
    pub selects: &'a dyn Fn(&RolloutStep, &ObjectKey) -> bool,
    /// The host manages the CRD, and has not yet added to it what the candidate needs.
    pub awaits_crd: bool,
    /// Why the last move on the CRD has failed.
    pub crd_failure: Option<&'a Problem>,
    /// Since when this host has been reconciling without a break. No earlier time counts against a step.
    pub serving_since: Timestamp,
    pub now: Timestamp,
}

/// Records the revision that the spec asks for. If that is neither the current revision nor the
/// candidate, a new rollout starts.
pub fn propose(status: &mut ControllerStatus, wanted: &RevisionRecord) {
    let is_wanted = |record: &Option<RevisionRecord>| {
        record
            .as_ref()
            .is_some_and(|it| it.revision == wanted.revision)
    };
    if is_wanted(&status.current) {
        status.current = Some(wanted.clone());
        status.attempts.clear();
        return withdraw(status);
    }
    if !is_wanted(&status.candidate) {
        status.rollout = Some(RolloutStatus::default());
    }
    status.candidate = Some(wanted.clone());
}

/// Drops a candidate that the spec no longer asks for.
pub fn withdraw(status: &mut ControllerStatus) {
    if status.candidate.take().is_some() {
        let rollout = RolloutStatus {
            phase: Phase::Complete,
            ..Default::default()
        };
        status.rollout = status.current.as_ref().map(|_| rollout);
    }
}

/// The rollout's hold, if it is held.
fn hold_of<'a>(
    candidate: &'a Option<RevisionRecord>,
    rollout: &Option<RolloutStatus>,
) -> Option<Hold<'a>> {
    let rollout = rollout.as_ref().filter(|it| it.phase == Phase::Held)?;
    let RolloutStatus {
        rehearsed_for,
        step_started,
        message,
        ..
    } = rollout;
    Some(Hold {
        revision: &candidate.as_ref()?.revision,
        subject: serde_json::json!([rehearsed_for, step_started, message]).to_string(),
    })
}

/// Gives a new hold its approval. Call it after every change to the rollout. `annotation` is the value
/// of the approval annotation.
pub fn record_hold(status: &mut ControllerStatus, annotation: Option<&str>) {
    let hold = hold_of(&status.candidate, &status.rollout);
    status.holds.follow(hold, annotation);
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
        Phase::Rehearsing => Problem::waiting(
            "Rehearsing",
            format!("the revision {id} is being rehearsed"),
        ),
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

/// Whether the rollout is held because the step that is under way has failed.
fn has_failed_step(rollout: &RolloutStatus) -> bool {
    rollout.phase == Phase::Held && !rollout.awaits_approval && !Cohort::of(rollout).is_empty()
}

/// Makes at most one transition, so that each is stored in the status before it is acted on.
pub fn advance(status: &mut ControllerStatus, facts: &Facts<'_>) {
    let hold = hold_of(&status.candidate, &status.rollout);
    let approved = status.holds.is_approved(hold, facts.approval);
    let (Some(candidate), Some(rollout)) = (&status.candidate, &mut status.rollout) else {
        return;
    };

    // The first revision has nothing to roll back to, so it takes no steps.
    let takes_steps = status.current.is_some();
    let has_begun = !Cohort::of(rollout).is_empty();
    let may_proceed = match rollout.phase {
        Phase::Complete | Phase::RolledBack => false,
        Phase::Rehearsing => review_rehearsal(rollout, takes_steps, facts),
        Phase::Held if !has_begun && is_rehearsal_outdated(rollout, facts) => {
            *rollout = RolloutStatus::default();
            false
        }
        Phase::Held if !has_begun => approved && !facts.suspended,
        Phase::Progressing if !has_begun => {
            // Each further attempt could disturb the kind's clients, so a person must ask for it.
            if let Some(failure) = facts.crd_failure.filter(|it| it.stalled) {
                rollout.phase = Phase::Held;
                rollout.message = text::clipped(&failure.message, 1024);
            }
            rollout.phase == Phase::Progressing && !facts.suspended
        }
        Phase::Held | Phase::Progressing => {
            watch_step(rollout, &candidate.revision, approved, facts)
        }
    };
    if !may_proceed {
        return;
    }

    let next = rollout_step::next(rollout, facts.spec).filter(|_| takes_steps);
    let awaits_crd = !has_begun && facts.awaits_crd;
    if next.is_some() && !awaits_crd && facts.parents.is_none() {
        return;
    }
    rollout.approved |= approved && !has_begun;

    if awaits_crd {
        rollout.phase = Phase::Progressing;
        rollout.message.clear();
        return;
    }
    let (Some((number, step)), Some(parents)) = (next, facts.parents) else {
        rollout_step::end(rollout);
        rollout.phase = Phase::Complete;
        rollout.percent = 100;
        rollout.exempt.clear();
        status.attempts.clear();
        status.previous = std::mem::replace(&mut status.current, status.candidate.take());
        return;
    };

    // Only a later step is held here. `review_rehearsal` raises the objections to the first.
    let objection = objection_to_step(rollout, number, &step, facts);
    if let Some(objection) = objection
        && has_begun
        && !rollout.awaits_approval
    {
        rollout.phase = Phase::Held;
        rollout.awaits_approval = true;
        rollout.message = objection;
    } else {
        rollout_step::begin(rollout, step, parents, facts);
    }
}

/// Why a step after the first needs an approval to begin, or `None` if it needs none.
fn objection_to_step(
    rollout: &RolloutStatus,
    number: i64,
    step: &RolloutStep,
    facts: &Facts<'_>,
) -> Option<String> {
    let parents = facts.parents?;
    // Steps that were empty at the rehearsal were approved then, so only a further one holds.
    if let Some(objection) = rollout_step::describe_if_empty(number, step, parents, facts)
        && rollout_step::empty_steps(parents, facts).len() as i64 > rollout.empty_steps
    {
        return Some(objection);
    }
    (step.approval == Approval::Manual).then(|| needs_approval(number, step))
}

fn needs_approval(number: i64, step: &RolloutStep) -> String {
    format!("step {number}, for {}, needs approval", step.describe())
}

/// Whether a hold before the first step must be judged again, because the spec has changed or a
/// step that was empty has got a parent.
fn is_rehearsal_outdated(rollout: &RolloutStatus, facts: &Facts<'_>) -> bool {
    let has_fewer_empty_steps = |parents| {
        rollout.empty_steps > 0
            && (rollout_step::empty_steps(parents, facts).len() as i64) < rollout.empty_steps
    };
    rollout.rehearsed_for != facts.generation || facts.parents.is_some_and(has_fewer_empty_steps)
}

/// Records the rehearsal's results, and returns whether the candidate may take its first step. If
/// it may not, the rollout is held and its message says why.
fn review_rehearsal(rollout: &mut RolloutStatus, takes_steps: bool, facts: &Facts<'_>) -> bool {
    let Some(rehearsed) = facts.rehearsed else {
        return false;
    };
    let has_selectors = takes_steps && facts.spec.steps().iter().any(RolloutStep::has_selector);
    let empty_steps = match facts.parents {
        _ if !has_selectors || facts.suspended => Vec::new(),
        Some(parents) => rollout_step::empty_steps(parents, facts),
        None => return false,
    };
    let Rehearsed {
        parents,
        create,
        update,
        delete,
        failed,
        ..
    } = *rehearsed;
    let deleted = rehearsed.deleted.iter().take(uid_set::MOST_STORED);
    *rollout = RolloutStatus {
        parents,
        create,
        update,
        delete,
        failed,
        samples: rehearsed.samples.clone(),
        rehearsed_for: facts.generation,
        empty_steps: empty_steps.len() as i64,
        deletes: UidSet::of(deleted).to_stored(),
        eligible: UidSet::of(rehearsed.eligible.iter().filter(|_| takes_steps)).to_stored(),
        ..Default::default()
    };
    let failing = rehearsed.failing.iter().map(|uid| RolloutBucket::of(uid));
    rollout_step::add_exempt(rollout, failing);

    let allowed = facts.spec.max_deletes.of(rehearsed.children);
    let mut objections = Vec::new();
    if failed > 0 {
        let parents = text::count(failed, "parent that works today", "parents that work today");
        objections.push(format!("{parents} would fail"));
    }
    if delete > allowed {
        let children = text::count(delete, "child", "children");
        objections.push(format!(
            "{children} would be deleted or recreated, and maxDeletes allows {allowed}"
        ));
    }
    objections.extend(empty_steps);
    if facts.spec.approval == Approval::Manual {
        objections.push("approval is Manual".into());
    }
    if let Some((number, step)) = rollout_step::next(rollout, facts.spec)
        && takes_steps
        && step.approval == Approval::Manual
    {
        objections.push(needs_approval(number, &step));
    }
    if facts.suspended {
        objections.push("the controller is suspended".into());
    }

    // An approval confirms these deletes, so any hold must name them.
    if !objections.is_empty() && !rehearsed.with_data.is_empty() {
        objections.push(format!(
            "the data of {} would be lost",
            text::some_of(&rehearsed.with_data)
        ));
    }

    rollout.message = objections.join("; ");
    if !rollout.message.is_empty() {
        rollout.phase = Phase::Held;
    }
    rollout.message.is_empty()
}

/// Returns whether the rollout may go on from the current step. If the step fails, it rolls the rollout back or
/// holds it.
fn watch_step(
    rollout: &mut RolloutStatus,
    candidate: &str,
    approved: bool,
    facts: &Facts<'_>,
) -> bool {
    let Some(parents) = facts.parents.filter(|_| !facts.suspended) else {
        return false;
    };
    let state = match rollout_step::judge(rollout, candidate, parents, facts) {
        StepState::Failed(message) if facts.spec.on_failure == OnFailure::Hold => {
            StepState::NeedsPerson(message)
        }
        state => state,
    };
    match state {
        // A person has been asked, and only that person or a recovery ends the hold.
        StepState::Failed(_) | StepState::NeedsPerson(_) | StepState::Waiting(_)
            if has_failed_step(rollout) =>
        {
            if approved {
                rollout_step::exempt_unproven(rollout, parents, facts);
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
            rollout_step::end(rollout);
            rollout.phase = Phase::RolledBack;
            rollout.percent = 0;
            rollout.message = message;
            rollout.exempt.clear();
            false
        }
        _ if rollout.phase == Phase::Held && approved => true,
        // The hold also ends if its cause is gone.
        _ if rollout.awaits_approval => {
            let next = rollout_step::next(rollout, facts.spec);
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
#[path = "rollout_tests.rs"]
mod tests;
