//! Plays one parent forward under one revision, as if every write succeeded and every child became ready. A *round* is
//! one reconcile: a decision, which the executor carries out in memory.

mod view;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};
use oarlock_core::{
    children::{ChildState, Conclusion, Plan, Released, Stage, Step, Write},
    model::{Health, Mask, Object, ObjectKey, Problem, marks, reason, text},
};
use oarlock_engine::{Decision, DecisionInput, FindStray, Reuse};
use oarlock_executor::backend::InMemory;

use self::view::PlayView;
use crate::{journal::Journal, reaction};

/// A round makes progress if it writes a child that has been written in fewer rounds than this. A chart's hook may be
/// deleted and created before an upgrade, and again after it.
const MOST_WRITES_OF_A_CHILD: usize = 6;
/// A parent does not settle if it goes through this many rounds in a row with no progress, or `MOST_ROUNDS` in all.
const MOST_ROUNDS_WITHOUT_PROGRESS: usize = 16;
const MOST_ROUNDS: usize = 1000;

/// How far the clock moves on after a round in which a child had to become ready, and after any other. So a plugin that
/// writes the time into a child settles here only if it does in a cluster.
const TIME_TO_BECOME_READY: SignedDuration = SignedDuration::from_secs(1);
const TIME_OF_A_ROUND: SignedDuration = SignedDuration::from_millis(1);

/// All that was written to one object while a parent settled.
#[derive(Default)]
pub struct Trace {
    pub before: Option<Object>,
    /// `None` if the object is gone.
    pub after: Option<Object>,
    pub was_deleted: bool,
    /// The steps of the rounds that have written it, in order.
    pub steps: Vec<Step>,
    /// Its delete would wait for `oarlock prune`, or for the approval of the rollout.
    pub is_held: bool,
    /// It is written only once something happens that a play cannot bring about.
    pub waits: bool,
    rounds: usize,
}

/// How a parent has settled, or has failed to.
pub struct Played {
    pub traces: BTreeMap<ObjectKey, Trace>,
    pub failure: Option<Problem>,
    /// Whether the first round found the parent ready.
    pub was_ready: bool,
    /// What the parent still waits for at the end.
    pub obstacle: Option<Problem>,
    /// The last plan that was made. Its steps that have written a child are in the traces.
    pub plan: Plan,
    /// When the plugin has asked to be called again.
    pub requeue_at: Option<Timestamp>,
}

/// One parent under one revision, with the objects as its rounds have left them.
pub struct Play<'a> {
    input: DecisionInput,
    view: PlayView,
    find_stray: &'a FindStray<'a>,
    /// The objects whose delete would wait for a person. The play goes on as it would after their approval.
    held: Vec<Box<str>>,
    pub mask: Mask,
}

impl<'a> Play<'a> {
    pub fn new(input: DecisionInput, find_stray: &'a FindStray<'a>) -> Self {
        Self {
            view: PlayView::new(&input.parent, input.view.clone()),
            input,
            find_stray,
            held: Vec::new(),
            mask: Mask::default(),
        }
    }

    /// A play of the same objects with another input. The host goes on writing meanwhile, so they are not read again.
    pub fn with_input(&self, input: DecisionInput) -> Self {
        Self {
            input,
            view: self.view.clone(),
            find_stray: self.find_stray,
            held: Vec::new(),
            mask: Mask::default(),
        }
    }

    pub fn children(&self) -> usize {
        self.view.children().count()
    }

