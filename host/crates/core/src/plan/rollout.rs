//! The rollout's state machine. All of its state is the WasmController's status.
//!
//! ```text
//! Rehearsing ─► Progressing ─► Complete
//!      │         ▲   │   └───► RolledBack
//!      └──► Held ┴◄──┘ (a step timed out)
//! ```

use std::collections::BTreeSet;

use jiff::Timestamp;

use crate::{
    api::{Approval, ControllerStatus, Phase, RevisionRecord, RolloutSpec, RolloutStatus},
    model::{Digest, ObjectKey, Problem, reason, text},
};

/// Keeps the status far below the size limit of an object.
const MOST_EXEMPT: usize = 60_000;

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
}

/// How one parent's last pass ended.
#[derive(Clone, Debug)]
pub struct ParentProgress {
    pub key: ObjectKey,
    pub bucket: RolloutBucket,
    /// `None` if no revision is asked about it: it is paused or leaving.
    pub revision: Option<std::sync::Arc<str>>,
    pub obstacle: Option<Problem>,
    /// When its spec was last seen to change.
    pub edited: Option<Timestamp>,
}

/// A parent's place in every rollout. It decides who is moved, so it is the same in every release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RolloutBucket(u32);

impl RolloutBucket {
    pub fn of(uid: &str) -> Self {
        Self((Digest::of(uid).prefix() >> 32) as u32)
    }

    pub fn is_within(self, percent: i64) -> bool {
        i64::from(self.0 % 100) < percent
    }
}

pub struct Facts<'a> {
    pub spec: &'a RolloutSpec,
    pub generation: Option<i64>,
    pub suspended: bool,
    /// The value of the approval annotation.
    pub approval: Option<&'a str>,
    /// The rehearsal of the candidate under this generation, once it has ended.
    pub rehearsed: Option<&'a Rehearsed>,
    /// Every parent, once each has had a pass.
    pub fleet: Option<&'a [ParentProgress]>,
    pub now: Timestamp,
}

/// Takes note of the revision that the spec stands for. `approval` is the value of the annotation.
pub fn propose(status: &mut ControllerStatus, wanted: &RevisionRecord, approval: Option<&str>) {
    let is_wanted = |record: &Option<RevisionRecord>| {
        record
            .as_ref()
            .is_some_and(|it| it.revision == wanted.revision)
    };
    if is_wanted(&status.current) {
        status.current = Some(wanted.clone());
        return withdraw(status, approval);
    }
    if !is_wanted(&status.candidate) {
        status.rollout = Some(RolloutStatus {
            spent_approval: spent(status, approval),
            ..Default::default()
        });
    }
    status.candidate = Some(wanted.clone());
}

/// Drops a candidate that the spec no longer asks for.
pub fn withdraw(status: &mut ControllerStatus, approval: Option<&str>) {
    let spent_approval = spent(status, approval);
    if status.candidate.take().is_some() {
        let rollout = RolloutStatus {
            phase: Phase::Complete,
            spent_approval,
            ..Default::default()
        };
        status.rollout = status.current.as_ref().map(|_| rollout);
    }
}

fn is_for(approval: &str, revision: &str) -> bool {
    approval.split('.').next() == Some(revision)
}

/// The approval, if it was given for the rollout that is ending or for an earlier one. The annotation
/// may stay for good, as it does under GitOps, and must not release its revision if that comes back.
fn spent(status: &ControllerStatus, approval: Option<&str>) -> Option<String> {
    let approval = approval?;
    let is_recorded = status
        .rollout
        .as_ref()
        .is_some_and(|rollout| rollout.spent_approval.as_deref() == Some(approval));
    let mut known = [&status.candidate, &status.current, &status.previous]
        .into_iter()
        .flatten();
    (is_recorded || known.any(|record| is_for(approval, &record.revision)))
        .then(|| approval.to_owned())
}

/// The value of the annotation that would release this rollout.
pub fn approval_for(candidate: &str, rollout: &RolloutStatus) -> String {
    let later = format!("{candidate}.{}", rollout.percent);
    match &rollout.spent_approval {
        Some(spent) if is_for(spent, candidate) && *spent != later => later,
        _ => candidate.into(),
    }
}

