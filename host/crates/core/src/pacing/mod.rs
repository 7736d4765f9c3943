//! Decides when a parent is reconciled again: soon after a failure, and ever more slowly while its reconciles keep
//! writing. The time and the randomness are arguments, so these are pure functions.

mod repairs;
#[cfg(test)]
mod tests;
mod throttle;

use std::{
    collections::{BTreeMap, HashSet},
    time::{Duration, Instant},
};

pub use self::repairs::Edit;
use self::{
    repairs::Repairs,
    throttle::{Throttle, ThrottleCause},
};
use crate::{
    children::{Plan, Step, Write, Written},
    model::{Grant, Object, ObjectKey, Problem, quick_hash, reason},
    timers::timers,
};

/// The first delay before a retry. A plugin that keeps asking to be called again sooner is slowed down.
const SOON: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// Refusals count as permanent once they have lasted for `Timers::patience` and there have been this many.
/// Time alone is not enough, since the API server may have been down for most of it.
const FEWEST_REFUSALS: u32 = 4;
/// A plugin that says that it has more to do may go through stages, as a chart does with its hooks. Each stage writes in
/// answer to the one before. So this many such reconciles in a row are not taken for unstable output.
const MOST_STAGES: u16 = 256;

/// When a parent should be reconciled again.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Requeue {
    /// Run again after this long, even if nothing changes.
    pub after: Option<Duration>,
    /// For this long, events that would wake the parent are delayed. Edits of its spec still get through.
    pub hold: Option<Duration>,
}

/// `first`, doubled for each earlier failure up to `longest`. `jitter` is from 0 to 1, and takes up to a quarter off.
pub fn backoff(failures: u32, first: Duration, longest: Duration, jitter: f64) -> Duration {
    let delay = first.saturating_mul(1 << failures.min(20)).min(longest);
    delay.mul_f64(1.0 - jitter / 4.0)
}

/// One reconcile that has made its writes.
pub struct Reconciled<'a> {
    pub parent: &'a Object,
    /// The children that the plan was made from.
    pub children: &'a [Object],
    /// The children that someone else seems to have deleted since the last reconcile.
    pub vanished: &'a HashSet<ObjectKey>,
    /// Whether the reconcile used objects that no watch reports on. No event would show a change to them, so the
    /// parent is retried on a timer.
    pub has_strays: bool,
    /// `None` if there is none, as when the plugin has failed.
    pub plan: Option<&'a Plan>,
    pub written: &'a Written,
    pub obstacle: Option<&'a Problem>,
    /// When the plugin has asked to be called again.
    pub requeue_after: Option<Duration>,
    /// When the host must look again though no event will come, such as at the end of a child's grace period.
    pub look_again_in: Option<Duration>,
    pub now: Instant,
    /// See [`backoff`].
    pub jitter: f64,
}

/// What is remembered of one parent's reconciles in order to pace the next.
#[derive(Clone, Default)]
pub struct Pacing {
    /// How many reconciles in a row have asked for a retry. It sets the backoff.
    failures: u32,
    throttle: Throttle,
    /// How many stages the plugin has gone through since it last had nothing to do. See [`MOST_STAGES`].
    stages: u16,
    repairs: Repairs,
    /// A hash of the grant's `ignoreFields` at the last call of [`Self::contention`]. When it changes, `throttle` and
    /// `repairs` are reset.
    ignored_hash: u64,
    /// A hash of the resourceVersions of the parent and its children, as the last reconcile left them.
    versions_hash: u64,
    /// When the API server began to refuse writes with an error that may be temporary, and in how many reconciles in a
    /// row it has done so.
    refusals: Option<(Instant, u32)>,
}

impl Pacing {
    /// Whether the last reconcile has asked for a retry.
    pub fn is_retrying(&self) -> bool {
        self.failures > 0
    }

    /// Starts afresh, since the parent's spec has changed.
    pub fn note_edit(&mut self) {
        self.failures = 0;
        self.forget_fights();
    }

    fn forget_fights(&mut self) {
        self.throttle = Throttle::default();
        self.stages = 0;
        self.repairs = Repairs::default();
    }

