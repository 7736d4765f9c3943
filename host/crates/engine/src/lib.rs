//! One decision, with no I/O: call the plugin, run the policies, check the answer, and plan.
//!
//! The live loop executes a [`Decision`], a rehearsal executes it in memory, and the other commands print it.

pub mod audit;
mod conversion;
mod decide;
mod delete_gate;
mod externals;
#[cfg(any(test, feature = "fake"))]
pub mod fake;
mod frozen;
mod policing;
mod policy;
pub mod policy_rehearsal;
mod presentation;
mod reuse;
mod review;
mod revision;
mod settled;
#[cfg(test)]
mod tests;

pub use conversion::Converter;
pub use decide::{Decision, DecisionInput, decide};
pub use delete_gate::{Baseline, DeleteGate, deletes_of};
pub use frozen::FindStray;
pub use policy::{Finding, Judgement, Part, Policies, Policy, Round, Severity};
pub use presentation::Trial;
pub use reuse::{Memo, Reuse};
pub use review::Review;
pub use revision::{NotLoaded, Revision};
pub use settled::{Settled, hash_settings};
