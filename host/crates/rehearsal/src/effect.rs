//! Compares a play of the candidate with a play of the current revision, for one parent. In this crate the *current*
//! revision is the one that serves the parent today, which may be the candidate of a rollout that did not complete.

use jiff::{SignedDuration, Timestamp};
use oarlock_core::{
    api::Attempt,
    children::{ChildState, status},
    model::{Grant, Health, Mask, Object, ObjectKey, Problem, reason},
};
use oarlock_engine::{DecisionInput, FindStray, Reuse, Revision};

use crate::{
    change::{Change, Verb, When},
    child_change, parent_change,
    play::{Play, Run, Trace},
    record_change,
};

/// A plugin is called a little after the time that it has asked for, and never before.
const LATENESS: SignedDuration = SignedDuration::from_secs(1);

/// What the candidate would do to one parent.
pub struct Effect {
    pub parent: Object,
    pub children: usize,
    /// Whether a revision serves the parent today.
    pub has_current: bool,
    pub failure: Option<Problem>,
    /// Why the parent could not be played: an endpoint that it reads is down. That is no failure of the candidate's.
    pub outage: Option<Problem>,
    /// Whether the failure comes only at `requeue_at`.
    pub fails_later: bool,
    /// Whether the parent works with the current revision. Only then is the candidate blamed for a failure.
    pub works: bool,
    /// Whether it is ready today. That is worked out only if the candidate would change something.
    pub is_ready: bool,
    /// What the parent waits for at the end of the play, if the candidate has any part in that.
    pub waits_for: Option<Problem>,
    /// When the changes of [`When::Requeue`] would be made.
    pub requeue_at: Option<Timestamp>,
    pub changes: Vec<Change>,
    /// The objects that the current revision has not got written, since the API server refuses that.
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
    let (parent, grant, now) = (input.parent.clone(), input.grant.clone(), input.now);
    let (mut candidate, mut current) = plays(input, current, find_stray);
    let children = candidate.children();

    let first = candidate.run(now)?;
    let requeue_at = first.requeue_at.filter(|_| first.failure.is_none());
    let requeue_at = requeue_at.and_then(|it| it.checked_add(LATENESS).ok());
    let later = requeue_at.and_then(|time| candidate.run(time));
    let later = later.filter(|it| has_effect(it, &parent, &grant));
    let mut effect = Effect {
        parent: parent.clone(),
        children,
        has_current: current.is_some(),
        failure: None,
        outage: None,
        fails_later: false,
        works: true,
        is_ready: false,
        waits_for: None,
        requeue_at,
        changes: Vec::new(),
        refused_today: Vec::new(),
        mask: candidate.mask,
    };
    if first.has_outage {
        effect.outage = first.failure;
        return Some(effect);
    }
    if later.is_none() && first.obstacle.is_none() && !has_effect(&first, &parent, &grant) {
        return Some(effect);
    }

    // An unready child that the candidate writes may never become ready under the current revision. Whatever waits for
    // that child is then the candidate's doing.
    if let Some(play) = &mut current {
        let is_unready = |it: &Trace| {
            it.before
                .as_ref()
                .is_some_and(|it| it.health != Health::Ready)
        };
        let stuck = first
            .traces
            .iter()
            .filter(|(key, it)| **key != parent.key && is_unready(it));
        play.stuck = stuck.map(|(key, _)| key.clone()).collect();
    }
    let today = current.as_mut().and_then(|play| play.run(now));
    effect.add_rollout(first, today.as_ref(), &grant);
    if let Some((later, time)) = later.zip(requeue_at) {
        let then = current.as_mut().and_then(|play| play.run(time));
        effect.add_requeue(later, then.as_ref(), &grant);
    }
    effect
        .mask
        .extend(current.map(|play| play.mask).unwrap_or_default());
    Some(effect)
}

/// The candidate's play, and that of the current revision if that may serve the parent.
fn plays<'a>(
    mut input: DecisionInput,
    current: Option<&Revision>,
    find_stray: &'a FindStray<'a>,
) -> (Play<'a>, Option<Play<'a>>) {
    let last_answer = input
        .reuse
        .replace(Reuse::of_answer(None))
        .and_then(|it| it.memo);
    let current = current.filter(|it| input.version_obstacle(it).is_none());
    let current = current.map(|revision| DecisionInput {
        revision: revision.clone(),
        trial: None,
        reuse: Some(Reuse::of_answer(last_answer)),
        ..input.clone()
    });
    // A rollout that has steps marks each parent for which it runs a `once` child.
    if let Some(trial) = input.trial.as_mut().filter(|it| it.current.is_some()) {
        trial.attempt.get_or_insert(Attempt {
            revision: input.revision.id.to_string(),
            started: input.now.to_string(),
        });
    }
    let candidate = Play::new(input, find_stray);
    let current = current.map(|input| candidate.with_input(input));
    (candidate, current)
}

fn has_effect(run: &Run, parent: &Object, grant: &Grant) -> bool {
    let mut traces = run.traces.iter();
    run.failure.is_some()
        || !run.first_deletes.is_empty()
        || traces.any(|(key, trace)| {
            *key != parent.key
                || !trace.patches.is_empty()
                || parent_change::is_changed(trace, grant)
        })
}

impl Effect {
    /// Whether the candidate is to blame if the API server refuses its write of this object.
    pub fn is_blamed_for(&self, key: &ObjectKey) -> bool {
        self.works && !self.refused_today.contains(key)
    }

    /// The time of what happens `when`, if that is known.
    pub fn time_of(&self, when: When) -> Option<String> {
        let time = self.requeue_at.filter(|_| when == When::Requeue)?;
        Some(format!("{time:.0}"))
    }

