//! What Oarlock knows, without any I/O: no wasmtime, no Kubernetes client and no async runtime.
//!
//! - [`api`] is what users write: the two resources, and a plugin's description.
//! - [`model`] is the vocabulary that every other crate shares: objects, grants, answers and views.
//! - [`plan`] turns an answer and what is observed into writes and a status.
//! - [`guest`] is how a plugin is called, whatever runs it.

pub mod api;
pub mod guest;
pub mod model;
pub mod plan;
