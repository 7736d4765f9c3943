//! Keeps every WasmPolicy loaded, on the leader and on a standby alike. The leader also rehearses and audits them.
//!
//! The supervisor keeps a task for each WasmPolicy. Each task posts what it has in force on the board, and the board
//! publishes all of them as one [`PolicySet`], by which the reconcilers and the webhook judge.

mod audit;
mod board;
mod rehearsal;
mod reports;
mod serving;
mod set;
mod supervisor;
mod task;
pub mod trail;

pub use set::{InForce, PolicyReadiness, PolicySet};
pub use supervisor::supervise;
