//! Tests of the engine with closures in place of WebAssembly plugins.

mod cluster;
mod decisions;

mod policies;
mod reuse;
