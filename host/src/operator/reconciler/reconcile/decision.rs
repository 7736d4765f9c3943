//! Gets the decision for a parent, or confirms that the parent needs none.

use std::sync::Arc;

use oarlock_core::{
    children::Memory,
    model::{Object, reason},
};
use oarlock_endpoints::Reader;
use oarlock_engine::{Decision, DecisionInput, DeleteGate, Reuse, Revision, decide};
use oarlock_kube::clock;

use super::Reconcile;
use crate::operator::{
    reconciler::{settled::Record, view::ReconcileView},
    telemetry::logs,
};

/// Runs `work` on a blocking thread. Returns `None` if the host is shutting down.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => Some(result),
        Err(error) => std::panic::resume_unwind(error.try_into_panic().ok()?),
    }
}

impl Reconcile<'_> {
    pub(super) fn decision_input(
        &self,
        revision: &Revision,
        parent: &Object,
        view: &Arc<ReconcileView>,
        reader: &Arc<Reader>,
        gate: DeleteGate,
    ) -> DecisionInput {
        let config = self.config;
        let now = clock::now();
        DecisionInput {
            gate,
            outside: reader.clone(),
            resync: self.pending.resync,
            memory: Memory {
                succeeded: self.pending.succeeded.clone(),
                health: self.state.workloads.health(),
                ..Memory::default()
            },
            reuse: Some(Reuse {
                settings: Some(config.settings_hash()),
                memo: self.state.memo.clone(),
            }),
            ..config
                .fleet
                .input(revision, parent.clone(), view.clone(), now)
        }
    }

    /// Whether an earlier reconcile, of this host or the last, had the same input and nothing to do. If so, that
    /// reconcile's events are marked as recorded.
    pub(super) async fn confirm_settled(&mut self, input: &DecisionInput) -> bool {
        // Only a full reconcile resets the backoff, deals with stale keys and plans a look at Pods. A pinned parent may need
        // a PinIgnored event, or have to wait for its version, although its input is the same.
        let needs_full_reconcile = self.state.pacing.is_retrying()
            || !self.pending.stale_keys.is_empty()
            || self.next_look_in().is_some()
            || input.parent.pin.is_some()
            || input.parent.plugin_version.is_some();
        let record = self.reconciler.settled.get(&input.parent);
        let Some(Record { settled, events }) = record.filter(|_| !needs_full_reconcile) else {
            return false;
        };
        // The parent may have been stalled meanwhile with no write, and its recovery needs an event.
        if self
            .state
            .recorded_events
            .is_some_and(|last| last != events)
        {
            return false;
        }

        let is_still_settled = if settled.has_reads() {
            let _permit = self.reconciler.plugin_permit(false).await;
            let input = input.clone();
            blocking(move || settled.holds(&input)).await == Some(true)
        } else {
            settled.holds(input)
        };
        if is_still_settled {
            self.state.recorded_events = Some(events);
        }
        is_still_settled
    }

    /// Call this if the reconcile has written nothing, and has found the parent ready.
    pub(super) fn record_settled(&self, parent: &Object, decision: Decision) {
        // A parent with children that lack their source mark is not recorded. A new host would skip its decision, and
        // so never learn the sources of those children.
        if self.state.unmarked.is_empty()
            && let Some((settled, events)) = decision.settled.zip(self.state.recorded_events)
        {
            let record = Record { settled, events };
            self.reconciler.settled.set(parent, record);
        }
    }

    /// Returns `None` if the host is shutting down.
    pub(super) async fn decide(&mut self, input: DecisionInput) -> Option<Decision> {
        let last = self
            .state
            .progress
            .as_ref()
            .filter(|progress| progress.revision.as_ref() == Some(&input.revision.id));
        let was_slow = last
            .and_then(|progress| progress.obstacle.as_ref())
            .is_some_and(|it| it.reason == reason::PLUGIN_TIMEOUT);
        let _permit = self.reconciler.plugin_permit(was_slow).await;

        let span = tracing::debug_span!("decide");
        let mut decision = blocking(move || span.in_scope(|| decide(&input))).await?;

        self.state.memo = decision.memo.take();
        self.reconciler
            .keep_subscriptions(self.key, &decision.queries);
        if let Some(usage) = decision.usage {
            self.reconciler.series.called(usage.time, usage.memory);
        }
        for line in &decision.log {
            logs::relay(line);
        }
        Some(decision)
    }
}
