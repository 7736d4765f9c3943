//! Takes parents from the queue and reconciles several at once.

use std::{
    panic::AssertUnwindSafe,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures::FutureExt;
use oarlock_core::pacing::Requeue;
use tokio::task::JoinSet;

use super::{Reconciler, queue::Priority, reconcile};

/// How a parent is requeued after its reconcile has panicked. The panic is caught, so that one
/// parent cannot bring the host down.
const AFTER_A_PANIC: Requeue = Requeue {
    after: Some(Duration::from_secs(30)),
    hold: None,
};

impl Reconciler {
    /// Runs the workers and never returns. Dropping the future cancels the running reconciles.
    pub async fn run(self: Arc<Self>) {
        self.settled.load().await;
        let keep_saving = async {
            loop {
                self.settled.save_is_due().await;
                self.save_settled().await;
            }
        };
        tokio::join!(self.run_workers(), keep_saving, self.keep_counts_current());
    }

    async fn run_workers(self: &Arc<Self>) {
        let mut workers = JoinSet::new();
        let busy = Arc::new(AtomicUsize::new(0));
        // The last worker is kept for edits, so that one never waits for a backlog.
        let least_priority = || {
            let is_last_worker =
                self.workers > 1 && busy.load(Ordering::Relaxed) + 1 >= self.workers;
            if is_last_worker {
                Priority::Edit
            } else {
                Priority::Backlog
            }
        };
        loop {
            while workers.try_join_next().is_some() {}
            if workers.len() >= self.workers {
                workers.join_next().await;
            }

            let item = self.queue.pop(least_priority).await;
            busy.fetch_add(1, Ordering::Relaxed);
            let reconciler = self.clone();
            let busy = busy.clone();
            workers.spawn(async move {
                let _under_way = reconciler.begin_reconcile().await;
                let requeue = AssertUnwindSafe(reconcile::run(&reconciler, &item))
                    .catch_unwind()
                    .await;
                busy.fetch_sub(1, Ordering::Relaxed);
                reconciler
                    .queue
                    .done(&item.key, requeue.unwrap_or(AFTER_A_PANIC));
            });
        }
    }
}
