//! One decision, with no I/O: call the plugin, run the policies, check the answer, and plan.
//!
//! The live loop executes a [`Decision`]. A rehearsal counts it, and the other commands print it.

pub mod audit;
mod conversion;
mod decide;
mod delete_gate;
pub mod diff;
mod fleet;
mod frozen;
mod policing;
mod policy;
pub mod policy_rehearsal;
mod presentation;
mod rehearsal;
mod reuse;
mod review;
mod revision;
mod settled;
#[cfg(test)]
mod tests;

pub use conversion::Converter;
pub use decide::{Decision, DecisionInput, decide};
pub use delete_gate::{Baseline, DeleteGate};
pub use fleet::rehearse_fleet;
pub use frozen::FindStray;
pub use policy::{Judgement, Policies, Policy};
pub use presentation::Trial;
pub use rehearsal::{Change, Effect, Tally, Verb, rehearse};
pub use reuse::{Memo, Reuse};
pub use review::Review;
pub use revision::{NotLoaded, Revision};
pub use settled::{Settled, hash_settings};
