//! Rewrites a core module so that it starts in the state that its initialisation left.
//!
//! That state is its globals and its one memory. Go never changes its table.

use anyhow::{Result, bail};
use wasm_encoder::{
    ConstExpr, DataCountSection, DataSection, ExportKind, ExportSection, GlobalSection,
    MemorySection, MemoryType, Module, RawSection,
};
use wasmparser::{ExportSectionReader, Parser, Payload};
use wasmtime::Val;

use super::INITIALIZE;

pub const PAGE: usize = 64 << 10;

/// The globals and the memory of a core module after its initialisation.
pub struct ModuleSnapshot {
    pub globals: Vec<Val>,
    pub memory: Vec<u8>,
}

/// The name under which [`exposing_globals`] exports a global.
pub fn global_name(index: usize) -> String {
    format!("oarlock-global-{index}")
}

/// Returns the module with all of its globals exported, so that they can be read.
pub fn exposing_globals(module: &[u8]) -> Result<Vec<u8>> {
    let mut rewritten = Module::new();
    let mut globals = 0;
    for payload in Parser::new(0).parse_all(module) {
        match payload? {
            Payload::ExportSection(exports) => {
                let mut section = exports_where(exports, |_| true)?;
                for index in 0..globals {
                    section.export(&global_name(index as usize), ExportKind::Global, index);
                }
                rewritten.section(&section);
            }
            other => {
                if let Payload::GlobalSection(section) = &other {
                    globals = section.count();
                }
                copy(&other, module, &mut rewritten);
            }
        }
    }
    Ok(rewritten.finish())
}

/// Returns the module with the snapshot as its initial state, and with nothing left to initialise.
pub fn starting_from(module: &[u8], snapshot: &ModuleSnapshot) -> Result<Vec<u8>> {
    let mut rewritten = Module::new();
    for payload in Parser::new(0).parse_all(module) {
        match payload? {
            Payload::MemorySection(memories) => {
                let mut section = MemorySection::new();
                for memory in memories {
                    section.memory(MemoryType {
                        minimum: (snapshot.memory.len() / PAGE) as u64,
                        ..memory?.into()
                    });
                }
                rewritten.section(&section);
            }
            Payload::GlobalSection(globals) => {
                let mut section = GlobalSection::new();
                for (global, value) in globals.into_iter().zip(&snapshot.globals) {
                    section.global(global?.ty.try_into()?, &constant(value)?);
                }
                rewritten.section(&section);
            }
            Payload::ExportSection(exports) => {
                rewritten.section(&exports_where(exports, |name| name != INITIALIZE)?);
            }
            Payload::DataCountSection { .. } => {
                rewritten.section(&DataCountSection { count: 1 });
            }
            Payload::StartSection { .. } | Payload::DataSection(_) | Payload::CustomSection(_) => {}
            other => copy(&other, module, &mut rewritten),
        }
    }

    // With a single dense segment, wasmtime maps the memory copy-on-write and copies nothing for a call.
    let content = used_part(&snapshot.memory);
    let mut data = DataSection::new();
    data.active(0, &ConstExpr::i32_const(0), content.iter().copied());
    rewritten.section(&data);
    Ok(rewritten.finish())
}

/// The memory without the zeros at its end.
pub fn used_part(memory: &[u8]) -> &[u8] {
    let last = memory.iter().rposition(|byte| *byte != 0);
    &memory[..last.map_or(0, |last| last + 1)]
}

/// Copies a section of `module` unchanged. Does nothing if `payload` is not a section.
pub fn copy(payload: &Payload<'_>, module: &[u8], to: &mut Module) {
    if let Some((id, range)) = payload.as_section() {
        let data = &module[range.start as usize..range.end as usize];
        to.section(&RawSection { id, data });
    }
}

fn exports_where(
    exports: ExportSectionReader<'_>,
    is_kept: impl Fn(&str) -> bool,
) -> Result<ExportSection> {
    let mut section = ExportSection::new();
    for export in exports {
        let export = export?;
        if is_kept(export.name) {
            section.export(export.name, export.kind.into(), export.index);
        }
    }
    Ok(section)
}

fn constant(value: &Val) -> Result<ConstExpr> {
    Ok(match *value {
        Val::I32(number) => ConstExpr::i32_const(number),
        Val::I64(number) => ConstExpr::i64_const(number),
        Val::F32(bits) => ConstExpr::f32_const(f32::from_bits(bits).into()),
        Val::F64(bits) => ConstExpr::f64_const(f64::from_bits(bits).into()),
        _ => bail!("it has a global that is not a number"),
    })
}
