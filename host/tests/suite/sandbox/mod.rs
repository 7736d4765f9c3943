//! What a plugin cannot do to the host or to the cluster.

mod containment;
mod grant;
mod leaks;
mod memory;
