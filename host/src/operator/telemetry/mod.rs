//! What the host tells its operators: metrics, logs, traces and whether it is ready.

mod endpoints;
pub mod logs;
mod metrics;
mod readiness;

pub use endpoints::serve;
pub use metrics::{Series, set_leader};
pub use readiness::{Readiness, ReadinessGate};
