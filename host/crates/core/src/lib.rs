//! Oarlock's types and planning logic. This crate does no I/O, and uses no wasmtime, no Kubernetes
//! client and no async runtime.
//!
//! - [`api`] has what users write: the two custom resources, and a plugin's description.
//! - [`model`] has the types that the other crates share: objects, grants, answers and views.
//! - [`plan`] turns a plugin's answer and the observed objects into writes and a status.
//! - [`guest`] has the trait through which a plugin is called, whatever runs it.

pub mod api;
pub mod guest;
pub mod model;
pub mod plan;
pub mod timers;
