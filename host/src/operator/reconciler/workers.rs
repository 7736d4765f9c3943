//! Takes parents from the queue and reconciles several at once.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use oarlock_core::pacing::Requeue;
use tokio::{sync::Semaphore, task::JoinSet};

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
        let mut reconciles = JoinSet::new();
        let idle = Arc::new(Semaphore::new(self.workers));
        // The last worker is kept for edits, so that one never waits for a backlog.
        let least_priority = || match idle.available_permits() {
            0 if self.workers > 1 => Priority::Edit,
            _ => Priority::Backlog,
        };
        while let Ok(worker) = idle.clone().acquire_owned().await {
            while reconciles.try_join_next().is_some() {}
            let item = self.queue.pop(least_priority).await;
            let reconciler = self.clone();
            reconciles.spawn(async move {
                let _under_way = reconciler.begin_reconcile().await;
                let requeue = AssertUnwindSafe(reconcile::run(&reconciler, &item, worker))
                    .catch_unwind()
                    .await;
                reconciler
                    .queue
                    .done(&item.key, requeue.unwrap_or(AFTER_A_PANIC));
            });
        }
    }
}
