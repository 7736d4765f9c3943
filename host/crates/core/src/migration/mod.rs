//! Brings what earlier releases have stored into today's format. No other code reads an earlier format.
//!
//! | stored | its format is known from | migrated |
//! |---|---|---|
//! | the status of a WasmController or WasmPolicy | `status.format` | by [`resources`], whenever one is read; the next write of the status stores the result |
//! | the marks on a child | the marks that it has | by [`children`], just before the child's next change |
//! | the `expected.yaml` of a test case | its first line | by [`cases`], whenever it is read; `--update` stores the result |
//!
//! Formats 1 and 2 stored no format number. Each migration leaves data that is already in today's format unchanged,
//! so it is safe to run on anything that has no number.

pub mod cases;
pub mod children;
pub mod resources;

/// The format that this release writes.
pub const FORMAT: i64 = 3;
