//! Turns the `plugin` field of a spec into the verified bytes of a module.
//!
//! A module that has loaded is also kept under its digest, in the disk cache and as a copy in the
//! cluster. A revision that is recorded in status can then be loaded again while its source is down,
//! gone or holds another module. [`SharedCode`] keeps its compiled code in the cluster too.
//!
//! Imports point one way: `fetch` chooses the source, `pull` takes a module or its files from a registry,
//! `cosign` checks their signatures, and `oci` is the registry client, which uses `credentials` and `transport`.
//! `chart_repository` is the client for classic Helm repositories. Both clients choose among `versions`.

mod chart_repository;
pub mod copies;
mod cosign;
mod credentials;
mod fetch;
mod oci;
mod origin;
mod parts;
mod pull;
mod shared_code;
mod transport;
mod trust;
mod versions;

pub use chart_repository::{ChartRepository, DownloadedChart};
pub use fetch::{Fetched, Sources, with_files};
pub use oci::Registries;
pub use origin::{Artifact, Origin, Pick, Picks};
pub use pull::Pulled;
pub use shared_code::SharedCode;
pub use trust::tls_config;
