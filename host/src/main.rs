//! Oarlock: a Kubernetes operator that runs reconcile logic as sandboxed WebAssembly plugins.
//!
//! Imports point one way: `cli → controller, webhook → engine → sandbox, plan → model → api`, and
//! `controller → source → cluster → model`. `disk` and `telemetry` serve any of them.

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
mod telemetry;
mod webhook;

fn main() -> std::process::ExitCode {
    cli::main()
}
