//! The kinds that a controller uses: their CRDs, their versions and their discovery.

mod child_crds;
mod crd_changes;
mod discovery;
mod versions;
