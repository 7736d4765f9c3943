//! Plans externals and patches. The host keeps a [record](crate::api::ExternalRecord) of each, and the rest of the
//! planner takes that record for the child. So order, retention, pruning and teardown need no code here.
//!
//! | file | job |
//! |---|---|
//! | `external` | checks an external of an answer, and decides whether its write is sent |
//! | `patch` | checks a patch of an answer, and plans it |
//! | `patched_fields` | works out the next values of a patch's fields, and which parent has a field |
//! | `field_path` | names, reads and writes one field of an object |

mod external;
mod field_path;
mod patch;
mod patched_fields;

use std::time::Duration;

pub use self::{
    external::{ExternalStep, PresumedWrites},
    field_path::FieldPath,
    patch::PatchStep,
    patched_fields::{PatchState, PatchedField, Peer},
};
pub(super) use self::{
    external::{WantedExternal, refuse_shared_deletes},
    patch::WantedPatch,
};
use super::{ChildState, OwnershipPatch, PlanContext, Step, ownership::Membership};
use crate::model::{ChildOptions, ObjectKey, Problem};

/// An external or a patch of a checked answer.
#[derive(Clone, Debug)]
pub enum WantedRecord {
    External(Box<WantedExternal>),
    Patch(WantedPatch),
}

/// The part of a [`Step`] that only an external or a patch has.
#[derive(Clone, Debug)]
pub struct RecordStep {
    pub work: Work,
    /// Why it is not ready, if there is more to say than that it has just been written.
    pub obstacle: Option<Problem>,
    /// When to plan it again, though no event may come.
    pub look_again_in: Option<Duration>,
}

#[derive(Clone, Debug)]
pub enum Work {
    External(Box<ExternalStep>),
    Patch(PatchStep),
}

/// Fails on an option that is about a manifest, which an external or a patch does not have.
pub(super) fn check_options(key: &ObjectKey, options: &ChildOptions) -> Result<(), Problem> {
    let given = [
        ("recreate", options.recreate),
        ("create-only", options.create_only),
        ("renew-on", options.epoch.is_some()),
        ("once", options.once),
    ];
    match given.into_iter().find(|(_, is_given)| *is_given) {
        Some((name, _)) => Err(Problem::invalid_output(format!(
            "{key} has the option {name}, which is only for objects"
        ))),
        None => Ok(()),
    }
}

/// The end of a message about another parent's record. A parent that is deleted as an orphan leaves its records behind.
fn how_to_free(record: &ObjectKey) -> String {
    let command = crate::model::record::command_to_forget(record);
    format!("; if that parent is gone, run `{command}`")
}

impl Step {
    pub fn external(&self) -> Option<&ExternalStep> {
        match &self.record.as_ref()?.work {
            Work::External(external) => Some(external),
            Work::Patch(_) => None,
        }
    }

    pub fn patch(&self) -> Option<&PatchStep> {
        match &self.record.as_ref()?.work {
            Work::Patch(patch) => Some(patch),
            Work::External(_) => None,
        }
    }

    pub fn record_obstacle(&self) -> Option<&Problem> {
        self.record.as_ref()?.obstacle.as_ref()
    }

    /// Completes a step that has only its key, its marks and the existing record.
    pub(super) fn plan_record(&mut self, wanted: WantedRecord, context: PlanContext<'_>) {
        let membership = context.family.get(&self.key).map(|(_, it)| it);
        // A record is never adopted, and is never the garbage collector's to delete.
        self.marks.needed_by_finalize = false;
        if let Some(record) = &self.existing {
            let is_other_controller =
                record.label(crate::model::marks::CONTROLLER) != Some(&context.grant.controller);
            self.ownership_patch = match membership {
                None => None,
                Some(Membership::Earlier) => Some(OwnershipPatch::Transfer),
                Some(_) if is_other_controller => Some(OwnershipPatch::Transfer),
                Some(_) => (!self.has_marks(record)).then_some(OwnershipPatch::Mark),
            };
        }
        let mut record = match wanted {
            WantedRecord::External(external) => external.plan(self, context),
            WantedRecord::Patch(patch) => patch.plan(self),
        };
        if let Some(other) = self.existing.as_ref().filter(|_| membership.is_none()) {
            let owner = other.marks.as_ref().map(|it| it.parent.to_string());
            let owner = owner.unwrap_or("another parent".into());
            let message = format!("{} belongs to {owner}{}", self.key, how_to_free(&self.key));
            record.obstacle = Some(self.take_name(message));
        }
        if self.state == ChildState::Ready && self.options.ready == Some(false) {
            self.state = ChildState::Progressing;
        }
        self.record = Some(record.into());
    }

    /// Makes the step write nothing, since what it is about is someone else's. Returns the obstacle.
    fn take_name(&mut self, message: String) -> Problem {
        self.state = ChildState::Taken;
        self.write = None;
        self.ownership_patch = None;
        Problem::stalled(crate::model::reason::NAME_TAKEN, message).retried()
    }

    /// Has the record stored though nothing else is written.
    fn store_record(&mut self) {
        self.ownership_patch.get_or_insert(OwnershipPatch::Mark);
    }
}
