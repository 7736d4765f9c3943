//! One reconcile of one parent: read, decide, write the children and the status, and work out when
//! to run again.

mod decision;
mod departure;
mod endpoints;
mod events;
mod pods;
mod progress;
mod writes;

use std::sync::Arc;

use oarlock_core::{
    children::{Plan, Stage, decoration, status},
    model::{Object, ObjectKey, View, marks, reason},
    pacing::Requeue,
};
use oarlock_engine::Decision;
use oarlock_kube::{ApiError, Loading};
use tokio::{sync::OwnedSemaphorePermit, time::Instant};
use tracing::{Instrument, Span};

pub(super) use self::endpoints::Pass;
use super::{
    Reconciler, ServingConfig,
    parent_states::ParentState,
    pending::PendingWork,
    queue::{Priority, WorkItem},
    view::ReconcileView,
};

/// `worker` is one of the controller's workers. A reconcile gives it up early if it is about to wait for an endpoint.
pub async fn run(
    reconciler: &Arc<Reconciler>,
    item: &WorkItem,
    worker: OwnedSemaphorePermit,
) -> Requeue {
    let key = &item.key;
    let Some(config) = reconciler.config_to_reconcile_by() else {
        // Put the parent back and close the queue. The controller's task reopens it when it can.
        reconciler.close();
        reconciler.queue.wake(key, item.priority);
        reconciler.wake_controller();
        return Requeue::default();
    };

    let is_listing = config.parents.loading() == Loading::Underway;
    let listed = config.parents.get(key);
    // A later page of the list may hold the parent. If none does, `finish_first_list` queues the
    // key again.
    if is_listing && listed.is_none() {
        return Requeue::default();
    }

    let mut pending = reconciler.pending.take(key);
    // If a parent of that name exists again, it takes over the children of the one that has departed.
    if let Some(departed) = pending.departed.take()
        && listed.is_none()
    {
        reconciler.remember(key, None);
        if !config.fleet.grant.endpoints.is_empty() {
            drop(worker);
            reconciler.queue.step_aside(key);
        }
        return departure::clean_up(reconciler, &config, departed, pending).await;
    }
    if !listed.is_some_and(|parent| is_ours(&config, &parent)) {
        reconciler.remember(key, None);
        return Requeue::default();
    }

    // The parent's name, for the log.
    let parent = if key.namespace.is_empty() {
        key.name.to_string()
    } else {
        format!("{}/{}", key.namespace, key.name)
    };
    let span = tracing::info_span!("reconcile", controller = %reconciler.name, %parent, revision = tracing::field::Empty);
    let state = reconciler.parent_states().get(key);
    let mut reconcile = Reconcile {
        reconciler,
        config: &config,
        key,
        pending,
        state,
        is_listing,
        priority: item.priority,
        worker: Some(worker),
        error: None,
    };
    reconciler.series.reconcile_began(item.waited);
    let started = Instant::now();
    let next = reconcile.run().instrument(span).await;
    reconciler
        .series
        .reconcile_ended(started.elapsed(), reconcile.error);

    // Keep the successes of `once` children that this reconcile has not recorded on the parent.
    if !reconcile.pending.succeeded.is_empty() && next.is_some() {
        let unrecorded = PendingWork {
            succeeded: reconcile.pending.succeeded,
            ..PendingWork::default()
        };
        reconciler.pending.put_back(key, unrecorded);
    }
    reconciler.remember(key, next.map(|_| reconcile.state));
    next.unwrap_or_default()
}

/// Whether the controller selects this parent, or still has a finalizer, children or conditions to remove.
fn is_ours(config: &ServingConfig, parent: &Object) -> bool {
    config.fleet.grant.selects(parent)
        || parent.has_finalizer(&marks::finalizer(&config.fleet.grant.controller))
        || (config.fleet.grant.decorates() && !config.caches.claimants(&parent.key).is_empty())
        || decoration::has_conditions(parent, &config.fleet.grant)
}

struct Reconcile<'a> {
    reconciler: &'a Arc<Reconciler>,
    config: &'a ServingConfig,
    key: &'a ObjectKey,
    pending: PendingWork,
    state: ParentState,
    /// The parents are still being listed, so no watch reports on them yet.
    is_listing: bool,
    priority: Priority,
    worker: Option<OwnedSemaphorePermit>,
    /// The reason of the failure, if any, for the metrics.
    error: Option<&'static str>,
}

