//! Compares a play of the candidate with a play of the current revision, for one parent.

use jiff::{SignedDuration, Timestamp};
use oarlock_core::{
    api::Attempt,
    children::{ChildState, Write, status},
    model::{Grant, Mask, Object, ObjectKey, Problem, reason},
};
use oarlock_engine::{DecisionInput, FindStray, Reuse, Revision};

use crate::{
    change::{Change, Verb, When},
    parent_change,
    play::{Play, Played},
};

/// A plugin is called a little after the time that it has asked for, and never before.
const LATENESS: SignedDuration = SignedDuration::from_secs(1);

/// Has a play's first decision keep its answer, which may spare the play its second.
const NOTHING_TO_REUSE: Reuse = Reuse {
    settings: 0,
    memo: None,
};

/// What the candidate would do to one parent.
pub struct Effect {
    pub parent: Object,
    pub children: usize,
    pub failure: Option<Problem>,
    /// Whether the failure comes only at `requeue_at`.
    pub fails_later: bool,
    /// Whether the parent works with the current revision. Only then does a failure count against the candidate.
    pub works: bool,
    /// Whether it is ready today. That is worked out only if the candidate would change something.
    pub is_ready: bool,
    /// What the parent waits for at the end of the play, if the candidate has any part in that.
    pub waits_for: Option<Problem>,
    /// When the changes of [`When::Requeue`] would be made.
    pub requeue_at: Option<Timestamp>,
    pub changes: Vec<Change>,
    /// The objects whose writes the API server refuses already, as far as the parent shows that.
    refused_today: Vec<ObjectKey>,
    pub mask: Mask,
}

/// Rehearses the candidate, which is `input.revision`, on one parent. `input.reuse` may hold the current revision's
/// last answer. Returns `None` if no plugin is called for the parent, as when it is paused or names another version.
pub fn rehearse(
    input: DecisionInput,
    current: Option<&Revision>,
    find_stray: &FindStray<'_>,
) -> Option<Effect> {
    if input.version_obstacle(&input.revision).is_some() {
        return None;
    }
    let input = DecisionInput {
        resync: false,
        reuse: input.reuse.clone().or(Some(NOTHING_TO_REUSE)),
        gate: Default::default(),
        ..input
    };
    let (parent, grant, now) = (input.parent.clone(), input.grant.clone(), input.now);
    let current = current.filter(|it| input.version_obstacle(it).is_none());
    let current = current.map(|revision| DecisionInput {
        revision: revision.clone(),
        trial: None,
        ..input.clone()
    });
    let mut input = DecisionInput {
        reuse: Some(NOTHING_TO_REUSE),
        ..input
    };
    // A rollout that has steps marks each parent for which it runs a `once` child.
    if let Some(trial) = input.trial.as_mut().filter(|it| it.current.is_some()) {
        trial.attempt.get_or_insert(Attempt {
            revision: input.revision.id.to_string(),
            started: now.to_string(),
        });
    }
    let mut candidate = Play::new(input, find_stray);
    let mut current = current.map(|input| candidate.with_input(input));
    let children = candidate.children();

    let first = candidate.settle(now)?;
    let requeue_at = first.requeue_at.filter(|_| first.failure.is_none());
    let requeue_at = requeue_at.and_then(|it| it.checked_add(LATENESS).ok());
    let later = requeue_at.and_then(|time| candidate.settle(time));
    let later = later.filter(|it| has_effect(it, &parent, &grant));
    let mut effect = Effect {
        parent: parent.clone(),
        children,
        failure: None,
        fails_later: false,
        works: true,
        is_ready: false,
        waits_for: None,
        requeue_at,
        changes: Vec::new(),
        refused_today: Vec::new(),
        mask: candidate.mask,
    };
    if later.is_none() && first.obstacle.is_none() && !has_effect(&first, &parent, &grant) {
        return Some(effect);
    }

    let today = current.as_mut().and_then(|play| play.settle(now));
    effect.add(first, today.as_ref(), When::Rollout, &grant);
    if let Some((later, time)) = later.zip(requeue_at) {
        let then = current.as_mut().and_then(|play| play.settle(time));
        effect.add(later, then.as_ref(), When::Requeue, &grant);
    }
    effect
        .mask
        .extend(current.map(|play| play.mask).unwrap_or_default());
    Some(effect)
}

fn has_effect(played: &Played, parent: &Object, grant: &Grant) -> bool {
    let mut traces = played.traces.iter();
    played.failure.is_some()
        || traces.any(|(key, trace)| *key != parent.key || parent_change::is_changed(trace, grant))
}

