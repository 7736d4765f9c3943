//! Everything that talks to the API server.
//!
//! An [`Api`] makes requests as one user. A [`Cache`] lists and watches one kind through it, and
//! also shows that user's own writes at once. [`Caches`] holds all the caches that one grant needs,
//! and presents them to the engine as a `View`.

mod api;
mod apply_body;
mod cache;
mod caches;
pub mod clock;
mod cluster_info;
mod connections;
mod error;
mod events;
mod lease;
mod list_reader;
mod outage;
mod reflector;
mod resource;
pub mod retry_after;
mod served;
mod store;
mod strays;
pub mod task;
mod verbs;
mod watch;

pub use api::{Api, Observer};
pub use cache::{Cache, CacheEvent, Listener, Loading, Origin, Scope};
pub use caches::{CacheRole, Caches, block_on};
pub use error::ApiError;
pub use events::Recorder;
pub use lease::{Candidacy, Election, Fence, LeaseState, lease_of};
pub use resource::{Resource, encode};
pub use strays::Strays;
pub use verbs::Patch;
