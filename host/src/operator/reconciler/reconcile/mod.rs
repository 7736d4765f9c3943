//! One reconcile of one parent: read, decide, write the children and the status, and work out when
//! to run again.

mod decision;
mod departure;
mod outcome;
mod parent_status;
mod pods;

use std::{sync::Arc, time::Duration};

use oarlock_core::{
    children::{Plan, Stage, decoration, status},
    model::{Object, ObjectKey, Problem, UidHash, View, marks, quick_hash, reason},
    rollout::ParentProgress,
    timers::timers,
};
use oarlock_engine::{Decision, Revision};
use oarlock_kube::{ApiError, Loading, clock};
use serde_json::Value;
use tokio::time::Instant;
use tracing::{Instrument, Span};

use super::{
    Reconciler, ServingConfig,
    parent_states::ParentState,
    pending::PendingWork,
    queue::{Requeue, WorkItem},
    view::ReconcileView,
    writer::{Outcome, Writer},
};
use crate::operator::backoff::backoff;

const SOON: Duration = Duration::from_millis(100);
/// Refusals count as permanent once they have lasted for `Timers::patience` and there have been this many.
/// Time alone is not enough, since the API server may have been down for most of it.
const FEWEST_REFUSALS: u32 = 4;

pub async fn run(reconciler: &Arc<Reconciler>, item: &WorkItem) -> Requeue {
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
    if let Some(departed) = pending.departed.take().filter(|_| listed.is_none()) {
        reconciler.remember(key, None);
        return departure::clean_up(reconciler, &config, departed, pending).await;
    }
    if !listed.is_some_and(|parent| is_ours(&config, &parent)) {
        reconciler.remember(key, None);
        return Requeue::default();
    }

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
        restored_conditions: false,
        error: None,
    };
    reconciler.series.reconcile_began(item.waited);
    let started = Instant::now();
    let next = reconcile.run().instrument(span).await;
    reconciler
        .series
        .reconcile_ended(started.elapsed(), reconcile.error);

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
    config.grant.selects(parent)
        || parent.has_finalizer(&marks::finalizer(&config.grant.controller))
        || (config.grant.decorates() && !config.caches.claimants(&parent.key).is_empty())
        || decoration::has_conditions(parent, &config.grant)
}

struct Reconcile<'a> {
    reconciler: &'a Arc<Reconciler>,
    config: &'a ServingConfig,
    key: &'a ObjectKey,
    pending: PendingWork,
    state: ParentState,
    /// The parents are still being listed, so no watch reports on them yet.
    is_listing: bool,
    /// A decorator had to write the same conditions as last time, so someone may have removed them.
    restored_conditions: bool,
    /// The reason of the failure, if any, for the metrics.
    error: Option<&'static str>,
}

