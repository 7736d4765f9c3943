//! Seeded property tests that drive a controller's whole life through [`decide`].

use std::{collections::HashSet, sync::Arc};

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};
use serde_json::json;

use super::*;
use crate::{
    api::{Approval, OnFailure, Outcome},
    model::UidHash,
};

const PARENTS: usize = 30;
/// Its rehearsal finds a parent that would fail.
const FAILS_REHEARSAL: u8 = 2;
/// It passes its rehearsal, and stalls every parent that it serves.
const STALLS: u8 = 3;
/// No parent that it serves becomes ready.
const NEVER_READY: u8 = 4;

/// The lists of steps that the spec can have. The label `every` selects the parents whose number
/// is a multiple of its value.
fn steps(choice: usize) -> Vec<RolloutStep> {
    let every = |number: &str| json!({"matchLabels": {"every": number}});
    let choices = json!([
        [{"percent": 20}, {"percent": 60}],
        [{"selector": every("5"), "soak": "150s"}, {"percent": 50, "approval": "Manual"}],
        [{"selector": every("2"), "percent": 50, "approval": "Manual"}, {"selector": every("3")}, {"soak": "1s"}],
    ]);
    serde_json::from_value(choices[choice].clone()).unwrap()
}

fn selects(step: &RolloutStep, parent: &ObjectKey) -> bool {
    let number: usize = parent.name.parse().unwrap();
    let every = step.selector.match_labels.get("every");
    every.is_none_or(|every| number.is_multiple_of(every.parse().unwrap()))
}

fn key(parent: usize) -> ObjectKey {
    ObjectKey::of_namespace(&parent.to_string())
}

fn contains(cohort: &Cohort, parent: usize) -> bool {
    let bucket = UidHash::of(&parent.to_string());
    cohort.contains(bucket, |step| selects(step, &key(parent)))
}

#[derive(Clone, Debug)]
enum Event {
    SetSteps(usize),
    /// A parent's spec is edited.
    EditParent(usize),
    /// The move on the CRD that is under way ends.
    CrdMoveEnds {
        succeeds: bool,
    },
    Load(u8),
    SetManual(bool),
    SetOnFailure(OnFailure),
    SetSuspended(bool),
    Approve,
    /// The host takes a step. Without `is_stored`, it dies before the status is written.
    ControllerPlan {
        is_stored: bool,
    },
    /// Some of the parents are reconciled.
    Reconcile(usize),
    Restart,
    StepTimeoutPasses,
}

fn events() -> impl Strategy<Value = Vec<Event>> {
    let event = prop_oneof![
        2 => (0..5u8).prop_map(Event::Load),
        1 => any::<bool>().prop_map(Event::SetManual),
        1 => prop::sample::select(vec![OnFailure::Hold, OnFailure::RollBack]).prop_map(Event::SetOnFailure),
        1 => prop::bool::weighted(0.3).prop_map(Event::SetSuspended),
        3 => Just(Event::Approve),
        1 => (0..3usize).prop_map(Event::SetSteps),
        1 => (0..PARENTS).prop_map(Event::EditParent),
        8 => prop::bool::weighted(0.8).prop_map(|succeeds| Event::CrdMoveEnds { succeeds }),
        24 => prop::bool::weighted(0.9).prop_map(|is_stored| Event::ControllerPlan { is_stored }),
        10 => (0..2 * PARENTS).prop_map(Event::Reconcile),
        1 => Just(Event::Restart),
        1 => Just(Event::StepTimeoutPasses),
    ];
    prop::collection::vec(event, 0..300)
}

fn record(revision: u8) -> RevisionRecord {
    RevisionRecord {
        revision: revision.to_string(),
        sha256: String::new(),
        version: String::new(),
        plugin: Default::default(),
        manifest: None,
        tag: None,
        files_manifest: None,
        files_tag: None,
        resolved_for: None,
        config: serde_json::Map::from_iter([("revision".to_owned(), revision.into())]).into(),
    }
}

/// What the last [`Action::Serve`] has given the reconciler.
struct Serving {
    current: Option<Arc<str>>,
    candidate: Option<Arc<str>>,
    cohort: Cohort,
}

/// A move on the CRD, for the stored current revision and candidate.
#[derive(Clone, PartialEq)]
struct CrdJob {
    crd_move: CrdMove,
    revisions: [Option<RevisionRecord>; 2],
}

/// A cluster with one controller, and what a host has in memory.
struct Simulation {
    controller: WasmController,
    wanted: u8,
    seconds: i64,
    serving: Option<Serving>,
    parents: Vec<Option<ParentProgress>>,
    /// The candidate and the generation whose rehearsal has ended.
    rehearsed: Option<(String, Option<i64>)>,
    /// The approvals that have been given, and have not yet released a hold.
    unused_approvals: usize,
    manages_crd: bool,
    /// The last move on the CRD, and once it has ended, whether it has succeeded.
    crd_job: Option<(CrdJob, Option<bool>)>,
    /// The revisions whose fields the CRD has been given.
    extended_for: Vec<RevisionRecord>,
    /// The revision whose defaults the CRD has.
    settled_for: Option<RevisionRecord>,
    /// The parents that a step of the candidate's rollout has been stored for.
    reached: Vec<usize>,
}

