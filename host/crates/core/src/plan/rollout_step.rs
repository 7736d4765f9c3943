//! One step of a rollout: which comes next, how it begins, and when it has passed.

use jiff::Timestamp;

use super::{
    assignment::{Cohort, RolloutBucket},
    rollout::{Facts, ParentProgress},
    uid_set::UidSet,
};
use crate::{
    api::{Approval, Period, Phase, RolloutSpec, RolloutStatus, RolloutStep},
    model::{reason, text},
};

/// The steps in the order in which they are taken, each with its number in the spec. The last has
/// all the parents.
fn steps_of(spec: &RolloutSpec) -> Vec<(i64, RolloutStep)> {
    let listed = spec
        .steps
        .iter()
        .cloned()
        .chain([RolloutStep::of_percent(100)]);
    let mut listed: Vec<_> = (1..).zip(listed).collect();
    // Plain percentages may be written in any order.
    if !spec.steps.iter().any(RolloutStep::has_selector) {
        listed.sort_by_key(|(_, step)| step.share());
    }

    let mut steps: Vec<(i64, RolloutStep)> = Vec::new();
    let mut cohort = Cohort::default();
    let mut needs_approval = false;
    for (number, mut step) in listed {
        needs_approval |= step.approval == Approval::Manual;
        // A step that adds no parents is left out. Its soak is added to the step before it, and its
        // manual approval moves to the step after it.
        let adds_no_parents = cohort.percent == 100 || cohort.has_taken(&step);
        if adds_no_parents && let Some((_, last)) = steps.last_mut() {
            let soaks = last.soak.iter().chain(&step.soak).map(|soak| soak.0);
            last.soak = soaks.reduce(|a, b| a + b).map(Period);
            continue;
        }
        if std::mem::take(&mut needs_approval) {
            step.approval = Approval::Manual;
        }
        cohort.add(&step);
        steps.push((number, step));
    }
    steps
}

/// The first step that has not begun, with its number. `None` once the candidate has all parents.
pub(super) fn next(rollout: &RolloutStatus, spec: &RolloutSpec) -> Option<(i64, RolloutStep)> {
    let cohort = Cohort::of(rollout);
    if cohort.percent >= 100 {
        return None;
    }
    steps_of(spec)
        .into_iter()
        .find(|(_, step)| !cohort.has_taken(step))
}

/// Describes each step with a selector that would try no parent. That is more likely a typo than a
/// wish, and the step would pass at once.
pub(super) fn empty_steps(parents: &[ParentProgress], facts: &Facts<'_>) -> Vec<String> {
    let steps = steps_of(facts.spec).into_iter();
    steps
        .filter_map(|(number, step)| describe_if_empty(number, &step, parents, facts))
        .collect()
}

pub(super) fn describe_if_empty(
    number: i64,
    step: &RolloutStep,
    parents: &[ParentProgress],
    facts: &Facts<'_>,
) -> Option<String> {
    if !step.has_selector() || parents.is_empty() {
        return None;
    }
    let mut cohort = Cohort::default();
    cohort.add(step);
    if members(&cohort, parents, facts)
        .iter()
        .any(|parent| parent.revision.is_some())
    {
        return None;
    }
    let is_any_selected = parents
        .iter()
        .any(|parent| (facts.selects)(step, &parent.key));
    let cause = if is_any_selected {
        "each of them is pinned, paused or outside that share"
    } else {
        "there are none"
    };
    Some(format!(
        "step {number} is for {}, and {cause}",
        step.describe()
    ))
}

/// The parents in the cohort, without the pinned ones.
fn members<'a>(
    cohort: &Cohort,
    parents: &'a [ParentProgress],
    facts: &Facts<'_>,
) -> Vec<&'a ParentProgress> {
    let is_member = |parent: &&ParentProgress| {
        parent.pin.is_none()
            && cohort.contains(parent.bucket, |step| (facts.selects)(step, &parent.key))
    };
    parents.iter().filter(is_member).collect()
}

/// Adds the step's parents to the candidate's, and exempts those that are already not ready.
pub(super) fn begin(
    rollout: &mut RolloutStatus,
    step: RolloutStep,
    parents: &[ParentProgress],
    facts: &Facts<'_>,
) {
    let mut cohort = Cohort::of(rollout);
    cohort.add(&step);

    // `NotGranted` does not count as already unready. If the grant was narrowed for the candidate,
    // that same edit is what stalled the parent under the current revision.
    let was_ready = |parent: &ParentProgress| {
        parent
            .obstacle
            .as_ref()
            .is_none_or(|it| it.reason == reason::NOT_GRANTED)
    };
    let mut unready = members(&cohort, parents, facts);
    unready.retain(|parent| !was_ready(parent));
    add_exempt(rollout, unready.iter().map(|parent| parent.bucket));

    end(rollout);
    rollout.phase = Phase::Progressing;
    rollout.percent = cohort.percent;
    rollout.selected = cohort.selected;
    rollout.step = Some(step);
    rollout.step_started = Some(facts.now.to_string());
}

