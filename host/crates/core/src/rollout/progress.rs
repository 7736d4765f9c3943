//! How far a rollout has come through its steps, for people.

use super::{assignment::Cohort, steps::steps_of};
use crate::api::{Phase, RolloutSpec, RolloutStatus, RolloutStep};

/// One step, with the parents that it moves.
#[derive(Clone, PartialEq, serde::Serialize)]
pub struct StepProgress {
    pub parents: String,
    pub state: Standing,
}

#[derive(Clone, Copy, PartialEq, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Standing {
    Passed,
    Underway,
    Held,
    Failed,
    Ahead,
}

pub fn progress(rollout: &RolloutStatus, spec: &RolloutSpec) -> Vec<StepProgress> {
    let cohort = Cohort::of(rollout);
    let steps = steps_of(spec);
    let begun = steps
        .iter()
        .take_while(|it| cohort.percent >= 100 || cohort.has_taken(&it.1))
        .count();
    let awaits_next = rollout.awaits_approval || begun == 0;
    let state = |index: usize| match rollout.phase {
        Phase::Complete => Standing::Passed,
        Phase::RolledBack
            if rollout
                .step
                .as_ref()
                .is_some_and(|it| it.scope() == steps[index].1.scope()) =>
        {
            Standing::Failed
        }
        Phase::Held if awaits_next && index == begun => Standing::Held,
        _ if index >= begun => Standing::Ahead,
        _ if awaits_next || index + 1 < begun => Standing::Passed,
        Phase::Held => Standing::Held,
        _ => Standing::Underway,
    };
    let describe = |(index, (_, step)): (usize, &(i64, RolloutStep))| StepProgress {
        parents: step.scope().describe(),
        state: state(index),
    };
    steps.iter().enumerate().map(describe).collect()
}