impl Reconcile<'_> {
    /// Returns `None` if the parent is gone or the host is shutting down.
    async fn run(&mut self) -> Option<Requeue> {
        let reconciler = self.reconciler;
        let config = self.config;
        let view = match ReconcileView::new(reconciler, config, self.key, &self.pending.stale_keys)
            .await
        {
            Ok(view) => Arc::new(view),
            Err(error) => {
                tracing::warn!("the live objects cannot be read: {error}");
                self.error = Some(reason::APPLY_FAILED);
                return Some(self.retry());
            }
        };

        let mut parent = config.parents.get(self.key)?;
        if let Err(error) = self.notice_orphaning(&mut parent).await {
            tracing::warn!(
                "how it is being deleted is not known, since its Anchor cannot be read: {error}"
            );
            self.error = Some(reason::READ_FAILED);
            return Some(self.retry());
        }
        let old_status = parent.status();
        // This host sees the parent for the first time, and the stored status says that it is not ready.
        let was_left_unready = self.state.uid != parent.uid
            && !config.fleet.grant.decorates()
            && status::reported_obstacle(&old_status).is_some();
        self.notice_edit(&parent, &old_status);
        if let Some(progress) = &mut self.state.progress {
            progress.pin = config.fleet.assignment.pin_of(&parent).map(Arc::from);
            progress.version = config.fleet.assignment.version_of(&parent).cloned();
            progress.stays_on = config.fleet.assignment.stays_on(&parent).map(Arc::from);
        }
        let Some(revision) = config.revision_for(&parent) else {
            self.set_progress(None, status::reported_obstacle(&old_status));
            return Some(self.wait());
        };
        Span::current().record("revision", &*revision.id);

        // After a restore from a backup, the parents may have their finalizers already.
        if !config.has_release_parents_finalizer
            && parent.has_finalizer(&marks::finalizer(&reconciler.name))
        {
            reconciler.ask_for_release_parents_finalizer();
        }

        let met = self
            .state
            .progress
            .as_ref()
            .and_then(|it| it.met.as_deref());
        let Some(gate) = config.gate_for(&parent, revision, met) else {
            return Some(self.retry());
        };
        self.look_at_pods(&view.claimants, revision, was_left_unready)
            .await;
        let reader = self.reader();
        let input = self.decision_input(revision, &parent, &view, &reader, gate);
        let awaits_version = input.version_obstacle(revision).is_some();
        if self.confirm_settled(&input).await {
            self.state.pass = None;
            self.note_met(revision);
            self.set_progress(Some(revision), None);
            return Some(Requeue::default());
        }
        let mut decision = self.decide(input).await?;
        if let Some(requeue) = self.await_endpoints(&reader, &mut decision) {
            return Some(requeue);
        }

        if self.needs_live_parent(&decision) {
            self.pending.stale_keys.insert(self.key.clone());
            self.put_back_pending();
            reconciler.queue.follow_up(self.key);
            return Some(Requeue::default());
        }

        if self.has_missed_success(&decision) {
            reconciler.queue.follow_up(self.key);
            return Some(self.wait());
        }

        if self.migrate_marks(&mut decision, &parent).await {
            return Some(self.retry());
        }

        // The WasmController needs its own finalizer before any parent gets one.
        if !config.has_release_parents_finalizer
            && decision.plan.as_ref().is_ok_and(|plan| plan.add_finalizer)
        {
            reconciler.ask_for_release_parents_finalizer();
            return Some(self.wait());
        }

        let (written, obstacle) = self.write(&decision, &parent, &old_status).await;
        self.end_pass(&written);
        self.keep_stale_keys(&decision, &view, &written);
        if !written.stale {
            if decision.stage == Stage::Serve && decision.plan.is_ok() {
                self.note_met(revision);
            }
            self.record_events(&decision, &parent, obstacle.as_ref(), &written);
            self.error = obstacle
                .as_ref()
                .filter(|it| it.stalled || it.retry)
                .map(|it| reason::metric_label(&it.reason));
            self.set_progress(
                (decision.stage == Stage::Serve && !awaits_version).then_some(revision),
                obstacle.clone(),
            );
            self.note_new_pods(revision, &decision);
        }

        let requeue = self.pace(&decision, &parent, &view, &written, obstacle.as_ref());
        if obstacle.is_none() && written.changed.is_empty() && requeue.after.is_none() {
            self.record_settled(&parent, decision);
        }
        Some(requeue)
    }

    /// Sets `orphaning` on a parent whose Anchor shows that. The parent's own `orphan` finalizer may have
    /// come and gone unseen.
    async fn notice_orphaning(&self, parent: &mut Object) -> Result<(), ApiError> {
        let is_held =
            parent.deleting && parent.has_finalizer(&marks::finalizer(&self.reconciler.name));
        if is_held && !parent.orphaning && self.reconciler.anchors.is_orphaned(parent).await? {
            parent.orphaning = true;
            // The clean-up after its departure goes by what the cache has.
            self.config.parents.note_orphaning(parent);
        }
        Ok(())
    }

    /// Whether to reconcile again, before any write, with the parent read from the API server. No
    /// watch runs until the list has ended, so the cached parent may be outdated.
    fn needs_live_parent(&self, decision: &Decision) -> bool {
        self.is_listing
            && self.pending.stale_keys.is_empty()
            && decision.plan.as_ref().is_ok_and(Plan::writes)
    }

    /// Whether the plan would create a `once` child that has succeeded and gone since this reconcile
    /// took its pending work. The decision has then seen the child's absence, but not its success.
    fn has_missed_success(&self, decision: &Decision) -> bool {
        let steps = decision.plan.iter().flat_map(|plan| &plan.steps);
        let mut creations = steps.filter(|step| step.options.once && step.creates());
        creations.any(|step| {
            let noted = self.reconciler.pending.success_of(self.key, &step.key);
            noted.is_some() && noted.as_ref() != self.pending.succeeded.get(&step.key)
        })
    }

    /// Ends the reconcile without a write, and has the parent retried with backoff.
    fn retry(&mut self) -> Requeue {
        self.put_back_pending();
        self.state.pacing.retry(fastrand::f64())
    }

    /// Ends the reconcile without a write. The parent waits to be woken.
    fn wait(&mut self) -> Requeue {
        self.put_back_pending();
        self.state.pacing.wait()
    }

    fn put_back_pending(&mut self) {
        self.reconciler
            .pending
            .put_back(self.key, std::mem::take(&mut self.pending));
    }
}
