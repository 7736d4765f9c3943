//! Counts what one call uses: memory, output and CPU time.

use std::{sync::Arc, thread, time::Duration};

use oarlock_core::{
    api::Limits,
    guest::Usage,
    model::{Problem, reason},
};
use parking_lot::{Condvar, Mutex};
use rustix::time::{ClockId, clock_gettime};
use wasmtime::{Engine, ResourceLimiter};

/// What an item costs the host besides its text, so that a flood of empty ones is bounded too.
const ITEM: usize = 64;

/// The API server takes no larger request, and parsed JSON can take many times the memory of its text.
const LARGEST_DOCUMENT: usize = 3 << 20;

pub struct Meter {
    pub limits: Limits,
    memory: usize,
    output: usize,
    started: Duration,
}

impl Meter {
    /// Must be made on the thread that runs the call.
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

    pub fn count_item(&mut self, text: usize) -> Result<(), Problem> {
        self.count_output(ITEM + text)
    }

    /// For a manifest, a status or a policy's replacement.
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

    /// Fails if the plugin could not hold this much more.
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

    // componentize-py, the most lavish of the toolchains, makes a few dozen instances.
    fn instances(&self) -> usize {
        256
    }

    fn tables(&self) -> usize {
        64
    }

    // Each one reserves 4 GiB of address space.
    fn memories(&self) -> usize {
        16
    }
}

fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime)
        .try_into()
        .unwrap_or_default()
}

/// Makes running plugins look at their CPU time every few milliseconds. It sleeps while none runs.
#[derive(Clone)]
pub struct Ticker(Arc<(Mutex<usize>, Condvar)>);

pub struct Ticking<'a>(&'a Ticker);

impl Ticker {
    pub fn start(engine: &Engine) -> std::io::Result<Self> {
        let ticker = Self(Arc::default());
        let (engine, shared) = (engine.weak(), ticker.0.clone());
        thread::Builder::new().name("epoch".into()).spawn(move || {
            loop {
                shared
                    .1
                    .wait_while(&mut shared.0.lock(), |running| *running == 0);
                thread::sleep(Duration::from_millis(10));
                let Some(engine) = engine.upgrade() else {
                    return;
                };
                engine.increment_epoch();
            }
        })?;
        Ok(ticker)
    }

    pub fn tick(&self) -> Ticking<'_> {
        *self.0.0.lock() += 1;
        self.0.1.notify_one();
        Ticking(self)
    }
}

impl Drop for Ticking<'_> {
    fn drop(&mut self) {
        *self.0.0.0.lock() -= 1;
    }
}
