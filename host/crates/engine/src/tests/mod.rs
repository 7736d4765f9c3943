//! Tests of the engine with closures in place of WebAssembly plugins.

mod decisions;
mod fake;
mod policies;
mod rehearsals;
mod reuse;
