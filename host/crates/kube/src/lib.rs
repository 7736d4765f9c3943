//! Everything that talks to the API server.
//!
//! An [`Api`] makes requests as one user. A [`Cache`] follows one kind through it, and also shows
//! that user's own writes at once. [`Caches`] are all of those that one grant needs, as a `View`.
//!
//! [`source`] fetches a plugin's module from a file, a ConfigMap or a registry.

mod api;
mod apply_body;
mod cache;
mod caches;
mod connections;
mod error;
mod events;
mod lease;
mod list_reader;
mod reflector;
mod resource;
pub mod source;
mod store;
pub mod task;
mod verbs;
mod watch;

pub use api::{Api, Observer};
pub use cache::{Cache, CacheEvent, Listener, Loading, Origin, Scope};
pub use caches::{CacheRole, Caches};
pub use error::ApiError;
pub use events::Recorder;
pub use lease::{Election, Fence, LeaseState, lease_of};
pub use resource::Resource;
pub use verbs::Patch;

/// How long a refusal that [may pass](ApiError::is_permanent_if_it_lasts) must go on before it counts.
pub const PATIENCE: std::time::Duration = std::time::Duration::from_secs(30);