impl Effect {
    /// Whether the candidate is to blame if the API server refuses its write of this object.
    pub fn counts_refusal_of(&self, key: &ObjectKey) -> bool {
        self.works && !self.refused_today.contains(key)
    }

    /// The time of what happens `when`, if that is known.
    pub fn time_of(&self, when: When) -> Option<String> {
        let time = self.requeue_at.filter(|_| when == When::Requeue)?;
        Some(format!("{time:.0}"))
    }

    /// Adds what the `candidate` does at one time, and the `current` revision does not.
    fn add(&mut self, candidate: Played, current: Option<&Played>, when: When, grant: &Grant) {
        if when == When::Rollout || candidate.failure.is_some() {
            self.works &= self.works_with(current, candidate.failure.as_ref());
        }
        if let Some(failure) = candidate.failure {
            self.failure = Some(failure);
            self.fails_later = when == When::Requeue;
        }
        let mut changes = Vec::new();
        for (key, trace) in candidate.traces {
            changes.extend(match key == self.parent.key {
                true => parent_change::changes(&trace, &candidate.plan, when, current, grant),
                false => Change::of_child(&key, trace, when, current),
            });
        }
        let is_taken_in = |played: &Played, key: &ObjectKey| {
            let mut steps = played.plan.steps.iter();
            steps.any(|step| step.key == *key && step.state == ChildState::Taken)
        };
        for step in &candidate.plan.steps {
            if step.state == ChildState::Taken
                && !current.is_some_and(|it| is_taken_in(it, &step.key))
            {
                changes.push(Change::new(
                    Verb::Block,
                    when,
                    &step.key,
                    step.existing.as_ref(),
                ));
            }
        }
        if when == When::Requeue {
            return self.add_later(changes);
        }

        let waits_today = |obstacle: &Problem| {
            let today = current.and_then(|it| it.obstacle.as_ref());
            today.is_some_and(|it| it.reason == obstacle.reason)
        };
        let is_of_note =
            |it: &Problem| self.failure.is_none() && (!changes.is_empty() || !waits_today(it));
        self.waits_for = candidate.obstacle.filter(is_of_note);
        self.changes = changes;
        self.is_ready = current.map_or(self.works, |it| it.was_ready);
        if let Some(current) = current.filter(|it| !it.traces.is_empty())
            && (grant.decorates()
                || self.reported_reason().as_deref() == Some(reason::APPLY_FAILED))
        {
            self.refused_today = current.traces.keys().cloned().collect();
        }
    }

    /// Adds the changes at the time of the requeue. They were made to objects that the play had changed by then, so
    /// this relates them to the live objects.
    fn add_later(&mut self, changes: Vec<Change>) {
        for mut change in changes {
            let earlier = || {
                self.changes
                    .iter()
                    .filter(|it| it.key == change.key && it.when != When::Requeue)
            };
            if earlier().any(|it| it.when == When::Waiting) {
                continue;
            }
            if let Some(first) = earlier().next() {
                let is_replaced = first.verb == Verb::Recreate || first.verb.is_create();
                change.live = first.live.clone();
                change.plan = change
                    .plan
                    .take()
                    .filter(|it| !is_replaced || it.deletes.is_empty());
                for step in change.plan.iter_mut().flat_map(|plan| &mut plan.steps) {
                    step.existing = first.live.clone();
                    step.content = None;
                    if is_replaced {
                        step.write = Some(
                            step.existing
                                .as_ref()
                                .map_or(Write::Create, |_| Write::Recreate),
                        );
                    }
                }
                // What a later delete takes is then not the object that exists today.
                change
                    .live
                    .take_if(|_| is_replaced && change.verb.is_loss());
            }
            self.changes.push(change);
        }
    }

    /// Whether the parent counts as working with the current revision, given the candidate's `failure`.
    fn works_with(&self, current: Option<&Played>, failure: Option<&Problem>) -> bool {
        let Some(current) = current else {
            // A parent that waits for the candidate's version has worked until now, unless it is new.
            let reason = self.reported_reason();
            return reason.is_none_or(|it| it == reason::AWAITING_VERSION && self.children > 0);
        };
        // If a read has failed, the candidate has not really been tried on this parent. And the grant may have been
        // narrowed together with the change of plugin, which alone then makes the current revision fail.
        let is_only_narrowed =
            |it: &Problem| it.reason == reason::NOT_GRANTED && Some(it) != failure;
        failure.is_some_and(|it| it.reason == reason::READ_FAILED)
            || current.failure.as_ref().is_none_or(is_only_narrowed)
    }

    fn reported_reason(&self) -> Option<String> {
        status::reported_obstacle(&self.parent.status()).map(|it| it.reason)
    }
}
