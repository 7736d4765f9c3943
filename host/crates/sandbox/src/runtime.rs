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
use oarlock_manifests::{pack, pack::Files};
use parking_lot::Mutex;
use wasmtime::{Engine, component::Component};

use crate::{
    Plugin,
    code::Code,
    compiler,
    compiler::Tier,
    initial_memory,
    limits::{Ticker, TimedEngine},
    pool, preview1,
};

/// The loaded code and plugins for one code digest. It is locked during a load, so that concurrent
/// callers share the result.
type Slot = Arc<tokio::sync::Mutex<Loaded>>;

#[derive(Default)]
struct Loaded {
    code: Weak<Code>,
    /// The plugins that have this code, by the digest of their whole module.
    plugins: HashMap<Digest, Weak<Plugin>>,
}

/// The wasmtime engines and the compiled code that all plugins of a process share.
pub struct Runtime {
    /// Runs optimised code without a pool of memory.
    ordinary: TimedEngine,
    /// Each of the next three engines is started for the first plugin that needs it, and is `None` if that fails. The
    /// two pools reuse the memory of finished calls, and `baseline` runs code that is not optimised.
    go_pool: OnceLock<Option<TimedEngine>>,
    other_pool: OnceLock<Option<TimedEngine>>,
    baseline: OnceLock<Option<TimedEngine>>,
    cache: DiskCache,
    loaded: Mutex<HashMap<Digest, Slot>>,
    /// Held while compiling, so that there is one compiler at a time.
    compiler: tokio::sync::Mutex<()>,
}

impl Runtime {
    pub fn new(cache: DiskCache) -> Result<Self> {
        Ok(Self {
            ordinary: TimedEngine::start(&compiler::config_for_calls(Tier::Optimizing))?,
            baseline: OnceLock::new(),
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

        // The plugin wants each call to start from the memory that its `describe` has left.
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

    /// False if the container had too little memory to optimise the plugin's code.
    pub fn has_optimized(&self, plugin: &Plugin) -> bool {
        let baseline = self.baseline.get().and_then(Option::as_ref);
        baseline.is_none_or(|it| !Engine::same(&it.engine, plugin.code.pre.engine()))
    }

    /// The name of the disk cache's entry for this module's compiled code.
    pub fn cache_entry(&self, module: &[u8]) -> String {
        self.entry_for(Digest::of(pack::split(module).0))
    }

    fn entry_for(&self, code_digest: Digest) -> String {
        format!("{code_digest}-{:016x}.code", self.engine_hash())
    }

    /// Returns the code, and the file that holds it compiled, if the disk cache works.
    async fn load_code(&self, wasm: &[u8], digest: Digest) -> Result<(Arc<Code>, Option<File>)> {
        let entry = self.entry_for(digest);
        let mut file = self.cache.get_private_file(&entry).await;
        let mapped = file
            .as_ref()
            .and_then(|file| self.with_either_tier(|engine| map(engine, file)).ok());
        let (component, ticker) = match mapped {
            Some(mapped) => mapped,
            None => {
                let in_memory = self.compile(wasm, &entry).await?;
                file = self.cache.get_private_file(&entry).await;
                in_memory
            }
        };
        Ok((link(component, ticker).await?, file))
    }

    /// Opens compiled code with the engine for its [`Tier`]. The tier is not known beforehand, so this tries the
    /// ordinary engine first and then the baseline engine.
    fn with_either_tier(
        &self,
        open: impl Fn(&Engine) -> Result<Component>,
    ) -> Result<(Component, &Ticker)> {
        let error = match open(&self.ordinary.engine) {
            Ok(component) => return Ok((component, &self.ordinary.ticker)),
            Err(error) => error,
        };
        let start = || TimedEngine::start(&compiler::config_for_calls(Tier::Baseline)).ok();
        let baseline = self.baseline.get_or_init(start).as_ref().ok_or(error)?;
        Ok((open(&baseline.engine)?, &baseline.ticker))
    }

    /// Maps the file that `code` came from again. It uses a pool's engine if the component is within
    /// the pool's limits, and the ordinary engine otherwise.
    fn map_for_calls(&self, file: &File, code: &Code) -> Option<(Component, &Ticker)> {
        let pool = if code.is_from_go() {
            self.go_pool.get_or_init(pool::for_go)
        } else {
            self.other_pool.get_or_init(pool::for_others)
        };
        if let Some(pool) = pool
            && let Ok(component) = map(&pool.engine, file)
        {
            return Some((component, &pool.ticker));
        }
        self.with_either_tier(|engine| map(engine, file)).ok()
    }

    /// Returns the slot for a digest, and drops the slots that nobody uses.
    fn slot(&self, digest: Digest) -> Slot {
        let mut loaded = self.loaded.lock();
        // Keep a slot while another load holds it, or while its code is still in use.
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
    async fn compile(&self, module: &[u8], entry: &str) -> Result<(Component, &Ticker)> {
        let _turn = self.compiler.lock().await;
        let code = compiler::compile(module).await?;
        // SAFETY: the code is the output of the host's own compiler.
        let in_memory =
            self.with_either_tier(|engine| Ok(unsafe { Component::deserialize(engine, &code) }?))?;
        self.cache.put(entry, code).await;
        Ok(in_memory)
    }

    /// Identifies the architecture, wasmtime's version, the settings and the rewrites of Go that compiled code must match.
    /// It leaves out Cranelift's own settings and the processor's features. Code that needs a
    /// feature which this processor lacks fails to map, and is compiled again.
    pub fn engine_hash(&self) -> u64 {
        let mut hasher = std::hash::DefaultHasher::new();
        self.ordinary
            .engine
            .precompile_compatibility_hash()
            .hash(&mut hasher);
        (
            std::env::consts::ARCH,
            preview1::ADAPTER,
            preview1::jumps::VERSION,
        )
            .hash(&mut hasher);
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
fn map(engine: &Engine, file: &File) -> Result<Component> {
    // SAFETY: the file is this process's own copy of an entry whose checksum was verified. Only
    // the host's user can write the cache, and it holds the output of the host's own compiler.
    Ok(unsafe { Component::deserialize_file(engine, format!("/dev/fd/{}", file.as_raw_fd())) }?)
}
