//! Plays one parent forward under one revision, as if every write succeeded and every child became ready.
//!
//! A *round* is one reconcile: a decision, which the executor carries out in memory. A *run* is all the rounds from one
//! time on, until nothing changes.

mod settling;
mod targets;
mod trace;
mod view;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};
use oarlock_core::{
    children::{ChildState, Conclusion, OwnershipPatch, Plan, Released, Stage, Step, Write},
    model::{Health, HttpReads, Mask, Object, ObjectKey, Problem, marks, quick_hash, reason},
};
use oarlock_engine::{Decision, DecisionInput, FindStray, Memo, Reuse, deletes_of};
use oarlock_executor::backend::InMemory;

pub use self::trace::Trace;
use self::{settling::Settling, view::PlayView};
use crate::{
    journal::{EntryKind, Journal},
    reaction,
};

/// How far the clock moves on after a round in which a child had to become ready, and after any other. So a plugin that
/// writes the time into a child settles here only if it does in a cluster.
const TIME_TO_BECOME_READY: SignedDuration = SignedDuration::from_secs(1);
const TIME_OF_A_ROUND: SignedDuration = SignedDuration::from_millis(1);

/// What one run has done, and how it has ended.
#[derive(Default)]
pub struct Run {
    pub traces: BTreeMap<ObjectKey, Trace>,
    /// How many plans have been carried out.
    rounds: usize,
    pub failure: Option<Problem>,
    /// Whether the failure is that an endpoint is down, or refuses its login.
    pub has_outage: bool,
    /// Whether the first round found the parent ready.
    pub was_ready: bool,
    /// What the first round's plan would delete, at once or after a wait. That is what the host's delete gate judges.
    pub first_deletes: Vec<Object>,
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
    /// The objects as they are in the cluster, and as they were when this run began.
    live: BTreeMap<ObjectKey, Object>,
    at_start: BTreeMap<ObjectKey, Object>,
    /// The UIDs of the objects whose delete would wait for a person.
    held: Vec<Box<str>>,
    /// The objects of others that have been brought into the play, to be patched.
    targets: BTreeSet<ObjectKey>,
    /// The children that become ready only if this play writes them.
    pub stuck: BTreeSet<ObjectKey>,
    pub mask: Mask,
}

impl<'a> Play<'a> {
    pub fn new(input: DecisionInput, find_stray: &'a FindStray<'a>) -> Self {
        let view = PlayView::new(&input.parent, input.view.clone());
        Self::of_view(input, view, find_stray)
    }

    /// A play of the same objects with another input. The host goes on writing meanwhile, so they are not read again.
    pub fn with_input(&self, input: DecisionInput) -> Self {
        Self::of_view(input, self.view.clone(), self.find_stray)
    }

    fn of_view(input: DecisionInput, view: PlayView, find_stray: &'a FindStray<'a>) -> Self {
        Self {
            input,
            live: view.objects.clone(),
            at_start: BTreeMap::new(),
            view,
            find_stray,
            held: Vec::new(),
            targets: BTreeSet::new(),
            stuck: BTreeSet::new(),
            mask: Mask::default(),
        }
    }

    pub fn children(&self) -> usize {
        self.view.children().count()
    }

    /// Plays from the time `start` until nothing changes. Returns `None` if no plugin is called for the parent, as when
    /// it is paused or gone.
    pub fn run(&mut self, start: Timestamp) -> Option<Run> {
        self.input.now = start;
        self.input.parent = self.view.objects.get(&self.view.parent)?.clone();
        self.at_start = self.view.objects.clone();
        let decision = self.decide(self.seed_of(start, 1));
        if !matches!(decision.stage, Stage::Serve | Stage::Finalize) {
            return None;
        }
        let mut run = Run {
            was_ready: decision.obstacle(&self.input.parent).is_none(),
            ..Run::default()
        };
        if let (Ok(plan), Stage::Serve) = (&decision.plan, decision.stage) {
            let children = Vec::from_iter(self.view.children().cloned());
            run.first_deletes = deletes_of(plan, &self.input.parent, &children);
        }
        self.play_rounds(decision, start, &mut run);
        self.complete_traces(&mut run);
        Some(run)
    }

