//! Runs a task for each WasmController and each WasmPolicy. Each runs by itself, so one that is slow or panics holds
//! up no other.

use std::{collections::HashMap, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use oarlock_core::model::Object;
use oarlock_kube::ApiError;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};
use tracing::{Instrument, Span};

use super::backoff::backoff;

/// The longest time between two syncs.
const IDLE: Duration = Duration::from_secs(60);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(3);

/// What the host does for one resource.
pub trait Task: Send + 'static {
    /// Reads the resource as it is now, and acts on it. After an error or a panic it is called again with backoff.
    fn sync(&mut self) -> impl Future<Output = Result<NextSync, ApiError>> + Send;

    /// Ends when an input other than the task's `wake` signal has changed, such as the leadership, so that a sync is
    /// due.
    fn input_changed(&mut self) -> impl Future<Output = ()> + Send;

    /// The least time between two syncs.
    fn pause(&self) -> Duration;

    /// Called after a sync has panicked.
    fn on_panic(&mut self) {}

    /// Called when the resource is gone, or the host stops.
    fn stop(&mut self) -> impl Future<Output = ()> + Send {
        std::future::ready(())
    }
}

/// When a task wants its next sync, if nothing wakes it before.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NextSync {
    within: Duration,
    /// Whether to sync again with backoff, since nothing that is watched will say when an obstacle is gone.
    pub retries: bool,
}

impl NextSync {
    pub const IDLE: Self = Self {
        within: IDLE,
        retries: false,
    };
    /// For a task that waits for something that does not wake it.
    pub const POLL: Self = Self {
        within: Duration::from_secs(1),
        retries: false,
    };
    const RETRY: Self = Self {
        within: IDLE,
        retries: true,
    };

    /// Brings the next sync forward, so that it comes after `delay` at the latest.
    pub fn within(&mut self, delay: Duration) {
        self.within = self.within.min(delay);
    }

    /// Asks for the next sync within a second.
    pub fn poll(&mut self) {
        self.within(Self::POLL.within);
    }
}

/// The running tasks of one kind of resource. Its clones share them.
#[derive(Clone)]
pub struct Driver {
    /// By the UID of the resource.
    running: Arc<Mutex<HashMap<Box<str>, Running>>>,
    tracker: TaskTracker,
    stop: CancellationToken,
}

struct Running {
    wake: Arc<Notify>,
    _stop: DropGuard,
}

impl Driver {
    /// Every task ends when `stop` is cancelled.
    pub fn new(stop: CancellationToken) -> Self {
        Self {
            running: Arc::default(),
            tracker: TaskTracker::new(),
            stop,
        }
    }

    /// Starts a task for the resource, unless it has one. `new_task` is given what wakes the task.
    pub fn start<T: Task>(
        &self,
        resource: &Object,
        new_task: impl FnOnce(Arc<Notify>) -> (T, Span),
    ) {
        if self.running.lock().contains_key(&resource.uid) {
            return;
        }
        let wake = Arc::<Notify>::default();
        let (task, span) = new_task(wake.clone());
        let stop = self.stop.child_token();
        let running = Running {
            wake: wake.clone(),
            _stop: stop.clone().drop_guard(),
        };
        self.running.lock().insert(resource.uid.clone(), running);
        self.tracker.spawn(drive(task, wake, stop).instrument(span));
    }

    /// Stops the task of each resource whose UID is not wanted.
    pub fn keep_only(&self, is_wanted: impl Fn(&str) -> bool) {
        self.running.lock().retain(|uid, _| is_wanted(uid));
    }

    pub fn wake(&self, resource: &Object) {
        if let Some(running) = self.running.lock().get(&resource.uid) {
            running.wake.notify_one();
        }
    }

    pub fn wake_all(&self) {
        for running in self.running.lock().values() {
            running.wake.notify_one();
        }
    }

    /// Returns once every task has ended.
    pub async fn join(&self) {
        self.tracker.close();
        self.tracker.wait().await;
    }
}

async fn drive(mut task: impl Task, wake: Arc<Notify>, stop: CancellationToken) {
    stop.run_until_cancelled(keep_syncing(&mut task, &wake))
        .await;
    task.stop().await;
}

