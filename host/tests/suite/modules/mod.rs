//! Where a plugin's module comes from, and how it is stored and compiled.

mod cache;
mod compiled_code;
mod compiler;
mod packs;
mod published_files;
mod registries;
pub mod registry;
mod registry_faults;
mod repositories;
mod server;
