//! The running host.
//!
//! ```text
//! manager ─┬─► controller: a task for each WasmController ─► reconciler: its queue, workers and parents
//!          ├─► policy: the policies that reconcilers and the webhook judge by
//!          ├─► copies: the modules that are kept in the cluster
//!          ├─► fitness: whether this host has loaded all that the others have
//!          ├─► webhook: admission and conversion
//!          └─► telemetry
//! ```
//!
//! [`driver`] runs the task of each controller and each policy, and a [`job`] is work that such a task runs in the
//! background.
//!
//! Everything is level-triggered: a task that wakes reads its object again and acts on its current
//! state, whatever woke it.

pub mod address;
mod backoff;
mod compiled;
mod context;
pub mod controller;
mod copies;
mod driver;
mod fitness;
mod job;
pub mod manager;
pub mod policy;
pub mod reconciler;
mod report;
mod revisions;
mod team;
pub mod telemetry;
pub mod webhook;

use context::HostContext;
