//! Runs plugins. This is the only module that names wasmtime or a WIT type.
//!
//! A [`Runtime`] lives as long as the process and loads [`Plugin`]s. A plugin lives as long as a
//! revision uses it. Each call gets a fresh instance, and all that it may do is in its [`Call`].

mod admission;
mod bindings;
mod call;
pub mod compiler;
mod context;
mod limits;
mod log;
mod memory_cap;
mod plugin;
mod reconciliation;
mod runtime;
mod wasi;

pub use admission::Subject;

pub use call::{Call, Ran};
pub use limits::Usage;
pub use plugin::{Plugin, World};
pub use runtime::Runtime;
