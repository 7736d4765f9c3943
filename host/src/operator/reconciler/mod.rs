//! One controller's parents: the queue, the workers, and one reconcile.
//!
//! ```text
//! listeners ─► queue ─► workers ─► reconcile ─► execute ─► apply, claim ─► writer
//!                                     └─► view
//! ```
//!
//! All of them share one [`Reconciler`].

mod anchors;
mod apply;
pub mod claim;
mod config;
mod deletes;
mod execute;
mod listeners;
mod parent_states;
mod pending;
mod queue;
mod reconcile;
mod repairs;
mod settled;
mod shared;
mod subscriptions;
mod throttle;
mod view;
mod workers;
mod writer;

pub use config::ServingConfig;
pub use shared::Reconciler;
