//! Keeps a reconcile from waiting for an endpoint, and from sending a request on the strength of an old reply.
//!
//! A reconcile that lacks a reply ends at once, and the parent is woken when the reply has arrived. So one *pass* over a
//! parent, from its cause to its writes, may take several reconciles.

use std::{sync::Arc, time::Instant};

use oarlock_core::{
    children::{Plan, Written},
    model::HttpReads,
    pacing::Requeue,
};
use oarlock_endpoints::Reader;
use oarlock_engine::Decision;

use super::Reconcile;
use crate::operator::reconciler::{queue::Priority, turns::Systems};

/// What is remembered of a parent's requests between its reconciles. It is absent while nothing is under way.
#[derive(Clone)]
pub struct Pass {
    /// No request is sent unless every reply that the plan rests on was asked for after this time. It is set by the first
    /// reconcile of the pass, which may come after a long backoff.
    began: Option<Instant>,
    /// Whether older replies are not even shown to the plugin.
    needs_fresh_replies: bool,
    /// How many reconciles of the pass have lacked a reply.
    waits: usize,
}

impl Pass {
    fn new(needs_fresh_replies: bool) -> Box<Self> {
        Box::new(Self {
            began: None,
            needs_fresh_replies,
            waits: 0,
        })
    }
}

impl Reconcile<'_> {
    pub(super) fn reader(&mut self) -> Arc<Reader> {
        let mut not_before = None;
        if !self.config.fleet.grant.endpoints.is_empty() {
            let pass = self.state.pass.get_or_insert_with(|| Pass::new(false));
            let began = *pass.began.get_or_insert_with(Instant::now);
            not_before = pass.needs_fresh_replies.then_some(began);
        }
        // A parent that has a turn keeps others waiting.
        let is_urgent = self.priority != Priority::Backlog || self.pending.turn.is_some();
        Arc::new(
            self.config
                .fleet
                .endpoints
                .reader(self.key, not_before, is_urgent),
        )
    }

    /// Returns how to requeue the parent if the decision must not be carried out yet.
    pub(super) fn await_endpoints(
        &mut self,
        reader: &Reader,
        decision: &mut Decision,
    ) -> Option<Requeue> {
        let pass = self.state.pass.as_mut()?;
        if reader.is_waiting() {
            pass.waits += 1;
            if pass.waits <= HttpReads::MOST_ROUNDS {
                return Some(self.put_off());
            }
            decision.plan = Err(HttpReads::too_many_rounds());
        }
        // A held delete may rest on the reads of an earlier revision too.
        if decision.held.is_empty() {
            self.config
                .fleet
                .endpoints
                .keep_only(self.key, decision.http.as_ref());
        }
        let plan = decision.plan.as_ref().ok();
        if let Some(systems) = plan.and_then(Systems::of)
            && !self.take_turn(systems)
        {
            self.state.pass = None;
            return Some(self.put_off());
        }
        let pass = self.state.pass.as_mut()?;
        if plan.is_some_and(Plan::needs_fresh_replies)
            && pass.began.is_some_and(|it| reader.has_given_older_than(it))
        {
            pass.needs_fresh_replies = true;
            self.reconciler.queue.follow_up(self.key);
            return Some(self.put_off());
        }
        if self.pending.turn.is_some() {
            self.worker = None;
            self.reconciler.queue.step_aside(self.key);
        }
        None
    }

    /// Returns whether the parent has a turn. If not, it is woken when it has.
    fn take_turn(&mut self, systems: Systems) -> bool {
        let turns = &self.reconciler.turns;
        let held = self.pending.turn.take().filter(|it| it.is_for(&systems));
        self.pending.turn = held.or_else(|| turns.try_take(&systems));
        if self.pending.turn.is_none() {
            let (turn, parent) = (turns.take(systems), self.key.clone());
            let reconciler = Arc::downgrade(self.reconciler);
            tokio::spawn(async move {
                let turn = turn.await;
                if let Some(reconciler) = reconciler.upgrade() {
                    reconciler
                        .pending
                        .add(&parent, |pending| pending.turn = turn);
                    reconciler.queue.wake(&parent, Priority::Event);
                }
            });
        }
        self.pending.turn.is_some()
    }

    /// Ends the reconcile without a write, and without counting that as a failure. The parent keeps its turn.
    fn put_off(&mut self) -> Requeue {
        let turn = self.pending.turn.take();
        self.put_back_pending();
        if turn.is_some() {
            self.reconciler
                .pending
                .add(self.key, |pending| pending.turn = turn);
        }
        Requeue::default()
    }

    /// After a request, whatever came of it, the plugin is shown only replies that were asked for since.
    pub(super) fn end_pass(&mut self, written: &Written) {
        self.pending.turn = None;
        self.state.pass = (!written.sent.is_empty()).then(|| Pass::new(true));
    }
}
