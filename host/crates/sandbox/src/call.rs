//! Runs one call on a fresh instance, and turns a failure or a trap into a [`Problem`].

use std::{cell::RefCell, sync::Arc};

use oarlock_core::{
    guest::{Call, CallResult, Subject},
    model::{Answer, Problem, Request, Verdict, reason, text},
};
use oarlock_manifests::pack::Files;
use wasmtime::{
    Store, Trap, UpdateDeadline,
    component::{Instance, InstancePre},
};

use crate::{
    bindings::types::Failure,
    limits::{Meter, Ticker},
    log::Log,
};

/// Handles that a plugin may hold, besides one for each child that it observes or adds.
const SPARE_HANDLES: usize = 10_000;
/// How many bytes beyond `limits.output` one host call may copy out of the plugin. It lets a plugin
/// log a line however small that limit is.
const SPARE_COPY_BYTES: usize = 1 << 20;

thread_local! {
    /// Set within [`resetting_afterwards`], where it holds the instance of the last call.
    static SPENT: RefCell<Option<Option<Store<CallState>>>> = const { RefCell::new(None) };
}

/// Runs `work`, and only then resets the memory of its last call. So `work` can send its reply without waiting for that.
pub fn resetting_afterwards(work: impl FnOnce()) {
    struct Reset;
    impl Drop for Reset {
        fn drop(&mut self) {
            SPENT.take();
        }
    }
    let _reset = Reset;
    SPENT.set(Some(None));
    work();
}

/// Drops the instance that was kept, and keeps this one in its place. Outside [`resetting_afterwards`] it drops both.
fn keep_spent(store: Option<Store<CallState>>) {
    SPENT.with_borrow_mut(|spent| {
        if let Some(kept) = spent {
            *kept = store;
        }
    });
}

/// The data that host functions read and fill in during one call. A reconciler uses `request`
/// and `answer`. A policy uses `subject` and `verdict`.
pub struct CallState {
    pub call: Call,
    pub files: Arc<Files>,
    pub meter: Meter,
    pub log: Log,
    pub request: Option<Arc<Request>>,
    pub answer: Answer,
    pub subject: Subject,
    pub verdict: Verdict,
    /// Replaces the system's randomness if the call has a seed.
    seeded: Option<fastrand::Rng>,
    /// Whether a read that the host could not make is returned to the plugin as an error, instead of ending the call.
    pub handles_read_failures: bool,
    pub has_fixed_clock: bool,
}

impl CallState {
    /// Returns random bytes, and keeps the call's answer from being reused.
    pub fn random_bytes(&mut self, length: usize) -> wasmtime::Result<Vec<u8>> {
        self.call.reads.mark_unrepeatable();
        self.draw_random_bytes(length)
    }

    fn draw_random_bytes(&mut self, length: usize) -> wasmtime::Result<Vec<u8>> {
        self.meter.check_room(length)?;
        let mut bytes = vec![0; length];
        match &mut self.seeded {
            Some(seeded) => seeded.fill(&mut bytes),
            None => getrandom::fill(&mut bytes)
                .map_err(|error| wasmtime::format_err!("no randomness: {error}"))?,
        }
        Ok(bytes)
    }

    /// The time as WASI gives it.
    pub fn read_wall_clock(&mut self) -> jiff::Timestamp {
        match self.has_fixed_clock {
            true => jiff::Timestamp::UNIX_EPOCH,
            false => self.call.read_clock(),
        }
    }

    pub fn random_u64(&mut self) -> wasmtime::Result<u64> {
        self.call.reads.mark_unrepeatable();
        self.unrecorded_random_u64()
    }

    /// Like [`Self::random_u64`], but the call's answer may still be reused.
    pub fn unrecorded_random_u64(&mut self) -> wasmtime::Result<u64> {
        let bytes = self.draw_random_bytes(8)?.into_iter();
        Ok(bytes.fold(0, |number, byte| number << 8 | u64::from(byte)))
    }
}