    /// Forgets any contention that is over, and then returns the `Contended` problem if the parent still has it. A
    /// change to the grant's `ignoreFields` ends the contention, since that is the remedy.
    pub fn contention(&mut self, grant: &Grant, now: Instant) -> Option<Problem> {
        self.throttle.expire(now);
        let ignored_hash = quick_hash(Vec::from_iter(
            grant.children.iter().map(|it| &it.ignore_fields),
        ));
        let previous_hash = std::mem::replace(&mut self.ignored_hash, ignored_hash);
        if previous_hash != ignored_hash {
            self.forget_fights();
        }
        self.throttle.problem().or(self.repairs.problem(now))
    }

    /// Whether writes have been refused for long enough to call the parent stalled.
    pub fn refusals_have_lasted(&self, now: Instant) -> bool {
        self.refusals.is_some_and(|(since, count)| {
            now - since > timers().patience && count >= FEWEST_REFUSALS
        })
    }

    /// For a reconcile that has ended before it could write: the parent is retried with backoff.
    pub fn retry(&mut self, jitter: f64) -> Requeue {
        self.failures += 1;
        Requeue {
            after: Some(backoff(self.failures, SOON, LONGEST_RETRY, jitter)),
            hold: None,
        }
    }

    /// Like [`Self::retry`], for a parent that something else will wake.
    pub fn wait(&mut self) -> Requeue {
        self.failures += 1;
        Requeue::default()
    }

    /// Takes note of a reconcile. Returns when to run again, and the edits by others that it has undone.
    pub fn record(&mut self, reconciled: &Reconciled<'_>) -> (Requeue, Vec<Edit>) {
        let Reconciled { written, now, .. } = *reconciled;
        let was_written = |step: &&Step| {
            let target = step.patch().and_then(|it| it.target.as_ref());
            let key = target.map_or(&step.key, |it| &it.key);
            written.changed.iter().any(|(changed, _)| changed == key)
        };
        let steps = reconciled.plan.iter().flat_map(|plan| &plan.steps);
        let mut undone: Vec<_> = steps
            .filter(was_written)
            .filter_map(Edit::undone_by)
            .collect();
        let follows_own_writes = self.note_versions(reconciled);

        // A reconcile that planned from outdated objects shows neither that the parent converges nor that it does
        // not.
        if !written.stale {
            let (since, count) = self.refusals.unwrap_or((now, 0));
            self.refusals = written.was_refused.then_some((since, count + 1));
            let is_staged =
                (reconciled.plan).is_some_and(|plan| plan.plugin_status.reports_work_left());
            match why_fruitless(reconciled, undone.first(), follows_own_writes) {
                Some(ThrottleCause::Unstable(_)) if is_staged && self.stages < MOST_STAGES => {
                    self.stages += 1;
                }
                Some(cause) => self.throttle.record_fruitless(cause, now),
                None if written.changed.is_empty() => {
                    self.stages = 0;
                    self.throttle.record_idle(now);
                }
                None => {}
            }
        }

        undone.retain(Edit::is_of_fields);
        for edit in &undone {
            self.repairs.record(edit, now);
        }
        (self.requeue(reconciled), undone)
    }

    /// Remembers the resourceVersions of the parent and its children after this reconcile's writes. Returns whether
    /// this reconcile began with the versions that the previous one left, which means that nobody else changed
    /// anything in between.
    fn note_versions(&mut self, reconciled: &Reconciled<'_>) -> bool {
        let seen = reconciled.children.iter().chain([reconciled.parent]);
        let mut versions: BTreeMap<_, _> = seen.map(|it| (&it.key, Some(it.version))).collect();
        let hash_of = |versions: &BTreeMap<_, Option<u64>>| {
            quick_hash(Vec::from_iter(versions.values().flatten()))
        };
        let found = hash_of(&versions);
        versions.extend(
            reconciled
                .written
                .changed
                .iter()
                .map(|(key, version)| (key, *version)),
        );
        let left_by_previous = std::mem::replace(&mut self.versions_hash, hash_of(&versions));
        left_by_previous == found
    }