async fn keep_syncing(task: &mut impl Task, wake: &Notify) {
    let mut failures = 0;
    loop {
        // A sync's future is large. In a box, it takes no memory between syncs.
        let mut next = match AssertUnwindSafe(Box::pin(task.sync())).catch_unwind().await {
            Ok(Ok(next)) => next,
            Ok(Err(error)) => {
                tracing::debug!("the sync failed: {error}");
                NextSync::RETRY
            }
            // The panic has been logged already.
            Err(_) => {
                if std::panic::catch_unwind(AssertUnwindSafe(|| task.on_panic())).is_err() {
                    oarlock_kube::task::exit("a task cannot recover from a panic");
                }
                NextSync::RETRY
            }
        };
        if next.retries {
            next.within(backoff(failures, FIRST_RETRY, LONGEST_RETRY));
        }
        failures = if next.retries { failures + 1 } else { 0 };

        tokio::time::sleep(task.pause()).await;
        tokio::select! {
            () = wake.notified() => {}
            () = tokio::time::sleep(next.within) => {}
            () = task.input_changed() => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[derive(Clone, Copy)]
    enum Conduct {
        Polls,
        Hangs,
        Panics,
        Idles,
    }

    /// Notes what the driver calls.
    struct Probe(Conduct, Arc<Mutex<Vec<&'static str>>>);

    impl Task for Probe {
        async fn sync(&mut self) -> Result<NextSync, ApiError> {
            self.1.lock().push("sync");
            match self.0 {
                Conduct::Polls => Ok(NextSync::POLL),
                Conduct::Hangs => std::future::pending().await,
                // Unlike `panic!`, this prints nothing.
                Conduct::Panics => std::panic::resume_unwind(Box::new(())),
                Conduct::Idles => Ok(NextSync::IDLE),
            }
        }

        async fn input_changed(&mut self) {
            std::future::pending().await
        }

        fn pause(&self) -> Duration {
            Duration::ZERO
        }

        fn on_panic(&mut self) {
            self.1.lock().push("panic");
        }

        async fn stop(&mut self) {
            self.1.lock().push("stop");
        }
    }

    fn resource(uid: &str) -> Object {
        Object::parse(
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": uid, "uid": uid}}),
        )
        .unwrap()
    }

    fn start(driver: &Driver, uid: &str, conduct: Conduct) -> Arc<Mutex<Vec<&'static str>>> {
        let calls = Arc::<Mutex<_>>::default();
        driver.start(&resource(uid), |_| {
            (Probe(conduct, calls.clone()), Span::none())
        });
        calls
    }

    #[tokio::test(start_paused = true)]
    async fn a_task_that_hangs_or_panics_holds_up_no_other_and_all_are_stopped() {
        let stop = CancellationToken::new();
        let driver = Driver::new(stop.clone());
        let hanging = start(&driver, "a", Conduct::Hangs);
        let panicking = start(&driver, "b", Conduct::Panics);
        let polling = start(&driver, "c", Conduct::Polls);
        tokio::time::sleep(Duration::from_millis(9500)).await;
        stop.cancel();
        driver.join().await;

        assert_eq!(*hanging.lock(), ["sync", "stop"]);
        assert_eq!(*polling.lock(), [&["sync"; 10][..], &["stop"]].concat());
        let panics = panicking
            .lock()
            .iter()
            .filter(|call| **call == "panic")
            .count();
        assert!(
            (8..=11).contains(&panics),
            "it is retried with backoff: {panics}"
        );
    }

    #[tokio::test(start_paused = true)]
    async fn a_resource_has_one_task_which_is_woken_alone_and_ends_with_it() {
        let driver = Driver::new(CancellationToken::new());
        let [a, again, b] = ["a", "a", "b"].map(|uid| start(&driver, uid, Conduct::Idles));
        let let_them_run = || tokio::time::sleep(Duration::from_secs(1));
        let_them_run().await;
        driver.wake(&resource("a"));
        driver.keep_only(|uid| uid == "a");
        let_them_run().await;

        assert_eq!(*a.lock(), ["sync", "sync"]);
        assert!(again.lock().is_empty());
        assert_eq!(*b.lock(), ["sync", "stop"]);
    }
}