/// Runs `body` on a fresh instance, on this thread. `observed` is the number of existing children
/// that the plugin is shown.
pub(crate) fn run<T>(
    call: Call,
    pre: &InstancePre<CallState>,
    ticker: &Ticker,
    files: &Arc<Files>,
    observed: usize,
    body: impl FnOnce(&mut Store<CallState>, Instance) -> wasmtime::Result<Result<T, Failure>>,
) -> CallResult<T> {
    keep_spent(None);
    let limits = call.limits;
    let state = CallState {
        files: files.clone(),
        meter: Meter::start(limits),
        log: Log::default(),
        request: None,
        answer: Answer::default(),
        subject: Subject::default(),
        verdict: Verdict::default(),
        seeded: call.seed.map(fastrand::Rng::with_seed),
        handles_read_failures: false,
        has_fixed_clock: false,
        call,
    };

    let mut store = Store::new(pre.engine(), state);
    store.limiter(|state| &mut state.meter);
    store.set_hostcall_fuel(limits.output.get().saturating_add(SPARE_COPY_BYTES));
    store.set_max_component_handles(SPARE_HANDLES + observed + limits.children as usize);
    // At each tick of the ticker, check the call's CPU time, and let it run until the next tick if it is within its
    // limit.
    store.set_epoch_deadline(1);
    store.epoch_deadline_callback(|store| {
        store.data().meter.check_time()?;
        Ok(UpdateDeadline::Continue(1))
    });

    let _ticking = ticker.keep_ticking();
    let ended = pre
        .instantiate(&mut store)
        .and_then(|instance| body(&mut store, instance));

    let state = store.data_mut();
    let result = match ended {
        Ok(result) => result.map_err(failed),
        Err(error) => Err(crashed(&error, state)),
    };
    let ended = CallResult {
        result,
        usage: state.meter.usage(),
        reads: state.call.reads.take(),
        log: std::mem::take(&mut state.log).finish(),
    };
    keep_spent(Some(store));
    ended
}

/// Converts a failure that the plugin returned. A reason that is not valid moves into the message.
fn failed(failure: Failure) -> Problem {
    let Failure {
        reason,
        message,
        retry,
    } = failure;
    let (reason, message) = match text::is_reason(&reason) {
        true => (&*reason, message),
        false if reason.is_empty() => (reason::PLUGIN_FAILED, message),
        false => (reason::PLUGIN_FAILED, format!("{reason}: {message}")),
    };
    if retry {
        Problem::waiting(reason, message).retried()
    } else {
        Problem::stalled(reason, message)
    }
}

/// Explains a call that ended in a trap or in an error of a host function.
fn crashed(error: &wasmtime::Error, state: &mut CallState) -> Problem {
    if let Some(problem) = error.downcast_ref::<Problem>() {
        return problem.clone();
    }

    let cause = error.root_cause().to_string();
    // wasmtime has no public types for these errors, so they are recognised by their text.
    if cause.contains("fuel allocated for hostcalls") {
        return state.meter.too_much_output();
    }
    if cause.contains("resource limit exceeded") {
        return Problem::stalled(
            reason::PLUGIN_OUT_OF_MEMORY,
            format!("the plugin is too large: {cause}"),
        );
    }

    let message = match (error.downcast_ref::<Trap>(), state.log.last_output()) {
        (Some(Trap::StackOverflow), _) => {
            "the plugin overflowed its stack; look for endless recursion".into()
        }
        (Some(Trap::UnreachableCodeReached), Some(output)) => {
            format!("the plugin crashed: {output}")
        }
        (_, Some(output)) => format!("the plugin crashed: {cause}; its last output was: {output}"),
        (_, None) => format!("the plugin crashed: {cause}"),
    };
    // The call is retried, since the crash may depend on the time or on random bytes.
    Problem::stalled(reason::PLUGIN_FAILED, message).retried()
}
