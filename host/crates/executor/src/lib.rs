//! Carries out a [`Plan`](oarlock_core::children::Plan) for one parent, and writes the parent's status.
//!
//! The running host, the rehearsals and the offline cases all use the one [`Executor`], so they cannot disagree on what a
//! plan does. They differ only in their [`Backend`]: the API server, its dry run, or memory.
//!
//! | file | writes |
//! |---|---|
//! | `plan` | all of a plan, in order, by way of the next five |
//! | `ownership` | the patch that makes an existing object a child |
//! | `apply` | a child's content |
//! | `obstructions` | the patch that lets an apply remove the fields in its way |
//! | `records` | externals and patches, with their records |
//! | `deletes` | the deletes |
//! | `status` | the parent's status, or a decorator's conditions |
//!
//! Every write is conditional on the version of the object that the plan was made from. A write that fails ends
//! nothing else: it is recorded, and only the writes that depend on it are left out.

mod apply;
pub mod backend;
mod deletes;
mod executor;
mod obstructions;
mod ownership;
mod plan;
mod records;
mod status;
#[cfg(test)]
mod tests;

pub use backend::Backend;
pub use executor::{Executor, Failed, Notices};
pub use status::LastSent;
