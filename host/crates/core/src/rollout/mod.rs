//! Rollouts: how a controller or a policy goes from its current revision to another, the *candidate*.
//!
//! Each file imports only from those below it.
//!
//! | file | job |
//! |---|---|
//! | [`of_controller`], [`of_policy`] | what is particular to the rollout of each |
//! | `machine` | the state machine that both go through |
//! | `gates` | the reasons to hold a candidate for a person |
//! | `steps` | the steps in which a controller's parents move to the candidate |
//! | [`delete_gate`] | checks the deletes of a parent that the rehearsal did not cover |
//! | [`attempt`] | keeps a parent on a candidate that has run a `once` child for it |
//! | [`assignment`] | says which revision serves which parent |
//! | [`versions`] | finds the revisions of the version that a parent names |
//! | [`history`] | keeps `status.history` |
//! | [`terms`] | says what a policy enforces while a change to it waits |
//! | [`approval`] | gives each hold the approval that releases it |
//! | [`facts`] | what a controller's rollout is decided from |

pub mod approval;
pub mod assignment;
pub mod attempt;
pub mod delete_gate;
pub mod facts;
mod gates;
pub mod history;
mod machine;
pub mod of_controller;
pub mod of_policy;
pub mod policy_history;
mod progress;
mod steps;
pub mod terms;
pub mod versions;

pub use facts::{ParentProgress, Rehearsed};
pub use progress::{StepProgress, progress};
pub(crate) use steps::steps_of;
