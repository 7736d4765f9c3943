//! What a reconcile does after its writes: it keeps the stale keys, updates the throttle, records
//! events, and works out when to run again.

use std::{collections::HashMap, time::Duration};

use oarlock_core::{
    children::{Plan, Stage, Step, Write},
    model::{Event, Object, ObjectKey, Problem, quick_hash, reason},
};
use oarlock_engine::Decision;

use super::{Reconcile, SOON};
use crate::operator::{
    backoff::backoff,
    reconciler::{
        queue::Requeue, repairs::Edit, throttle::ThrottleCause, view::ReconcileView,
        writer::Outcome,
    },
};

impl Reconcile<'_> {
    /// Tells the next reconcile which objects to read from the API server. No watch reports on a
    /// stray, so it is read again for as long as it claims this parent or the plan names it.
    pub(super) fn keep_stale_keys(
        &self,
        decision: &Decision,
        view: &ReconcileView,
        outcome: &Outcome,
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
                .chain(outcome.stale_keys.iter().cloned()),
        );
    }

    /// Tells the throttle whether this reconcile was fruitless, idle, or made progress.
    pub(super) fn update_throttle(
        &mut self,
        decision: &Decision,
        parent: &Object,
        view: &ReconcileView,
        outcome: &Outcome,
    ) {
        let hash_of = |versions: &HashMap<&ObjectKey, Option<u64>>| {
            versions
                .values()
                .flatten()
                .fold(0, |hash, version| hash ^ quick_hash(version))
        };
        let mut versions: HashMap<_, _> = view
            .claimants
            .iter()
            .chain([parent])
            .map(|it| (&it.key, Some(it.version)))
            .collect();
        let caused_itself = hash_of(&versions) == self.state.last_versions_hash;
        versions.extend(outcome.changed.iter().map(|(key, version)| (key, *version)));
        self.state.last_versions_hash = hash_of(&versions);

        let nothing = Plan::default();
        let plan = decision.plan.as_ref().unwrap_or(&nothing);
        let was_written = |step: &&Step| outcome.changed.iter().any(|(key, _)| *key == step.key);
        let edits: Vec<_> = plan
            .steps
            .iter()
            .filter(was_written)
            .filter_map(Edit::undone_by)
            .collect();
        for edit in edits.iter().filter(|edit| edit.is_of_fields()) {
            self.state.repairs.record(edit);
            let mut event = edit.event();
            decision.mask.text(&mut event.message);
            self.reconciler.recorder.record(parent, &event, false);
        }
        let fight = edits
            .into_iter()
            .next()
            .map(|edit| ThrottleCause::Fight(edit.key.clone(), Some(edit)));
        let has_vanished = |step: &&Step| {
            step.due() == Some(Write::Create) && self.pending.vanished.contains(&step.key)
        };
        let fight = fight.or_else(|| {
            Some(ThrottleCause::Fight(
                plan.steps.iter().find(has_vanished)?.key.clone(),
                None,
            ))
        });
        // An old controller that still runs puts back what the host has removed from the parent, and a
        // decorated kind's own controller may remove conditions that it does not know.
        let fight = fight.or_else(|| {
            let cause = ThrottleCause::Fight(parent.key.clone(), None);
            (plan.takes_over_parent || self.restored_conditions).then_some(cause)
        });

        let writes: Vec<_> = plan.steps.iter().filter_map(|step| step.due()).collect();
        let only_grows = plan.to_prune.is_empty()
            && !writes.is_empty()
            && writes.iter().all(|write| *write == Write::Create);
        // Children that are deleted in order need one reconcile for each position, which is
        // progress.
        let only_shrinks = writes.is_empty() && plan.holds_back_prunes();
        let changed = outcome.changed.first().map(|(key, _)| {
            if key == self.key {
                "the status".into()
            } else {
                key.to_string()
            }
        });

        match (fight, changed) {
            _ if outcome.stale => {}
            (Some(fight), Some(_)) => self.state.throttle.record_fruitless(fight),
            (_, Some(what))
                if caused_itself && !only_grows && !only_shrinks && plan.leaving.is_none() =>
            {
                self.state
                    .throttle
                    .record_fruitless(ThrottleCause::Unstable(what))
            }
            _ if decision.requeue_after.is_some_and(|delay| delay < SOON) => self
                .state
                .throttle
                .record_fruitless(ThrottleCause::Impatient),
            (_, Some(_)) => {}
            (_, None) => self.state.throttle.record_idle(),
        }
    }

    /// Records the host's and the plugin's events, unless they repeat those of the last reconcile.
    pub(super) fn record_events(
        &mut self,
        decision: &Decision,
        parent: &Object,
        obstacle: Option<&Problem>,
        outcome: &Outcome,
    ) {
        let decorates = self.config.grant.decorates();
        let wrote = !outcome.changed.is_empty();
        let failure = obstacle.filter(|it| it.stalled || it.retry);
        let host_event = match failure {
            Some(it) if it.stalled || decorates => Some(Event {
                warning: true,
                reason: it.reason.clone(),
                message: it.message.clone(),
            }),
            None if decorates && decision.stage == Stage::Serve && obstacle.is_none() => {
                Some(Event {
                    warning: false,
                    reason: reason::RECONCILED.into(),
                    message: "every child is up to date and ready".into(),
                })
            }
            _ => None,
        };

        // A decorator shares its parents with their own controller, which the pin may be meant for.
        let ignored_pin = self
            .config
            .assignment
            .ignored_pin(parent)
            .filter(|_| !decorates);
        let pin_event = ignored_pin.map(|message| Event {
            warning: true,
            reason: "PinIgnored".into(),
            message,
        });

        let events: Vec<_> = host_event
            .iter()
            .chain(&pin_event)
            .chain(&decision.events)
            .collect();
        let hash = quick_hash((&events, failure));
        let earlier = self.state.recorded_events.replace(hash);
        if earlier == Some(hash) {
            return;
        }
        if let Some(failure) = failure {
            tracing::warn!("{failure}");
        }

        // If the first reconcile after a restart needs no write, an earlier host has probably
        // recorded these events already.
        let may_be_recorded = earlier.is_none() && !wrote;
        for event in events
            .into_iter()
            .filter(|event| !may_be_recorded || (decorates && event.warning))
        {
            self.reconciler
                .recorder
                .record(parent, event, may_be_recorded);
        }
    }

    /// Works out when to run again, and updates the count of failures that sets the backoff.
    pub(super) fn requeue(
        &mut self,
        decision: &Decision,
        obstacle: Option<&Problem>,
        outcome: &Outcome,
        has_strays: bool,
    ) -> Requeue {
        let (first, longest) = match &decision.plan {
            _ if outcome.stale => (Duration::from_millis(2), Duration::from_secs(5)),
            Err(_) => (Duration::from_millis(500), Duration::from_secs(300)),
            Ok(_) => (SOON, Duration::from_secs(30)),
        };
        let cache_may_be_wrong = outcome.stale || has_strays || !outcome.stale_keys.is_empty();
        let retries = cache_may_be_wrong
            || !outcome.failures.is_empty()
            || obstacle.is_some_and(|it| it.retry);
        let retry = retries.then(|| backoff(self.state.failures, first, longest));
        self.state.failures = if retries { self.state.failures + 1 } else { 0 };

        let hold = self.state.throttle.hold();
        let throttle_ends_in = hold.and(self.state.throttle.expires_in());
        // A plugin call that timed out is too expensive to repeat for every event.
        let timeout_hold =
            retry.filter(|_| obstacle.is_some_and(|it| it.reason == reason::PLUGIN_TIMEOUT));
        Requeue {
            after: [
                retry,
                decision.requeue_after,
                decision.grace_ends_in,
                self.next_look_in(),
                throttle_ends_in,
                self.state.repairs.ends_in(),
            ]
            .into_iter()
            .flatten()
            .min(),
            hold: hold.max(timeout_hold),
        }
    }
}
