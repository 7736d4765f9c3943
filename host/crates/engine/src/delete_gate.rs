//! Holds back the deletes that a new revision causes and that no rehearsal has shown. A parent is checked until it
//! has *met* the revision, that is, until the revision has planned for it with no delete held back. See
//! [`oarlock_core::rollout::delete_gate`].
//!
//! This gate holds one parent. The gates in `oarlock_core::rollout::gates` are another thing: they hold a whole rollout.

use jiff::Timestamp;
use oarlock_core::{
    children::{Plan, PlanContext, Released, Step, Write, held_problem},
    model::{Object, Problem, record, text},
};

use crate::{DecisionInput, Revision, decide};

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

/// The objects that `plan` would delete only because of its revision. A delete is left out if the rollout has
/// released it, a person has confirmed it, or the baseline revision would make it too.
pub(crate) fn deletes_to_hold(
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
    deletes.retain(|it| !is_own_scaffolding(it, plan, input));
    if let Baseline::Loaded(revision) = baseline
        && !deletes.is_empty()
    {
        let baseline_decision = decide(&DecisionInput {
            revision: revision.clone(),
            gate: DeleteGate::default(),
            trial: None,
            reuse: None,
            ..input.clone()
        });
        if let Ok(baseline_plan) = &baseline_decision.plan {
            let baseline_deletes = deletes_of(baseline_plan, &input.parent, &children);
            // A delete that the baseline would make too passes the gate, with one exception: the baseline would wait
            // for a person to confirm the delete, and the new plan would not.
            let is_held_by =
                |plan: &Plan, it: &Object| plan.held.iter().any(|held| held.key == it.key);
            deletes.retain(|it| {
                let baseline_deletes_it = baseline_deletes.iter().any(|other| other.key == it.key);
                !baseline_deletes_it || (is_held_by(baseline_plan, it) && !is_held_by(plan, it))
            });
        }
    }
    deletes
}

/// The objects that count against `maxDeletes`, including those whose delete still waits for another child.
pub fn deletes_of(plan: &Plan, parent: &Object, children: &[Object]) -> Vec<Object> {
    let is_lost = |step: &&Step| {
        let recreates = step.write == Some(Write::Recreate) && !step.replaces_finished_run();
        recreates || (step.loses_retention() && step.patch().is_none())
    };
    let of_steps = plan
        .steps
        .iter()
        .filter(is_lost)
        .flat_map(|step| &step.existing);
    let mut all: Vec<_> = (plan.deletes.iter()).chain(&plan.to_prune).collect();
    if plan.delete_parent {
        all.push(parent);
        all.extend(children.iter().filter(|child| !child.is_retained()));
    }
    all.retain(|it| record::is_lost_if_deleted(it));
    of_steps.chain(&plan.held).chain(all).cloned().collect()
}

/// Whether the plugin deletes, by `delete-child`, something without data that was created during this rollout, as a
/// chart does its hooks. No rehearsal could have shown that delete. It gets here only if a host has restarted, and so
/// has forgotten that the parent has met the revision.
fn is_own_scaffolding(child: &Object, plan: &Plan, input: &DecisionInput) -> bool {
    let Some(attempt) = input.trial.as_ref().and_then(|it| it.attempt.as_ref()) else {
        return false;
    };
    let second_of = |time: &str| Some(time.parse::<Timestamp>().ok()?.as_second());
    let created = child.field("/metadata/creationTimestamp");
    let times = created
        .as_str()
        .and_then(second_of)
        .zip(second_of(&attempt.started));
    times.is_some_and(|(created, started)| created >= started)
        && !child.key.kind.holds_data()
        && !child.key.kind.is_record()
        && plan.deletes.iter().any(|asked| asked.key == child.key)
}

pub(crate) fn problem(input: &DecisionInput, held: &[Object]) -> Problem {
    let cause = format!(
        "the revision {} would delete or recreate {}, and no rehearsal has shown that",
        input.revision.id,
        text::some_of(held.iter().map(|object| &object.key))
    );
    held_problem(&input.parent.key, &cause)
}
