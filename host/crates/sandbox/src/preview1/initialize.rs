//! Runs a module's `_initialize`, in the compiler's process, and reads the state that it leaves.
//!
//! The module sees a fixed time and fixed random bytes, so every host arrives at the same state.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use oarlock_core::model::text;
use wasmtime::{
    Caller, Config, Engine, Extern, Instance, Linker, Module, Store, StoreLimits,
    StoreLimitsBuilder, Strategy, Trap, Val, bail, format_err,
};

use super::{INITIALIZE, SYSTEM, WASI, snapshot, snapshot::ModuleSnapshot};

/// The time limit for `_initialize`.
const LONGEST: Duration = Duration::from_secs(60);
const MOST_MEMORY: usize = 256 << 20;
/// How much of the module's output is kept, to explain a crash.
const MOST_OUTPUT: usize = 1024;

struct InitializerState {
    limits: StoreLimits,
    /// The instance of the WASI adapter. It imports the module's memory, so it is `None` until the module is
    /// instantiated.
    adapter: Option<Instance>,
    memory: Option<wasmtime::Memory>,
    random: fastrand::Rng,
    output: Vec<u8>,
}

/// `module` must come from [`snapshot::exposing_globals`].
pub fn run(module: &[u8], adapter: &[u8]) -> Result<ModuleSnapshot> {
    // This code runs once, so it is compiled as quickly as can be.
    let mut config = Config::new();
    config
        .strategy(Strategy::Winch)
        .epoch_interruption(true)
        .wasm_backtrace_max_frames(None)
        .generate_address_map(false);
    let engine = Engine::new(&config)?;
    let module = Module::new(&engine, module)?;
    let adapter = Module::new(&engine, adapter)?;

    let limits = StoreLimitsBuilder::new()
        .memory_size(MOST_MEMORY)
        .trap_on_grow_failure(true);
    let state = InitializerState {
        limits: limits.build(),
        adapter: None,
        memory: None,
        random: fastrand::Rng::with_seed(0),
        output: Vec::new(),
    };
    let mut store = Store::new(&engine, state);
    store.limiter(|state| &mut state.limits);
    // The module traps when the epoch first advances, and the thread below advances it at the time limit.
    store.set_epoch_deadline(1);
    std::thread::spawn(move || {
        std::thread::sleep(LONGEST);
        engine.increment_epoch();
    });

    let instance = start(&mut store, &module, &adapter).map_err(|error| {
        let output = String::from_utf8_lossy(&store.data().output);
        let cause = match error.downcast_ref::<Trap>() {
            Some(Trap::Interrupt) => format!("it takes more than {} s", LONGEST.as_secs()),
            Some(_) if !output.is_empty() => text::printable(output.trim()),
            _ => error.root_cause().to_string(),
        };
        anyhow!("its initialisation failed: {cause}")
    })?;

    let mut globals = Vec::new();
    while let Some(global) = instance.get_global(&mut store, &snapshot::global_name(globals.len()))
    {
        globals.push(global.get(&mut store));
    }
    let memory = store.data().memory.context("it exports no memory")?;
    Ok(ModuleSnapshot {
        globals,
        memory: memory.data(&store).to_vec(),
    })
}

/// Instantiates the module and the adapter, and calls `_initialize`.
fn start(
    store: &mut Store<InitializerState>,
    module: &Module,
    adapter: &Module,
) -> wasmtime::Result<Instance> {
    let mut linker = Linker::new(module.engine());
    // Go imports a function once for each package that uses it.
    linker.allow_shadowing(true);
    // The adapter does not exist yet, so each import gets a function that looks it up when called. Only WASI's
    // functions are forwarded, and any other import fails.
    for import in module.imports() {
        let Some(ty) = import.ty().func().cloned() else {
            continue;
        };
        let is_wasi = import.module() == WASI;
        let name = import.name().to_owned();
        let forward =
            move |mut caller: Caller<'_, InitializerState>, params: &[Val], results: &mut [Val]| {
                let adapter = caller.data().adapter.filter(|_| is_wasi);
                match adapter.and_then(|adapter| adapter.get_func(&mut caller, &name)) {
                    Some(function) => function.call(caller, params, results),
                    None => bail!("it calls the host's {name}, which it may do only in a call"),
                }
            };
        linker.func_new(import.module(), import.name(), ty, forward)?;
    }
    let instance = linker.instantiate(&mut *store, module)?;

    let memory = instance
        .get_memory(&mut *store, "memory")
        .ok_or_else(|| format_err!("it exports no memory"))?;
    linker.define(&*store, "env", "memory", Extern::Memory(memory))?;
    linker.func_wrap(SYSTEM, "now", || 0_u64)?;
    for name in ["random", "seed"] {
        linker.func_wrap(SYSTEM, name, |mut caller: Caller<'_, InitializerState>| {
            caller.data_mut().random.u64(..)
        })?;
    }
    let print = move |mut caller: Caller<'_, InitializerState>, start: u32, length: u32| {
        let (memory, state) = memory.data_and_store_mut(&mut caller);
        let room = MOST_OUTPUT - state.output.len();
        let printed = memory.iter().skip(start as usize);
        state.output.extend(printed.take(room.min(length as usize)));
    };
    linker.func_wrap(SYSTEM, "print", print)?;
    let adapter = linker.instantiate(&mut *store, adapter)?;
    // Start the monotonic clock below its value in a call, so that it never runs backwards.
    if let Some(ticks) = adapter.get_global(&mut *store, "ticks") {
        ticks.set(&mut *store, Val::I64(1))?;
    }

    store.data_mut().adapter = Some(adapter);
    store.data_mut().memory = Some(memory);
    instance
        .get_typed_func::<(), ()>(&mut *store, INITIALIZE)?
        .call(store, ())?;
    Ok(instance)
}