impl Simulation {
    /// The revision 0 serves.
    fn new(manages_crd: bool) -> Self {
        let rollout = json!({"steps": steps(0), "historyLimit": 3});
        let spec = json!({"plugin": {}, "parent": {"apiVersion": "x.example/v1", "kind": "Thing"}, "rollout": rollout});
        let mut simulation = Self {
            controller: WasmController::new("things", serde_json::from_value(spec).unwrap()),
            wanted: 0,
            seconds: 0,
            serving: None,
            parents: vec![None; PARENTS],
            rehearsed: None,
            unused_approvals: 0,
            manages_crd,
            crd_job: None,
            extended_for: Vec::new(),
            settled_for: None,
            reached: Vec::new(),
        };
        simulation.apply(&Event::Load(0));
        simulation.run_undisturbed();
        assert_eq!(simulation.status().current, Some(record(0)));
        simulation
    }

    fn status(&self) -> ControllerStatus {
        self.controller.status.clone().unwrap_or_default()
    }

    fn edit(&mut self, edit: impl FnOnce(&mut crate::api::ControllerSpec)) {
        edit(&mut self.controller.spec);
        *self.controller.metadata.generation.get_or_insert(0) += 1;
    }

    fn apply(&mut self, event: &Event) {
        match *event {
            Event::Load(revision) => {
                self.wanted = revision;
                self.edit(|spec| spec.config = Arc::unwrap_or_clone(record(revision).config));
            }
            Event::SetManual(is_manual) => {
                self.edit(|spec| {
                    spec.rollout.approval = if is_manual {
                        Approval::Manual
                    } else {
                        Approval::Auto
                    }
                });
            }
            Event::SetOnFailure(choice) => self.edit(|spec| spec.rollout.on_failure = choice),
            Event::SetSuspended(suspend) => self.edit(|spec| spec.suspend = suspend),
            Event::Approve => self.approve(),
            Event::SetSteps(choice) => self.edit(|spec| spec.rollout.steps = Some(steps(choice))),
            Event::EditParent(index) => {
                if let Some(parent) = &mut self.parents[index] {
                    parent.edited = Timestamp::from_second(self.seconds).ok();
                }
            }
            Event::CrdMoveEnds { succeeds } => self.end_crd_move(succeeds),
            Event::ControllerPlan { is_stored } => self.step(is_stored),
            Event::Reconcile(count) => self.reconcile(count),
            Event::Restart => self.restart(),
            Event::StepTimeoutPasses => self.seconds += 601,
        }
    }

    /// As `oarlock rollout approve` does. The annotation is never removed.
    fn approve(&mut self) {
        let status = self.status();
        if let Some(approval) = status.holds.approval {
            self.controller.metadata.annotations = Some([(marks::APPROVE.into(), approval)].into());
            self.unused_approvals = 1;
        }
    }

    fn end_crd_move(&mut self, succeeds: bool) {
        let Some((job, result)) = &mut self.crd_job else {
            return;
        };
        *result = Some(succeeds || *result == Some(true));
        let [current, candidate] = job.revisions.clone();
        match job.crd_move {
            CrdMove::Extend if succeeds => self.extended_for.extend(candidate),
            CrdMove::Settle if succeeds => self.settled_for = current,
            _ => {}
        }
    }

    fn crd_facts(&self, revisions: &[Option<RevisionRecord>; 2]) -> Option<CrdFacts> {
        let mut facts = CrdFacts::default();
        match &self.crd_job {
            Some((job, _)) if job.revisions != *revisions => {}
            Some((job, Some(true))) => facts.finished = Some(job.crd_move),
            Some((_, Some(false))) => {
                facts.failure = Some(Problem::waiting("CrdFailed", "no reply"))
            }
            _ => {}
        }
        self.manages_crd.then_some(facts)
    }

    fn restart(&mut self) {
        self.crd_job = None;
        self.serving = None;
        self.parents = vec![None; PARENTS];
        self.rehearsed = None;
    }

