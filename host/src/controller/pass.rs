//! One pass over one parent: look, decide, write, report, and say when to come back.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use serde_json::Value;
use tokio::time::Instant;
use tracing::{Instrument, Span};

use super::{
    execute::{Executor, Outcome},
    fleet::{Errands, Fleet, Setup, Track},
    pace::{Strike, backoff},
    queue::{Next, Turn},
    verify::{PassView, claims},
};
use crate::{
    engine::{Decision, Question, Revision, decide},
    model::{Event, Object, ObjectKey, Problem, View, marks, quick_hash, reason},
    plan::{
        Plan, Stage, Write,
        rollout::{Standing, Ticket},
        status,
    },
};

const SOON: Duration = Duration::from_millis(100);

pub async fn run(fleet: &Arc<Fleet>, turn: &Turn) -> Next {
    // The queue may have been closed since this turn was taken, for a setup that is not to serve.
    let (key, setup) = (&turn.key, fleet.setup.lock().as_ref().filter(|_| fleet.queue.is_open()).cloned());
    let Some(setup) = setup.filter(|setup| fleet.fence.is_open() && setup.caches.unready().is_none()) else {
        fleet.queue.set_open(false);
        fleet.queue.wake(key, turn.priority);
        fleet.poke.notify_one();
        return Next::default();
    };
    let errands = fleet.errands.lock().remove(key).unwrap_or_default();
    if !setup.parents.get(key).is_some_and(|parent| concerns(&setup, &parent)) {
        fleet.remember(key, None);
        return Next::default();
    }
    let parent = if key.namespace.is_empty() {
        key.name.to_string()
    } else {
        format!("{}/{}", key.namespace, key.name)
    };
    let span =
        tracing::info_span!("reconcile", controller = %fleet.name, %parent, revision = tracing::field::Empty);
    let track = fleet.tracks.lock().get(key).cloned().unwrap_or_default();
    let mut pass = Pass { fleet, setup: &setup, key, errands, track, error: None };
    let started = Instant::now();
    let next = pass.run().instrument(span).await;
    fleet.series.reconciled(turn.waited, started.elapsed(), pass.error);
    fleet.remember(key, next.map(|_| pass.track));
    next.unwrap_or_default()
}

fn concerns(setup: &Setup, parent: &Object) -> bool {
    setup.grant.selects(parent)
        || parent.has_finalizer(&marks::finalizer(&setup.grant.controller))
        || (setup.grant.decorates() && !setup.caches.claimants(&parent.key).is_empty())
}

struct Pass<'a> {
    fleet: &'a Arc<Fleet>,
    setup: &'a Setup,
    key: &'a ObjectKey,
    errands: Errands,
    track: Track,
    /// For the metrics.
    error: Option<&'static str>,
}

