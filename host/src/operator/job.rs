//! Work that a task runs in the background, such as a rehearsal or an audit.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::backoff::backoff;

/// Running or finished work, whose results have the type `T`. Dropping it cancels the work.
pub struct Job<S, T> {
    /// What the work is for. The task drops a job whose subject is out of date.
    pub subject: S,
    latest: Latest<T>,
    _task: AbortOnDropHandle<()>,
}

/// Where a job puts each of its results.
#[derive(Clone)]
pub struct Latest<T> {
    result: Arc<Mutex<Option<T>>>,
    wake: Arc<Notify>,
}

impl<T> Latest<T> {
    /// Replaces the job's result, and wakes its task.
    pub fn set(&self, result: T) {
        *self.result.lock() = Some(result);
        self.wake.notify_one();
    }
}

impl<S, T: Clone + Send + 'static> Job<S, T> {
    /// If the work panics it is begun again after a while, and the rest of the host goes on.
    pub fn start<F>(
        subject: S,
        wake: &Arc<Notify>,
        work: impl Fn(Latest<T>) -> F + Send + 'static,
    ) -> Self
    where
        F: Future<Output = ()> + Send,
    {
        let latest = Latest {
            result: Arc::default(),
            wake: wake.clone(),
        };
        let slot = latest.clone();
        let keep_working = async move {
            for panics in 0.. {
                let attempt = AssertUnwindSafe(work(slot.clone())).catch_unwind();
                if attempt.await.is_ok() {
                    return;
                }
                tokio::time::sleep(backoff(
                    panics,
                    Duration::from_secs(1),
                    Duration::from_secs(600),
                ))
                .await;
            }
        };
        Self {
            subject,
            latest,
            _task: AbortOnDropHandle::new(tokio::spawn(keep_working.in_current_span())),
        }
    }

    pub fn result(&self) -> Option<T> {
        self.latest.result.lock().clone()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn work_that_panics_is_begun_again_and_its_result_wakes_the_task() {
        let wake = Arc::new(Notify::new());
        let tries = AtomicU32::new(0);
        let job = Job::start((), &wake, move |latest| {
            let earlier = tries.fetch_add(1, Ordering::Relaxed);
            async move {
                assert!(earlier > 0, "on purpose");
                latest.set(earlier);
            }
        });
        assert_eq!(job.result(), None);
        wake.notified().await;
        assert_eq!(job.result(), Some(1));
    }
}
