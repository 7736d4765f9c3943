//! One WasmController: load its revisions, observe, decide, act and report.
//!
//! The supervisor keeps a task for each WasmController. On the leader, each sync of that task
//! gathers facts and passes them to [`oarlock_core::controller::decide`], which returns the
//! next status and a list of actions. The task then takes those actions and writes the status.

mod child_crds;
pub mod crd;
mod input;
mod leadership;
mod logins;
mod parent_fit;
mod rehearsal;
mod retired;
mod status;
mod supervisor;
pub mod sweep;
mod task;

pub use supervisor::supervise;
