//! Rewrites a component from Go so that a call can start from the memory that an earlier one left.
//!
//! The component gets its memory from a core module that it imports as [`STATE`]. If that memory
//! is empty, it starts from the snapshot of its initialisation, like any other Go plugin. Its export
//! [`SAVE`] returns its memory. Given a [`state_module`] of those bytes, it resumes from the saved
//! state. The code is the same in both cases, so all packs of one plugin share one compilation.

use anyhow::{Context, Result, bail};
use wasm_encoder::{
    BlockType, CodeSection, Component, ComponentAliasSection, ComponentImportSection,
    ComponentSectionId, ComponentTypeRef, ConstExpr, CoreTypeSection, DataCountSection,
    DataSection, EntityType, ExportKind, ExportSection, Function, ImportSection, InstanceSection,
    MemArg, MemArgTarget, MemorySection, MemoryType, Module, ModuleArg, ModuleType, RawSection,
    StartSection,
    reencode::{Reencode, ReencodeComponent, RoundtripReencoder},
};
use wasmparser::{BinaryReader, Instance, Parser, Payload, SectionLimited, TypeRef};
use wasmtime::Val;

use super::{
    snapshot,
    snapshot::{ModuleSnapshot, PAGE},
};

pub const STATE: &str = "oarlock-state";
/// The SDK's package `preparer` exports a function of this name, with a body that is replaced here.
pub const SAVE: &str = "oarlock-save";

/// Go leaves the first 4 KiB of its memory unused. The result of [`SAVE`] goes here.
const RESULT_ADDRESS: i32 = 16;
/// The globals are saved from here on, eight bytes apart.
const GLOBALS_ADDRESS: u64 = 32;

/// The indexes of the two functions that get new bodies.
#[derive(Clone, Copy)]
pub struct Functions {
    /// `_initialize` has run already, so its index is reused for [`restore`].
    pub initialize: u32,
    pub save: u32,
}

/// The module to import as [`STATE`], for a memory with this content.
pub fn state_module(memory: &[u8]) -> Vec<u8> {
    let mut module = Module::new();
    module.section(MemorySection::new().memory(memory_of(memory.len().div_ceil(PAGE))));
    module.section(ExportSection::new().export("memory", ExportKind::Memory, 0));
    let content = snapshot::used_part(memory).iter().copied();
    module.section(DataSection::new().active(0, &ConstExpr::i32_const(0), content));
    module.finish()
}

fn memory_of(pages: usize) -> MemoryType {
    MemoryType {
        minimum: pages as u64,
        maximum: None,
        memory64: false,
        shared: false,
        page_size_log2: None,
    }
}

/// `component` must be as wit-component makes it: with Go's module as the first of its core modules,
/// and with no core types.
pub fn rewrite(
    component: &[u8],
    functions: Functions,
    snapshot: &ModuleSnapshot,
) -> Result<Vec<u8>> {
    let mut rewritten = Component::new();
    // Put three sections in front: the type of the state module, its import, and an instance of it.
    let mut state_type = ModuleType::new();
    state_type.export("memory", EntityType::Memory(memory_of(0)));
    let mut types = CoreTypeSection::new();
    types.ty().module(&state_type);
    rewritten.section(&types);
    rewritten.section(ComponentImportSection::new().import(STATE, ComponentTypeRef::Module(0)));
    rewritten.section(InstanceSection::new().instantiate(0, [] as [(&str, ModuleArg); 0]));

    // Copy the original sections, changing Go's module and renumbering the references to core modules and instances.
    let mut reader = BinaryReader::new(&component[Component::HEADER.len()..], 0);
    let mut has_seen_module = false;
    while !reader.eof() {
        let id = reader.read_u8()?;
        let length = reader.read_var_u32()?;
        let data = reader.read_bytes(length as usize)?;
        if id == ComponentSectionId::CoreModule as u8 && !has_seen_module {
            has_seen_module = true;
            let data = &importing_memory(data, functions, snapshot)?;
            rewritten.section(&RawSection { id, data });
        } else if id == ComponentSectionId::CoreInstance as u8 {
            let mut section = InstanceSection::new();
            Renumberer.parse_instance_section(&mut section, entries_of(data)?)?;
            rewritten.section(&section);
        } else if id == ComponentSectionId::Alias as u8 {
            let mut section = ComponentAliasSection::new();
            Renumberer.parse_component_alias_section(&mut section, entries_of(data)?)?;
            rewritten.section(&section);
        } else {
            rewritten.section(&RawSection { id, data });
        }
    }
    Ok(rewritten.finish())
}

fn entries_of<T>(section: &[u8]) -> wasmparser::Result<SectionLimited<'_, T>> {
    SectionLimited::new(BinaryReader::new(section, 0))
}

/// Adds one to the index of each core module and instance, since the state module and its instance
/// now have index 0. It also passes the state's instance to Go's module.
struct Renumberer;

impl Reencode for Renumberer {
    type Error = std::convert::Infallible;
}

impl ReencodeComponent for Renumberer {
    fn module_index(&mut self, index: u32) -> u32 {
        index + 1
    }

    fn instance_index(&mut self, index: u32) -> u32 {
        index + 1
    }

