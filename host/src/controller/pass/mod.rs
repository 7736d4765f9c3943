//! One pass over one parent: look, decide, write, report, and say when to come back.

mod aftermath;

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use serde_json::Value;
use tokio::time::Instant;
use tracing::{Instrument, Span};

use super::{
    execute::Executor,
    fleet::{Errands, Fleet, Setup, Track},
    pace::backoff,
    queue::{Next, Turn},
    verify::PassView,
};
use crate::{
    cluster::Loading,
    engine::{Decision, Question, Revision, decide},
    model::{Object, ObjectKey, Problem, View, marks, quick_hash, reason},
    plan::{
        Plan, Stage,
        rollout::{Standing, Ticket},
        status,
    },
};

const SOON: Duration = Duration::from_millis(100);

pub async fn run(fleet: &Arc<Fleet>, turn: &Turn) -> Next {
    // The queue may have been closed since this turn was taken, for a setup that is not to serve.
    let (key, setup) = (&turn.key, fleet.setup.lock().as_ref().filter(|_| fleet.queue.is_open()).cloned());
    let Some(setup) = setup.filter(|setup| fleet.fence.is_open() && fleet.can_decide_on(&setup.caches))
    else {
        fleet.queue.set_open(false);
        fleet.queue.wake(key, turn.priority);
        fleet.poke.notify_one();
        return Next::default();
    };
    let (is_early, listed) = (setup.parents.loading() == Loading::Underway, setup.parents.get(key));
    // A later page may have it. If none does, the roll call wakes it.
    if is_early && listed.is_none() {
        return Next::default();
    }
    let errands = fleet.errands.lock().remove(key).unwrap_or_default();
    if !listed.is_some_and(|parent| concerns(&setup, &parent)) {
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
    let mut pass = Pass { fleet, setup: &setup, key, errands, track, is_early, error: None };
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
    /// The parents are still being listed, so no watch reports on them yet.
    is_early: bool,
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
        // Before it is acted on, a parent that no watch vouches for is looked at live.
        if self.is_early && self.errands.doubts.is_empty() && decision.plan.as_ref().is_ok_and(Plan::writes) {
            fleet.doubt(self.key, [self.key.clone()]);
            fleet.queue.follow_up(self.key);
            return Some(Next::default());
        }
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
                // A rollout must wait for it even if this pass comes to nothing.
                revision: self.setup.revision_for(parent).map(|revision| revision.id.clone()),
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
}