    /// Works out when to run again, and updates the count of failures that sets the backoff.
    fn requeue(&mut self, reconciled: &Reconciled<'_>) -> Requeue {
        let Reconciled {
            written,
            obstacle,
            now,
            ..
        } = *reconciled;
        let (first, longest) = match reconciled.plan {
            _ if written.stale => (Duration::from_millis(2), Duration::from_secs(5)),
            None => (Duration::from_millis(500), Duration::from_secs(300)),
            Some(_) => (SOON, LONGEST_RETRY),
        };
        let cache_may_be_wrong =
            written.stale || reconciled.has_strays || !written.stale_keys.is_empty();
        let should_retry = cache_may_be_wrong
            || !written.failures.is_empty()
            || obstacle.is_some_and(|it| it.retry);
        let retry = should_retry.then(|| backoff(self.failures, first, longest, reconciled.jitter));
        self.failures = if should_retry { self.failures + 1 } else { 0 };

        let hold = self.throttle.hold();
        let throttle_ends_in = hold.and(self.throttle.expires_in(now));
        // A plugin call that timed out is too expensive to repeat for every event. And a request to an endpoint writes
        // its record even if it fails, and that event must not cut the backoff short.
        let has_timed_out = obstacle.is_some_and(|it| it.reason == reason::PLUGIN_TIMEOUT);
        let has_failed_request = !written.sent.is_empty() && !written.failures.is_empty();
        let failure_hold = retry.filter(|_| has_timed_out || has_failed_request);
        let delays = [
            retry,
            reconciled.requeue_after,
            reconciled.look_again_in,
            throttle_ends_in,
            self.repairs.ends_in(now),
        ];
        Requeue {
            after: delays.into_iter().flatten().min(),
            hold: hold.max(failure_hold),
        }
    }
}

/// Why the reconcile got the parent no further, or `None` if it did, or had nothing to do.
fn why_fruitless(
    reconciled: &Reconciled<'_>,
    undone: Option<&Edit>,
    follows_own_writes: bool,
) -> Option<ThrottleCause> {
    // The writes of an external are slowed down by its record.
    let written = reconciled.written;
    if let Some((first_changed, _)) = written.changed.first().filter(|_| written.sent.is_empty()) {
        if let Some(fight) = fight_in(reconciled, undone) {
            return Some(fight);
        }
        if follows_own_writes && !reconciled.plan.is_some_and(is_one_of_several_rounds) {
            let what = match *first_changed == reconciled.parent.key {
                true => "the status".into(),
                false => first_changed.to_string(),
            };
            return Some(ThrottleCause::Unstable(what));
        }
    }
    let is_impatient = reconciled.requeue_after.is_some_and(|delay| delay < SOON);
    is_impatient.then_some(ThrottleCause::Impatient)
}

/// The fight that a reconcile's writes were part of, if they have put back what someone else had changed.
fn fight_in(reconciled: &Reconciled<'_>, undone: Option<&Edit>) -> Option<ThrottleCause> {
    if let Some(edit) = undone {
        return Some(ThrottleCause::Fight(edit.key.clone(), Some(edit.clone())));
    }
    let plan = reconciled.plan?;
    let has_vanished =
        |step: &&Step| step.due() == Some(Write::Create) && reconciled.vanished.contains(&step.key);
    if let Some(step) = plan.steps.iter().find(has_vanished) {
        return Some(ThrottleCause::Fight(step.key.clone(), None));
    }
    // An old controller that still runs puts back what the host has removed from the parent, and a
    // decorated kind's own controller may remove conditions that it does not know.
    let is_over_parent = plan.takes_over_parent || reconciled.written.restored_conditions;
    is_over_parent.then(|| ThrottleCause::Fight(reconciled.parent.key.clone(), None))
}

/// Whether the plan only adds children, or only removes them in order. Either may take many reconciles in a row.
fn is_one_of_several_rounds(plan: &Plan) -> bool {
    let writes: Vec<_> = plan.steps.iter().filter_map(Step::due).collect();
    let only_grows = plan.to_prune.is_empty()
        && !writes.is_empty()
        && writes.iter().all(|write| *write == Write::Create);
    let only_shrinks = writes.is_empty() && plan.holds_back_prunes();
    only_grows || only_shrinks || plan.leaving.is_some()
}
