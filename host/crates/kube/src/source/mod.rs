//! From a spec's `plugin` to verified bytes.
//!
//! Every module that is fetched is also kept in the disk cache under its digest, so that a revision
//! which status names can be had again while its source is down or has moved on.

mod cosign;
mod fetch;
mod oci;

pub use fetch::{Fetched, Sources};
pub use oci::Registries;
