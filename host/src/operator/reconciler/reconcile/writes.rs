//! Has the executor carry out a decision, and works out what follows from how that went.

use std::time::Instant;

use oarlock_core::{
    children::{Stage, Written, status},
    model::{Object, ObjectKey, Problem, reason},
    pacing::{Reconciled, Requeue},
};
use oarlock_engine::Decision;
use serde_json::Value;

use super::Reconcile;
use crate::operator::reconciler::view::ReconcileView;

impl Reconcile<'_> {
    /// Executes the plan, if there is one, and then writes the parent's status. Returns how that went, and why the
    /// parent is not ready, if it is not.
    pub(super) async fn write(
        &mut self,
        decision: &Decision,
        parent: &Object,
        old_status: &Value,
    ) -> (Written, Option<Problem>) {
        let (reconciler, config) = (self.reconciler, self.config);
        let backend = reconciler.backend(config);
        let mut executor = reconciler.executor(&backend, config, parent);
        // An earlier host may have counted the refusals already.
        let was_stalled_by_refusals = status::reported_obstacle(old_status)
            .is_some_and(|it| it.stalled && it.reason == reason::APPLY_FAILED);
        executor.refusals_are_permanent =
            was_stalled_by_refusals || self.state.pacing.refusals_have_lasted(Instant::now());

        if let Ok(plan) = &decision.plan {
            // After a plan has been executed, the parent itself records which `once` children have succeeded.
            if executor.execute(plan, decision.stage).await.is_ok() {
                self.pending.succeeded.clear();
            }
            reconciler
                .announce(config, parent, executor.take_notices())
                .await;
        }

        let contention = self
            .state
            .pacing
            .contention(&config.fleet.grant, Instant::now());
        let obstacle = executor
            .write_status(
                decision.conclusion(),
                old_status,
                contention,
                &mut self.state.last_sent,
            )
            .await;
        (executor.finish(), obstacle)
    }

    /// Writes the source mark on children that an earlier release wrote without one, if the plan cannot be trusted
    /// until they have it. Returns whether the parent must be decided again. If such a write fails, the failure
    /// replaces the decision's plan.
    pub(super) async fn migrate_marks(&mut self, decision: &mut Decision, parent: &Object) -> bool {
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
        let backend = self.reconciler.backend(self.config);
        let executor = self.reconciler.executor(&backend, self.config, parent);
        for (child, source) in unmarked {
            executor.set_source_mark(child, source).await.ok();
        }
        let written = executor.finish();
        if let Some(mut failure) = written.failures.into_iter().next() {
            decision.mask.text(&mut failure.message);
            decision.plan = Err(failure);
            return false;
        }
        self.pending.stale_keys.extend(written.stale_keys);
        true
    }

    /// Tells the next reconcile which objects to read from the API server. A stray is an object that lacks the
    /// controller's label, so no watch reports on it. It is read again for as long as it claims this parent or the plan
    /// names it.
    pub(super) fn keep_stale_keys(
        &self,
        decision: &Decision,
        view: &ReconcileView,
        written: &Written,
    ) {
        let is_named = |key: &ObjectKey| {
            decision
                .plan
                .as_ref()
                .map_or(true, |plan| plan.steps.iter().any(|step| step.key == *key))
        };
        let strays = view
            .strays
            .values()
            .filter(|stray| stray.claims(self.key) || is_named(&stray.key));
        self.reconciler.pending.add_stale_keys(
            self.key,
            strays
                .map(|stray| stray.key.clone())
                .chain(written.stale_keys.iter().cloned()),
        );
    }

    /// Works out when to run again, and records an event for each edit by someone else that has been undone.
    pub(super) fn pace(
        &mut self,
        decision: &Decision,
        parent: &Object,
        view: &ReconcileView,
        written: &Written,
        obstacle: Option<&Problem>,
    ) -> Requeue {
        let look_again_in = decision
            .expires_in
            .into_iter()
            .chain(self.next_look_in())
            .min();
        let (requeue, undone) = self.state.pacing.record(&Reconciled {
            parent,
            children: &view.claimants,
            vanished: &self.pending.vanished,
            has_strays: !view.strays.is_empty(),
            plan: decision.plan.as_ref().ok(),
            written,
            obstacle,
            requeue_after: decision.requeue_after,
            look_again_in,
            now: Instant::now(),
            jitter: fastrand::f64(),
        });
        for edit in undone {
            let mut event = edit.event();
            decision.mask.text(&mut event.message);
            self.reconciler.recorder.record(parent, &event, false);
        }
        requeue
    }
}
