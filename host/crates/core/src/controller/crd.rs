//! Decides when a managed CRD changes, and which revision converts between its versions.
//!
//! | the stored status | the move |
//! |---|---|
//! | the candidate has passed its rehearsal, and no step has begun | [`CrdMove::Extend`] |
//! | a rollout is complete, and `crd.pending` is set | [`CrdMove::Settle`] |
//! | the CRD was widened for a candidate that has been rolled back or given up | [`CrdMove::Restore`] |
//! | anything else | [`CrdMove::Maintain`] |

use crate::{
    api::{ControllerStatus, Phase, RevisionRecord},
    model::{Problem, reason::UPDATING_CRD},
    rollout::assignment::Cohort,
};

/// A change that the host is to make to a managed CRD.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CrdMove {
    /// Add what the candidate needs, in a way that changes no parent: fields without their
    /// defaults, wider validation and served versions.
    Extend,
    /// Give the CRD the current revision's defaults, validation and storage version.
    Settle,
    /// Give the CRD the current revision's validation again. The fields and versions that were added
    /// stay.
    Restore,
    /// Keep the conversion webhook's address up to date, and put back a field or a version that a
    /// serving revision needs. With `migrates`, also rewrite the parents that are stored in an old
    /// version.
    Maintain { migrates: bool },
}

/// What the host knows of a CRD that it manages.
#[derive(Clone, Debug, Default)]
pub struct CrdFacts {
    /// The last move, if it has succeeded and was made for the revisions in the stored status.
    pub finished: Option<CrdMove>,
    /// Why the last move has failed, or why the CRD cannot be watched.
    pub failure: Option<Problem>,
    /// The ids of the stored revisions that can convert between all the versions that the CRD has
    /// or is about to get. It is empty if that is only one version.
    pub converters: Vec<String>,
    /// The ids of the converters that another converter has outgrown: the other knows all of their fields, and more.
    pub outgrown: Vec<String>,
    /// Another controller owns the same kind and runs another module. Its parents have not been tried
    /// with this one's defaults and validation, so the CRD must not be settled yet.
    pub is_shared: bool,
    /// The CRD is known to have only one version.
    pub has_one_version: bool,
    /// Parents may be stored in more than one version.
    pub has_old_stored_versions: bool,
}

/// Whether the candidate has passed its rehearsal or been approved, and has not been rolled back.
pub fn is_candidate_released(status: &ControllerStatus) -> bool {
    is_extending(status) || !Cohort::of_candidate(status).is_empty()
}

/// Whether the rollout is waiting for [`CrdMove::Extend`] before its first step.
pub(super) fn is_extending(status: &ControllerStatus) -> bool {
    let is_progressing = status
        .rollout
        .as_ref()
        .is_some_and(|rollout| rollout.phase == Phase::Progressing);
    status.candidate.is_some() && is_progressing && Cohort::of_candidate(status).is_empty()
}

/// Whether [`CrdMove::Settle`] is due for the current revision, and no other controller of the kind
/// prevents it.
pub(super) fn is_settling(status: &ControllerStatus, facts: &CrdFacts) -> bool {
    status.crd.pending && !facts.is_shared
}

/// Whether [`CrdMove::Restore`] is due.
fn is_restoring(status: &ControllerStatus, facts: &CrdFacts) -> bool {
    status.crd.widened && !is_candidate_released(status) && !facts.is_shared
}

pub(super) fn move_for(stored: &ControllerStatus, facts: &CrdFacts, is_suspended: bool) -> CrdMove {
    if is_suspended {
        CrdMove::Maintain { migrates: false }
    } else if is_extending(stored) {
        CrdMove::Extend
    } else if is_settling(stored, facts) && !is_candidate_released(stored) {
        CrdMove::Settle
    } else if is_restoring(stored, facts) {
        CrdMove::Restore
    } else {
        CrdMove::Maintain {
            migrates: stored.candidate.is_none(),
        }
    }
}

/// Chooses the revision that converts: the current one, else the converter in use, else the
/// candidate. The candidate comes last, since a converter affects every parent and not only those of
/// a step. If none of them knows all the versions, the converter in use stays.
///
/// A converter drops the fields that it does not know, so one in [`CrdFacts::outgrown`] is skipped,
/// except while the CRD is being settled after a rollout.
pub(super) fn converter(stored: &ControllerStatus, facts: &CrdFacts) -> Option<RevisionRecord> {
    let candidate = stored
        .candidate
        .iter()
        .filter(|_| is_candidate_released(stored));
    let in_use = stored
        .crd
        .converter
        .as_ref()
        .filter(|_| !facts.has_one_version);
    let mut choices = stored.current.iter().chain(in_use).chain(candidate);
    choices
        .find(|record| {
            let is_outgrown =
                facts.outgrown.contains(&record.revision) && !is_settling(stored, facts);
            facts.converters.contains(&record.revision) && !is_outgrown
        })
        .or(in_use)
        .cloned()
}

/// What remains to be done to the CRD for the current revision, if anything does.
pub(super) fn unfinished_work(next: &ControllerStatus, facts: &CrdFacts) -> Option<Problem> {
    if is_settling(next, facts) {
        Some(Problem::waiting(
            UPDATING_CRD,
            "the CRD is getting the current revision's defaults, validation and storage version",
        ))
    } else if is_restoring(next, facts) {
        Some(Problem::waiting(
            UPDATING_CRD,
            "the CRD is getting the current revision's validation again",
        ))
    } else if facts.has_old_stored_versions {
        Some(Problem::waiting(
            UPDATING_CRD,
            "the parents are being rewritten in the CRD's storage version",
        ))
    } else {
        None
    }
}
