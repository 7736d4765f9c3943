//! Turns the `plugin` field of a spec into the verified bytes of a module.
//!
//! A module that has loaded is also kept in the disk cache under its digest. A revision that is
//! recorded in status can then be loaded again while its source is down or holds another module.
//!
//! Imports point one way: `fetch` chooses the source, `pull` takes a module from a registry,
//! `cosign` checks its signature, and `oci` is the registry client.

mod cosign;
mod fetch;
mod oci;
mod pull;

pub use fetch::Sources;
pub use oci::Registries;
pub use pull::Fetched;
