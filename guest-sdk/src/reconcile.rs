//! The traits that a reconciler implements.

use crate::{declare::Parented, error::Result, request::Request, response::Response};

/// A plugin that computes the children of a parent.
pub trait Reconcile: Parented {
    /// Adds to `response` every child that the parent should have. The host deletes an existing
    /// child that the response neither adds nor keeps, unless the child is
    /// [retained](crate::Child::retain).
    fn reconcile(request: &Request<Self>, response: &mut Response<Self>) -> Result<()>;
}

/// A reconciler that has to clean up before its parent is deleted. Declare it with `finalizer:
/// true`.
pub trait Finalize: Reconcile {
    /// Called in place of `reconcile` while the parent is being deleted. Children that the response
    /// leaves out are not deleted until this returns [`Progress::Done`].
    fn finalize(request: &Request<Self>, response: &mut Response<Self>) -> Result<Progress>;
}

/// Whether the clean-up has finished.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Progress {
    /// The clean-up is still under way. The host calls `finalize` again when something changes.
    Pending,
    /// The clean-up has finished. The host removes the remaining children and lets the parent's
    /// deletion complete.
    Done,
}