    fn play_rounds(&mut self, mut decision: Decision, start: Timestamp, run: &mut Run) {
        // Someone has deleted such a parent, so what follows its clean-up is not the revision's doing.
        let was_leaving = decision.stage == Stage::Finalize;
        let mut settling = Settling::default();
        for round in 1.. {
            self.note_outcome(&decision, round, run);
            if decision.plan.is_err() {
                return;
            }
            let is_complete = decision.plan.as_ref().is_ok_and(is_complete);
            let written = self.execute(decision.conclusion(), decision.http.as_ref(), run);
            let have_become_ready = self.let_children_become_ready();
            run.plan = decision.plan.unwrap_or_default();
            move_steps_to_traces(run, &written);
            if self.is_parent_gone() || (written.is_empty() && !have_become_ready) {
                return;
            }
            if let Err(failure) = settling.check(round, &self.view.objects, &written) {
                run.failure.get_or_insert(failure);
                return;
            }

            self.prepare_next_round(&written, decision.memo);
            // The same answer again would find nothing left to do, but to report that the children are ready.
            if is_complete && self.stuck.is_empty() && self.input_with_view().would_reuse_answer() {
                let plugin_waits = run.plan.plugin_status.reports_work_left();
                run.obstacle
                    .take_if(|it| it.reason == reason::PROGRESSING && !plugin_waits);
                return;
            }
            decision = self.decide(self.seed_of(start, round + 1));
            if decision.stage == Stage::Ignore || (was_leaving && decision.stage != Stage::Finalize)
            {
                run.obstacle = None;
                return;
            }
            settling.note_decision(round + 1, &decision, || self.decide_otherwise());
        }
    }

    /// Keeps what a round's decision says about the parent. Of the failures, the first counts.
    fn note_outcome(&self, decision: &Decision, round: usize, run: &mut Run) {
        run.obstacle = decision.obstacle(&self.input.parent);
        if run.failure.is_none() {
            run.failure = run
                .obstacle
                .clone()
                .filter(|it| is_failure(it, decision, round));
            let has_failed_read = decision
                .http
                .as_ref()
                .is_some_and(|it| !it.failed.is_empty());
            run.has_outage = has_failed_read
                && run
                    .failure
                    .as_ref()
                    .is_some_and(|it| it.reason == reason::READ_FAILED);
        }
        let requeue_at = decision
            .requeue_after
            .map(|it| self.input.now.checked_add(it));
        run.requeue_at = requeue_at.and_then(Result::ok);
    }

    fn prepare_next_round(&mut self, written: &BTreeSet<ObjectKey>, memo: Option<Memo>) {
        let takes_time =
            |key: &ObjectKey| *key != self.view.parent && !Health::is_immediate(&key.kind);
        let time = match written.iter().any(takes_time) {
            true => TIME_TO_BECOME_READY,
            false => TIME_OF_A_ROUND,
        };
        self.input.now = self.input.now.checked_add(time).unwrap_or(self.input.now);
        self.input.parent = self.view.objects[&self.view.parent].clone();
        self.input.reuse = Some(Reuse::of_answer(memo));
    }

    /// The seed of a plugin's random bytes. It is the same in the same round of the other revision's play.
    fn seed_of(&self, start: Timestamp, round: usize) -> u64 {
        quick_hash((&self.view.parent, start.as_second(), round))
    }

    fn input_with_view(&self) -> DecisionInput {
        DecisionInput {
            view: Arc::new(self.view.clone()),
            ..self.input.clone()
        }
    }

