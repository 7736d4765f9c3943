//! Loads plugins. A plugin that is in use is shared. Any other is read from the disk cache of
//! compiled code, or else compiled.

use std::{
    collections::HashMap,
    fs::File,
    hash::{Hash, Hasher},
    os::fd::AsRawFd,
    sync::{Arc, Weak},
};

use anyhow::Result;
use oarlock_core::model::Digest;
use oarlock_disk::DiskCache;
use parking_lot::Mutex;
use wasmtime::{Engine, component::Component};

use crate::{Plugin, compiler, limits::Ticker};

/// The plugin for one module digest. It is locked while the module loads, so that concurrent
/// callers share the result.
type Slot = Arc<tokio::sync::Mutex<Weak<Plugin>>>;

pub struct Runtime {
    engine: Engine,
    ticker: Ticker,
    cache: DiskCache,
    loaded: Mutex<HashMap<Digest, Slot>>,
    /// Held while compiling, so that there is one compiler at a time.
    compiler: tokio::sync::Mutex<()>,
}

impl Runtime {
    pub fn new(cache: DiskCache) -> Result<Self> {
        let engine = compiler::engine()?;
        let ticker = Ticker::start(&engine)?;
        Ok(Self {
            engine,
            ticker,
            cache,
            loaded: Mutex::default(),
            compiler: Default::default(),
        })
    }

    /// Loads a module. An error calls the module "it", as in "it is not WebAssembly", so the caller
    /// should say which module that is.
    pub async fn load(&self, module: &[u8]) -> Result<Arc<Plugin>> {
        let digest = Digest::of(module);
        let mut slot = self.slot(digest).lock_owned().await;
        if let Some(plugin) = slot.upgrade() {
            return Ok(plugin);
        }

        let entry = format!("{digest}-{:016x}.code", self.engine_hash());
        let mut file = self.cache.get_private_file(&entry).await;
        let component = match file.as_ref().and_then(|file| self.map(file)) {
            Some(component) => component,
            None => {
                let in_memory = self.compile(module, &entry).await?;
                file = self.cache.get_private_file(&entry).await;
                in_memory
            }
        };

        let link = |component: Component, known| {
            let ticker = self.ticker.clone();
            tokio::task::spawn_blocking(move || Plugin::new(&component, digest, ticker, known))
        };
        let mut plugin = link(component, None).await??;
        // Running `describe` has paged in code that is never needed again. Mapping the file afresh
        // leaves that code out of memory.
        if let Some(component) = file.and_then(|file| self.map(&file)) {
            plugin = link(component, Some(plugin.description)).await??;
        }

        let plugin = Arc::new(plugin);
        *slot = Arc::downgrade(&plugin);
        Ok(plugin)
    }

    /// Returns the slot for a digest, and drops the slots that nobody uses.
    fn slot(&self, digest: Digest) -> Slot {
        let mut loaded = self.loaded.lock();
        loaded.retain(|_, slot| {
            Arc::strong_count(slot) > 1
                || slot
                    .try_lock()
                    .is_ok_and(|plugin| plugin.strong_count() > 0)
        });
        loaded.entry(digest).or_default().clone()
    }

    /// Maps compiled code from its file, so that only the code that runs takes memory.
    #[allow(unsafe_code)]
    fn map(&self, file: &File) -> Option<Component> {
        // SAFETY: the file is this process's own copy of an entry whose checksum was verified. Only
        // the host's user can write the cache, and it holds the output of the host's own compiler.
        unsafe {
            Component::deserialize_file(&self.engine, format!("/dev/fd/{}", file.as_raw_fd()))
        }
        .ok()
    }

    /// Compiles a module, and stores the code in the disk cache as `entry`.
    #[allow(unsafe_code)]
    async fn compile(&self, module: &[u8], entry: &str) -> Result<Component> {
        let _turn = self.compiler.lock().await;
        let code = compiler::compile(module).await?;
        // SAFETY: the code is the output of the host's own compiler.
        let in_memory = unsafe { Component::deserialize(&self.engine, &code) }?;
        self.cache.put(entry, code).await;
        Ok(in_memory)
    }

    /// Identifies the wasmtime version and settings that compiled code must match.
    fn engine_hash(&self) -> u64 {
        let mut hasher = std::hash::DefaultHasher::new();
        self.engine
            .precompile_compatibility_hash()
            .hash(&mut hasher);
        hasher.finish()
    }
}
