//! Oarlock's types and planning logic. This crate does no I/O, and uses no wasmtime, no Kubernetes
//! client and no async runtime.
//!
//! - [`api`] has what users write: the two custom resources, and a plugin's description.
//! - [`model`] has the types that the other crates share: objects, grants, answers and views.
//! - [`children`] is the planner. It turns a plugin's answer and the observed objects into writes and a status.
//! - [`pacing`] says when a parent is reconciled again.
//! - [`rollout`] moves a controller or a policy from one revision to the next.
//! - [`controller`] works out a WasmController's next status, and what the host must do for it.
//! - [`migration`] brings what earlier releases have stored into today's format.
//! - [`timers`] has the long waits.
//! - [`guest`] has the trait through which a plugin is called, whatever runs it.

pub mod api;
pub mod children;
pub mod controller;
pub mod delegation;
pub mod guest;
pub mod migration;
pub mod model;
pub mod pacing;
pub mod rollout;
pub mod timers;
