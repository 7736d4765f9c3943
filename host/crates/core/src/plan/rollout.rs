//! The rollout's state machine. All of its state is the WasmController's status.
//!
//! ```text
//! Rehearsing ─► Progressing ─► Complete
//!      │         ▲   │   └───► RolledBack
//!      └──► Held ┴◄──┘ (a step timed out)
//! ```
//!
//! The *candidate* is the revision that is being rolled out. A *rehearsal* runs it against every
//! parent without writing. Each *step* then moves a larger percentage of the parents to it. An
//! *exempt* parent can neither hold a step up nor roll the rollout back.

use std::collections::BTreeSet;

use jiff::Timestamp;

use crate::{
    api::{Approval, ControllerStatus, Phase, RevisionRecord, RolloutSpec, RolloutStatus},
    model::{Digest, ObjectKey, Problem, reason, text},
};

/// The most exempt parents that are stored. This keeps the status far below the size limit of an
/// object.
const MAX_EXEMPT: usize = 60_000;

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

/// The result of one parent's last reconcile.
#[derive(Clone, Debug)]
pub struct ParentProgress {
    pub key: ObjectKey,
    pub bucket: RolloutBucket,
    /// The revision that served the parent. It is `None` if no plugin is called for the parent,
    /// because it is paused or being torn down.
    pub revision: Option<std::sync::Arc<str>>,
    /// Why the parent is not ready, or `None` if it is.
    pub obstacle: Option<Problem>,
    /// When its spec was last seen to change.
    pub edited: Option<Timestamp>,
}

/// A hash of a parent's UID that decides at which percentage the parent moves to a candidate. The
/// hash must stay the same in every release, or an upgrade would move parents between revisions.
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
    pub fleet: Option<&'a [ParentProgress]>,
    pub now: Timestamp,
}

/// Records the revision that the spec asks for. If that is neither the current revision nor the
/// candidate, a new rollout starts. `approval` is the value of the approval annotation.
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

/// Whether an approval, which is `REVISION` or `REVISION.PERCENT`, names this revision.
fn is_for(approval: &str, revision: &str) -> bool {
    approval.split('.').next() == Some(revision)
}