impl Pass<'_> {
    /// `None` if the parent is gone.
    async fn run(&mut self) -> Option<Next> {
        let (fleet, setup) = (self.fleet, self.setup);
        let view = match PassView::new(fleet, setup, self.key, &self.errands.doubts).await {
            Ok(view) => Arc::new(view),
            Err(error) => {
                tracing::warn!("the live objects cannot be read: {error}");
                self.error = Some(reason::APPLY_FAILED);
                return Some(self.put_off(Some(SOON)));
            }
        };
        let parent = setup.parents.get(self.key)?;
        let old_status = parent.status();
        self.greet(&parent, &old_status);
        let Some(revision) = setup.revision_for(&parent) else {
            self.stand(None, status::reported_obstacle(&old_status));
            return Some(self.put_off(None));
        };
        Span::current().record("revision", &*revision.id);
        let decision = self.decide(revision, &parent, &view).await?;
        let adds_finalizer = decision.plan.as_ref().is_ok_and(|plan| plan.add_finalizer);
        // After a restore, the parents may have their finalizers already.
        if !setup.guarded && (adds_finalizer || parent.has_finalizer(&marks::finalizer(&fleet.name))) {
            fleet.wants_guard.store(true, Ordering::Relaxed);
            fleet.poke.notify_one();
            if adds_finalizer {
                return Some(self.put_off(None));
            }
        }
        let mut executor = Executor::new(fleet, setup, parent.clone());
        if let Ok(plan) = &decision.plan {
            executor.execute(plan, decision.stage).await.ok();
        }
        self.track.pace.expire();
        let failures = executor.outcome.get_mut().failures.clone();
        let mut obstacle = decision.obstacle(&parent, &failures, self.track.pace.problem());
        let is_asked = matches!(decision.stage, Stage::Serve | Stage::Finalize | Stage::Dismantle);
        let ends_parent = decision.plan.as_ref().is_ok_and(|plan| plan.delete_parent) && failures.is_empty();
        if is_asked && !ends_parent && !setup.grant.decorates() && !executor.outcome.get_mut().stale {
            self.write_status(&mut executor, &decision, &old_status, &mut obstacle).await;
        }
        let outcome = executor.outcome.into_inner();

        self.keep_doubts(&decision, &view, &outcome);
        self.keep_pace(&decision, &parent, &view, &outcome);
        if !outcome.stale {
            self.tell(&decision, &parent, obstacle.as_ref(), &outcome);
            self.error =
                obstacle.as_ref().filter(|it| it.stalled || it.retry).map(|it| reason::of_host(&it.reason));
            self.stand((decision.stage == Stage::Serve).then_some(revision), obstacle.clone());
        }
        Some(self.next(&decision, obstacle.as_ref(), &outcome, !view.strays.is_empty()))
    }

    /// Notices a new parent of the same name, or a new spec.
    fn greet(&mut self, parent: &Object, status: &Value) {
        if self.track.uid != parent.uid {
            let edited = match self.setup.grant.decorates() {
                true => parent.value()["metadata"]["creationTimestamp"]
                    .as_str()
                    .and_then(|time| time.parse().ok()),
                false => {
                    (status["observedGeneration"].as_i64() != parent.generation).then(jiff::Timestamp::now)
                }
            };
            let obstacle = Some(Problem::waiting(reason::PROGRESSING, ""));
            let standing = Standing {
                key: self.key.clone(),
                ticket: Ticket::of(&parent.uid),
                revision: None,
                obstacle,
                edited,
            };
            self.track = Track {
                uid: parent.uid.clone(),
                generation: parent.generation,
                standing: Some(standing),
                ..Track::default()
            };
        } else if self.track.generation != parent.generation {
            (self.track.generation, self.track.failures, self.track.pace) =
                (parent.generation, 0, Default::default());
            self.track
                .standing
                .iter_mut()
                .for_each(|standing| standing.edited = Some(jiff::Timestamp::now()));
        }
    }

    fn stand(&mut self, revision: Option<&Revision>, obstacle: Option<Problem>) {
        if let Some(standing) = &mut self.track.standing {
            (standing.revision, standing.obstacle) = (revision.map(|revision| revision.id.clone()), obstacle);
        }
    }

    /// Ends the pass with nothing done, and its errands left for the next.
    fn put_off(&mut self, first_delay: Option<Duration>) -> Next {
        self.fleet.doubt(self.key, std::mem::take(&mut self.errands.doubts));
        self.track.failures += 1;
        Next {
            after: first_delay.map(|first| backoff(self.track.failures, first, Duration::from_secs(30))),
            hold: None,
        }
    }

    async fn decide(&self, revision: &Revision, parent: &Object, view: &Arc<PassView>) -> Option<Decision> {
        let question = Question {
            revision: revision.clone(),
            policies: self.setup.policies.clone(),
            grant: self.setup.grant.clone(),
            limits: self.setup.limits,
            parent: parent.clone(),
            view: view.clone(),
            now: jiff::Timestamp::now(),
            seed: None,
            resync: self.errands.resync,
        };
        let last =
            self.track.standing.as_ref().filter(|standing| standing.revision.as_ref() == Some(&revision.id));
        let was_slow = last
            .and_then(|standing| standing.obstacle.as_ref())
            .is_some_and(|it| it.reason == reason::PLUGIN_TIMEOUT);
        let _turn = if was_slow { &self.fleet.slow_lane } else { &self.fleet.lane }.acquire().await;
        let span = tracing::debug_span!("decide");
        let decision = match tokio::task::spawn_blocking(move || span.in_scope(|| decide(&question))).await {
            Ok(decision) => decision,
            Err(error) => std::panic::resume_unwind(error.try_into_panic().ok()?),
        };
        self.fleet.subscriptions.lock().keep_only(self.key, &decision.queries);
        decision.usage.inspect(|usage| self.fleet.series.called(usage.time, usage.memory));
        decision.log.iter().for_each(crate::telemetry::logs::relay);
        Some(decision)
    }

    async fn write_status(
        &mut self,
        executor: &mut Executor<'_>,
        decision: &Decision,
        old: &Value,
        obstacle: &mut Option<Problem>,
    ) {
        let (setup, parent) = (self.setup, executor.parent.clone());
        let mut status = decision.status(old, &parent, obstacle.as_ref());
        // A CRD's defaults can make what is stored differ for good from what is sent.
        if status == *old || self.track.reported == quick_hash((&status, parent.version)) {
            return;
        }
        let mut reply = setup.api.set_status(&setup.resource, &parent, &executor.manager, &status).await;
        if let Err(error) = &reply
            && matches!(error.code, 400 | 413 | 422 | 500)
            && (error.code != 500 || error.message.contains("too large"))
        {
            let mut message = format!("the status that the plugin set does not fit the CRD: {error}");
            decision.mask.text(&mut message);
            *obstacle = Some(Problem::invalid_output(message).retried());
            status = status::compose(
                old,
                parent.generation,
                &Default::default(),
                obstacle.as_ref(),
                &decision.mask,
                decision.now,
            );
            if status == *old {
                return;
            }
            reply = setup.api.set_status(&setup.resource, &parent, &executor.manager, &status).await;
        }
        match executor.parse(self.key, "given its status", reply) {
            Ok(reply) => {
                self.track.reported = quick_hash((&status, reply.version));
                executor.learn_parent(reply);
            }
            Err(_) => *obstacle = executor.outcome.get_mut().failures.last().cloned().or(obstacle.take()),
        }
    }

    /// No watch reports on a stray, so it stays in doubt for as long as it matters.
    fn keep_doubts(&self, decision: &Decision, view: &PassView, outcome: &Outcome) {
        let is_named = |key: &ObjectKey| {
            decision.plan.as_ref().map_or(true, |plan| plan.steps.iter().any(|step| step.key == *key))
        };
        let strays = view.strays.values().filter(|stray| claims(stray, self.key) || is_named(&stray.key));
        self.fleet
            .doubt(self.key, strays.map(|stray| stray.key.clone()).chain(outcome.doubts.iter().cloned()));
    }

    fn keep_pace(&mut self, decision: &Decision, parent: &Object, view: &PassView, outcome: &Outcome) {
        let sum = |versions: &HashMap<&ObjectKey, Option<u64>>| {
            versions.values().flatten().fold(0, |sum, version| sum ^ quick_hash(version))
        };
        let mut versions: HashMap<_, _> =
            view.claimants.iter().chain([parent]).map(|it| (&it.key, Some(it.version))).collect();
        let caused_itself = sum(&versions) == self.track.left;
        versions.extend(outcome.changed.iter().map(|(key, version)| (key, *version)));
        self.track.left = sum(&versions);

        let nothing = Plan::default();
        let plan = decision.plan.as_ref().unwrap_or(&nothing);
        let fight = plan.steps.iter().find_map(|step| match (step.due()?, &step.existing) {
            (Write::Repair, Some(child)) => Some(Strike::Fight(step.key.clone(), child.last_editor.clone())),
            (Write::Create, _) if self.errands.vanished.contains(&step.key) => {
                Some(Strike::Fight(step.key.clone(), None))
            }
            _ => None,
        });
        let writes: Vec<_> = plan.steps.iter().filter_map(|step| step.due()).collect();
        let only_grows = plan.prunes.is_empty()
            && !writes.is_empty()
            && writes.iter().all(|write| *write == Write::Create);
        let changed = outcome
            .changed
            .first()
            .map(|(key, _)| if key == self.key { "the status".into() } else { key.to_string() });
        match (fight, changed) {
            _ if outcome.stale => {}
            (Some(fight), Some(_)) => self.track.pace.strike(fight),
            (_, Some(what)) if caused_itself && !only_grows && plan.leaving.is_none() => {
                self.track.pace.strike(Strike::Unstable(what))
            }
            _ if decision.requeue_after.is_some_and(|delay| delay < SOON) => {
                self.track.pace.strike(Strike::Impatient)
            }
            (_, Some(_)) => {}
            (_, None) => self.track.pace.rest(),
        }
    }

    fn tell(&mut self, decision: &Decision, parent: &Object, obstacle: Option<&Problem>, outcome: &Outcome) {
        let (decorates, wrote) = (self.setup.grant.decorates(), !outcome.changed.is_empty());
        let trouble = obstacle.filter(|it| it.stalled || it.retry);
        let own = match trouble {
            Some(it) => (it.stalled || decorates).then(|| Event {
                warning: true,
                reason: it.reason.clone(),
                message: it.message.clone(),
            }),
            None if decorates && decision.stage == Stage::Serve && obstacle.is_none() => Some(Event {
                warning: false,
                reason: reason::RECONCILED.into(),
                message: "every child is up to date and ready".into(),
            }),
            None => None,
        };
        let events: Vec<_> = own.iter().chain(&decision.events).collect();
        let earlier = self.track.told.replace(quick_hash((&events, trouble)));
        if earlier == self.track.told {
            return;
        }
        trouble.inspect(|trouble| tracing::warn!("{trouble}"));
        // After a restart, a parent that needs no write has been told all this before.
        let maybe_told = earlier.is_none() && !wrote;
        for event in events.into_iter().filter(|event| !maybe_told || (decorates && event.warning)) {
            self.fleet.recorder.record(parent, event, maybe_told);
        }
    }

    fn next(
        &mut self,
        decision: &Decision,
        obstacle: Option<&Problem>,
        outcome: &Outcome,
        has_strays: bool,
    ) -> Next {
        let (first, longest) = match &decision.plan {
            _ if outcome.stale => (Duration::from_millis(2), Duration::from_secs(5)),
            Err(_) => (Duration::from_millis(500), Duration::from_secs(300)),
            Ok(_) => (SOON, Duration::from_secs(30)),
        };
        let unsure = outcome.stale || has_strays || !outcome.doubts.is_empty();
        let retries = unsure || !outcome.failures.is_empty() || obstacle.is_some_and(|it| it.retry);
        let retry = retries.then(|| backoff(self.track.failures, first, longest));
        self.track.failures = if retries { self.track.failures + 1 } else { 0 };
        let hold = self.track.pace.hold();
        let calm = hold.and(self.track.pace.calm_in());
        // A call that ran out of time is too dear to repeat for every event.
        let rest = retry.filter(|_| obstacle.is_some_and(|it| it.reason == reason::PLUGIN_TIMEOUT));
        Next {
            after: [retry, decision.requeue_after, calm].into_iter().flatten().min(),
            hold: hold.max(rest),
        }
    }
}
