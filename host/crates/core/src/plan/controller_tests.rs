//! Seeded property tests that drive a controller's whole life through [`decide`].

use std::sync::Arc;

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};
use serde_json::json;

use super::*;
use crate::{
    api::Approval,
    model::ObjectKey,
    plan::rollout::{RolloutBucket, approval_for},
};

const PARENTS: usize = 30;
/// Its rehearsal finds a parent that would fail.
const FAILS_REHEARSAL: u8 = 2;
/// It passes its rehearsal, and stalls every parent that it serves.
const STALLS: u8 = 3;
/// No parent that it serves becomes ready.
const NEVER_READY: u8 = 4;

#[derive(Clone, Debug)]
enum Event {
    Load(u8),
    SetManual(bool),
    SetSuspended(bool),
    Approve,
    /// The host takes a step. Without `is_stored`, it dies before the status is written.
    Step {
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
        1 => prop::bool::weighted(0.3).prop_map(Event::SetSuspended),
        3 => Just(Event::Approve),
        24 => prop::bool::weighted(0.9).prop_map(|is_stored| Event::Step { is_stored }),
        10 => (0..2 * PARENTS).prop_map(Event::Reconcile),
        1 => Just(Event::Restart),
        1 => Just(Event::StepTimeoutPasses),
    ];
    prop::collection::vec(event, 0..200)
}

fn record(revision: u8) -> RevisionRecord {
    let record = json!({"revision": revision.to_string(), "sha256": "", "plugin": {}, "config": {"revision": revision}});
    serde_json::from_value(record).unwrap()
}

/// What the last [`Action::Serve`] has given the reconciler.
struct Serving {
    current: Option<Arc<str>>,
    candidate: Option<Arc<str>>,
    percent: i64,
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
}

impl Simulation {
    /// The revision 0 serves.
    fn new() -> Self {
        let rollout = json!({"steps": [{"percent": 20}, {"percent": 60}]});
        let spec = json!({"plugin": {}, "parent": {"apiVersion": "x.example/v1", "kind": "Thing"}, "rollout": rollout});
        let mut simulation = Self {
            controller: WasmController::new("things", serde_json::from_value(spec).unwrap()),
            wanted: 0,
            seconds: 0,
            serving: None,
            parents: vec![None; PARENTS],
            rehearsed: None,
            unused_approvals: 0,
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
                self.edit(|spec| spec.config = record(revision).config);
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
            Event::SetSuspended(suspend) => self.edit(|spec| spec.suspend = suspend),
            Event::Approve => self.approve(),
            Event::Step { is_stored } => self.step(is_stored),
            Event::Reconcile(count) => self.reconcile(count),
            Event::Restart => self.restart(),
            Event::StepTimeoutPasses => self.seconds += 601,
        }
    }

    /// As `oarlock rollout approve` does. The annotation is never removed.
    fn approve(&mut self) {
        let status = self.status();
        if let Some((candidate, rollout)) = status.candidate.zip(status.rollout)
            && rollout.phase == Phase::Held
        {
            let approval = approval_for(&candidate.revision, &rollout);
            self.controller.metadata.annotations = Some([(marks::APPROVE.into(), approval)].into());
            self.unused_approvals = 1;
        }
    }

    fn restart(&mut self) {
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
        let step = decide(&Facts {
            controller: &self.controller,
            wanted: WantedRevision {
                record: Some(record(self.wanted)),
                ..Default::default()
            },
            current: stored.current.as_ref().map(|_| StoredRevision::Loaded),
            candidate: stored.candidate.as_ref().map(|_| StoredRevision::Loaded),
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
            now: Timestamp::from_second(self.seconds).unwrap(),
        });
        self.check(&stored, &step);

        for action in &step.actions {
            let id = |record: &Option<RevisionRecord>| {
                record
                    .as_ref()
                    .map(|record| record.revision.as_str().into())
            };
            match *action {
                Action::Serve { percent, is_open } => {
                    self.serving = is_open.then(|| Serving {
                        current: id(&stored.current),
                        candidate: id(&stored.candidate),
                        percent,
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
        self.controller.status = Some(step.status);
    }

    /// Whether the candidate takes its first step though a person must approve it.
    fn releases_a_hold(&self, stored: &ControllerStatus, next: &ControllerStatus) -> bool {
        let begins = stored.candidate == next.candidate
            && rollout::candidate_share(stored) == 0
            && rollout::candidate_share(next) > 0;
        begins
            && (self.controller.spec.rollout.approval == Approval::Manual
                || next.candidate == Some(record(FAILS_REHEARSAL)))
    }

    /// What must hold of every step.
    fn check(&self, stored: &ControllerStatus, step: &Step) {
        let next = &step.status;
        let share = rollout::candidate_share(stored);
        let is_open = step.actions.contains(&Action::Serve {
            percent: share,
            is_open: true,
        });
        assert!(
            is_open
                || step.actions.contains(&Action::Serve {
                    percent: share,
                    is_open: false
                }),
            "only a stored step serves"
        );
        assert!(
            !(is_open && self.controller.spec.suspend),
            "a suspended controller writes nothing"
        );
        if rollout::candidate_share(next) > 0 {
            assert!(
                next.rollout.as_ref().unwrap().rehearsed_for.is_some(),
                "a step begins only after a rehearsal"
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
                (&next.current, share),
                (&stored.candidate, 100),
                "only the candidate becomes current, after its last step"
            );
        }
    }

    fn reconcile(&mut self, count: usize) {
        let Some(serving) = &self.serving else { return };
        for (index, parent) in self.parents.iter_mut().enumerate().take(count) {
            let bucket = RolloutBucket::of(&index.to_string());
            let revision = if bucket.is_within(serving.percent) {
                &serving.candidate
            } else {
                &serving.current
            };
            let obstacle = match revision.as_ref().unwrap().parse().unwrap() {
                STALLS => Some(Problem::invalid_output("bad")),
                NEVER_READY => Some(Problem::waiting("Progressing", "slow")),
                _ => None,
            };
            let key = ObjectKey::of_namespace(&index.to_string());
            *parent = Some(ParentProgress {
                key,
                bucket,
                revision: revision.clone(),
                obstacle,
                edited: None,
            });
        }
    }

    fn run_undisturbed(&mut self) {
        for _ in 0..20 {
            self.step(true);
            self.reconcile(PARENTS);
            self.seconds += 100;
        }
    }
}

proptest! {
    #![proptest_config(Config { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn every_step_is_safe_and_every_rollout_ends_complete_held_or_rolled_back(events in events()) {
        let mut simulation = Simulation::new();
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
        if rollout::candidate_share(&status) == 0 {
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
        (NEVER_READY, Phase::Held, 20),
    ] {
        let mut simulation = Simulation::new();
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
