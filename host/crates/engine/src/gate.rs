//! Checks the deletes of a parent that meets a revision for the first time; see
//! [`oarlock_core::rollout::delete_gate`].

use oarlock_core::{
    children::{Plan, PlanContext, Released, held_problem},
    model::{Object, Problem, text},
};

use crate::{DecisionInput, Revision, decide, rehearsal::deletes_of};

/// What a parent's deletes are checked against.
#[derive(Clone, Default)]
pub struct DeleteGate {
    pub released: Released,
    /// `None` once the parent has met the revision.
    pub baseline: Option<Baseline>,
}

/// The revision that served a parent before.
#[derive(Clone)]
pub enum Baseline {
    Loaded(Revision),
    /// It has left the history or cannot be loaded, so any delete may be the new revision's doing.
    Unknown,
}

/// The objects that `plan` would delete because of its revision, and that nobody has released.
pub(crate) fn unreleased(
    plan: &Plan,
    input: &DecisionInput,
    context: PlanContext<'_>,
) -> Vec<Object> {
    let Some(baseline) = &input.gate.baseline else {
        return Vec::new();
    };
    let children = Vec::from_iter(context.family.members().cloned());
    let mut deletes = deletes_of(plan, &input.parent, &children);
    deletes.retain(|it| !input.gate.released.allows(it) && !context.is_confirmed(it));
    if let Baseline::Loaded(revision) = baseline
        && !deletes.is_empty()
    {
        let before = decide(&DecisionInput {
            revision: revision.clone(),
            gate: DeleteGate::default(),
            trial: None,
            reuse: None,
            ..input.clone()
        });
        if let Ok(before) = &before.plan {
            let anyway = deletes_of(before, &input.parent, &children);
            // What the baseline only holds for a person is released by it only if it is still held.
            let is_held_by =
                |plan: &Plan, it: &Object| plan.held.iter().any(|held| held.key == it.key);
            deletes.retain(|it| {
                let is_anyway = anyway.iter().any(|other| other.key == it.key);
                !is_anyway || (is_held_by(before, it) && !is_held_by(plan, it))
            });
        }
    }
    deletes
}

pub(crate) fn problem(input: &DecisionInput, unreleased: &[Object]) -> Problem {
    let cause = format!(
        "the revision {} would delete or recreate {}, and no rehearsal has shown that",
        input.revision.id,
        text::some_of(unreleased.iter().map(|object| &object.key))
    );
    held_problem(&input.parent.key, &cause)
}