/// What came of writing a decision to the cluster.
struct Written {
    outcome: Outcome,
    /// Why the parent is not ready, if it is not.
    obstacle: Option<Problem>,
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
                return Some(self.postpone(Some(SOON)));
            }
        };

        let mut parent = config.parents.get(self.key)?;
        if let Err(error) = self.notice_orphaning(&mut parent).await {
            tracing::warn!(
                "how it is being deleted is not known, since its Anchor cannot be read: {error}"
            );
            self.error = Some(reason::READ_FAILED);
            return Some(self.postpone(Some(SOON)));
        }
        let old_status = parent.status();
        let was_left_unready = self.state.uid != parent.uid
            && !config.grant.decorates()
            && status::reported_obstacle(&old_status).is_some();
        self.notice_edit(&parent, &old_status);
        if let Some(progress) = &mut self.state.progress {
            progress.pin = config.assignment.pin_of(&parent).map(Arc::from);
            progress.stays_on = config.assignment.stays_on(&parent).map(Arc::from);
        }
        let Some(revision) = config.revision_for(&parent) else {
            self.set_progress(None, status::reported_obstacle(&old_status));
            return Some(self.postpone(None));
        };
        Span::current().record("revision", &*revision.id);

        // After a restore from a backup, the parents may have their finalizers already.
        if !config.has_controller_finalizer
            && parent.has_finalizer(&marks::finalizer(&reconciler.name))
        {
            reconciler.ask_for_controller_finalizer();
        }

        let met = self
            .state
            .progress
            .as_ref()
            .and_then(|it| it.met.as_deref());
        let Some(gate) = config.gate_for(&parent, revision, met) else {
            return Some(self.postpone(Some(SOON)));
        };
        self.look_at_pods(&view.claimants, revision, was_left_unready)
            .await;
        let input = self.decision_input(revision, &parent, &view, gate);
        if self.confirm_settled(&input).await {
            self.note_met(revision);
            self.set_progress(Some(revision), None);
            return Some(Requeue::default());
        }
        let mut decision = self.decide(input).await?;

        if self.needs_live_parent(&decision) {
            self.pending.stale_keys.insert(self.key.clone());
            reconciler
                .pending
                .put_back(self.key, std::mem::take(&mut self.pending));
            reconciler.queue.follow_up(self.key);
            return Some(Requeue::default());
        }

        if self.has_missed_success(&decision) {
            reconciler.queue.follow_up(self.key);
            return Some(self.postpone(None));
        }

        if self.migrate_marks(&mut decision, &parent).await {
            return Some(self.postpone(Some(SOON)));
        }

        // The WasmController needs its own finalizer before any parent gets one.
        if !config.has_controller_finalizer
            && decision.plan.as_ref().is_ok_and(|plan| plan.add_finalizer)
        {
            reconciler.ask_for_controller_finalizer();
            return Some(self.postpone(None));
        }

        let Written { outcome, obstacle } = self.write(&decision, &parent, &old_status).await;
        self.count_refusals(&outcome);
        self.keep_stale_keys(&decision, &view, &outcome);
        self.update_throttle(&decision, &parent, &view, &outcome);
        if !outcome.stale {
            if decision.stage == Stage::Serve && decision.plan.is_ok() {
                self.note_met(revision);
            }
            self.record_events(&decision, &parent, obstacle.as_ref(), &outcome);
            self.error = obstacle
                .as_ref()
                .filter(|it| it.stalled || it.retry)
                .map(|it| reason::metric_label(&it.reason));
            self.set_progress(
                (decision.stage == Stage::Serve).then_some(revision),
                obstacle.clone(),
            );
            self.note_new_pods(revision, &decision);
        }

        let has_strays = !view.strays.is_empty();
        let requeue = self.requeue(&decision, obstacle.as_ref(), &outcome, has_strays);
        if obstacle.is_none() && outcome.changed.is_empty() && requeue.after.is_none() {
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

    fn note_met(&mut self, revision: &Revision) {
        if let Some(progress) = &mut self.state.progress {
            progress.met = Some(revision.id.clone());
        }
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
        let mut creations = steps.filter(|step| step.once && step.creates());
        creations.any(|step| {
            let noted = self.reconciler.pending.success_of(self.key, &step.key);
            noted.is_some() && noted.as_ref() != self.pending.succeeded.get(&step.key)
        })
    }

    /// Executes the plan, if there is one, and then writes the parent's status.
    async fn write(&mut self, decision: &Decision, parent: &Object, old_status: &Value) -> Written {
        let config = self.config;
        let mut writer = Writer::new(self.reconciler, config, parent.clone());
        writer.refusals_are_permanent = self.refusals_are_permanent(old_status);
        if let Ok(plan) = &decision.plan {
            let has_edited_parent = writer.execute(plan, decision.stage).await.is_ok()
                && !writer.outcome.get_mut().stale;
            if has_edited_parent {
                self.pending.succeeded.clear();
            }
        }

        self.state.throttle.expire();
        let ignored_hash = quick_hash(Vec::from_iter(
            config.grant.children.iter().map(|it| &it.ignore_fields),
        ));
        if std::mem::replace(&mut self.state.ignored_hash, ignored_hash) != ignored_hash {
            self.state.throttle = Default::default();
            self.state.repairs = Default::default();
        }
        let contended = self
            .state
            .throttle
            .problem()
            .or(self.state.repairs.problem());
        let failures = writer.outcome.get_mut().failures.clone();
        let mut obstacle = decision.obstacle(parent, &failures, contended);
        let stage_has_status = matches!(
            decision.stage,
            Stage::Serve | Stage::Finalize | Stage::Dismantle
        );
        let deletes_parent =
            decision.plan.as_ref().is_ok_and(|plan| plan.delete_parent) && failures.is_empty();
        if !deletes_parent && !writer.outcome.get_mut().stale {
            if config.grant.decorates() {
                self.write_conditions(&mut writer, decision, &mut obstacle)
                    .await;
            } else if stage_has_status {
                self.write_status(&mut writer, decision, old_status, &mut obstacle)
                    .await;
            }
        }
        Written {
            outcome: writer.outcome.into_inner(),
            obstacle,
        }
    }

    /// Counts the reconciles in a row in which a write was refused. A stale one changes nothing.
    fn count_refusals(&mut self, outcome: &Outcome) {
        if outcome.stale {
            return;
        }
        let (since, count) = self.state.refusals.unwrap_or((Instant::now(), 0));
        self.state.refusals = if outcome.was_refused {
            Some((since, count + 1))
        } else {
            None
        };
    }

    /// Whether writes have been refused for long enough to call the parent stalled, either by this
    /// host's count or according to the status that an earlier host wrote.
    fn refusals_are_permanent(&self, status: &Value) -> bool {
        let has_lasted = self.state.refusals.is_some_and(|(since, count)| {
            since.elapsed() > timers().patience && count >= FEWEST_REFUSALS
        });
        has_lasted
            || status::reported_obstacle(status)
                .is_some_and(|it| it.stalled && it.reason == reason::APPLY_FAILED)
    }

    /// Stores the marks without which the decision cannot be trusted. Returns false if there are none to store.
    async fn migrate_marks(&mut self, decision: &mut Decision, parent: &Object) -> bool {
        let Ok(plan) = &mut decision.plan else {
            return false;
        };
        let unmarked = self.state.unmarked.to_mark_before(plan);
        if unmarked.is_empty() {
            if decision.stage == Stage::Serve {
                self.state.unmarked.learn_from(plan);
            }
            return false;
        }
        let mut writer = Writer::new(self.reconciler, self.config, parent.clone());
        for (child, source) in unmarked {
            writer.set_source_mark(child, source).await.ok();
        }
        let outcome = writer.outcome.get_mut();
        for failure in &outcome.failures {
            tracing::warn!("{failure}");
        }
        self.pending.stale_keys.extend(outcome.stale_keys.drain(..));
        true
    }

    /// Notices a new parent of the same name, or a new spec.
    fn notice_edit(&mut self, parent: &Object, status: &Value) {
        if self.state.uid != parent.uid {
            let edited = match self.config.grant.decorates() {
                true => parent.value()["metadata"]["creationTimestamp"]
                    .as_str()
                    .and_then(|time| time.parse().ok()),
                false => {
                    (status["observedGeneration"].as_i64() != parent.generation).then(clock::now)
                }
            };
            let obstacle = Some(Problem::waiting(reason::PROGRESSING, ""));
            let progress = ParentProgress {
                // A rollout must wait for this parent even if this reconcile ends early.
                revision: self
                    .config
                    .revision_for(parent)
                    .map(|revision| revision.id.clone()),
                obstacle,
                edited,
                ..ParentProgress::new(self.key.clone(), UidHash::of(&parent.uid))
            };
            self.state = ParentState {
                uid: parent.uid.clone(),
                generation: parent.generation,
                progress: Some(progress),
                ..ParentState::default()
            };
        } else if self.state.generation != parent.generation {
            self.state.generation = parent.generation;
            self.state.failures = 0;
            self.state.throttle = Default::default();
            self.state.repairs = Default::default();
            if let Some(progress) = &mut self.state.progress {
                progress.edited = Some(clock::now());
            }
        }
    }

    fn set_progress(&mut self, revision: Option<&Revision>, obstacle: Option<Problem>) {
        if let Some(progress) = &mut self.state.progress {
            let revision = revision.map(|revision| revision.id.clone());
            if progress.revision != revision {
                progress.new_pods = Default::default();
                progress.awaited_since = None;
            }
            progress.revision = revision;
            progress.obstacle = obstacle;
        }
    }

    /// Ends the reconcile without a write, and leaves its pending work for the next one. With a
    /// `first_delay`, the parent is retried with backoff. Otherwise it waits to be woken.
    fn postpone(&mut self, first_delay: Option<Duration>) -> Requeue {
        self.reconciler
            .pending
            .put_back(self.key, std::mem::take(&mut self.pending));
        self.state.failures += 1;
        Requeue {
            after: first_delay
                .map(|first| backoff(self.state.failures, first, Duration::from_secs(30))),
            hold: None,
        }
    }
}
