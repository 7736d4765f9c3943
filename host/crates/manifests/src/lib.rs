//! Reads, writes and builds Kubernetes manifests. Nothing here talks to a cluster.
//!
//! - [`files`] reads YAML and JSON as kubectl does, applies a CRD's schema, and writes YAML.
//! - [`install`] works out what `oarlock load` applies: the resource, its service account and
//!   its RBAC.
//! - [`crd`] merges a plugin's CRD with the live one.
//! - [`module`] reads, zips and unzips a plugin's module.

pub mod crd;
pub mod files;
pub mod install;
pub mod module;
