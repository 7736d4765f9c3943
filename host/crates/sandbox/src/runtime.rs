//! Loads plugins. Code that is in use is shared, also between packs that carry different files. Any
//! other code is read from the disk cache, or else compiled.

use std::{
    collections::HashMap,
    fs::File,
    hash::{Hash, Hasher},
    os::fd::AsRawFd,
    sync::{Arc, OnceLock, Weak},
};

use anyhow::Result;
use oarlock_core::model::Digest;
use oarlock_disk::DiskCache;
use oarlock_manifests::pack::{self, Files};
use parking_lot::Mutex;
use wasmtime::{Engine, component::Component};

use crate::{Plugin, code::Code, compiler, initial_memory, limits::Ticker, pool::Pool, preview1};

/// The loaded code and plugins for one code digest. It is locked during a load, so that concurrent
/// callers share the result.
type Slot = Arc<tokio::sync::Mutex<Loaded>>;

#[derive(Default)]
struct Loaded {
    code: Weak<Code>,
    /// The plugins that have this code, by the digest of their whole module.
    plugins: HashMap<Digest, Weak<Plugin>>,
}

pub struct Runtime {
    engine: Engine,
    ticker: Ticker,
    /// Each pool is started for the first plugin that needs it, and is `None` if that fails.
    go_pool: OnceLock<Option<Pool>>,
    other_pool: OnceLock<Option<Pool>>,
    cache: DiskCache,
    loaded: Mutex<HashMap<Digest, Slot>>,
    /// Held while compiling, so that there is one compiler at a time.
    compiler: tokio::sync::Mutex<()>,
}

impl Runtime {
    pub fn new(cache: DiskCache) -> Result<Self> {
        let engine = Engine::new(&compiler::config_for_calls())?;
        let ticker = Ticker::start(&engine)?;
        Ok(Self {
            engine,
            ticker,
            go_pool: OnceLock::new(),
            other_pool: OnceLock::new(),
            cache,
            loaded: Mutex::default(),
            compiler: Default::default(),
        })
    }

    /// Loads a module. An error calls the module "it", as in "it is not WebAssembly", so the caller
    /// should say which module that is.
    pub async fn load(&self, module: &[u8]) -> Result<Arc<Plugin>> {
        let digest = Digest::of(module);
        let (wasm, files) = pack::split(module);
        let code_digest = if files.is_empty() {
            digest
        } else {
            Digest::of(wasm)
        };
        let mut slot = self.slot(code_digest).lock_owned().await;
        if let Some(plugin) = slot.plugins.get(&digest).and_then(Weak::upgrade) {
            return Ok(plugin);
        }

        let files = Files::parse(files)?;
        let (code, file) = match slot.code.upgrade() {
            Some(code) => (code, None),
            None => self.load_code(wasm, code_digest).await?,
        };
        let (mut plugin, memory) =
            tokio::task::spawn_blocking(move || Plugin::new(code, digest, files)).await??;
        // Running `describe` has paged in code that is never needed again. Mapping the file afresh
        // leaves that code out of memory.
        if let Some((component, ticker)) =
            file.and_then(|file| self.map_for_calls(&file, &plugin.code))
        {
            plugin.code = link(component, ticker).await?;
        }

        if let Some(memory) = memory {
            let engine = plugin.code.pre.engine().clone();
            let cache = self.cache.clone();
            let state = tokio::task::spawn_blocking(move || {
                initial_memory::holding(memory, &engine, &cache)
            });
            plugin.prepared = Some(plugin.code.starting_from(&state.await??)?);
        }

        let plugin = Arc::new(plugin);
        slot.code = Arc::downgrade(&plugin.code);
        slot.plugins.retain(|_, other| other.strong_count() > 0);
        slot.plugins.insert(digest, Arc::downgrade(&plugin));
        Ok(plugin)
    }

    /// Returns the code, and the file that holds it compiled, if the disk cache works.
    async fn load_code(&self, wasm: &[u8], digest: Digest) -> Result<(Arc<Code>, Option<File>)> {
        let entry = format!("{digest}-{:016x}.code", self.engine_hash());
        let mut file = self.cache.get_private_file(&entry).await;
        let component = match file.as_ref().and_then(|file| map(&self.engine, file)) {
            Some(component) => component,
            None => {
                let in_memory = self.compile(wasm, &entry).await?;
                file = self.cache.get_private_file(&entry).await;
                in_memory
            }
        };
        Ok((link(component, &self.ticker).await?, file))
    }

    /// Maps the file that `code` came from again. It uses a pool's engine if the component is within
    /// the pool's limits, and the ordinary engine otherwise.
    fn map_for_calls(&self, file: &File, code: &Code) -> Option<(Component, &Ticker)> {
        let pool = if code.is_from_go() {
            self.go_pool.get_or_init(Pool::for_go)
        } else {
            self.other_pool.get_or_init(Pool::for_others)
        };
        if let Some(pool) = pool
            && let Some(component) = map(&pool.engine, file)
        {
            return Some((component, &pool.ticker));
        }
        Some((map(&self.engine, file)?, &self.ticker))
    }

    /// Returns the slot for a digest, and drops the slots that nobody uses.
    fn slot(&self, digest: Digest) -> Slot {
        let mut loaded = self.loaded.lock();
        loaded.retain(|_, slot| {
            Arc::strong_count(slot) > 1
                || slot
                    .try_lock()
                    .is_ok_and(|loaded| loaded.code.strong_count() > 0)
        });
        loaded.entry(digest).or_default().clone()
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

    /// Identifies the wasmtime version, the settings and the adapter that compiled code must match.
    /// It leaves out Cranelift's own settings and the processor's features. Code that needs a
    /// feature which this processor lacks fails to map, and is compiled again.
    fn engine_hash(&self) -> u64 {
        let mut hasher = std::hash::DefaultHasher::new();
        self.engine
            .precompile_compatibility_hash()
            .hash(&mut hasher);
        preview1::ADAPTER.hash(&mut hasher);
        hasher.finish()
    }
}

async fn link(component: Component, ticker: &Ticker) -> Result<Arc<Code>> {
    let ticker = ticker.clone();
    let code = tokio::task::spawn_blocking(move || Code::new(&component, ticker)).await??;
    Ok(Arc::new(code))
}

/// Maps compiled code from its file, so that only the code that runs takes memory.
#[allow(unsafe_code)]
fn map(engine: &Engine, file: &File) -> Option<Component> {
    // SAFETY: the file is this process's own copy of an entry whose checksum was verified. Only
    // the host's user can write the cache, and it holds the output of the host's own compiler.
    unsafe { Component::deserialize_file(engine, format!("/dev/fd/{}", file.as_raw_fd())) }.ok()
}
