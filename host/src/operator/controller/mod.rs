//! One WasmController: load its revisions, observe, decide, act and report.
//!
//! The supervisor keeps a task for each. On the leader, each step of that task gathers facts, has
//! [`oarlock_core::plan::controller::decide`] turn them into the next status and a list of actions, takes
//! those, and writes the status.

mod leadership;
mod parent_kind;
mod rehearsal;
mod retired;
mod supervisor;
pub mod sweep;
mod task;

pub use supervisor::supervise;
