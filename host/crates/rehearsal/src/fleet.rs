//! Rehearses a candidate on all of a controller's parents.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures::{StreamExt, stream::FuturesOrdered};
use oarlock_core::{
    model::{Object, reason, text},
    rollout::Rehearsed,
};
use oarlock_engine::{DecisionInput, FindStray, Revision};
use tokio::task::JoinError;

use crate::{
    dry_run::{DryRunner, DryRuns, Outcome, Probe},
    effect::{Effect, rehearse},
    groups::{Group, Groups},
    sampling::{DryRunResults, Member, Sampling, Untried},
    tally::Tally,
};

/// How many parents one blocking task rehearses.
const CHUNK: usize = 8;
/// The rehearsal ends early once this many parents have timed out or have never settled, and its dry runs once this
/// many have had no answer. Each of those takes long. An early end holds the rollout.
const MOST_SLOW_FAILURES: usize = 10;
const CONCURRENT_DRY_RUNS: usize = 4;
/// The most changes that are tried one by one; see [`Rehearsal::tries_each_estimate`].
const MOST_ESTIMATES: usize = 5000;
/// While there is live work, the rehearsal does one thing at a time, and pauses for this long before each.
const PAUSE_FOR_LIVE_WORK: Duration = Duration::from_millis(20);
/// How many of the changes that could not be tried are named in the status.
const UNTRIED_SAMPLES: usize = 3;

/// Builds one parent's input, with the candidate as its revision. It also returns the revision that serves the parent
/// today, if there is one. That may be an earlier candidate.
pub type InputFor = dyn Fn(Object) -> (DecisionInput, Option<Revision>) + Send + Sync;

/// A rehearsal that is ready to run.
pub struct Rehearsal {
    pub parents: Vec<Object>,
    pub input_for: Arc<InputFor>,
    pub find_stray: Arc<FindStray<'static>>,
    pub dry_runner: DryRunner,
    /// Puts every failure into a group, even that of a parent which is not known to work today.
    pub shows_every_failure: bool,
    /// Tries each change whose fields are only an estimate, such as an adoption, before it is put into a group.
    pub tries_each_estimate: bool,
    /// Whether the host has work that must not wait for the rehearsal.
    pub has_live_work: Box<dyn Fn() -> bool + Send + Sync>,
    /// Is told how many parents have been played.
    pub on_progress: Box<dyn Fn(usize) + Send + Sync>,
}

/// All that a rehearsal has found.
#[derive(Default)]
pub struct Report {
    pub sum: Rehearsed,
    pub groups: Vec<Group>,
    /// How many changes the API server has judged in a dry run of their own.
    pub tried: usize,
    /// How many more are taken to go as those did, since they are like them.
    pub alike: usize,
    pub untried: Vec<Untried>,
    /// What the API server has warned of in the dry runs.
    pub warnings: Vec<String>,
    /// Whether some dry runs were made as the user, and not as the controller's account.
    pub has_used_own_credentials: bool,
}

/// The counts of a rehearsal that is under way.
#[derive(Default)]
pub(crate) struct Totals {
    tally: Tally,
    groups: Groups,
    pub sampling: Sampling,
    results: DryRunResults,
    slow_failures: usize,
    /// How many estimates have been tried.
    estimates: usize,
}

impl Rehearsal {
    /// Fails if a plugin's thread has panicked, or the runtime is shutting down.
    pub async fn run(self) -> Result<Report, JoinError> {
        let dry_runs = DryRuns::new(&self.dry_runner);
        let mut totals = Totals::default();
        totals.groups.shows_every_failure = self.shows_every_failure;
        let played = self.play_all(&dry_runs, &mut totals).await?;
        self.try_probes(&dry_runs, &mut totals).await;
        Ok(Report {
            has_used_own_credentials: dry_runs.has_used_own_credentials.load(Ordering::Relaxed),
            ..totals.finish(self.parents.len() - played)
        })
    }

    /// Returns how many parents it has played.
    async fn play_all(
        &self,
        dry_runs: &DryRuns<'_>,
        totals: &mut Totals,
    ) -> Result<usize, JoinError> {
        // A blocking task goes on after its future has been dropped. So each looks whether it is still wanted.
        let wanted = Arc::new(());
        let spawn = |chunk: &[Object]| {
            let (input_for, find_stray) = (self.input_for.clone(), self.find_stray.clone());
            let (chunk, wanted) = (chunk.to_vec(), Arc::downgrade(&wanted));
            let play = move |parent| {
                wanted.upgrade()?;
                let (input, current) = input_for(parent);
                rehearse(input, current.as_ref(), &*find_stray)
            };
            tokio::task::spawn_blocking(move || Vec::from_iter(chunk.into_iter().map(play)))
        };
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        let mut chunks = self.parents.chunks(CHUNK);
        let mut running = FuturesOrdered::new();
        let mut played = 0;
        while totals.slow_failures < MOST_SLOW_FAILURES {
            if !(self.has_live_work)() {
                running.extend(chunks.by_ref().take(threads - running.len()).map(spawn));
            } else if running.is_empty() {
                tokio::time::sleep(PAUSE_FOR_LIVE_WORK).await;
                running.extend(chunks.next().map(spawn));
            }
            let Some(chunk) = running.next().await else {
                break;
            };
            let chunk = chunk?;
            played += chunk.len();
            let mut effects: Vec<_> = chunk.into_iter().flatten().collect();
            let outcomes = self.try_estimates(&mut effects, dry_runs, totals).await;
            for (effect, outcomes) in effects.into_iter().zip(outcomes) {
                totals.add(effect, outcomes);
            }
            (self.on_progress)(played);
        }
        Ok(played)
    }

