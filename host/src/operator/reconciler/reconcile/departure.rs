//! Deletes the children of a parent that was removed without waiting for its finalizer.

use std::time::Duration;

use oarlock_core::{
    children::{Family, Memory, Plan, PlanContext, Stage},
    model::{Object, marks},
    pacing::Requeue,
    timers::timers,
};

use crate::operator::reconciler::{
    Reconciler, ServingConfig, pending::PendingWork, view::ReconcileView,
};

const RETRY: Duration = Duration::from_secs(2);

/// `parent` is the last state that the cache held. The parent is requeued until nothing is left to
/// delete.
pub(super) async fn clean_up(
    reconciler: &std::sync::Arc<Reconciler>,
    config: &ServingConfig,
    parent: Object,
    pending: PendingWork,
) -> Requeue {
    let key = parent.key.clone();
    let mut stale_keys = pending.stale_keys;
    let mut hold = None;
    if let Ok(view) = ReconcileView::new(reconciler, config, &key, &stale_keys).await {
        let family = Family::of(&parent, &config.fleet.grant, &view);
        let memory = Memory::default();
        let context = PlanContext {
            grant: &config.fleet.grant,
            parent: &parent,
            family: &family,
            view: &view,
            outside: &config.fleet.endpoints,
            now: oarlock_kube::clock::now(),
            memory: &memory,
            released: &Default::default(),
            finalizes: false,
            root_budget: 0,
        };
        let plan = Plan::after_departure(context);
        // No child is left to delete, so the clean-up ends. Warn if the plugin's `finalize` never got to run.
        if plan.leaving.as_ref().is_none_or(Vec::is_empty) {
            let finalizes = config
                .revision_for(&parent)
                .is_some_and(|revision| revision.plugin.finalizes());
            if finalizes
                && !parent.deleting
                && parent.has_finalizer(&marks::finalizer(&reconciler.name))
            {
                reconciler.report_skipped_cleanup(
                    config,
                    &format!("{key} has gone without waiting for its finalizer"),
                );
            }
            return Requeue::default();
        }

        let backend = reconciler.backend(config);
        let mut executor = reconciler.executor(&backend, config, &parent);
        executor.parent_is_gone = true;
        executor.execute(&plan, Stage::Dismantle).await.ok();
        reconciler
            .announce(config, &parent, executor.take_notices())
            .await;
        let written = executor.finish();
        for failure in &written.failures {
            tracing::warn!(controller = %reconciler.name, "{key} is gone, and {failure}");
        }
        hold = (written.failures.iter().any(|it| it.stalled)).then(|| timers().patience);
        stale_keys = written
            .stale_keys
            .into_iter()
            .chain(view.strays.into_keys())
            .collect();
    }

    // Children were still to be deleted, or the cluster could not be read. Look again later.
    let unfinished = PendingWork {
        stale_keys,
        departed: Some(parent),
        ..PendingWork::default()
    };
    reconciler.pending.put_back(&key, unfinished);
    Requeue {
        after: hold.or(Some(RETRY)),
        hold,
    }
}
