//! Brings a status that an earlier release stored into today's format. Each function leaves a status of
//! today's format as it is.

use super::{approval::revision_of, assignment::Cohort};
use crate::api::{ControllerStatus, Holds, Outcome, Phase, PolicyStatus};

pub(super) fn of_controller(status: &mut ControllerStatus) {
    let Some(rollout) = &mut status.rollout else {
        return;
    };
    let has_ended = |outcome: Outcome| outcome != Outcome::Underway;
    let ended = status.history.iter().filter(|it| has_ended(it.outcome));
    let earlier = ended.map(|entry| &*entry.record.revision);
    note_used_approval(&mut status.holds, rollout.spent_approval.take(), earlier);

    // Formats 1 and 2 counted a rehearsal's deletes and did not list them. If the rollout has not begun,
    // it is rehearsed again. Otherwise `gate::Released` takes all of its deletes as released.
    let is_unlisted = rollout.delete > 0 && rollout.deletes.is_empty();
    if is_unlisted && rollout.phase == Phase::Held && Cohort::of(rollout).is_empty() {
        rollout.rehearsed_for = None;
    }
}

pub(super) fn of_policy(status: &mut PolicyStatus) {
    if let Some(rollout) = &mut status.rollout {
        let current = status.current.iter().map(|record| &*record.revision);
        note_used_approval(&mut status.holds, rollout.spent_approval.take(), current);
    }
}

/// Formats 1 and 2 kept only the last approval that was used. If there is one, any of the `earlier`
/// revisions may have been approved too, so none of them gets its bare id as an approval again.
fn note_used_approval<'a>(
    holds: &mut Holds,
    used: Option<String>,
    earlier: impl Iterator<Item = &'a str>,
) {
    let Some(used) = used else { return };
    holds.note_held(revision_of(&used));
    for revision in earlier {
        holds.note_held(revision);
    }
}
