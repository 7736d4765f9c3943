//! Counts what one call uses: memory, output and CPU time.

use std::{sync::Arc, thread, time::Duration};

use oarlock_core::{
    api::Limits,
    guest::Usage,
    model::{Problem, reason},
};
use parking_lot::{Condvar, Mutex};
use rustix::time::{ClockId, clock_gettime};
use wasmtime::{Config, Engine, ResourceLimiter};

/// The bytes that each item of output counts for besides its text, so that a flood of empty items
/// is bounded too.
const ITEM_OVERHEAD: usize = 64;

/// The size limit for one JSON document. The API server takes no larger request, and parsed JSON
/// can take many times the memory of its text.
const LARGEST_DOCUMENT: usize = 3 << 20;

/// Measures one call, and fails it when it exceeds one of its limits.
pub struct Meter {
    pub limits: Limits,
    memory: usize,
    output: usize,
    started: Duration,
}

impl Meter {
    /// Call this on the thread that runs the plugin, since it measures that thread's CPU time.
    pub fn start(limits: Limits) -> Self {
        Self {
            limits,
            memory: 0,
            output: 0,
            started: thread_time(),
        }
    }

    pub fn usage(&self) -> Usage {
        Usage {
            time: thread_time().saturating_sub(self.started),
            memory: self.memory,
        }
    }

    pub fn check_time(&self) -> Result<(), Problem> {
        if self.usage().time <= self.limits.timeout.0 {
            return Ok(());
        }
        let message = format!(
            "the plugin used more than {} of CPU time (limits.timeout)",
            self.limits.timeout
        );
        Err(Problem::stalled(reason::PLUGIN_TIMEOUT, message).retried())
    }

    /// Counts one item of output, such as a label or an event, with `text` bytes of text.
    pub fn count_item(&mut self, text: usize) -> Result<(), Problem> {
        self.count_output(ITEM_OVERHEAD + text)
    }

    /// Counts a JSON document: a manifest, a status or a policy's replacement.
    pub fn count_document(&mut self, text: usize) -> Result<(), Problem> {
        self.count_item(text)?;
        if text > LARGEST_DOCUMENT {
            return Err(Problem::invalid_output(
                "a manifest or a status is larger than 3 MiB, the limit for one object",
            ));
        }
        Ok(())
    }

    pub fn count_output(&mut self, bytes: usize) -> Result<(), Problem> {
        self.output = self.output.saturating_add(bytes);
        if self.output <= self.limits.output.get() {
            Ok(())
        } else {
            Err(self.too_much_output())
        }
    }

    pub fn too_much_output(&self) -> Problem {
        Problem::invalid_output(format!(
            "the plugin's output is larger than {} (limits.output)",
            self.limits.output
        ))
    }

    /// Fails if `bytes` alone exceed the plugin's memory limit. Memory in use is not added.
    pub fn check_room(&self, bytes: usize) -> Result<(), Problem> {
        if bytes <= self.limits.memory.get() {
            return Ok(());
        }
        let message = format!(
            "the plugin needs more than {} of memory (limits.memory)",
            self.limits.memory
        );
        Err(Problem::stalled(reason::PLUGIN_OUT_OF_MEMORY, message))
    }

    fn grow(&mut self, bytes: usize) -> wasmtime::Result<bool> {
        self.memory = self.memory.saturating_add(bytes);
        self.check_room(self.memory)?;
        Ok(true)
    }
}

impl ResourceLimiter for Meter {
    fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.grow(desired.saturating_sub(current))
    }

    fn table_growing(
        &mut self,
        current: usize,
        desired: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.grow(
            desired
                .saturating_sub(current)
                .saturating_mul(size_of::<usize>()),
        )
    }

    // componentize-py makes a few dozen instances, which is the most of any toolchain.
    fn instances(&self) -> usize {
        256
    }

    fn tables(&self) -> usize {
        64
    }

    // Each memory reserves 4 GiB of address space.
    fn memories(&self) -> usize {
        16
    }
}

fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime)
        .try_into()
        .unwrap_or_default()
}

/// An engine, and the ticker that limits the time of its calls.
pub struct TimedEngine {
    pub engine: Engine,
    pub ticker: Ticker,
}

impl TimedEngine {
    pub fn start(config: &Config) -> anyhow::Result<Self> {
        let engine = Engine::new(config)?;
        let ticker = Ticker::start(&engine)?;
        Ok(Self { engine, ticker })
    }
}

/// A thread that advances wasmtime's epoch every 10 ms, which makes each running plugin check its
/// CPU time. The thread sleeps while no plugin runs.
#[derive(Clone)]
pub struct Ticker(Arc<RunningCalls>);

#[derive(Default)]
struct RunningCalls {
    count: Mutex<usize>,
    started: Condvar,
}

/// Keeps the ticker awake until it is dropped.
pub struct Ticking<'a>(&'a RunningCalls);

impl Ticker {
    fn start(engine: &Engine) -> std::io::Result<Self> {
        let ticker = Self(Arc::default());
        let engine = engine.weak();
        let calls = ticker.0.clone();
        thread::Builder::new().name("epoch".into()).spawn(move || {
            loop {
                calls
                    .started
                    .wait_while(&mut calls.count.lock(), |count| *count == 0);
                thread::sleep(Duration::from_millis(10));
                let Some(engine) = engine.upgrade() else {
                    return;
                };
                engine.increment_epoch();
            }
        })?;
        Ok(ticker)
    }

    pub fn keep_ticking(&self) -> Ticking<'_> {
        let calls = &*self.0;
        *calls.count.lock() += 1;
        calls.started.notify_one();
        Ticking(calls)
    }
}

impl Drop for Ticking<'_> {
    fn drop(&mut self) {
        *self.0.count.lock() -= 1;
    }
}
