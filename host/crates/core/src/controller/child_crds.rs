//! Decides when the CRDs that a plugin brings for its children change.
//!
//! | the stored status | the move |
//! |---|---|
//! | a candidate with another module has passed its rehearsal, and no step has begun | [`ChildCrdMove::Extend`] |
//! | there is no candidate, and the CRDs were last settled for something else | [`ChildCrdMove::Settle`] |
//! | there is a candidate, and parents are pinned to other modules | [`ChildCrdMove::AcceptPinned`] |
//!
//! Nothing is taken back after a rollback: the extended CRDs serve the current revision too.

use std::collections::BTreeSet;

use super::crd::is_extending;
use crate::{
    api::{ControllerSpec, ControllerStatus},
    model::{Digest, Problem, reason::UPDATING_CRD},
    rollout::history,
};

/// A change that the host is to make to the child CRDs that it manages.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ChildCrdMove {
    /// Add what the candidate needs. With `is_approved`, a CRD that cannot be upgraded is left as it is.
    Extend { is_approved: bool },
    /// Give the CRDs the current revision's validation, defaults and storage versions.
    Settle,
    /// Make the CRDs accept what the revisions of pinned parents write.
    AcceptPinned,
}

/// How the move that [`move_for`] returns for the stored status is going.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum ChildCrdProgress {
    /// It is under way, has not begun, or there is none.
    #[default]
    Unfinished,
    Finished,
    /// Its last attempt has failed. The host tries again.
    Failed(Problem),
}

impl ChildCrdProgress {
    pub(super) fn failure(&self) -> Option<&Problem> {
        match self {
            Self::Failed(problem) => Some(problem),
            _ => None,
        }
    }
}

/// The move that is due, if any.
pub fn move_for(spec: &ControllerSpec, stored: &ControllerStatus) -> Option<ChildCrdMove> {
    if spec.suspend {
        None
    } else if is_extending(stored) && needs_extending(spec, stored) {
        let is_approved = stored.rollout.as_ref().is_some_and(|it| it.approved);
        Some(ChildCrdMove::Extend { is_approved })
    } else if stored.candidate.is_some() {
        let has_pins = manages_any(spec) && !pinned_modules(stored).is_empty();
        has_pins.then_some(ChildCrdMove::AcceptPinned)
    } else {
        // A spec that asks for another module is about to have a candidate, whose rehearsal must come first.
        let is_wanted = stored.current.as_ref()?.plugin == spec.plugin;
        (is_wanted && is_unsettled(spec, stored)).then_some(ChildCrdMove::Settle)
    }
}

/// Whether the candidate's first step must wait for [`ChildCrdMove::Extend`].
pub(super) fn needs_extending(spec: &ControllerSpec, status: &ControllerStatus) -> bool {
    let [candidate, current] =
        [&status.candidate, &status.current].map(|it| Some(&it.as_ref()?.sha256));
    manages_any(spec) && candidate.is_some() && candidate != current
}

/// Identifies all that the settled CRDs follow from. It is stored, so that a host which starts leaves them alone. It
/// is empty if the host manages none.
pub fn fingerprint(spec: &ControllerSpec, status: &ControllerStatus) -> String {
    if !manages_any(spec) {
        return String::new();
    }
    let current = status.current.as_ref().map(|it| &it.sha256);
    let names = Vec::from_iter(spec.managed_child_crds());
    Digest::of(serde_json::json!([current, pinned_modules(status), names]).to_string()).short()
}

/// What remains to be done to the CRDs for the current revision, if anything does.
pub(super) fn unfinished_work(spec: &ControllerSpec, next: &ControllerStatus) -> Option<Problem> {
    let message = "the CRDs that the plugin brings are being upgraded to the current revision's";
    (!spec.suspend && is_unsettled(spec, next)).then(|| Problem::waiting(UPDATING_CRD, message))
}

fn is_unsettled(spec: &ControllerSpec, status: &ControllerStatus) -> bool {
    manages_any(spec) && status.crd.children_settled_for != fingerprint(spec, status)
}

fn manages_any(spec: &ControllerSpec) -> bool {
    spec.managed_child_crds().next().is_some()
}

/// The digests of the modules, other than the current one, that parents are pinned to, stay on or were last served by.
fn pinned_modules(status: &ControllerStatus) -> BTreeSet<&str> {
    let current = status.current.as_ref().map(|it| &*it.sha256);
    history::with_parents(status)
        .map(|it| &*it.sha256)
        .filter(|it| Some(*it) != current)
        .collect()
}