    /// Makes a round's decision. If that holds deletes back for a person, it is made again as if they were approved, so
    /// that the play shows what an approval would do.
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
                if !self.view.objects.contains_key(&found.key) {
                    for objects in [&mut self.view.objects, &mut self.at_start, &mut self.live] {
                        objects.insert(found.key.clone(), found.clone());
                    }
                }
            }

            let held = decision.held.iter().map(|it| it.uid.clone());
            let newly_held: Vec<_> = held.filter(|uid| !self.held.contains(uid)).collect();
            if newly_held.is_empty() {
                self.mask.extend(std::mem::take(&mut decision.mask));
                decision.mask = self.mask.clone();
                return decision;
            }
            self.held.extend(newly_held);
            self.input.gate.released = Released::approving(&self.held);
        }
    }

    /// The round's decision as it would be a moment later, and with other random bytes.
    fn decide_otherwise(&self) -> Decision {
        let now = self.input.now;
        oarlock_engine::decide(&DecisionInput {
            now: now.checked_add(TIME_TO_BECOME_READY).unwrap_or(now),
            seed: self.input.seed.map(|it| !it),
            ..self.input_with_view()
        })
    }

    /// Has the executor carry the decision out, and adds its writes to the traces. Returns what it has written.
    fn execute(
        &mut self,
        conclusion: Conclusion<'_>,
        reads: Option<&HttpReads>,
        run: &mut Run,
    ) -> BTreeSet<ObjectKey> {
        if let Ok(plan) = conclusion.plan {
            self.bring_in_targets(plan);
        }
        let objects = std::mem::take(&mut self.view.objects);
        let parent = objects[&self.view.parent].clone();
        let journal = Journal::new(objects, &self.targets, &self.input);
        let outcome = InMemory::execute(&journal, conclusion, &self.input.grant, &parent);
        if let Some(mut failure) = outcome.failures.into_iter().next() {
            self.mask.text(&mut failure.message);
            run.failure.get_or_insert(failure);
        }
        let (objects, entries) = journal.finish();
        self.view.objects = objects;

        run.rounds += 1;
        let mut written = BTreeSet::new();
        for entry in entries {
            let trace = run
                .traces
                .entry(entry.key.clone())
                .or_insert_with(|| Trace {
                    first_round: run.rounds,
                    ..Trace::default()
                });
            match entry.kind {
                EntryKind::Write => {}
                EntryKind::Delete => trace.was_deleted = true,
                EntryKind::Patch(patch) => trace.patches.push(patch),
                EntryKind::Request(endpoint, request) => {
                    let read = reads.and_then(|it| it.reply_at(&endpoint, &request.path));
                    let read = read.filter(|it| it.is_success());
                    trace.last_read = read.and_then(|it| serde_json::from_slice(&it.body).ok());
                    self.input.memory.presumed_writes.add(&entry.key, &request);
                    trace.requests.push(request);
                }
            }
            if written.insert(entry.key.clone()) {
                trace
                    .versions
                    .extend(self.view.objects.get(&entry.key).cloned());
            }
        }
        self.view.written.extend(written.iter().cloned());
        written
    }

    /// Makes the children ready that no write has made so, and removes those that were being deleted. Returns whether
    /// there were any.
    fn let_children_become_ready(&mut self) -> bool {
        let children = self
            .view
            .children()
            .filter(|it| !self.stuck.contains(&it.key) && !it.key.kind.is_record());
        let (leaving, staying): (Vec<_>, Vec<_>) = children.partition(|it| it.deleting);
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

    /// Adds to the traces what would follow the last round, and fills in their objects. A later run begins with the
    /// objects as the last round has left them.
    fn complete_traces(&mut self, run: &mut Run) {
        let after_last_round = self.view.clone();
        self.execute_what_waits(run);
        self.collect_garbage(run);
        for (key, trace) in &mut run.traces {
            trace.live = self.live.get(key).cloned();
            trace.before = self.at_start.get(key).cloned();
            trace.after = self.view.objects.get(key).cloned();
            trace.is_held = (trace.before.as_ref()).is_some_and(|it| self.held.contains(&it.uid));
        }
        self.view = after_last_round;
    }

    /// Makes the writes of the last plan that still wait, as for a child that the plugin itself calls unready.
    fn execute_what_waits(&mut self, run: &mut Run) {
        let is_unchanged = |child: &&Object| {
            let now = self.view.objects.get(&child.key);
            now.is_some_and(|now| now.version == child.version)
        };
        let waits = |step: &&Step| matches!(step.state, ChildState::Waiting(_));
        let steps = run.plan.steps.iter().filter(waits).cloned();
        let plan = Plan {
            steps: steps.map(Step::made_due).collect(),
            deletes: run
                .plan
                .to_prune
                .iter()
                .filter(is_unchanged)
                .cloned()
                .collect(),
            ..Plan::default()
        };
        if !plan.writes() || self.is_parent_gone() {
            return;
        }

        let earlier: BTreeSet<_> = run.traces.keys().cloned().collect();
        let conclusion = Conclusion {
            // In this stage no status is written.
            stage: Stage::Ignore,
            plan: Ok(&plan),
            mask: &Mask::default(),
            now: self.input.now,
        };
        self.execute(conclusion, None, run);
        for step in plan.steps {
            if let Some(trace) = run.traces.get_mut(&step.key) {
                let only_marks = |it: &Step| {
                    it.due().is_none() && it.ownership_patch == Some(OwnershipPatch::Mark)
                };
                trace.is_marked_first =
                    !trace.steps.is_empty() && trace.steps.iter().all(only_marks);
                trace.steps.push(step);
            }
        }
        for (key, trace) in &mut run.traces {
            trace.waits = trace.is_marked_first || !earlier.contains(key);
        }
    }

    /// Deletes what is left of the children of a parent that the plugin has deleted.
    fn collect_garbage(&mut self, run: &mut Run) {
        if !(run.traces.get(&self.view.parent)).is_some_and(|it| it.was_deleted) {
            return;
        }
        let children = self.view.children().filter(|it| !it.is_retained());
        for key in Vec::from_iter(children.map(|it| it.key.clone())) {
            self.view.objects.remove(&key);
            run.traces.entry(key).or_default().was_deleted = true;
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
            && step.record_obstacle().is_none()
            && !(step.patch().is_some() && step.acts())
            && matches!(step.write, None | Some(Write::Create | Write::Update))
    };
    plan.steps.iter().all(is_done)
        && plan.deletes.is_empty()
        && plan.to_prune.is_empty()
        && plan.terminating.is_empty()
        && plan.leaving.is_none()
        && !plan.delete_parent
}

/// Moves each step that has written its child from the last plan to the child's trace.
fn move_steps_to_traces(run: &mut Run, written: &BTreeSet<ObjectKey>) {
    let has_written = |step: &mut Step| step.acts() && written.contains(&step.key);
    for step in run.plan.steps.extract_if(.., has_written) {
        if let Some(trace) = run.traces.get_mut(&step.key) {
            trace.steps.push(step);
        }
    }
}
