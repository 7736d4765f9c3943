//! One step of a rollout: which comes next, how it begins, and when it has passed.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;

use super::{
    assignment::Cohort,
    facts::{ParentProgress, RolloutFacts},
};
use crate::{
    api::{Approval, Period, Phase, RolloutSpec, RolloutStatus, RolloutStep},
    children::workloads::NewPods,
    model::{UidHash, UidSet, pods, reason, text},
};

/// The steps in the order in which they are taken, each with its number in the spec. The last has
/// all the parents.
pub(crate) fn steps_of(spec: &RolloutSpec) -> Vec<(i64, RolloutStep)> {
    let listed = spec
        .steps()
        .into_iter()
        .chain([RolloutStep::of_percent(100)]);
    let mut listed: Vec<_> = (1..).zip(listed).collect();
    // Plain percentages may be written in any order.
    if !listed.iter().any(|(_, step)| step.has_selector()) {
        listed.sort_by_key(|(_, step)| (!step.canary, step.share()));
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
        let gets_manual_approval = std::mem::take(&mut needs_approval);
        if gets_manual_approval {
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
pub(super) fn empty_steps(parents: &[ParentProgress], facts: &RolloutFacts<'_>) -> Vec<String> {
    let steps = steps_of(facts.spec).into_iter();
    steps
        .filter_map(|(number, step)| describe_if_empty(number, &step, parents, facts))
        .collect()
}

pub(super) fn describe_if_empty(
    number: i64,
    step: &RolloutStep,
    parents: &[ParentProgress],
    facts: &RolloutFacts<'_>,
) -> Option<String> {
    if !step.has_selector() || parents.is_empty() {
        return None;
    }
    if !within_reach(step, parents, facts).is_empty() {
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

/// The parents that a step could take, of those for which a plugin is called.
fn within_reach<'a>(
    step: &RolloutStep,
    parents: &'a [ParentProgress],
    facts: &RolloutFacts<'_>,
) -> Vec<&'a ParentProgress> {
    let mut cohort = Cohort::default();
    cohort.add(&RolloutStep {
        canary: false,
        ..step.clone()
    });
    let mut reached = members(&cohort, parents, facts);
    reached.retain(|parent| parent.is_active());
    reached
}

/// Chooses the parents for a canary step. The default step takes the rehearsal's representatives that can judge the
/// candidate. Any other takes one parent, and so does the default step if a parent stays on an earlier attempt.
fn choose_canaries(
    rollout: &RolloutStatus,
    step: &RolloutStep,
    parents: &[ParentProgress],
    facts: &RolloutFacts<'_>,
) -> Vec<UidHash> {
    let [representatives, exempt] =
        [&rollout.representatives, &rollout.exempt].map(|it| UidSet::parse(it));
    let mut chosen = within_reach(step, parents, facts);
    let takes_several = (facts.spec.steps.is_none() || facts.spec.keeps_default_canaries)
        && chosen.iter().all(|it| it.stays_on.is_none());
    chosen.retain(|it| {
        takes_several
            && representatives.contains(it.bucket)
            && was_ready(it)
            && !exempt.contains(it.bucket)
    });
    if chosen.len() < 2 {
        return Vec::from_iter(choose_canary(rollout, step, parents, facts));
    }
    chosen.iter().map(|parent| parent.bucket).collect()
}

/// Chooses a single canary. In order of importance, it prefers a parent that would not be exempt, one
/// that stays on an earlier attempt (so that no further parent is put at risk), one that is not stalled, and one that
/// the rehearsal found eligible.
fn choose_canary(
    rollout: &RolloutStatus,
    step: &RolloutStep,
    parents: &[ParentProgress],
    facts: &RolloutFacts<'_>,
) -> Option<UidHash> {
    let [eligible, exempt] = [&rollout.eligible, &rollout.exempt].map(|it| UidSet::parse(it));
    let rank = |parent: &&ParentProgress| {
        let is_stalled = parent.obstacle.as_ref().is_some_and(|it| it.stalled);
        let would_be_exempt = !was_ready(parent) || exempt.contains(parent.bucket);
        (
            would_be_exempt,
            parent.stays_on.is_none(),
            is_stalled,
            !eligible.contains(parent.bucket),
            parent.bucket,
        )
    };
    let chosen = within_reach(step, parents, facts)
        .into_iter()
        .min_by_key(rank);
    chosen.map(|parent| parent.bucket)
}

/// Whether the parent counts as ready before a step, so that the step may be judged by it. Three kinds of unready
/// parent count too. One is stalled with `NotGranted`, since the edit that brought the candidate may have narrowed
/// the grant. One stays on an earlier attempt, since the candidate is meant to fix it. One waits for the candidate's
/// version.
fn was_ready(parent: &ParentProgress) -> bool {
    let obstacle = parent.obstacle.as_ref();
    parent.stays_on.is_some()
        || parent.awaits_version()
        || obstacle.is_none_or(|it| it.reason == reason::NOT_GRANTED)
}

/// The parents in the cohort, without those that are pinned or name another version.
fn members<'a>(
    cohort: &Cohort,
    parents: &'a [ParentProgress],
    facts: &RolloutFacts<'_>,
) -> Vec<&'a ParentProgress> {
    let is_member = |parent: &&ParentProgress| {
        parent.pin.is_none()
            && parent
                .version
                .as_deref()
                .is_none_or(|it| it == facts.version)
            && cohort.contains(parent.bucket, |step| (facts.selects)(step, &parent.key))
    };
    parents.iter().filter(is_member).collect()
}

/// Adds the step's parents to the candidate's, and exempts those that are already not ready.
pub(super) fn begin(
    rollout: &mut RolloutStatus,
    step: RolloutStep,
    parents: &[ParentProgress],
    facts: &RolloutFacts<'_>,
) {
    let mut cohort = Cohort::of(rollout);
    if cohort.is_empty() {
        exempt_flaky(rollout, parents, facts.now);
    }
    cohort.add(&step);
    if step.canary {
        cohort
            .canaries
            .extend(choose_canaries(rollout, &step, parents, facts));
    }

    let mut unready = members(&cohort, parents, facts);
    unready.retain(|parent| !was_ready(parent));
    add_exempt(rollout, unready.iter().map(|parent| parent.bucket));

    end(rollout);
    rollout.phase = Phase::Progressing;
    rollout.percent = cohort.percent;
    rollout.selected = cohort.selected;
    rollout.canaries = cohort.canaries.to_stored();
    rollout.step = Some(step);
    rollout.step_started = Some(facts.now.to_string());
}

/// Exempts the parents whose Pods failed recently, since their next crash would be blamed on the candidate. If more
/// than half of all parents are like that, none is exempted: something that they share has probably been down, and
/// too few parents would be left to judge the candidate.
fn exempt_flaky(rollout: &mut RolloutStatus, parents: &[ParentProgress], now: Timestamp) {
    let is_flaky = |parent: &&ParentProgress| {
        parent
            .last_pod_failure
            .is_some_and(|time| now.duration_since(time) < pods::SHORT_RUN)
    };
    let flaky: Vec<_> = parents
        .iter()
        .filter(is_flaky)
        .map(|parent| parent.bucket)
        .collect();
    if flaky.len() * 2 <= parents.len() {
        add_exempt(rollout, flaky.into_iter());
    }
}

/// Exempts the candidate's parents that keep its step from passing, once a person has accepted that.
pub(super) fn exempt_unproven(
    rollout: &mut RolloutStatus,
    parents: &[ParentProgress],
    facts: &RolloutFacts<'_>,
) {
    let mut unproven = members(&Cohort::of(rollout), parents, facts);
    unproven.retain(|parent| parent.obstacle.is_some() || parent.new_pods != NewPods::StayedUp);
    add_exempt(rollout, unproven.iter().map(|parent| parent.bucket));
}

/// Clears what the status says about the step that was under way.
pub(super) fn end(rollout: &mut RolloutStatus) {
    rollout.step = None;
    rollout.step_started = None;
    rollout.ready_since = None;
    rollout.awaits_approval = false;
    rollout.selected.clear();
    rollout.canaries.clear();
    rollout.message.clear();
}

/// The state of the step that is under way.
pub(super) enum StepState {
    /// Its parents are not all ready under the candidate. Once the step is older than its timeout, the text names a few.
    Waiting(String),
    /// They are, and their new Pods have yet to stay up for `minReady`.
    StayingUp,
    Soaking,
    Passed,
    /// The candidate has stalled a parent, crashed its Pods or kept it unready for too long, as the text says.
    Failed(String),
    /// Like `Failed`, but a person must decide what follows.
    NeedsPerson(String),
}

/// Judges the step that is under way, and records its exempt parents and the start of its soak.
pub(super) fn judge(
    rollout: &mut RolloutStatus,
    candidate: &str,
    parents: &[ParentProgress],
    facts: &RolloutFacts<'_>,
) -> StepState {
    let started = get_or_start_time(&mut rollout.step_started, facts.now);
    let mut counted = members(&Cohort::of(rollout), parents, facts);
    counted.retain(|parent| parent.is_active());

    // If a parent is edited during a step, the edit may be what breaks it, so it is exempt.
    let edited = counted
        .iter()
        .filter(|parent| parent.edited >= Some(started));
    let exempt = add_exempt(rollout, edited.map(|parent| parent.bucket));
    let (exempt_parents, mut counted): (Vec<_>, Vec<_>) = counted
        .into_iter()
        .partition(|parent| exempt.contains(parent.bucket));
    // A parent whose delete waits for a person says nothing about the candidate's other parents.
    let awaits_person = |parent: &ParentProgress| {
        let obstacle = parent.obstacle.as_ref();
        obstacle.is_some_and(|it| it.reason == reason::PRUNE_HELD)
    };
    let has_moved = |parent: &ParentProgress| parent.revision.as_deref() == Some(candidate);
    counted.retain(|parent| !(has_moved(parent) && awaits_person(parent)));

    // If the spec still has this step, its soak is used, so that an edit can change a running soak.
    let soak_of = |running: &RolloutStep| {
        let mut listed = steps_of(facts.spec).into_iter().map(|(_, step)| step);
        let is_same = |step: &RolloutStep| step.scope() == running.scope();
        listed.find(is_same).map_or(running.soak, |step| step.soak)
    };
    let soak = rollout.step.as_ref().and_then(soak_of);

    if counted.is_empty()
        && let Some(state) = judge_by_new_pods(&exempt_parents, candidate, facts)
    {
        rollout.ready_since = None;
        return state;
    }

    // A step with a soak does not also wait for its new Pods to stay up for `minReady`.
    let is_starting =
        |parent: &ParentProgress| soak.is_none() && parent.new_pods == NewPods::Starting;
    let moved = counted.iter().filter(|parent| has_moved(parent));
    let failures = moved
        .filter_map(|parent| Some((&parent.key, failure(parent, is_starting(parent), facts)?)));
    if let Some((_, message)) = failures.min() {
        return StepState::Failed(text::clipped(&message, 1024));
    }
    let awaited = counted
        .iter()
        .filter(|parent| !has_moved(parent) || parent.obstacle.is_some());
    if awaited.clone().next().is_some() {
        rollout.ready_since = None;
        let is_old = facts.now.duration_since(started).unsigned_abs() > facts.spec.step_timeout.0;
        return StepState::Waiting(match is_old {
            true => format!(
                "it is still waiting for {}",
                text::some_of(BTreeSet::from_iter(awaited.map(|it| &it.key)))
            ),
            false => String::new(),
        });
    }
    if counted.iter().any(|parent| is_starting(parent)) {
        return StepState::StayingUp;
    }

    let Some(soak) = soak else {
        return StepState::Passed;
    };
    let ready_since = get_or_start_time(&mut rollout.ready_since, facts.now);
    if facts.now.duration_since(ready_since).as_secs_f64() < soak.0.as_secs_f64() {
        StepState::Soaking
    } else {
        StepState::Passed
    }
}

/// Judges a step whose parents are all exempt, which would otherwise pass whatever the candidate does. It goes by the
/// Pods that the candidate has restarted. Returns `None` if those are well, or there are none.
fn judge_by_new_pods(
    parents: &[&ParentProgress],
    candidate: &str,
    facts: &RolloutFacts<'_>,
) -> Option<StepState> {
    let timeout = facts.spec.step_timeout;
    let mut state = None;
    for parent in parents {
        let key = &parent.key;
        let cause = match (&parent.new_pods, &parent.obstacle) {
            _ if parent.revision.as_deref() != Some(candidate) => None,
            (NewPods::StayedUp, _) | (NewPods::Unready, None) => continue,
            (NewPods::Failed(cause), _) => Some(cause.clone()),
            (_, obstacle) => has_waited(
                parent,
                timeout.0.saturating_add(facts.spec.min_ready.0),
                facts,
            )
            .then(|| {
                let detail = obstacle
                    .as_ref()
                    .map(|it| format!(": {it}"))
                    .unwrap_or_default();
                format!("after {timeout}, its new Pods have not stayed up{detail}")
            }),
        };
        if let Some(cause) = cause {
            let message = format!(
                "its step has only parents that were edited or were not ready, and {key} does not run: {cause}"
            );
            return Some(StepState::NeedsPerson(text::clipped(&message, 1024)));
        }
        state = Some(StepState::Waiting(String::new()));
    }
    state
}

/// Whether this host has waited for the parent for longer than this.
fn has_waited(parent: &ParentProgress, longest: Duration, facts: &RolloutFacts<'_>) -> bool {
    let since = parent
        .awaited_since
        .map(|time| time.max(facts.serving_since));
    since.is_some_and(|time| facts.now.duration_since(time).as_secs_f64() > longest.as_secs_f64())
}

/// How the candidate has failed a parent that it serves, if it has. `is_starting` says that the step waits for the
/// parent's new Pods to stay up.
fn failure(parent: &ParentProgress, is_starting: bool, facts: &RolloutFacts<'_>) -> Option<String> {
    let key = &parent.key;
    let timeout = facts.spec.step_timeout;
    let has_waited = |longest| has_waited(parent, longest, facts);
    match (&parent.obstacle, &parent.new_pods) {
        (Some(obstacle), _) if obstacle.stalled => Some(format!("it stalled {key}: {obstacle}")),
        (_, NewPods::Failed(cause)) => Some(format!("it broke a Pod of {key}: {cause}")),
        (Some(obstacle), _) if has_waited(timeout.0) => Some(format!(
            "after {timeout}, {key} is not ready again: {obstacle}"
        )),
        (None, _)
            if is_starting && has_waited(timeout.0.saturating_add(facts.spec.min_ready.0)) =>
        {
            Some(format!(
                "after {timeout}, the new Pods of {key} have not stayed up"
            ))
        }
        _ => None,
    }
}

/// Reads a stored time. If there is none, or a clock that was ahead has written it, it becomes `now`.
fn get_or_start_time(stored: &mut Option<String>, now: Timestamp) -> Timestamp {
    let time = stored.as_ref().and_then(|time| time.parse().ok());
    time.filter(|time| *time <= now).unwrap_or_else(|| {
        *stored = Some(now.to_string());
        now
    })
}

/// Adds to the exempt parents, and returns all of them.
pub(super) fn add_exempt(
    rollout: &mut RolloutStatus,
    more: impl Iterator<Item = UidHash>,
) -> UidSet {
    let mut all = UidSet::parse(&rollout.exempt);
    all.extend(more);
    rollout.exempt = all.to_stored();
    all
}
