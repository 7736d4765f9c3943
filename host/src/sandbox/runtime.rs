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

pub struct Runtime {
    engine: Engine,
    ticker: Ticker,
    cache: DiskCache,
    loaded: Mutex<HashMap<Digest, Weak<Plugin>>>,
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
        if let Some(plugin) = self.loaded.lock().get(&digest).and_then(Weak::upgrade) {
            return Ok(plugin);
        }
        let entry = format!("{digest}-{:016x}.code", self.engine_hash());
        let component = match self.cached(&entry).await {
            Some(component) => component,
            None => self.compile(module, &entry).await?,
        };
        let ticker = self.ticker.clone();
        let plugin =
            Arc::new(tokio::task::spawn_blocking(move || Plugin::new(&component, digest, ticker)).await??);
        let mut loaded = self.loaded.lock();
        loaded.retain(|_, plugin| plugin.strong_count() > 0);
        loaded.insert(digest, Arc::downgrade(&plugin));
        Ok(plugin)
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
        // Another controller may have compiled the same module in the meantime.
        if let Some(component) = self.cached(entry).await {
            return Ok(component);
        }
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
