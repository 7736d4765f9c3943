//! The deletes that a rollout has *released*, which means that its revision may make them. They are the deletes that
//! the rehearsal found, and they take effect once the rollout has passed its gates.

use std::sync::Arc;

use crate::model::{Object, UidHash, UidSet};

/// The deletes that one revision's rollout has released.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Released {
    /// The objects that the rehearsal found the revision would delete or recreate.
    pub(crate) deletes: Arc<UidSet>,
    /// Every delete is released, as when `maxDeletes` is 100%.
    pub(crate) is_unlimited: bool,
    /// Whether a person has approved what the rehearsal found, and so each of `deletes`.
    pub(crate) is_approved: bool,
}

impl Released {
    /// The deletes of a rollout in which a person has approved those of the objects with these UIDs.
    pub fn approving(uids: &[Box<str>]) -> Self {
        Self {
            deletes: Arc::new(UidSet::of(uids)),
            is_unlimited: false,
            is_approved: true,
        }
    }

    /// Whether the revision may cause this delete.
    pub fn allows(&self, object: &Object) -> bool {
        self.is_unlimited || self.lists(object)
    }

    /// Whether a person has approved this very delete.
    pub fn is_approved(&self, object: &Object) -> bool {
        self.is_approved && self.lists(object)
    }

    fn lists(&self, object: &Object) -> bool {
        self.deletes.contains(UidHash::of(&object.uid))
    }
}