    fn parse_instance(
        &mut self,
        section: &mut InstanceSection,
        instance: Instance<'_>,
    ) -> Result<(), wasm_encoder::reencode::Error> {
        let Instance::Instantiate {
            module_index: 0,
            args,
        } = &instance
        else {
            return wasm_encoder::reencode::component_utils::parse_instance(
                self, section, instance,
            );
        };
        let mut all = vec![(STATE, ModuleArg::Instance(0))];
        for argument in args {
            let index = self.instance_index(argument.index);
            all.push((argument.name, ModuleArg::Instance(index)));
        }
        section.instantiate(self.module_index(0), all);
        Ok(())
    }
}

/// Returns Go's module with the state's memory in place of its own.
fn importing_memory(
    module: &[u8],
    functions: Functions,
    snapshot: &ModuleSnapshot,
) -> Result<Vec<u8>> {
    let mut rewritten = Module::new();
    let mut code = CodeSection::new();
    let mut imported_functions = 0;
    let mut mutable_globals = Vec::new();
    for payload in Parser::new(0).parse_all(module) {
        match payload? {
            Payload::ImportSection(imports) => {
                for import in imports.clone().into_imports() {
                    imported_functions += u32::from(matches!(import?.ty, TypeRef::Func(_)));
                }
                let mut section = ImportSection::new();
                RoundtripReencoder.parse_import_section(&mut section, imports)?;
                rewritten.section(section.import(STATE, "memory", memory_of(0)));
            }
            Payload::CodeSectionEntry(body) => {
                match imported_functions + code.len() {
                    index if index == functions.initialize => {
                        code.function(&restore(snapshot, &mutable_globals)?)
                    }
                    index if index == functions.save => code.function(&save(&mutable_globals)?),
                    _ => code.raw(body.as_bytes()),
                };
            }
            // These are not copied. The memory is imported, and the data count, code and data are written after the
            // loop.
            Payload::MemorySection(_)
            | Payload::DataCountSection { .. }
            | Payload::CodeSectionStart { .. }
            | Payload::DataSection(_)
            | Payload::CustomSection(_) => {}
            other => {
                snapshot::copy(&other, module, &mut rewritten);
                match other {
                    Payload::GlobalSection(globals) => {
                        for (index, global) in (0..).zip(globals) {
                            let value = snapshot.globals.get(index as usize);
                            if global?.ty.mutable {
                                mutable_globals.push((index, *value.context("a global is new")?));
                            }
                        }
                    }
                    Payload::ExportSection(_) => {
                        // The start section must follow the exports. It runs `restore`, which has `_initialize`'s
                        // index.
                        let function_index = functions.initialize;
                        rewritten.section(&StartSection { function_index });
                    }
                    _ => {}
                }
            }
        }
    }

    rewritten.section(&DataCountSection { count: 1 });
    rewritten.section(&code);
    let content = snapshot::used_part(&snapshot.memory).iter().copied();
    rewritten.section(DataSection::new().passive(content));
    Ok(rewritten.finish())
}

/// The operand of a load or store that adds `offset` to the address on the stack.
fn at(offset: u64) -> MemArg {
    MemArg {
        offset,
        align: 0,
        target: MemArgTarget::Memory(0),
        ordering: None,
    }
}

/// The address at which a global is saved.
fn place_of(global: u32) -> MemArg {
    at(GLOBALS_ADDRESS + u64::from(global) * 8)
}

/// Builds the start function. If the memory is empty, that function fills it with the snapshot.
/// Otherwise it loads the globals that [`save`] has stored in the memory.
fn restore(snapshot: &ModuleSnapshot, globals: &[(u32, Val)]) -> Result<Function> {
    let mut function = Function::new([]);
    let mut code = function.instructions();
    code.memory_size(0).i32_eqz().if_(BlockType::Empty);
    code.i32_const((snapshot.memory.len() / PAGE) as i32);
    code.memory_grow(0).drop();
    let length = snapshot::used_part(&snapshot.memory).len() as i32;
    code.i32_const(0).i32_const(0).i32_const(length);
    code.memory_init(0, 0);

    code.else_();
    for (index, value) in globals {
        code.i32_const(0);
        match value {
            Val::I32(_) => code.i32_load(place_of(*index)),
            Val::I64(_) => code.i64_load(place_of(*index)),
            _ => bail!("it has a global that is not an integer"),
        };
        code.global_set(*index);
    }
    code.end().end();
    Ok(function)
}

/// Builds the body of [`SAVE`], which stores the globals in the memory and returns the whole memory
/// as a `list<u8>`.
fn save(globals: &[(u32, Val)]) -> Result<Function> {
    let mut function = Function::new([]);
    let mut code = function.instructions();
    for (index, value) in globals {
        code.i32_const(0).global_get(*index);
        match value {
            Val::I32(_) => code.i32_store(place_of(*index)),
            Val::I64(_) => code.i64_store(place_of(*index)),
            _ => bail!("it has a global that is not an integer"),
        };
    }

    // The canonical ABI returns a list as a pointer to its address, here 0, and its length.
    code.i32_const(RESULT_ADDRESS).i32_const(0).i32_store(at(0));
    code.i32_const(RESULT_ADDRESS);
    code.memory_size(0).i32_const(PAGE as i32).i32_mul();
    code.i32_store(at(4));
    code.i32_const(RESULT_ADDRESS).end();
    Ok(function)
}
