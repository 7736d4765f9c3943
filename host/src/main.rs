//! Oarlock: a Kubernetes operator that runs reconcile logic as sandboxed WebAssembly plugins.
//!
//! [`cli`] has the commands, and [`operator`] is the host that `oarlock run` starts. Both make a
//! [`preview`] of a plugin, on a cluster that the [`reader`] reads, in the words of [`output`]. The rest of what they share is
//! in the crates under `crates/`; docs/architecture.md has the map.

#[macro_use]
mod output;

mod cli;
mod operator;
mod preview;
mod reader;

/// Most of the host's time goes into JSON trees, which are made of many small blocks.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    // Return freed pages to the OS at once. Otherwise the memory that a large list took at its
    // peak would stay resident.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
    cli::main()
}
