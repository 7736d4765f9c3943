//! Reads, writes and builds Kubernetes manifests. Nothing here talks to a cluster.
//!
//! - [`files`] reads YAML and JSON as kubectl does, and writes YAML.
//! - [`install`] works out what `oarlock load` applies: the resource, its service account and
//!   its RBAC.
//! - [`crd`] applies a CRD's schema to an object, and merges a plugin's CRD with the live one.
//! - [`module`] reads, zips and unzips a plugin's module.
//! - [`pack`] puts files into a module, and finds them there.
//! - [`description`] reads what a plugin says about itself.

pub mod crd;
pub mod description;
pub mod files;
pub mod install;
pub mod module;
pub mod pack;