    /// Adds what the `candidate` does as the rollout reaches the parent, and the `current` revision would not.
    fn add_rollout(&mut self, mut candidate: Run, current: Option<&Run>, grant: &Grant) {
        self.failure = candidate.failure.take();
        self.works = self.works_with(current);
        self.is_ready = current.map_or(self.works, |it| it.was_ready);
        // A decorated parent has no status that could show a refusal. So any write that is still to be made counts as one.
        let shows_refusal =
            || grant.decorates() || self.reported_reason().as_deref() == Some(reason::APPLY_FAILED);
        if let Some(current) = current.filter(|it| !it.traces.is_empty() && shows_refusal()) {
            self.refused_today = current.traces.keys().cloned().collect();
        }

        // The host's delete gate holds a parent whose first plan has a delete that the current revision's lacks, unless
        // the rehearsal has counted it. So those count, whatever the later rounds of either play make of them.
        let mut gated = std::mem::take(&mut candidate.first_deletes);
        let deleted_today = current.map_or(&[][..], |it| &it.first_deletes);
        gated.retain(|it| deleted_today.iter().all(|other| other.key != it.key));
        let obstacle = candidate.obstacle.take();
        self.changes = self.changes_of(candidate, current, When::Rollout, &gated, grant);
        for object in gated {
            if !(self.changes.iter()).any(|it| it.key == object.key && it.verb.is_loss()) {
                let change = Change::new(Verb::Delete, When::Maybe, &object.key, Some(&object));
                self.changes.push(change);
            }
        }

        let waits_today = |obstacle: &Problem| {
            let today = current.and_then(|it| it.obstacle.as_ref());
            today.is_some_and(|it| it.reason == obstacle.reason)
        };
        self.waits_for = obstacle
            .filter(|it| self.failure.is_none() && !(self.changes.is_empty() && waits_today(it)));
    }

    /// Adds what the `candidate` does at its requeue, and the `current` revision would not do at that time.
    fn add_requeue(&mut self, mut candidate: Run, current: Option<&Run>, grant: &Grant) {
        if let Some(failure) = candidate.failure.take() {
            self.failure = Some(failure);
            self.fails_later = true;
            self.works &= self.works_with(current);
        }
        let mut changes = self.changes_of(candidate, current, When::Requeue, &[], grant);
        changes.retain_mut(|later| {
            let earlier = || self.changes.iter().filter(|it| it.key == later.key);
            // A change that was waiting before the requeue may be waiting still.
            if earlier().any(|it| (it.when, it.verb) == (When::Waiting, later.verb)) {
                return false;
            }
            // The two revisions' manifests still differ in all that the rollout has changed. If the current revision
            // writes the child now too, only a further difference is news.
            let is_shown = |path: &str| {
                earlier()
                    .flat_map(|it| &it.fields)
                    .any(|it| it.path == path)
            };
            let is_written_anyway = current.is_some_and(|it| it.traces.contains_key(&later.key));
            if later.verb == Verb::Update && is_written_anyway {
                later.fields.retain(|it| !is_shown(&it.path));
                return !later.fields.is_empty();
            }
            true
        });
        self.changes.extend(changes);
    }

    /// The changes of the `candidate`'s run, without those that the `current` revision makes too. The changes to the
    /// `gated` objects are kept even then.
    fn changes_of(
        &self,
        candidate: Run,
        current: Option<&Run>,
        when: When,
        gated: &[Object],
        grant: &Grant,
    ) -> Vec<Change> {
        let mut changes = Vec::new();
        for (key, trace) in candidate.traces {
            let is_gated = gated.iter().any(|it| it.key == key);
            let compared = current.filter(|_| !is_gated);
            changes.extend(record_change::of_target(&key, &trace, when, current));
            if key == self.parent.key {
                changes.extend(parent_change::changes(
                    &trace,
                    &candidate.plan,
                    when,
                    compared,
                    grant,
                ));
            } else if key.kind.is_external() {
                changes.extend(record_change::of_external(&key, &trace, when, compared));
            } else if key.kind.is_patch() || !trace.patches.is_empty() {
                // A patch shows in its target.
            } else if !compared.is_some_and(|it| child_change::is_pending(&key, &trace, it)) {
                changes.extend(child_change::changes(&key, trace, when, current));
            }
        }

        let is_taken_today = |key: &ObjectKey| {
            let mut steps = current.iter().flat_map(|it| &it.plan.steps);
            steps.any(|step| step.key == *key && step.state == ChildState::Taken)
        };
        let taken = candidate
            .plan
            .steps
            .iter()
            .filter(|it| it.state == ChildState::Taken && it.record.is_none());
        for step in taken.filter(|it| !is_taken_today(&it.key)) {
            changes.push(Change::new(
                Verb::Block,
                when,
                &step.key,
                step.existing.as_ref(),
            ));
        }
        changes
    }

    /// Whether the parent counts as working in the current revision's run.
    fn works_with(&self, current: Option<&Run>) -> bool {
        let Some(current) = current else {
            // A parent that waits for the candidate's version has worked until now, unless it is new.
            let reason = self.reported_reason();
            return reason.is_none_or(|it| it == reason::AWAITING_VERSION && self.children > 0);
        };
        match (&current.failure, &self.failure) {
            (None, _) => true,
            // The candidate has not really been tried on this parent, so it must not pass.
            (_, Some(own)) if own.reason == reason::READ_FAILED => true,
            // The grant may have been narrowed together with the change of plugin, and that alone is the fault.
            (Some(today), own) => {
                today.reason == reason::NOT_GRANTED && Some(today) != own.as_ref()
            }
        }
    }

    fn reported_reason(&self) -> Option<String> {
        status::reported_obstacle(&self.parent.status()).map(|it| it.reason)
    }
}
