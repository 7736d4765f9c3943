//! The gates of a rollout: each is a function that may object to a candidate, and so hold it for a person.
//!
//! To add one, write the function and list it in [`CONTROLLER_GATES`] or [`POLICY_GATES`]. Its setting goes into
//! `api::RolloutSpec` or `api::PolicyRolloutSpec`, and what it judges into [`Rehearsed`] or [`Denied`].

use super::{
    facts::{Rehearsed, RolloutFacts},
    steps,
};
use crate::{
    api::{Approval, Denied, PolicyRolloutSpec, RolloutStatus, RolloutStep},
    model::text,
};

/// What the gates of a controller's rollout judge.
pub(super) struct Candidate<'a> {
    pub rehearsed: &'a Rehearsed,
    /// The step that would begin, with its number. A first revision takes no steps.
    pub first_step: Option<(i64, RolloutStep)>,
    /// A description of each step that selects no parent.
    pub empty_steps: &'a [String],
    pub facts: &'a RolloutFacts<'a>,
}

type ControllerGate = fn(&Candidate<'_>) -> Option<String>;
type PolicyGate = fn(&Denied, &PolicyRolloutSpec) -> Option<String>;

/// In the order in which their objections are shown.
const CONTROLLER_GATES: &[ControllerGate] = &[
    cannot_have_its_crds,
    fails_parents,
    deletes_too_many,
    ended_early,
    could_not_be_tried,
    has_empty_steps,
    needs_manual_approval,
    first_step_needs_approval,
    is_suspended,
];

/// Only the first objection is shown.
const POLICY_GATES: &[PolicyGate] = &[denies_too_many, policy_needs_manual_approval];

/// The objections to a controller's candidate before its first step.
pub(super) fn of_controller(candidate: &Candidate<'_>) -> Vec<String> {
    let mut objections: Vec<_> = CONTROLLER_GATES
        .iter()
        .filter_map(|gate| gate(candidate))
        .collect();
    // An approval confirms these deletes, so any hold must name them.
    let with_data = &candidate.rehearsed.with_data;
    if !objections.is_empty() && !with_data.is_empty() {
        objections.push(format!(
            "the data of {} would be lost",
            text::some_of(with_data)
        ));
    }
    objections
}

/// The objection to a policy's candidate, if there is one.
pub(super) fn of_policy(denied: &Denied, settings: &PolicyRolloutSpec) -> Option<String> {
    POLICY_GATES.iter().find_map(|gate| gate(denied, settings))
}

fn cannot_have_its_crds(candidate: &Candidate<'_>) -> Option<String> {
    let objections = &candidate.rehearsed.crd_objections;
    (!objections.is_empty()).then(|| objections.join("; "))
}

fn fails_parents(candidate: &Candidate<'_>) -> Option<String> {
    let failed = candidate.rehearsed.failed;
    let parents = text::count(failed, "parent that works today", "parents that work today");
    (failed > 0).then(|| format!("{parents} would fail"))
}

fn deletes_too_many(
    Candidate {
        rehearsed, facts, ..
    }: &Candidate<'_>,
) -> Option<String> {
    let allowed = facts.spec.max_deletes.of(rehearsed.children);
    let children = text::count(rehearsed.delete, "child", "children");
    (rehearsed.delete > allowed).then(|| {
        format!("{children} would be deleted or recreated, and maxDeletes allows {allowed}")
    })
}

fn ended_early(candidate: &Candidate<'_>) -> Option<String> {
    let unplayed = candidate.rehearsed.unplayed;
    let parents = text::count(unplayed, "parent was", "parents were");
    (unplayed > 0).then(|| {
        format!(
            "{parents} not rehearsed, since ten others timed out, never settled or lacked a reply"
        )
    })
}

fn could_not_be_tried(candidate: &Candidate<'_>) -> Option<String> {
    let error = candidate.rehearsed.outage.as_ref()?;
    Some(format!("its writes could not be tried: {error}"))
}

fn has_empty_steps(candidate: &Candidate<'_>) -> Option<String> {
    (!candidate.empty_steps.is_empty()).then(|| candidate.empty_steps.join("; "))
}

fn needs_manual_approval(candidate: &Candidate<'_>) -> Option<String> {
    (candidate.facts.spec.approval == Approval::Manual).then(|| "approval is Manual".into())
}

fn first_step_needs_approval(candidate: &Candidate<'_>) -> Option<String> {
    let (number, step) = candidate.first_step.as_ref()?;
    step_needs_approval(*number, step)
}

fn is_suspended(candidate: &Candidate<'_>) -> Option<String> {
    candidate
        .facts
        .suspended
        .then(|| "the controller is suspended".into())
}

fn denies_too_many(denied: &Denied, settings: &PolicyRolloutSpec) -> Option<String> {
    let most = settings.max_denied;
    (denied.stalled_parents + denied.denied_objects > most)
        .then(|| format!("{}, and maxDenied is {most}", denied.describe()))
}

fn policy_needs_manual_approval(_: &Denied, settings: &PolicyRolloutSpec) -> Option<String> {
    (settings.approval == Approval::Manual).then(|| "spec.rollout.approval is Manual".into())
}

/// Why a step after the first needs an approval to begin, or `None` if it needs none.
pub(super) fn objection_to_step(
    rollout: &RolloutStatus,
    number: i64,
    step: &RolloutStep,
    facts: &RolloutFacts<'_>,
) -> Option<String> {
    let parents = facts.parents?;
    // A person has already approved the steps that selected no parent at the rehearsal. So an empty step holds the
    // rollout only if more steps are empty now than were then.
    if let Some(objection) = steps::describe_if_empty(number, step, parents, facts)
        && steps::empty_steps(parents, facts).len() as i64 > rollout.empty_steps
    {
        return Some(objection);
    }
    step_needs_approval(number, step)
}

fn step_needs_approval(number: i64, step: &RolloutStep) -> Option<String> {
    (step.approval == Approval::Manual)
        .then(|| format!("step {number}, for {}, needs approval", step.describe()))
}
