//! One decision, with no I/O: call the plugin, check its answer, and plan.
//!
//! The live loop executes a [`Decision`]. The other commands print it.

mod decide;
mod revision;

pub use decide::{Decision, Question, decide};
pub use revision::Revision;