    fn step(&mut self, is_stored: bool) {
        let stored = self.status();
        let rehearsal = stored
            .candidate
            .as_ref()
            .map(|record| (record.revision.clone(), self.controller.metadata.generation));
        let failed = i64::from(stored.candidate == Some(record(FAILS_REHEARSAL)));
        let parents: Option<Vec<_>> = self.parents.iter().cloned().collect();
        let revisions = [stored.current.clone(), stored.candidate.clone()];
        let step = decide(&ControllerFacts {
            controller: &self.controller,
            wanted: WantedRevision {
                record: Some(record(self.wanted)),
                ..Default::default()
            },
            current: stored.current.as_ref().map(|_| StoredRevision::Loaded),
            candidate: stored.candidate.as_ref().map(|_| StoredRevision::Loaded),
            converter: None,
            pinned: Vec::new(),
            crd: self.crd_facts(&revisions),
            child_crds: Default::default(),
            unselected: &Vec::new,
            selects: &selects,
            parent_is_namespaced: true,
            caches: CacheFacts {
                allow_reconciles: true,
                ..Default::default()
            },
            knows_policies: true,
            is_leading: true,
            retired: Vec::new(),
            parents_need_finalizer: false,
            has_released_parents: false,
            action_failure: None,
            parents: parents.as_deref(),
            rehearsed: (rehearsal.is_some() && self.rehearsed == rehearsal).then(|| Rehearsed {
                failed,
                ..Default::default()
            }),
            serving_since: Some(Timestamp::UNIX_EPOCH),
            now: Timestamp::from_second(self.seconds).unwrap(),
        });
        self.check(&stored, &step);

        for action in &step.actions {
            let id = |record: &Option<RevisionRecord>| {
                record
                    .as_ref()
                    .map(|record| record.revision.as_str().into())
            };
            match action.clone() {
                Action::MoveCrd(crd_move) => {
                    let job = CrdJob {
                        crd_move,
                        revisions: revisions.clone(),
                    };
                    if self.crd_job.as_ref().is_none_or(|(last, _)| *last != job) {
                        self.crd_job = Some((job, None));
                    }
                }
                Action::Serve { cohort, is_open } => {
                    self.serving = is_open.then(|| Serving {
                        current: id(&stored.current),
                        candidate: id(&stored.candidate),
                        cohort,
                    });
                }
                Action::Rehearse => self.rehearsed = rehearsal.clone(),
                Action::EndRehearsal => self.rehearsed = None,
                _ => {}
            }
        }
        if !is_stored {
            return self.restart();
        }
        if self.releases_a_hold(&stored, &step.status) {
            self.unused_approvals = 0;
        }
        // Worked out from the spec's steps, so that it does not rely on the cohort that the status has.
        if stored.candidate != step.status.candidate {
            self.reached.clear();
        }
        if let Some(begun) = self.step_begun(&stored, &step.status) {
            let is_in_step = |parent: &usize| {
                UidHash::of(&parent.to_string()).is_within(begun.share())
                    && selects(&begun, &key(*parent))
            };
            self.reached.extend((0..PARENTS).filter(is_in_step));
        }
        self.controller.status = Some(step.status);
    }

    /// The step of the spec that begins with the `next` status, if one does.
    fn step_begun(
        &self,
        stored: &ControllerStatus,
        next: &ControllerStatus,
    ) -> Option<RolloutStep> {
        let cohort = Cohort::of_candidate(next);
        if cohort.is_empty() || cohort == Cohort::of_candidate(stored) {
            return None;
        }
        let begun = next.rollout.as_ref()?.step.clone()?;
        assert!(
            self.controller.spec.rollout.steps().contains(&begun)
                || begun == RolloutStep::of_percent(100)
        );
        Some(begun)
    }

    /// Whether the candidate goes on though a person must approve that.
    fn releases_a_hold(&self, stored: &ControllerStatus, next: &ControllerStatus) -> bool {
        let spec = &self.controller.spec.rollout;
        let was_released = crd::is_candidate_released(stored);
        if !was_released && crd::is_candidate_released(next) {
            return spec.approval == Approval::Manual
                || spec.steps()[0].approval == Approval::Manual
                || next.candidate == Some(record(FAILS_REHEARSAL));
        }
        let is_later_step = !Cohort::of_candidate(stored).is_empty();
        let begun = self.step_begun(stored, next);
        is_later_step && begun.is_some_and(|step| step.approval == Approval::Manual)
    }

