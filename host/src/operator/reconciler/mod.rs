//! One controller's parents: the queue, the workers, and one reconcile.
//!
//! ```text
//! listeners ─► queue ─► workers ─► reconcile ─► view, decide, execute
//! ```
//!
//! All of them share one [`Reconciler`].

mod config;
mod listeners;
mod parent_states;
mod pending;
mod queue;
mod reconcile;
mod settled;
mod shared;
mod subscriptions;
mod turns;
mod view;
mod workers;

pub use config::ServingConfig;
pub use shared::Reconciler;
