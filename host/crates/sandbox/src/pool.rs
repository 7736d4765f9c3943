//! An engine that reuses the memory of finished calls.
//!
//! In a new mapping, each page that a call touches costs a page fault, and a call in Go touches
//! hundreds. This engine keeps the mapping. It asks the kernel which pages a call has written to,
//! and copies the snapshot back over those, so the next call still starts clean.

use wasmtime::{Enabled, PoolingAllocationConfig};

use crate::{compiler, compiler::Tier, limits::TimedEngine};

/// The number of slots in a pool, one for each running call. It is more than a host has threads
/// for. A slot takes only address space until it is used.
const CALLS: u32 = 1000;
/// The limits for one component. A component from Go has one memory, two tables and five instances.
/// One that exceeds a limit runs outside the pool.
const TABLES: u32 = 2;
const INSTANCES: u32 = 8;

pub fn for_go() -> Option<TimedEngine> {
    start(4 << 20, 8)
}

/// The pool for plugins that are not written in Go. It is smaller than Go's, since a call in Rust touches few pages.
/// It keeps two idle slots for each of up to four cores, which is enough for a plugin and a policy that take turns.
pub fn for_others() -> Option<TimedEngine> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    start(256 << 10, 2 * cores.min(4) as u32)
}

/// Between calls, a slot keeps up to `kept_bytes` of written pages, and gives any others back to
/// the kernel. Once `kept_slots` slots are idle, a call takes one of those and maps no new one.
///
/// Returns `None` before Linux 6.7, which cannot tell the written pages, and where the address
/// space is too small.
fn start(kept_bytes: usize, kept_slots: u32) -> Option<TimedEngine> {
    let mut pool = PoolingAllocationConfig::new();
    pool.pagemap_scan(Enabled::Yes)
        .linear_memory_keep_resident(kept_bytes)
        .table_keep_resident(kept_bytes)
        .max_unused_warm_slots(kept_slots)
        .total_component_instances(CALLS)
        .total_memories(CALLS)
        .max_memories_per_component(1)
        .total_tables(CALLS * TABLES)
        .max_tables_per_component(TABLES)
        .total_core_instances(CALLS * INSTANCES)
        .max_core_instances_per_component(INSTANCES)
        // A Go module's table and instance are large: both have an entry for each function.
        .table_elements(1 << 18)
        .max_core_instance_size(16 << 20)
        .max_component_instance_size(32 << 20);
    TimedEngine::start(compiler::config_for_calls(Tier::Optimizing).allocation_strategy(pool)).ok()
}
