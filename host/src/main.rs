//! Oarlock: a Kubernetes operator that runs reconcile logic as sandboxed WebAssembly plugins.
//!
//! Imports point one way: `cli → controller, webhook → engine → sandbox, plan → model → api`, and
//! `controller → source → cluster → model`. `disk`, `task` and `telemetry` serve any of them.

mod api;
mod cli;
mod cluster;
mod controller;
mod disk;
mod engine;
mod model;
mod plan;
mod sandbox;
mod source;
mod task;
mod telemetry;
mod webhook;

/// Most of the host's time goes into JSON trees, which are made of many small blocks.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    // Freed pages go back at once. Holding them would keep the peak of a large list resident.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
    cli::main()
}