    /// Returns, for each effect, the outcome of each estimate that has been tried, with the index of its change.
    async fn try_estimates(
        &self,
        effects: &mut [Effect],
        dry_runs: &DryRuns<'_>,
        totals: &mut Totals,
    ) -> Vec<Vec<(usize, Outcome)>> {
        let is_due = self.tries_each_estimate
            && totals.estimates < MOST_ESTIMATES
            && totals.results.outage.is_none();
        let of_one = async |effect: &mut Effect| {
            let mut outcomes = Vec::new();
            for index in 0..effect.changes.len() {
                let is_tried = is_due && effect.changes[index].is_estimate;
                if let Some(mut probe) = is_tried.then(|| Probe::of(effect, index)).flatten() {
                    outcomes.push((index, dry_runs.try_change(&mut probe).await));
                }
            }
            outcomes
        };
        let outcomes = futures::future::join_all(effects.iter_mut().map(of_one)).await;
        totals.estimates += outcomes.iter().map(Vec::len).sum::<usize>();
        outcomes
    }

    async fn try_probes(&self, dry_runs: &DryRuns<'_>, totals: &mut Totals) {
        let mut waiting = totals.sampling.choose().into_iter();
        let mut outcomes = Vec::new();
        let mut unanswered = Vec::new();
        loop {
            let mut width = CONCURRENT_DRY_RUNS;
            if (self.has_live_work)() {
                tokio::time::sleep(PAUSE_FOR_LIVE_WORK).await;
                width = 1;
            }
            let mut batch: Vec<_> = waiting.by_ref().take(width).collect();
            if batch.is_empty() {
                break;
            }
            let mut tries = Vec::new();
            for chosen in &mut batch {
                tries.push(dry_runs.try_change(&mut chosen.probe));
            }
            for (outcome, chosen) in futures::future::join_all(tries)
                .await
                .into_iter()
                .zip(batch)
            {
                if let Outcome::Unanswered(error) = &outcome {
                    unanswered.push(error.clone());
                }
                outcomes.push((chosen, outcome));
            }
            if unanswered.len() >= MOST_SLOW_FAILURES {
                outcomes.extend(
                    waiting
                        .by_ref()
                        .map(|it| (it, Outcome::Unanswered(unanswered[0].clone()))),
                );
            }
        }
        std::mem::take(&mut totals.sampling).conclude(outcomes, &mut totals.results);
    }
}

impl Totals {
    /// `tried` has the outcomes of those of the effect's changes that have been tried already, each with its index.
    pub fn add(&mut self, mut effect: Effect, tried: Vec<(usize, Outcome)>) {
        let is_slow = |reason: &str| [reason::PLUGIN_TIMEOUT, reason::CONTENDED].contains(&reason);
        let fails_slowly = effect
            .failure
            .as_ref()
            .is_some_and(|it| is_slow(&it.reason));
        self.slow_failures += usize::from(fails_slowly && (effect.works || !effect.has_current));

        if let Some(outage) = effect.outage.take() {
            self.slow_failures += 1;
            self.results.outage.get_or_insert(outage.message);
        }
        self.tally.check_node_ports(&mut effect);
        let parent = self.tally.next_number();
        for (index, outcome) in tried {
            self.results.tried += usize::from(outcome.is_judged());
            let member = Member::new(parent, &effect, &effect.changes[index]);
            self.results.add(&member, &outcome);
            let change = &mut effect.changes[index];
            change.plan = None;
            if let Outcome::Accepted {
                after: Some(after), ..
            } = &outcome
            {
                change.take_result(after);
            }
        }

        self.tally.check_names(&mut effect);
        let groups = self.groups.add(&effect);
        self.tally.add(&effect, &groups);
        self.sampling.add(parent, &effect, &groups);
    }

    /// `unplayed` is how many parents an early end has left out.
    pub fn finish(mut self, unplayed: usize) -> Report {
        // A group counts a parent once only if its members come one parent after another.
        self.results
            .refusals
            .sort_by_key(|(change, _)| change.parent);
        for (change, problem) in &self.results.refusals {
            self.tally.fail(change.parent, change.is_blamed, problem);
            if change.is_blamed || self.groups.shows_every_failure {
                let parent = self.tally.key_of(change.parent);
                self.groups.add_refusal(parent, change, problem);
            }
        }
        let untried: Vec<_> = self.results.untried.into_values().collect();
        let mut sum = self.tally.finish();
        sum.unplayed = unplayed as i64;
        sum.untried = untried.iter().map(|it| it.changes as i64).sum();
        sum.samples
            .extend(untried.iter().take(UNTRIED_SAMPLES).map(Untried::describe));
        sum.outage = self.results.outage.map(|it| text::clipped(&it, 512));
        Report {
            sum,
            groups: self.groups.finish(),
            tried: self.results.tried,
            alike: self.results.alike,
            untried,
            warnings: (self.results.warnings.iter())
                .map(|(warning, key)| text::clipped(&format!("{key}: {warning}"), 1024))
                .collect(),
            ..Report::default()
        }
    }
}