/// Returns the approval if it was given for the rollout that is ending or for an earlier one. The
/// annotation may never be removed, as under GitOps, and it must not approve the same revision
/// again if that is proposed later.
fn spent(status: &ControllerStatus, approval: Option<&str>) -> Option<String> {
    let approval = approval?;
    let is_recorded = status
        .rollout
        .as_ref()
        .is_some_and(|rollout| rollout.spent_approval.as_deref() == Some(approval));
    let mut known = [&status.candidate, &status.current, &status.previous]
        .into_iter()
        .flatten();
    let is_spent = is_recorded || known.any(|record| is_for(approval, &record.revision));
    is_spent.then(|| approval.to_owned())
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

/// Why the candidate has not become the current revision, or `None` if there is no candidate.
pub fn obstacle(name: &str, status: &ControllerStatus) -> Option<Problem> {
    let id = &status.candidate.as_ref()?.revision;
    let state = status.rollout.as_ref()?;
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

/// Makes at most one transition, so that each is stored in the status before it is acted on.
pub fn advance(status: &mut ControllerStatus, facts: &Facts<'_>) {
    let (Some(candidate), Some(rollout)) = (&status.candidate, &mut status.rollout) else {
        return;
    };

    let approval = facts
        .approval
        .filter(|value| is_for(value, &candidate.revision));
    // A spent approval is forgotten once the annotation is changed or removed.
    if rollout.spent_approval.as_deref() != facts.approval {
        rollout.spent_approval = None;
    }
    let approved = approval.is_some() && approval != rollout.spent_approval.as_deref();

    let may_proceed = match rollout.phase {
        Phase::Complete | Phase::RolledBack => false,
        Phase::Rehearsing => facts
            .rehearsed
            .is_some_and(|rehearsed| review_rehearsal(rollout, rehearsed, approved, facts)),
        // The spec changed while the rollout was held before its first step, so rehearse again.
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
    if !may_proceed {
        return;
    }

    // The first revision has nothing to roll back to, so it completes without steps.
    if status.current.is_none() || rollout.percent >= 100 {
        rollout.phase = Phase::Complete;
        rollout.percent = 100;
        rollout.step_started = None;
        rollout.spent_approval = approval
            .map(str::to_owned)
            .or(rollout.spent_approval.take());
        rollout.message.clear();
        rollout.exempt.clear();
        status.previous = std::mem::replace(&mut status.current, status.candidate.take());
    } else if let Some(fleet) = facts.fleet {
        rollout.spent_approval = approval
            .map(str::to_owned)
            .or(rollout.spent_approval.take());
        begin_step(rollout, fleet, facts);
    }
}

/// Records the rehearsal's results, and returns whether the candidate may take its first step. If
/// it may not, the rollout is held and its message says why.
fn review_rehearsal(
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
    *rollout = RolloutStatus {
        parents,
        create,
        update,
        delete,
        failed,
        samples: rehearsed.samples.clone(),
        rehearsed_for: facts.generation,
        spent_approval: rollout.spent_approval.take(),
        ..Default::default()
    };
    let failing = rehearsed.failing.iter().map(|uid| RolloutBucket::of(uid));
    add_exempt(rollout, failing);

    let allowed = facts.spec.max_deletes.of(rehearsed.children);
    let mut objections = Vec::new();
    if failed > 0 && !approved {
        let parents = text::count(failed, "parent that works today", "parents that work today");
        objections.push(format!("{parents} would fail"));
    }
    if delete > allowed && !approved {
        let children = text::count(delete, "child", "children");
        objections.push(format!(
            "{children} would be deleted or recreated, and maxDeletes allows {allowed}"
        ));
    }
    if facts.spec.approval == Approval::Manual && !approved {
        objections.push("approval is Manual".into());
    }
    if facts.suspended {
        objections.push("the controller is suspended".into());
    }

    rollout.message = objections.join("; ");
    if !rollout.message.is_empty() {
        rollout.phase = Phase::Held;
    }
    rollout.message.is_empty()
}

/// Moves to the next percentage, and exempts the parents within it that are already not ready.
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

    // `NotGranted` does not count as already unready. If the grant was narrowed for the candidate,
    // that same edit is what stalled the parent under the current revision.
    let was_ready = |parent: &&ParentProgress| {
        parent
            .obstacle
            .as_ref()
            .is_none_or(|it| it.reason == reason::NOT_GRANTED)
    };
    let unready = fleet
        .iter()
        .filter(|parent| parent.bucket.is_within(percent) && !was_ready(parent));
    add_exempt(rollout, unready.map(|parent| parent.bucket));

    rollout.phase = Phase::Progressing;
    rollout.percent = percent;
    rollout.message.clear();
    rollout.step_started = Some(facts.now.to_string());
}

/// Returns whether the current step has succeeded. It rolls the rollout back if the candidate
/// stalls a parent, and holds it if the step times out.
fn watch_step(
    rollout: &mut RolloutStatus,
    candidate: &str,
    approved: bool,
    facts: &Facts<'_>,
) -> bool {
    if facts.suspended {
        return false;
    }
    let Some(fleet) = facts.fleet else {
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

    // If a parent is edited during a step, the edit may be what breaks it, so it is exempt.
    let edited = share().filter(|parent| parent.edited >= Some(started));
    let exempt = add_exempt(rollout, edited.map(|parent| parent.bucket));
    let is_moved = |parent: &ParentProgress| parent.revision.as_deref() == Some(candidate);
    let counted = || share().filter(|parent| !exempt.contains(&parent.bucket));

    let stall = |parent: &ParentProgress| {
        parent
            .obstacle
            .clone()
            .filter(|obstacle| obstacle.stalled && is_moved(parent))
    };
    if let Some((parent, obstacle)) = counted().find_map(|parent| Some((parent, stall(parent)?))) {
        rollout.phase = Phase::RolledBack;
        rollout.percent = 0;
        rollout.step_started = None;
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

/// Adds to the exempt parents, and returns all of them. The status stores each as the 8 hex digits
/// of its bucket.
fn add_exempt(
    rollout: &mut RolloutStatus,
    more: impl Iterator<Item = RolloutBucket>,
) -> BTreeSet<RolloutBucket> {
    let stored = rollout.exempt.as_bytes().chunks(8);
    let stored =
        stored.filter_map(|digits| u32::from_str_radix(str::from_utf8(digits).ok()?, 16).ok());
    let all: BTreeSet<_> = stored.map(RolloutBucket).chain(more).collect();
    rollout.exempt = all
        .iter()
        .take(MAX_EXEMPT)
        .map(|bucket| format!("{:08x}", bucket.0))
        .collect();
    all
}

#[cfg(test)]
#[path = "rollout_tests.rs"]
mod tests;
