//! How the writes of a plan went.

use crate::model::{HttpRequest, ObjectKey, Problem};

/// How the writes of one plan went. The executor fills it in, and the parent's status and pacing follow from it.
#[derive(Debug, Default)]
pub struct Written {
    pub failures: Vec<Problem>,
    /// A write found that what the plan was made from is out of date.
    pub stale: bool,
    /// The objects that the next reconcile must read from the API server.
    pub stale_keys: Vec<ObjectKey>,
    /// Each object that a write changed, with its new version unless it is gone.
    pub changed: Vec<(ObjectKey, Option<u64>)>,
    /// Each request that was tried for an external, whatever came of it.
    pub sent: Vec<(ObjectKey, HttpRequest)>,
    /// A write was refused with an error that counts as permanent only if it keeps happening.
    pub was_refused: bool,
    /// A decorator had to write the same conditions as last time, so someone may have removed them.
    pub restored_conditions: bool,
}
