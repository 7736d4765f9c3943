//! Runs plugins. This is the only crate that names wasmtime or a WIT type.
//!
//! A [`Runtime`] lives as long as the process and loads [`Plugin`]s. A plugin lives as long as a
//! revision uses it. Each call gets a fresh instance, and all that it may do is in its
//! [`Call`](oarlock_core::guest::Call).

mod admission;
mod bindings;
mod call;
mod code;
pub mod compiler;
mod context;
mod http;
mod initial_memory;
mod limits;
mod log;
mod memory_cap;
mod plugin;
mod pool;
mod preview1;
mod reconciliation;
mod runtime;
mod wasi;

pub use call::resetting_afterwards;
pub use memory_cap::container_limit;
pub use plugin::Plugin;
pub use runtime::Runtime;
