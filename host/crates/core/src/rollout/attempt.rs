//! Keeps a parent from being moved back after a candidate has run a `once` child for it, such as a migration.
//! The earlier revision may not be able to read what that has left.
//!
//! An *attempt* is a rollout that has begun its steps and has not completed. Before such a child is written, its
//! parent is marked with the attempt. The parent then stays on that revision for as long as `status.attempts` lists
//! it, unless a later step takes it. The list is emptied when a rollout completes, and when the spec asks for the
//! current revision again. So an old mark means nothing, and is never removed.

use jiff::Timestamp;

use super::{assignment::Cohort, facts::ParentProgress};
use crate::api::{Attempt, ControllerStatus};

impl Attempt {
    /// The value of the annotation [`marks::attempt`].
    pub fn mark(&self) -> String {
        format!("{}@{}", self.revision, self.started)
    }
}

impl ControllerStatus {
    /// Whether parents may be staying on this revision.
    pub fn is_attempted(&self, revision: &str) -> bool {
        self.attempts.iter().any(|it| it.revision == revision)
    }
}

/// Adds the candidate to `status.attempts` once its first step has begun. At that moment it also drops the earlier
/// attempts that no parent is on. `parents` is `None` while they are not all known, and then none is dropped.
pub(crate) fn record(
    status: &mut ControllerStatus,
    parents: Option<&[ParentProgress]>,
    now: Timestamp,
) {
    let Some(candidate) = status.candidate.as_ref().map(|it| it.revision.clone()) else {
        return;
    };
    let is_listed = status
        .attempts
        .last()
        .is_some_and(|it| it.revision == candidate);
    if is_listed || Cohort::of_candidate(status).is_empty() {
        return;
    }
    if let Some(parents) = parents {
        // The revision that last served a parent counts as in use too, since it may have just given the parent a mark
        // that this host has yet to see.
        let revisions = || {
            parents
                .iter()
                .flat_map(|it| it.stays_on.iter().chain(&it.revision))
        };
        let is_in_use = |attempt: &Attempt| revisions().any(|it| **it == attempt.revision);
        status.attempts.retain(is_in_use);
    }
    status.attempts.push(Attempt {
        revision: candidate,
        started: format!("{now:.3}"),
    });
}
