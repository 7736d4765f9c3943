//! Makes a failing sequence as small as it can be while it fails in the same way.

use super::{
    actions::{Action, Deed, Sequence},
    play::{Finding, play},
    script::Script,
    stage::Stage,
};

/// Plays at most `plays` smaller sequences. Returns the smallest that has the same kind of difference.
pub fn shrink(
    stage: &Stage,
    mut sequence: Sequence,
    mut finding: Finding,
    mut plays: usize,
) -> (Sequence, Finding) {
    sequence.actions.truncate(finding.action + 1);
    // A reduction that has failed is likely to fail again, so each round goes on from the last success.
    let mut next = 0;
    let mut has_shrunk = false;
    while plays > 0 {
        let Some(mut candidate) = reductions(&sequence).into_iter().nth(next) else {
            if !std::mem::take(&mut has_shrunk) {
                break;
            }
            next = 0;
            continue;
        };
        if Script::of(&stage.family, &candidate).is_some() {
            plays -= 1;
            if let Err(found) = play(stage, &candidate)
                && found.difference.kind == finding.difference.kind
            {
                candidate.actions.truncate(found.action + 1);
                (sequence, finding, has_shrunk) = (candidate, found, true);
                continue;
            }
        }
        next += 1;
    }
    (sequence, finding)
}

/// The sequences that have one thing less: an action, a part, a fault, or Helm's time before the takeover.
fn reductions(sequence: &Sequence) -> Vec<Sequence> {
    let mut all = Vec::new();
    let mut add = |reduce: &dyn Fn(&mut Sequence)| {
        let mut smaller = sequence.clone();
        reduce(&mut smaller);
        all.push(smaller);
    };
    for index in 0..sequence.actions.len() - 1 {
        add(&|it| _ = it.actions.remove(index));
    }
    for part in sequence.parts() {
        add(&|it| {
            for target in it.actions.iter_mut().filter_map(Action::target_mut) {
                target.parts.remove(&part);
            }
        });
    }
    for (index, action) in sequence.actions.iter().enumerate() {
        if action.fault.is_some() {
            add(&|it| it.actions[index].fault = None);
        }
    }
    if sequence.starts_under_helm {
        add(&|it| {
            it.starts_under_helm = false;
            for action in &mut it.actions {
                if let Deed::TakeOver(target) = &action.deed {
                    action.deed = Deed::Apply(target.clone());
                }
            }
        });
    }
    all
}
