//! Compiles the modules that give a [`resumable`] component its initial memory. They hold no code, so
//! the host compiles them in its own process.

use anyhow::Result;
use oarlock_disk::DiskCache;
use wasmtime::{Engine, Module};

use crate::{compiler, compiler::Tier, preview1::resumable};

/// The module for an instance that starts afresh.
#[allow(unsafe_code)]
pub fn empty(engine: &Engine) -> Result<Module> {
    let compiled = compile(Vec::new())?;
    // SAFETY: this process has just compiled it.
    Ok(unsafe { Module::deserialize(engine, compiled) }?)
}

/// The module for an instance that resumes from `memory`. It is mapped from a file if the disk cache
/// works, so that only the pages that calls use take memory.
#[allow(unsafe_code)]
pub fn holding(memory: Vec<u8>, engine: &Engine, cache: &DiskCache) -> Result<Module> {
    let compiled = compile(memory)?;
    // SAFETY: this process has just compiled it, and no other can open the file.
    Ok(unsafe {
        match cache.private_file_of(&compiled) {
            Some(file) => Module::deserialize_open_file(engine, file)?,
            None => Module::deserialize(engine, &compiled)?,
        }
    })
}

fn compile(memory: Vec<u8>) -> Result<Vec<u8>> {
    let module = resumable::state_module(&memory);
    drop(memory);
    Ok(compiler::engine(Tier::Optimizing)?.precompile_module(&module)?)
}
