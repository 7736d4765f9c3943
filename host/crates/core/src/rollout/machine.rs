//! The state machine of every rollout. All of its state is in the status of the WasmController or WasmPolicy.
//!
//! ```text
//! Rehearsing ─► Progressing ─► Complete
//!      │         ▲   │   └───► RolledBack
//!      └──► Held ┴◄──┘ (a step failed under onFailure: Hold, or the next needs approval)
//! ```
//!
//! A *rehearsal* runs the candidate without writing. If a gate objects to what that has found, the rollout is held
//! until a person approves. A rollout that has no steps, such as a policy's, then goes straight to Complete.

use super::approval::Hold;
use crate::{
    api::{Holds, Phase, RevisionRecord},
    model::Problem,
};

/// The fields that the statuses of a controller and of a policy both have. `R` is the type of `status.rollout`.
pub(super) struct CommonFields<'a, R> {
    pub current: &'a mut Option<RevisionRecord>,
    pub candidate: &'a mut Option<RevisionRecord>,
    pub rollout: &'a mut Option<R>,
    pub holds: &'a mut Holds,
}

/// A `status.rollout`. Its default is one that is about to be rehearsed.
pub(super) trait Phased: Default {
    fn phase(&self) -> Phase;

    fn enter(&mut self, phase: Phase, message: String);
}

/// Whether the rehearsal that a hold rests on still stands.
pub(super) enum Standing {
    Valid,
    /// What was rehearsed has changed since. No approval releases such a hold.
    Outdated,
    /// The hold is judged afresh at each sync. An approval releases it. Without one, the gates judge the latest
    /// rehearsal, which may have found something else, or have succeeded where an earlier one failed to run.
    Provisional,
}

/// What comes after the gates, or after a step that has passed.
pub(super) enum Progress {
    /// The rollout goes on, or waits.
    Underway,
    /// Nothing is left to do but to make the candidate the current revision.
    Finished,
}

/// The status of a controller or of a policy, with the facts that its rollout is decided from.
pub(super) trait RolloutSubject {
    type Status: Phased;

    fn common_fields(&mut self) -> CommonFields<'_, Self::Status>;

    /// All that a person would agree to by approving the rollout as it is held now.
    fn what_is_approved(&self) -> String;

    /// Records the result of the rehearsal, and returns the gates' objections. Returns `None` if there is no
    /// result yet.
    fn review(&mut self) -> Option<Vec<String>>;

    fn standing(&self) -> Standing;

    /// Whether the rollout has got past the gates. Any later hold is for one of its steps.
    fn has_passed_gates(&self) -> bool;

    /// Makes at most one transition of a rollout that the gates let through, or have let through before.
    /// `is_approved` says that a person has approved its present hold.
    fn proceed(&mut self, is_approved: bool) -> Progress;

    /// Makes the subject's own changes when the candidate has taken the place of the `replaced` revision.
    fn on_complete(&mut self, replaced: Option<RevisionRecord>);
}

impl<R: Phased> CommonFields<'_, R> {
    /// Makes `wanted` the candidate. Returns whether that starts a new rollout.
    pub fn propose(self, wanted: &RevisionRecord) -> bool {
        let is_new = !is_same(self.candidate, wanted);
        if is_new || self.rollout.is_none() {
            *self.rollout = Some(R::default());
        }
        *self.candidate = Some(wanted.clone());
        is_new
    }

    /// Drops the candidate, if there is one, since the spec no longer asks for it.
    pub fn withdraw(self) {
        if self.candidate.take().is_some() {
            let mut ended = R::default();
            ended.enter(Phase::Complete, String::new());
            *self.rollout = self.current.is_some().then_some(ended);
        }
    }

    /// The phase of the candidate's rollout, or `None` if there is no candidate.
    fn phase(&self) -> Option<Phase> {
        self.candidate.as_ref()?;
        self.rollout.as_ref().map(R::phase)
    }

    fn restart(self) {
        *self.rollout = Some(R::default());
    }

    fn enter(self, phase: Phase, message: String) {
        self.rollout.get_or_insert_default().enter(phase, message);
    }
}

pub(super) fn is_same(record: &Option<RevisionRecord>, other: &RevisionRecord) -> bool {
    record
        .as_ref()
        .is_some_and(|it| it.revision == other.revision)
}

/// Makes at most one transition, so that each is stored in the status before it is acted on. `annotation` is the
/// value of the approval annotation.
pub(super) fn advance<S: RolloutSubject>(subject: &mut S, annotation: Option<&str>) {
    let hold = hold_of(subject);
    let is_approved = subject.common_fields().holds.is_approved(hold, annotation);
    let may_proceed = match subject.common_fields().phase() {
        None | Some(Phase::Complete | Phase::RolledBack) => false,
        Some(Phase::Rehearsing) => run_gates(subject),
        Some(Phase::Held) if !subject.has_passed_gates() => match subject.standing() {
            Standing::Valid => is_approved,
            Standing::Outdated => {
                subject.common_fields().restart();
                false
            }
            Standing::Provisional if is_approved => true,
            Standing::Provisional => {
                subject.common_fields().restart();
                run_gates(subject)
            }
        },
        Some(Phase::Held | Phase::Progressing) => true,
    };
    if may_proceed && let Progress::Finished = subject.proceed(is_approved) {
        let fields = subject.common_fields();
        let replaced = std::mem::replace(fields.current, fields.candidate.take());
        fields.enter(Phase::Complete, String::new());
        subject.on_complete(replaced);
    }
}

/// Records the rehearsal's result, and holds the rollout if a gate objects. Returns whether the rehearsal has ended
/// and no gate objects.
fn run_gates(subject: &mut impl RolloutSubject) -> bool {
    let Some(objections) = subject.review() else {
        return false;
    };
    if !objections.is_empty() {
        subject
            .common_fields()
            .enter(Phase::Held, objections.join("; "));
    }
    objections.is_empty()
}

/// Gives a new hold its approval. Call it after every change to the rollout.
pub(super) fn record_hold(subject: &mut impl RolloutSubject, annotation: Option<&str>) {
    let hold = hold_of(subject);
    subject.common_fields().holds.follow(hold, annotation);
}

fn hold_of(subject: &mut impl RolloutSubject) -> Option<Hold> {
    let fields = subject.common_fields();
    let is_held = fields.phase() == Some(Phase::Held);
    Some(Hold {
        revision: fields
            .candidate
            .as_ref()
            .filter(|_| is_held)?
            .revision
            .clone(),
        what_is_approved: subject.what_is_approved(),
    })
}

/// Why a candidate that is being rehearsed is not the current revision yet.
pub(super) fn rehearsing(revision: &str) -> Problem {
    Problem::waiting(
        "Rehearsing",
        format!("the revision {revision} is being rehearsed"),
    )
}