/// The share of the parents that the candidate serves, in percent.
pub fn candidate_share(status: &ControllerStatus) -> i64 {
    status
        .candidate
        .as_ref()
        .and(status.rollout.as_ref())
        .map_or(0, |rollout| rollout.percent)
}

/// Why the candidate does not serve yet, if there is one.
pub fn obstacle(name: &str, status: &ControllerStatus) -> Option<Problem> {
    let (id, state) = (
        &status.candidate.as_ref()?.revision,
        status.rollout.as_ref()?,
    );
    Some(match state.phase {
        Phase::Complete => return None,
        Phase::Rehearsing => Problem::waiting(
            "Rehearsing",
            format!("the revision {id} is being rehearsed"),
        ),
        Phase::Progressing => Problem::waiting(
            "Progressing",
            format!("the revision {id} serves {}% of the parents", state.percent),
        ),
        Phase::RolledBack => Problem::stalled(
            "RolledBack",
            format!("the revision {id} was rolled back: {}", state.message),
        ),
        Phase::Held => Problem::stalled(
            "Held",
            format!(
                "the revision {id} is held: {}. To release it, run `oarlock rollout approve {name}` or annotate oarlock.dev/approve={}",
                state.message,
                approval_for(id, state),
            ),
        ),
    })
}

/// Makes at most one move, so that each is stored before it is acted on.
pub fn advance(status: &mut ControllerStatus, facts: &Facts<'_>) {
    let (Some(candidate), Some(rollout)) = (&status.candidate, &mut status.rollout) else {
        return;
    };
    let approval = facts
        .approval
        .filter(|value| is_for(value, &candidate.revision));
    rollout
        .spent_approval
        .take_if(|spent| facts.approval != Some(spent));
    let approved = approval.is_some() && approval != rollout.spent_approval.as_deref();
    let goes_on = match rollout.phase {
        Phase::Complete | Phase::RolledBack => false,
        Phase::Rehearsing => facts
            .rehearsed
            .is_some_and(|rehearsed| review(rollout, rehearsed, approved, facts)),
        Phase::Held if rollout.percent == 0 && rollout.rehearsed_for != facts.generation => {
            *rollout = RolloutStatus {
                spent_approval: rollout.spent_approval.take(),
                ..Default::default()
            };
            false
        }
        Phase::Held if rollout.percent == 0 => approved && !facts.suspended,
        Phase::Held | Phase::Progressing => {
            watch_step(rollout, &candidate.revision, approved, facts)
        }
    };
    if !goes_on {
        return;
    }
    // The first revision has nothing to return to, so it has no steps.
    if status.current.is_none() || rollout.percent >= 100 {
        (rollout.phase, rollout.percent, rollout.step_started) = (Phase::Complete, 100, None);
        rollout.spent_approval = approval
            .map(str::to_owned)
            .or(rollout.spent_approval.take());
        (rollout.message, rollout.exempt) = Default::default();
        status.previous = std::mem::replace(&mut status.current, status.candidate.take());
    } else if let Some(fleet) = facts.fleet {
        rollout.spent_approval = approval
            .map(str::to_owned)
            .or(rollout.spent_approval.take());
        begin_step(rollout, fleet, facts);
    }
}

/// Whether the candidate may take its first step.
fn review(
    rollout: &mut RolloutStatus,
    rehearsed: &Rehearsed,
    approved: bool,
    facts: &Facts<'_>,
) -> bool {
    let Rehearsed {
        parents,
        create,
        update,
        delete,
        failed,
        ..
    } = *rehearsed;
    let (samples, rehearsed_for) = (rehearsed.samples.clone(), facts.generation);
    *rollout = RolloutStatus {
        parents,
        create,
        update,
        delete,
        failed,
        samples,
        rehearsed_for,
        spent_approval: rollout.spent_approval.take(),
        ..Default::default()
    };
    exempt(
        rollout,
        rehearsed.failing.iter().map(|uid| RolloutBucket::of(uid)),
    );
    let allowed = facts.spec.max_deletes.of(rehearsed.children);
    let objections = [
        (failed > 0 && !approved).then(|| {
            format!(
                "{} would fail",
                text::count(failed, "parent that works today", "parents that work today")
            )
        }),
        (delete > allowed && !approved).then(|| {
            format!(
                "{} would be deleted or recreated, and maxDeletes allows {allowed}",
                text::count(delete, "child", "children")
            )
        }),
        (facts.spec.approval == Approval::Manual && !approved).then(|| "approval is Manual".into()),
        facts
            .suspended
            .then(|| "the controller is suspended".into()),
    ];
    rollout.message = objections
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join("; ");
    if !rollout.message.is_empty() {
        rollout.phase = Phase::Held;
    }
    rollout.message.is_empty()
}