    /// Plays from the time `start` until nothing changes. Returns `None` if no plugin is called for the parent, as when
    /// it is paused or gone.
    pub fn settle(&mut self, start: Timestamp) -> Option<Played> {
        self.input.now = start;
        self.input.parent = self.view.objects.get(&self.view.parent)?.clone();
        let mut decision = self.decide(start.as_second() as u64);
        if !matches!(decision.stage, Stage::Serve | Stage::Finalize) {
            return None;
        }
        // Someone has deleted such a parent, so what follows its clean-up is not the revision's doing.
        let was_leaving = decision.stage == Stage::Finalize;
        let mut played = Played {
            traces: BTreeMap::new(),
            failure: None,
            was_ready: decision.obstacle(&self.input.parent).is_none(),
            obstacle: None,
            plan: Plan::default(),
            requeue_at: None,
        };

        let mut rounds_without_progress = 0;
        for round in 1.. {
            played.obstacle = decision.obstacle(&self.input.parent);
            let failure = played
                .obstacle
                .clone()
                .filter(|it| is_failure(it, &decision, round));
            played.failure = played.failure.take().or(failure);
            played.requeue_at = decision
                .requeue_after
                .and_then(|it| self.input.now.checked_add(it).ok());
            if decision.plan.is_err() {
                break;
            }

            let written = self.execute(decision.conclusion(), &mut played);
            let have_become_ready = self.let_children_become_ready();
            let is_complete = decision.plan.as_ref().is_ok_and(is_complete);
            let memo = decision.memo.take();
            played.plan = decision.plan.unwrap_or_default();
            file_steps(&mut played, &written);
            if self.is_parent_gone() || (written.is_empty() && !have_become_ready) {
                break;
            }

            let is_progress = |key: &ObjectKey| {
                *key != self.view.parent && played.traces[key].rounds < MOST_WRITES_OF_A_CHILD
            };
            rounds_without_progress = match written.iter().any(is_progress) {
                true => 0,
                false => rounds_without_progress + 1,
            };
            if rounds_without_progress == MOST_ROUNDS_WITHOUT_PROGRESS || round == MOST_ROUNDS {
                played.failure.get_or_insert(never_settles(round, &written));
                break;
            }

            let takes_time =
                |key: &ObjectKey| *key != self.view.parent && !Health::is_immediate(&key.kind);
            self.input.now += match written.iter().any(takes_time) {
                true => TIME_TO_BECOME_READY,
                false => TIME_OF_A_ROUND,
            };
            self.input.parent = self.view.objects[&self.view.parent].clone();
            self.input.reuse = Some(Reuse { settings: 0, memo });
            // The same answer again would find nothing left to do, but to report that the children are ready.
            if is_complete && self.input_with_view().would_reuse_answer() {
                played.obstacle.take_if(|it| {
                    it.reason == reason::PROGRESSING
                        && !played.plan.plugin_status.reports_work_left()
                });
                break;
            }
            decision = self.decide((start.as_second() as u64).wrapping_add(round as u64));
            if decision.stage == Stage::Ignore || (was_leaving && decision.stage != Stage::Finalize)
            {
                played.obstacle = None;
                break;
            }
        }

        // What follows is added to the traces, and is not kept for a later time of this play.
        let settled = self.view.clone();
        self.execute_what_waits(&mut played);
        self.collect_garbage(&mut played);
        for (key, trace) in &mut played.traces {
            trace.after = self.view.objects.get(key).cloned();
            trace.is_held = (trace.before.as_ref()).is_some_and(|it| self.held.contains(&it.uid));
        }
        self.view = settled;
        Some(played)
    }

    fn input_with_view(&self) -> DecisionInput {
        DecisionInput {
            view: Arc::new(self.view.clone()),
            ..self.input.clone()
        }
    }

    /// The plugin's random bytes follow from `seed`, so that they are the same in the same round of another play.
    fn decide(&mut self, seed: u64) -> Decision {
        self.input.seed = Some(seed);
        loop {
            let find_stray = |key: &ObjectKey| match self.view.written.contains(key) {
                true => None,
                false => (self.find_stray)(key),
            };
            let mut decision = self.input_with_view().decide_with_strays(&find_stray);
            let steps = decision.plan.iter().flat_map(|plan| &plan.steps);
            for found in steps.filter_map(|step| step.existing.as_ref()) {
                self.view
                    .objects
                    .entry(found.key.clone())
                    .or_insert_with(|| found.clone());
            }

            let count = self.held.len();
            let held = decision.held.iter().map(|it| it.uid.clone());
            let newly_held: Vec<_> = held.filter(|uid| !self.held.contains(uid)).collect();
            self.held.extend(newly_held);
            if self.held.len() == count {
                self.mask.extend(std::mem::take(&mut decision.mask));
                decision.mask = self.mask.clone();
                return decision;
            }
            self.input.gate.released = Released::approving(&self.held);
        }
    }

    /// Has the executor carry the decision out, and adds its writes to the traces. Returns what it has written.
    fn execute(&mut self, conclusion: Conclusion<'_>, played: &mut Played) -> BTreeSet<ObjectKey> {
        let objects = std::mem::take(&mut self.view.objects);
        let parent = objects[&self.view.parent].clone();
        let journal = Journal::new(objects, &parent.key, self.input.now);
        let outcome = InMemory::execute(&journal, conclusion, &self.input.grant, &parent);
        played.failure = played
            .failure
            .take()
            .or(outcome.failures.into_iter().next());
        let (objects, entries) = journal.finish();
        self.view.objects = objects;

        let mut written = BTreeSet::new();
        for entry in entries {
            let trace = played
                .traces
                .entry(entry.key.clone())
                .or_insert_with(|| Trace {
                    before: entry.before,
                    ..Trace::default()
                });
            trace.was_deleted |= entry.is_delete;
            trace.rounds += usize::from(written.insert(entry.key));
        }
        self.view.written.extend(written.iter().cloned());
        written
    }

