//! Records the events of a reconcile on its parent.

use oarlock_core::{
    children::{Stage, Written},
    model::{Event, Object, Problem, quick_hash, reason},
};
use oarlock_engine::Decision;

use super::Reconcile;

impl Reconcile<'_> {
    /// Records the host's and the plugin's events, unless they repeat those of the last reconcile.
    pub(super) fn record_events(
        &mut self,
        decision: &Decision,
        parent: &Object,
        obstacle: Option<&Problem>,
        written: &Written,
    ) {
        let decorates = self.config.fleet.grant.decorates();
        let wrote = !written.changed.is_empty();
        let failure = obstacle.filter(|it| it.stalled || it.retry);
        // A decorator does not own its parents' status, so it also reports retries and successes as events.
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
            .fleet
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
}
