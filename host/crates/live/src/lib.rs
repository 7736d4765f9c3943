//! Reads a cluster afresh, to call plugins on its objects as a running host would. It uses none of a host's caches
//! and, but for [`child_crds`], writes nothing. So the commands use it with their user's credentials, and the host for audits and for the
//! rehearsals of policies.
//!
//! - [`managed`] reads WasmControllers and WasmPolicies, and [`HostWatch`] tells whether a host is alive.
//! - [`LiveCluster`] loads revisions and policies, and [`LiveController`] one controller's parents and children.
//! - [`Fleet`] builds the input of every decision about a parent, for the running host too.
//! - [`Scan`] goes through the objects that policies match.
//! - [`child_crds`] tries and makes the upgrade of the CRDs that a plugin brings for its children.

mod background;
pub mod child_crds;
mod cluster;
mod controller;
mod fleet;
mod liveness;
pub mod managed;
pub mod parent_kind;
mod scan;
mod verdicts;

pub use background::ThreadPriority;
pub use cluster::{LiveCluster, namespaces_scope};
pub use controller::LiveController;
pub use fleet::Fleet;
pub use liveness::{HostWatch, Liveness};
pub use scan::Scan;
pub use verdicts::Extent;