fn begin_step(rollout: &mut RolloutStatus, fleet: &[ParentProgress], facts: &Facts<'_>) {
    let before = rollout.percent;
    let percent = facts
        .spec
        .steps
        .iter()
        .map(|step| step.percent)
        .filter(|percent| *percent > before)
        .min()
        .unwrap_or(100);
    // A grant that was narrowed for the candidate has only just stalled the current revision.
    let was_ready = |parent: &&ParentProgress| {
        parent
            .obstacle
            .as_ref()
            .is_none_or(|it| it.reason == reason::NOT_GRANTED)
    };
    let unready = fleet
        .iter()
        .filter(|parent| parent.bucket.is_within(percent) && !was_ready(parent));
    exempt(rollout, unready.map(|parent| parent.bucket));
    (rollout.phase, rollout.percent, rollout.message) =
        (Phase::Progressing, percent, String::new());
    rollout.step_started = Some(facts.now.to_string());
}

/// Whether the step has passed.
fn watch_step(
    rollout: &mut RolloutStatus,
    candidate: &str,
    approved: bool,
    facts: &Facts<'_>,
) -> bool {
    let Some(fleet) = facts.fleet.filter(|_| !facts.suspended) else {
        return false;
    };
    let started = rollout
        .step_started
        .as_ref()
        .and_then(|time| time.parse().ok())
        .unwrap_or(facts.now);
    let percent = rollout.percent;
    let share = || {
        fleet
            .iter()
            .filter(move |parent| parent.bucket.is_within(percent) && parent.revision.is_some())
    };
    let exempt = exempt(
        rollout,
        share()
            .filter(|parent| parent.edited >= Some(started))
            .map(|parent| parent.bucket),
    );
    let is_moved = |parent: &ParentProgress| parent.revision.as_deref() == Some(candidate);
    let counted = || share().filter(|parent| !exempt.contains(&parent.bucket));

    let stall = |parent: &ParentProgress| {
        parent
            .obstacle
            .clone()
            .filter(|obstacle| obstacle.stalled && is_moved(parent))
    };
    if let Some((parent, obstacle)) = counted().find_map(|parent| Some((parent, stall(parent)?))) {
        (rollout.phase, rollout.percent, rollout.step_started) = (Phase::RolledBack, 0, None);
        rollout.message = text::clipped(&format!("it stalled {}: {obstacle}", parent.key), 1024);
        rollout.exempt.clear();
        return false;
    }
    let mut waiting = counted()
        .filter(|parent| !is_moved(parent) || parent.obstacle.is_some())
        .peekable();
    if waiting.peek().is_none() || (rollout.phase == Phase::Held && approved) {
        return true;
    }
    let timeout = facts.spec.step_timeout;
    if rollout.phase == Phase::Progressing
        && facts.now.duration_since(started).unsigned_abs() > timeout.0
    {
        let waiting = text::some_of(waiting.map(|parent| &parent.key));
        rollout.phase = Phase::Held;
        rollout.message =
            format!("after {timeout} at {percent}%, these are not ready again: {waiting}");
    }
    false
}

/// Adds to the parents that count for nothing, and returns them all.
fn exempt(
    rollout: &mut RolloutStatus,
    more: impl Iterator<Item = RolloutBucket>,
) -> BTreeSet<RolloutBucket> {
    let stored = rollout.exempt.as_bytes().chunks(8);
    let stored =
        stored.filter_map(|digits| u32::from_str_radix(str::from_utf8(digits).ok()?, 16).ok());
    let all: BTreeSet<_> = stored.map(RolloutBucket).chain(more).collect();
    rollout.exempt = all
        .iter()
        .take(MOST_EXEMPT)
        .map(|bucket| format!("{:08x}", bucket.0))
        .collect();
    all
}

#[cfg(test)]
#[path = "rollout_tests.rs"]
mod tests;
