//! Oarlock: a Kubernetes operator that runs reconcile logic as sandboxed WebAssembly plugins.
//!
//! [`cli`] has the commands, and [`operator`] is the host that `oarlock run` starts. All that they share is
//! in the crates under `crates/`; docs/architecture.md has the map.

mod cli;
mod operator;

/// Most of the host's time goes into JSON trees, which are made of many small blocks.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    // Freed pages go back at once. Holding them would keep the peak of a large list resident.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
    cli::main()
}
