//! Everything that talks to the API server.
//!
//! An [`Api`] makes requests as one user. A [`Cache`] follows one kind through it, and also shows
//! that user's own writes at once. [`Caches`] are all of those that one grant needs, as a `View`.

mod api;
mod cache;
mod caches;
mod error;
mod events;
mod follower;
mod lease;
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
