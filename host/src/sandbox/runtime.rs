//! Loads plugins: from memory if in use, from the compile cache, or through the compiler.

use std::{
    collections::HashMap,
    hash::{Hash, Hasher},
    sync::{Arc, Weak},
};

use anyhow::Result;
use parking_lot::Mutex;
use wasmtime::{Engine, component::Component};

use super::{Plugin, compiler, limits::Ticker};
use crate::{disk::DiskCache, model::Digest};

/// Locked while its module loads, so that all who ask for it meanwhile share the result.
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
        Ok(Self { engine, ticker, cache, loaded: Mutex::default(), compiler: Default::default() })
    }

    /// The error completes a sentence about the module, such as "it is not WebAssembly".
    pub async fn load(&self, module: &[u8]) -> Result<Arc<Plugin>> {
        let digest = Digest::of(module);
        let mut slot = self.slot(digest).lock_owned().await;
        if let Some(plugin) = slot.upgrade() {
            return Ok(plugin);
        }
        let entry = format!("{digest}-{:016x}.code", self.engine_hash());
        let component = match self.cached(&entry).await {
            Some(component) => component,
            None => self.compile(module, &entry).await?,
        };
        let link = |component: Component, known| {
            let ticker = self.ticker.clone();
            tokio::task::spawn_blocking(move || Plugin::new(&component, digest, ticker, known))
        };
        let mut plugin = link(component, None).await??;
        // `describe` runs once, and a new mapping leaves its code out of memory.
        if let Some(component) = self.cached(&entry).await {
            plugin = link(component, Some(plugin.description)).await??;
        }
        let plugin = Arc::new(plugin);
        *slot = Arc::downgrade(&plugin);
        Ok(plugin)
    }

    fn slot(&self, digest: Digest) -> Slot {
        let mut loaded = self.loaded.lock();
        loaded.retain(|_, slot| {
            Arc::strong_count(slot) > 1 || slot.try_lock().is_ok_and(|plugin| plugin.strong_count() > 0)
        });
        loaded.entry(digest).or_default().clone()
    }

    /// Mapped from its file, so that only the code that runs takes memory.
    #[allow(unsafe_code)]
    async fn cached(&self, entry: &str) -> Option<Component> {
        let path = self.cache.locate(entry).await?;
        // SAFETY: only the host's user can write the cache, and it holds the output of the host's own
        // compiler under a checksum that has just been verified.
        unsafe { Component::deserialize_file(&self.engine, path) }.ok()
    }

    #[allow(unsafe_code)]
    async fn compile(&self, module: &[u8], entry: &str) -> Result<Component> {
        let _turn = self.compiler.lock().await;
        let code = compiler::compile(module).await?;
        // SAFETY: the code is the output of the host's own compiler.
        let in_memory = unsafe { Component::deserialize(&self.engine, &code) }?;
        self.cache.put(entry, code).await;
        Ok(self.cached(entry).await.unwrap_or(in_memory))
    }

    fn engine_hash(&self) -> u64 {
        let mut hasher = std::hash::DefaultHasher::new();
        self.engine.precompile_compatibility_hash().hash(&mut hasher);
        hasher.finish()
    }
}
