//! Turns the `plugin` field of a spec into the verified bytes of a module.
//!
//! A module that has loaded is also kept under its digest, in the disk cache and as a copy in the
//! cluster. A revision that is recorded in status can then be loaded again while its source is down,
//! gone or holds another module. [`SharedCode`] keeps its compiled code in the cluster too.
//!
//! Imports point one way: `fetch` chooses the source, `pull` takes a module from a registry,
//! `cosign` checks its signature, and `oci` is the registry client, which uses `credentials` and `transport`.

pub mod copies;
mod cosign;
mod credentials;
mod fetch;
mod oci;
mod parts;
mod pull;
mod shared_code;
mod transport;
mod trust;

pub use fetch::Sources;
pub use oci::Registries;
pub use pull::Fetched;
pub use shared_code::SharedCode;