    /// Makes the children ready that no write has made so, and removes those that were being deleted. Returns whether
    /// there were any.
    fn let_children_become_ready(&mut self) -> bool {
        let (leaving, staying): (Vec<_>, Vec<_>) = self.view.children().partition(|it| it.deleting);
        let gone: Vec<_> = leaving.into_iter().map(|it| it.key.clone()).collect();
        let ready: Vec<_> = staying
            .into_iter()
            .filter_map(reaction::made_ready)
            .collect();
        let has_changed = !gone.is_empty() || !ready.is_empty();
        for key in gone {
            self.view.objects.remove(&key);
            self.view.written.insert(key);
        }
        for child in ready {
            self.view.written.insert(child.key.clone());
            self.view.objects.insert(child.key.clone(), child);
        }
        has_changed
    }

    /// Whether the parent is gone, or the controller has nothing more to do with its deletion.
    fn is_parent_gone(&self) -> bool {
        let finalizer = marks::finalizer(&self.input.grant.controller);
        let parent = self.view.objects.get(&self.view.parent);
        parent.is_none_or(|it| it.deleting && !it.has_finalizer(&finalizer))
    }

    /// Makes the writes of the last plan that still wait, as for a child that the plugin itself calls unready.
    fn execute_what_waits(&mut self, played: &mut Played) {
        if self.is_parent_gone() {
            return;
        }
        let is_unchanged = |child: &&Object| {
            let now = self.view.objects.get(&child.key);
            now.is_some_and(|now| now.version == child.version)
        };
        let waits = |step: &&Step| matches!(step.state, ChildState::Waiting(_));
        let steps = played.plan.steps.iter().filter(waits).cloned();
        let plan = Plan {
            steps: steps.map(Step::made_due).collect(),
            deletes: played
                .plan
                .to_prune
                .iter()
                .filter(is_unchanged)
                .cloned()
                .collect(),
            ..Plan::default()
        };
        if !plan.writes() {
            return;
        }

        let earlier: BTreeSet<_> = played.traces.keys().cloned().collect();
        let conclusion = Conclusion {
            // In this stage no status is written.
            stage: Stage::Ignore,
            plan: Ok(&plan),
            mask: &Mask::default(),
            now: self.input.now,
        };
        self.execute(conclusion, played);
        for step in plan.steps {
            if let Some(trace) = played.traces.get_mut(&step.key) {
                trace.steps.push(step);
            }
        }
        for (key, trace) in &mut played.traces {
            trace.waits = !earlier.contains(key);
        }
    }

    /// Deletes what is left of the children of a parent that the plugin has deleted.
    fn collect_garbage(&mut self, played: &mut Played) {
        if !(played.traces.get(&self.view.parent)).is_some_and(|it| it.was_deleted) {
            return;
        }
        let children = self.view.children().filter(|it| !it.is_retained());
        for child in Vec::from_iter(children.cloned()) {
            self.view.objects.remove(&child.key);
            let trace = played.traces.entry(child.key.clone()).or_insert(Trace {
                before: Some(child),
                ..Trace::default()
            });
            trace.was_deleted = true;
        }
    }
}

/// Whether the obstacle counts as the revision's failure. A failed child does not. Nor does an error that asks to wait,
/// once the plugin is shown children that the play has made up: those lack what their controllers would add.
fn is_failure(obstacle: &Problem, decision: &Decision, round: usize) -> bool {
    match decision.plan {
        Err(_) => round == 1 || obstacle.stalled || obstacle.reason == reason::READ_FAILED,
        Ok(_) => obstacle.stalled && obstacle.reason != reason::CHILD_FAILED,
    }
}

/// Whether the plan does all that its answer asks for in this one round, and the children's readiness then follows
/// from their health alone.
fn is_complete(plan: &Plan) -> bool {
    let is_done = |step: &Step| {
        matches!(step.state, ChildState::Ready | ChildState::Progressing)
            && step.ownership_patch.is_none()
            && step.options.ready != Some(false)
            && !step.options.once
            && matches!(step.write, None | Some(Write::Create | Write::Update))
    };
    plan.steps.iter().all(is_done)
        && plan.deletes.is_empty()
        && plan.to_prune.is_empty()
        && plan.terminating.is_empty()
        && plan.leaving.is_none()
}

/// Moves each step that has written its child from the last plan to the child's trace.
fn file_steps(played: &mut Played, written: &BTreeSet<ObjectKey>) {
    let has_written = |step: &mut Step| step.acts() && written.contains(&step.key);
    for step in played.plan.steps.extract_if(.., has_written) {
        if let Some(trace) = played.traces.get_mut(&step.key) {
            trace.steps.push(step);
        }
    }
}

fn never_settles(rounds: usize, written: &BTreeSet<ObjectKey>) -> Problem {
    let message = format!(
        "it never settles: after {rounds} reconciles it still changes {}; keep the time and random values out of what it writes",
        text::some_of(written)
    );
    Problem::stalled(reason::CONTENDED, message)
}