    /// What must hold of every step.
    fn check(&self, stored: &ControllerStatus, step: &ControllerPlan) {
        let next = &step.status;
        let Action::Serve { cohort, is_open } = &step.actions[0] else {
            panic!("the first action is {:?}", step.actions[0]);
        };
        for parent in (0..PARENTS).filter(|parent| contains(cohort, *parent)) {
            assert!(
                self.reached.contains(&parent),
                "a parent runs the candidate only once its step has been stored"
            );
        }
        assert!(
            !(*is_open && self.controller.spec.suspend),
            "a suspended controller writes nothing"
        );
        if !Cohort::of_candidate(next).is_empty() {
            assert!(
                next.rollout.as_ref().unwrap().rehearsed_for.is_some(),
                "a step begins only after a rehearsal"
            );
            assert!(
                !self.manages_crd || self.extended_for.contains(next.candidate.as_ref().unwrap()),
                "a step begins only once the CRD has the candidate's fields"
            );
        }
        if step.actions.contains(&Action::MoveCrd(CrdMove::Extend)) {
            let phase = stored.rollout.as_ref().unwrap().phase;
            assert_eq!(
                phase,
                Phase::Progressing,
                "a held candidate does not change the CRD"
            );
        }
        if self.releases_a_hold(stored, next) {
            assert_eq!(
                self.unused_approvals, 1,
                "each hold needs an approval of its own"
            );
        }
        if stored.current.is_some() && next.current != stored.current {
            assert_eq!(
                (&next.current, cohort.percent),
                (&stored.candidate, 100),
                "only the candidate becomes current, after its last step"
            );
        }

        let entries = history::entries(next);
        let in_use = [&next.current, &next.candidate]
            .into_iter()
            .flatten()
            .map(|it| &it.revision);
        let in_use: HashSet<_> = in_use
            .chain(next.attempts.iter().map(|it| &it.revision))
            .collect();
        assert!(
            entries.len() <= in_use.len().max(3),
            "the history keeps to its limit, unless more is in use"
        );
        assert!(
            in_use
                .iter()
                .all(|id| entries.iter().any(|it| it.record.revision == **id))
        );
        let mut completed = entries.iter().filter(|it| it.outcome == Outcome::Complete);
        assert_eq!(
            completed.next_back().map(|it| &it.record),
            next.current.as_ref()
        );
        for entry in &entries {
            assert_eq!(entry.record, record(entry.record.revision.parse().unwrap()));
        }
    }

    fn reconcile(&mut self, count: usize) {
        let Some(serving) = &self.serving else { return };
        for (index, parent) in self.parents.iter_mut().enumerate().take(count) {
            let bucket = UidHash::of(&index.to_string());
            let revision = if contains(&serving.cohort, index) {
                &serving.candidate
            } else {
                &serving.current
            };
            let obstacle = match revision.as_ref().unwrap().parse().unwrap() {
                STALLS => Some(Problem::invalid_output("bad")),
                NEVER_READY => Some(Problem::waiting("Progressing", "slow")),
                _ => None,
            };
            let earlier = parent.as_ref().filter(|it| it.revision == *revision);
            let since = earlier
                .and_then(|it| it.awaited_since)
                .or(Timestamp::from_second(self.seconds).ok());
            *parent = Some(ParentProgress {
                met: revision.clone(),
                revision: revision.clone(),
                awaited_since: since.filter(|_| obstacle.is_some()),
                obstacle,
                edited: parent.as_ref().and_then(|it| it.edited),
                ..ParentProgress::new(key(index), bucket)
            });
        }
    }

    fn run_undisturbed(&mut self) {
        for _ in 0..25 {
            self.step(true);
            self.end_crd_move(true);
            self.reconcile(PARENTS);
            self.seconds += 100;
        }
    }
}

proptest! {
    #![proptest_config(Config { cases: 150, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn every_step_is_safe_and_every_rollout_ends_complete_held_or_rolled_back(manages_crd: bool, events in events()) {
        let mut simulation = Simulation::new(manages_crd);
        for event in &events {
            simulation.apply(event);
        }
        simulation.apply(&Event::SetSuspended(false));
        simulation.run_undisturbed();

        let status = simulation.status();
        let wanted = Some(record(simulation.wanted));
        match status.rollout.as_ref().unwrap().phase {
            Phase::Complete => prop_assert_eq!((&status.current, &status.candidate), (&wanted, &None)),
            Phase::Held | Phase::RolledBack => prop_assert_eq!(&status.candidate, &wanted),
            phase => prop_assert!(false, "it is still {phase:?}"),
        }
        if manages_crd && status.candidate.is_none() {
            prop_assert_eq!(&simulation.settled_for, &status.current);
        }
        if Cohort::of_candidate(&status).is_empty() {
            let current = status.current.unwrap().revision;
            prop_assert!(simulation.parents.iter().flatten().all(|parent| parent.revision.as_deref() == Some(&current)));
        }
    }
}

#[test]
fn each_sort_of_revision_ends_in_its_own_phase() {
    for (revision, phase, percent) in [
        (1, Phase::Complete, 100),
        (FAILS_REHEARSAL, Phase::Held, 0),
        (STALLS, Phase::RolledBack, 0),
        (NEVER_READY, Phase::RolledBack, 0),
    ] {
        let mut simulation = Simulation::new(true);
        simulation.apply(&Event::Load(revision));
        simulation.run_undisturbed();
        let rollout = simulation.status().rollout.unwrap();
        assert_eq!(
            (rollout.phase, rollout.percent),
            (phase, percent),
            "revision {revision}"
        );
    }
}
