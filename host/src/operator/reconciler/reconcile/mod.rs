//! One pass over one parent: look, decide, write, report, and say when to come back.

mod departure;
mod outcome;

use std::{collections::HashMap, sync::Arc, time::Duration};

use oarlock_core::{
    model::{Object, ObjectKey, Problem, View, marks, quick_hash, reason, text},
    plan::{
        Memory, Plan, SharedConditions, Stage, Step,
        rollout::{ParentProgress, RolloutBucket},
        status,
    },
};
use oarlock_engine::{Decision, DecisionInput, Revision, decide};
use oarlock_kube::{Loading, PATIENCE};
use serde_json::{Value, json};
use tokio::time::Instant;
use tracing::{Instrument, Span};

use super::{
    Reconciler, ServingConfig,
    parent_states::ParentState,
    pending::PendingWork,
    queue::{Requeue, WorkItem},
    view::ReconcileView,
    writer::Writer,
};
use crate::operator::backoff::backoff;

const SOON: Duration = Duration::from_millis(100);
/// Refusals count as permanent only after this many, so that time without an API server does not count.
const FEWEST_REFUSALS: u32 = 4;
/// The size from which a status that gets an unexplained error is taken to be too large for etcd.
const LARGE_STATUS: usize = 1 << 20;

pub async fn run(reconciler: &Arc<Reconciler>, item: &WorkItem) -> Requeue {
    let key = &item.key;
    let Some(config) = reconciler.config_to_reconcile_by() else {
        // The parent goes back into the queue, and the controller opens that again when it can.
        reconciler.close();
        reconciler.queue.wake(key, item.priority);
        reconciler.wake_controller();
        return Requeue::default();
    };
    let (is_early, listed) = (
        config.parents.loading() == Loading::Underway,
        config.parents.get(key),
    );
    // A later page may have it. If none does, the roll call wakes it.
    if is_early && listed.is_none() {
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
        is_early,
        error: None,
    };
    let started = Instant::now();
    let next = reconcile.run().instrument(span).await;
    reconciler
        .series
        .reconciled(item.waited, started.elapsed(), reconcile.error);
    if !reconcile.pending.succeeded.is_empty() && next.is_some() {
        reconciler.pending.add(key, |pending| {
            pending.succeeded.extend(reconcile.pending.succeeded)
        });
    }
    reconciler.remember(key, next.map(|_| reconcile.state));
    next.unwrap_or_default()
}

fn is_ours(config: &ServingConfig, parent: &Object) -> bool {
    config.grant.selects(parent)
        || parent.has_finalizer(&marks::finalizer(&config.grant.controller))
        || (config.grant.decorates() && !config.caches.claimants(&parent.key).is_empty())
}

struct Reconcile<'a> {
    reconciler: &'a Arc<Reconciler>,
    config: &'a ServingConfig,
    key: &'a ObjectKey,
    pending: PendingWork,
    state: ParentState,
    /// The parents are still being listed, so no watch reports on them yet.
    is_early: bool,
    /// For the metrics.
    error: Option<&'static str>,
}

