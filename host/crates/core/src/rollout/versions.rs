//! Finds the revisions of the version that a parent names in its annotation [`marks::VERSION`].
//!
//! Such a parent has a spec that is written for that version of the plugin, so no revision of another version may plan
//! its children, not even for a comparison. It takes part in the rollout of a candidate of its version, and in no other.
//! While no revision of its version may serve it, it *waits*: only its conditions are written.

use std::{collections::BTreeSet, sync::Arc};

use crate::{
    api::{ControllerStatus, Outcome, Phase, RevisionRecord},
    model::{Problem, marks, reason, text},
};

/// The version that a parent names.
#[derive(Clone, Debug)]
pub struct NamedVersion {
    pub version: Arc<str>,
    /// What the parent reports while it waits.
    pub obstacle: Problem,
}

/// The versions of the revisions that a controller's status names.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Versions {
    /// The id and the version of each.
    all: Vec<(String, String)>,
    /// The ids of those that have completed a rollout, with the newest last.
    completed: Vec<String>,
    candidate: Option<String>,
    is_rolled_back: bool,
}

impl Versions {
    pub fn new(status: &ControllerStatus) -> Self {
        let id = |record: &RevisionRecord| record.revision.clone();
        let listed = status.history.iter().map(|entry| &entry.record);
        let all = listed.chain(&status.current).chain(&status.candidate);
        let completed = status
            .history
            .iter()
            .filter(|it| it.outcome == Outcome::Complete);
        let completed = completed.map(|entry| &entry.record).chain(&status.current);
        Self {
            all: all.map(|it| (id(it), it.version.clone())).collect(),
            completed: completed.map(id).collect(),
            candidate: status.candidate.as_ref().map(id),
            is_rolled_back: status
                .rollout
                .as_ref()
                .is_some_and(|it| it.phase == Phase::RolledBack),
        }
    }

    /// The version of a revision, or `None` if the status no longer names it.
    pub fn of(&self, revision: &str) -> Option<&str> {
        let found = self.all.iter().find(|(id, _)| id == revision);
        found.map(|(_, version)| &**version)
    }

    /// The candidate, if it has this version.
    pub fn candidate_with(&self, version: &str) -> Option<&str> {
        self.candidate
            .as_deref()
            .filter(|id| self.of(id) == Some(version))
    }

    /// The newest revision of this version that has completed a rollout.
    pub fn newest_with(&self, version: &str) -> Option<&str> {
        let mut completed = self.completed.iter().map(String::as_str);
        completed.rfind(|id| self.of(id) == Some(version))
    }

    /// Why a parent that names this version waits, if it does.
    pub(super) fn obstacle(&self, version: &str) -> Problem {
        let cause = match self.candidate_with(version) {
            Some(id) if self.is_rolled_back => format!("its revision {id} was rolled back"),
            Some(id) => format!("the rollout of its revision {id} has not reached this parent"),
            None => {
                let known = self.completed.iter().chain(&self.candidate);
                let known = BTreeSet::from_iter(known.filter_map(|id| self.of(id)));
                let known = Vec::from_iter(known.iter().map(|it| format!("{it:?}")));
                format!("the controller has only {}", known.join(", "))
            }
        };
        let message = format!(
            "{} names the version {:?}, and {cause}; the children are left as they are",
            marks::VERSION,
            text::clipped(version, 128),
        );
        Problem {
            stalled: self.is_rolled_back && self.candidate_with(version).is_some(),
            ..Problem::waiting(reason::AWAITING_VERSION, message)
        }
    }
}
