//! One pass over one parent: look, decide, write, report, and say when to come back.

mod aftermath;
mod departure;

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use serde_json::{Value, json};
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
    cluster::{Loading, PATIENCE},
    engine::{Decision, Question, Revision, decide},
    model::{Object, ObjectKey, Problem, View, marks, quick_hash, reason, text},
    plan::{
        Memory, Plan, SharedConditions, Stage, Step,
        rollout::{Standing, Ticket},
        status,
    },
};

const SOON: Duration = Duration::from_millis(100);
/// Refusals count as permanent only after this many, so that time without an API server does not count.
const FEWEST_REFUSALS: u32 = 4;
/// The size from which a status that gets an unexplained error is taken to be too large for etcd.
const LARGE_STATUS: usize = 1 << 20;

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
    let mut errands = fleet.errands.lock().remove(key).unwrap_or_default();
    if let Some(departed) = errands.departed.take().filter(|_| listed.is_none()) {
        fleet.remember(key, None);
        return departure::clean_up(fleet, &setup, departed, errands).await;
    }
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
    if !pass.errands.succeeded.is_empty() && next.is_some() {
        fleet.errands.lock().entry(key.clone()).or_default().succeeded.extend(pass.errands.succeeded);
    }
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
        executor.is_out_of_patience = self.is_out_of_patience(&old_status);
        if let Ok(plan) = &decision.plan {
            let has_edited_parent =
                executor.execute(plan, decision.stage).await.is_ok() && !executor.outcome.get_mut().stale;
            if has_edited_parent {
                self.errands.succeeded.clear();
            }
            self.remember_sources(plan, decision.stage);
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

        if !outcome.stale {
            let (since, count) = self.track.refusals.unwrap_or((Instant::now(), 0));
            self.track.refusals = outcome.was_refused.then_some((since, count + 1));
        }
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

    /// Whether a refusal that may pass has lasted, here or under an earlier host.
    fn is_out_of_patience(&self, status: &Value) -> bool {
        let has_lasted = self
            .track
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
        let earlier: HashMap<_, _> = std::mem::take(&mut self.track.sources).into_iter().collect();
        let source = |step: &Step| match step.content.filter(|content| content.is_unmarked) {
            Some(content) => Some(content.source),
            // Its write may have failed or may be waiting, and then the child is still what it was.
            None => earlier.get(&step.key).copied().filter(|_| step.write.is_some()),
        };
        self.track.sources =
            plan.steps.iter().filter_map(|step| Some((step.key.clone(), source(step)?))).collect();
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
            memory: Memory {
                sources: self.track.sources.iter().cloned().collect(),
                succeeded: self.errands.succeeded.clone(),
            },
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
        let nothing = status::Said::default();
        let said = decision.plan.as_ref().map_or(&nothing, |plan| &plan.said);
        if let Some(record) = SharedConditions::of(&executor.parent, old, said).new_record
            && executor.patch_parent(json!({"annotations": {marks::CONDITIONS: record}})).await.is_err()
        {
            *obstacle = executor.outcome.get_mut().failures.last().cloned().or(obstacle.take());
            return;
        }
        let (setup, parent) = (self.setup, executor.parent.clone());
        let mut status = decision.status(old, &parent, obstacle.as_ref());
        // A CRD's defaults can make what is stored differ for good from what is sent.
        if status == *old || self.track.reported == quick_hash((&status, parent.version)) {
            return;
        }
        let mut reply = setup.api.set_status(&setup.resource, &parent, &executor.manager, &status).await;
        if let Err(error) = &reply
            && (matches!(error.code, 400 | 413 | 422)
                || (error.code == 500 && status.to_string().len() > LARGE_STATUS))
        {
            let mut message = format!("the status that the plugin set does not fit the CRD: {error}");
            decision.mask.text(&mut message);
            *obstacle =
                Some(Problem::invalid_output(text::clipped(&message, status::LONGEST_MESSAGE)).retried());
            status = decision.status_saying(&nothing, old, &parent, obstacle.as_ref());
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