/// Clears what the status says about the step that was under way.
pub(super) fn end(rollout: &mut RolloutStatus) {
    rollout.step = None;
    rollout.step_started = None;
    rollout.ready_since = None;
    rollout.awaits_approval = false;
    rollout.selected.clear();
    rollout.message.clear();
}

/// The state of the step that is under way.
pub(super) enum StepState {
    /// Its parents are not all ready under the candidate. The first few of them are named.
    Waiting {
        unready: String,
        is_overdue: bool,
    },
    Soaking,
    Passed,
    /// The candidate has stalled a parent, as the text says.
    Failed(String),
}

/// Judges the step that is under way, and records its exempt parents and the start of its soak.
pub(super) fn judge(
    rollout: &mut RolloutStatus,
    candidate: &str,
    parents: &[ParentProgress],
    facts: &Facts<'_>,
) -> StepState {
    let started = time_until_now(&mut rollout.step_started, facts.now);
    let mut counted = members(&Cohort::of(rollout), parents, facts);
    counted.retain(|parent| parent.revision.is_some());

    // If a parent is edited during a step, the edit may be what breaks it, so it is exempt.
    let edited = counted
        .iter()
        .filter(|parent| parent.edited >= Some(started));
    let exempt = add_exempt(rollout, edited.map(|parent| parent.bucket));
    counted.retain(|parent| !exempt.contains(parent.bucket));
    // A parent whose delete waits for a person says nothing about the candidate's other parents.
    let awaits_person = |parent: &ParentProgress| {
        let obstacle = parent.obstacle.as_ref();
        obstacle.is_some_and(|it| it.reason == reason::PRUNE_HELD)
    };
    let has_moved = |parent: &ParentProgress| parent.revision.as_deref() == Some(candidate);
    counted.retain(|parent| !(has_moved(parent) && awaits_person(parent)));

    for parent in counted.iter().filter(|parent| has_moved(parent)) {
        if let Some(obstacle) = parent.obstacle.as_ref().filter(|it| it.stalled) {
            let message = format!("it stalled {}: {obstacle}", parent.key);
            return StepState::Failed(text::clipped(&message, 1024));
        }
    }

    counted.retain(|parent| !has_moved(parent) || parent.obstacle.is_some());
    if !counted.is_empty() {
        rollout.ready_since = None;
        return StepState::Waiting {
            unready: text::some_of(counted.iter().map(|parent| &parent.key)),
            is_overdue: facts.now.duration_since(started).unsigned_abs()
                > facts.spec.step_timeout.0,
        };
    }

    // If the spec still has this step, its soak is used, so that an edit can change a running soak.
    let soak_of = |running: &RolloutStep| {
        let mut listed = steps_of(facts.spec).into_iter().map(|(_, step)| step);
        let is_same = |step: &RolloutStep| step.scope() == running.scope();
        listed.find(is_same).map_or(running.soak, |step| step.soak)
    };
    let Some(soak) = rollout.step.as_ref().and_then(soak_of) else {
        return StepState::Passed;
    };
    let ready_since = time_until_now(&mut rollout.ready_since, facts.now);
    if facts.now.duration_since(ready_since).as_secs_f64() < soak.0.as_secs_f64() {
        StepState::Soaking
    } else {
        StepState::Passed
    }
}

/// Reads a stored time. If there is none, or a clock that was ahead has written it, it becomes `now`.
fn time_until_now(stored: &mut Option<String>, now: Timestamp) -> Timestamp {
    let time = stored.as_ref().and_then(|time| time.parse().ok());
    time.filter(|time| *time <= now).unwrap_or_else(|| {
        *stored = Some(now.to_string());
        now
    })
}

/// Adds to the exempt parents, and returns all of them.
pub(super) fn add_exempt(
    rollout: &mut RolloutStatus,
    more: impl Iterator<Item = RolloutBucket>,
) -> UidSet {
    let mut all = UidSet::parse(&rollout.exempt);
    all.extend(more);
    rollout.exempt = all.to_stored();
    all
}
