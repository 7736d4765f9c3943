//! Creates, changes and deletes what a plugin needs in a cluster besides its WasmController or WasmPolicy, with the
//! user's credentials. `oarlock_manifests::install` works out those objects.

pub mod access;
pub mod apply;
pub mod child_crds;
pub mod crd;
pub mod endpoints;
pub mod grant;
pub mod kind_names;
pub mod placement;
pub mod prerequisites;
pub mod rights;