impl Reconcile<'_> {
    /// `None` if the parent is gone.
    async fn run(&mut self) -> Option<Requeue> {
        let (reconciler, config) = (self.reconciler, self.config);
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
        let parent = config.parents.get(self.key)?;
        let old_status = parent.status();
        self.notice_edit(&parent, &old_status);
        let Some(revision) = config.revision_for(&parent) else {
            self.set_progress(None, status::reported_obstacle(&old_status));
            return Some(self.postpone(None));
        };
        Span::current().record("revision", &*revision.id);
        let decision = self.decide(revision, &parent, &view).await?;
        // Before it is acted on, a parent that no watch vouches for is looked at live.
        if self.is_early
            && self.pending.stale_keys.is_empty()
            && decision.plan.as_ref().is_ok_and(Plan::writes)
        {
            reconciler
                .pending
                .add_stale_keys(self.key, [self.key.clone()]);
            reconciler.queue.follow_up(self.key);
            return Some(Requeue::default());
        }
        let adds_finalizer = decision.plan.as_ref().is_ok_and(|plan| plan.add_finalizer);
        // After a restore, the parents may have their finalizers already.
        if !config.guarded
            && (adds_finalizer || parent.has_finalizer(&marks::finalizer(&reconciler.name)))
        {
            reconciler.ask_for_controller_finalizer();
            if adds_finalizer {
                return Some(self.postpone(None));
            }
        }
        let mut writer = Writer::new(reconciler, config, parent.clone());
        writer.is_out_of_patience = self.is_out_of_patience(&old_status);
        if let Ok(plan) = &decision.plan {
            let has_edited_parent = writer.execute(plan, decision.stage).await.is_ok()
                && !writer.outcome.get_mut().stale;
            if has_edited_parent {
                self.pending.succeeded.clear();
            }
            self.remember_sources(plan, decision.stage);
        }
        self.state.throttle.expire();
        let failures = writer.outcome.get_mut().failures.clone();
        let mut obstacle = decision.obstacle(&parent, &failures, self.state.throttle.problem());
        let is_asked = matches!(
            decision.stage,
            Stage::Serve | Stage::Finalize | Stage::Dismantle
        );
        let ends_parent =
            decision.plan.as_ref().is_ok_and(|plan| plan.delete_parent) && failures.is_empty();
        if is_asked && !ends_parent && !config.grant.decorates() && !writer.outcome.get_mut().stale
        {
            self.write_status(&mut writer, &decision, &old_status, &mut obstacle)
                .await;
        }
        let outcome = writer.outcome.into_inner();

        if !outcome.stale {
            let (since, count) = self.state.refusals.unwrap_or((Instant::now(), 0));
            self.state.refusals = outcome.was_refused.then_some((since, count + 1));
        }
        self.keep_stale_keys(&decision, &view, &outcome);
        self.update_throttle(&decision, &parent, &view, &outcome);
        if !outcome.stale {
            self.record_events(&decision, &parent, obstacle.as_ref(), &outcome);
            self.error = obstacle
                .as_ref()
                .filter(|it| it.stalled || it.retry)
                .map(|it| reason::of_host(&it.reason));
            self.set_progress(
                (decision.stage == Stage::Serve).then_some(revision),
                obstacle.clone(),
            );
        }
        Some(self.next(
            &decision,
            obstacle.as_ref(),
            &outcome,
            !view.strays.is_empty(),
        ))
    }

    /// Whether a refusal that may pass has lasted, here or under an earlier host.
    fn is_out_of_patience(&self, status: &Value) -> bool {
        let has_lasted = self
            .state
            .refusals
            .is_some_and(|(since, count)| since.elapsed() > PATIENCE && count >= FEWEST_REFUSALS);
        has_lasted
            || status::reported_obstacle(status)
                .is_some_and(|it| it.stalled && it.reason == reason::APPLY_FAILED)
    }

    fn remember_sources(&mut self, plan: &Plan, stage: Stage) {
        if stage != Stage::Serve {
            return;
        }
        let earlier: HashMap<_, _> = std::mem::take(&mut self.state.sources)
            .into_iter()
            .collect();
        let source = |step: &Step| match step.content.filter(|content| content.is_unmarked) {
            Some(content) => Some(content.source),
            // Its write may have failed or may be waiting, and then the child is still what it was.
            None => earlier
                .get(&step.key)
                .copied()
                .filter(|_| step.write.is_some()),
        };
        self.state.sources = plan
            .steps
            .iter()
            .filter_map(|step| Some((step.key.clone(), source(step)?)))
            .collect();
    }

    /// Notices a new parent of the same name, or a new spec.
    fn notice_edit(&mut self, parent: &Object, status: &Value) {
        if self.state.uid != parent.uid {
            let edited = match self.config.grant.decorates() {
                true => parent.value()["metadata"]["creationTimestamp"]
                    .as_str()
                    .and_then(|time| time.parse().ok()),
                false => (status["observedGeneration"].as_i64() != parent.generation)
                    .then(jiff::Timestamp::now),
            };
            let obstacle = Some(Problem::waiting(reason::PROGRESSING, ""));
            let progress = ParentProgress {
                key: self.key.clone(),
                bucket: RolloutBucket::of(&parent.uid),
                // A rollout must wait for it even if this pass comes to nothing.
                revision: self
                    .config
                    .revision_for(parent)
                    .map(|revision| revision.id.clone()),
                obstacle,
                edited,
            };
            self.state = ParentState {
                uid: parent.uid.clone(),
                generation: parent.generation,
                progress: Some(progress),
                ..ParentState::default()
            };
        } else if self.state.generation != parent.generation {
            (
                self.state.generation,
                self.state.failures,
                self.state.throttle,
            ) = (parent.generation, 0, Default::default());
            self.state
                .progress
                .iter_mut()
                .for_each(|progress| progress.edited = Some(jiff::Timestamp::now()));
        }
    }

    fn set_progress(&mut self, revision: Option<&Revision>, obstacle: Option<Problem>) {
        if let Some(progress) = &mut self.state.progress {
            (progress.revision, progress.obstacle) =
                (revision.map(|revision| revision.id.clone()), obstacle);
        }
    }

    /// Ends the pass with nothing done, and its errands left for the next.
    fn postpone(&mut self, first_delay: Option<Duration>) -> Requeue {
        self.reconciler
            .pending
            .add_stale_keys(self.key, std::mem::take(&mut self.pending.stale_keys));
        self.state.failures += 1;
        Requeue {
            after: first_delay
                .map(|first| backoff(self.state.failures, first, Duration::from_secs(30))),
            hold: None,
        }
    }

    async fn decide(
        &self,
        revision: &Revision,
        parent: &Object,
        view: &Arc<ReconcileView>,
    ) -> Option<Decision> {
        let input = DecisionInput {
            resync: self.pending.resync,
            memory: Memory {
                sources: self.state.sources.iter().cloned().collect(),
                succeeded: self.pending.succeeded.clone(),
            },
            ..self.config.decision_input(
                revision,
                parent.clone(),
                view.clone(),
                jiff::Timestamp::now(),
            )
        };
        let last = self
            .state
            .progress
            .as_ref()
            .filter(|progress| progress.revision.as_ref() == Some(&revision.id));
        let was_slow = last
            .and_then(|progress| progress.obstacle.as_ref())
            .is_some_and(|it| it.reason == reason::PLUGIN_TIMEOUT);
        let _permit = self.reconciler.plugin_permit(was_slow).await;
        let span = tracing::debug_span!("decide");
        let decision =
            match tokio::task::spawn_blocking(move || span.in_scope(|| decide(&input))).await {
                Ok(decision) => decision,
                Err(error) => std::panic::resume_unwind(error.try_into_panic().ok()?),
            };
        self.reconciler
            .keep_subscriptions(self.key, &decision.queries);
        decision
            .usage
            .inspect(|usage| self.reconciler.series.called(usage.time, usage.memory));
        decision
            .log
            .iter()
            .for_each(crate::operator::telemetry::logs::relay);
        Some(decision)
    }

    async fn write_status(
        &mut self,
        writer: &mut Writer<'_>,
        decision: &Decision,
        old: &Value,
        obstacle: &mut Option<Problem>,
    ) {
        let nothing = status::PluginStatus::default();
        let plugin_status = decision
            .plan
            .as_ref()
            .map_or(&nothing, |plan| &plan.plugin_status);
        if let Some(record) = SharedConditions::of(&writer.parent, old, plugin_status).new_record
            && writer
                .patch_parent(json!({"annotations": {marks::CONDITIONS: record}}))
                .await
                .is_err()
        {
            *obstacle = writer
                .outcome
                .get_mut()
                .failures
                .last()
                .cloned()
                .or(obstacle.take());
            return;
        }
        let (config, parent) = (self.config, writer.parent.clone());
        let mut status = decision.status(old, &parent, obstacle.as_ref());
        // A CRD's defaults can make what is stored differ for good from what is sent.
        if status == *old || self.state.reported == quick_hash((&status, parent.version)) {
            return;
        }
        let mut reply = config
            .api
            .set_status(&config.resource, &parent, &writer.manager, &status)
            .await;
        if let Err(error) = &reply
            && (matches!(error.code, 400 | 413 | 422)
                || (error.code == 500 && status.to_string().len() > LARGE_STATUS))
        {
            let mut message =
                format!("the status that the plugin set does not fit the CRD: {error}");
            decision.mask.text(&mut message);
            *obstacle = Some(
                Problem::invalid_output(text::clipped(&message, status::LONGEST_MESSAGE)).retried(),
            );
            status = decision.status_with(&nothing, old, &parent, obstacle.as_ref());
            if status == *old {
                return;
            }
            reply = config
                .api
                .set_status(&config.resource, &parent, &writer.manager, &status)
                .await;
        }
        match writer.parse(self.key, "given its status", reply) {
            Ok(reply) => {
                self.state.reported = quick_hash((&status, reply.version));
                writer.learn_parent(reply);
            }
            Err(_) => {
                *obstacle = writer
                    .outcome
                    .get_mut()
                    .failures
                    .last()
                    .cloned()
                    .or(obstacle.take())
            }
        }
    }
}
