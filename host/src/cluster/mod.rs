//! Everything that talks to the API server.
//!
//! An [`Api`] makes requests as one user. A [`Cache`] follows one kind through it, and also shows
//! that user's own writes at once. [`Caches`] are all of those that one grant needs, as a `View`.

mod api;
mod apply_body;
mod cache;
mod caches;
mod connections;
mod error;
mod events;
mod follower;
mod lease;
mod list_reader;
mod resource;
mod store;
mod verbs;
mod watch;

pub use api::Api;
pub use cache::{Cache, Listener, Loading, Notice, Origin, Scope};
pub use caches::{Caches, Role};
pub use error::ApiError;
pub use events::Recorder;
pub use lease::{Election, Fence, lease_of};
pub use resource::Resource;
pub use verbs::Patch;

/// How long a refusal that [may pass](ApiError::is_permanent_if_it_lasts) must go on before it counts.
pub const PATIENCE: std::time::Duration = std::time::Duration::from_secs(30);
