//! Tests of a controller's rollout.

use jiff::Timestamp;

use super::*;
use crate::{
    api::{Amount, Approval, RolloutSpec},
    children::workloads::NewPods,
    model::ObjectKey,
    rollout::Rehearsed,
};

struct Fixture {
    status: ControllerStatus,
    spec: RolloutSpec,
    parents: Vec<ParentProgress>,
    rehearsed: Rehearsed,
    approval: Option<String>,
    second: i64,
    serving_since: Timestamp,
}

fn record(revision: &str) -> RevisionRecord {
    serde_json::from_value(serde_json::json!({"revision": revision, "sha256": "", "plugin": {}}))
        .unwrap()
}

/// A hundred ready parents on "old", with "new" proposed in steps of 10% and 100%.
fn fixture() -> Fixture {
    let parent = |index: u32| ParentProgress {
        revision: Some("old".into()),
        ..ParentProgress::new(
            ObjectKey::of_namespace(&format!("p{index}")),
            UidHash(index),
        )
    };
    let mut status = ControllerStatus {
        current: Some(record("old")),
        ..Default::default()
    };
    propose(&mut status, &record("new"));
    let spec = RolloutSpec {
        steps: Some(vec![RolloutStep::of_percent(10)]),
        ..Default::default()
    };
    Fixture {
        status,
        spec,
        parents: (0..100).map(parent).collect(),
        rehearsed: Rehearsed::default(),
        approval: None,
        second: 0,
        serving_since: Timestamp::UNIX_EPOCH,
    }
}

impl Fixture {
    fn advance(&mut self) -> (Phase, i64) {
        let facts = RolloutFacts {
            spec: &self.spec,
            version: "2.0.0",
            generation: Some(1),
            suspended: false,
            approval: self.approval.as_deref(),
            rehearsed: Some(&self.rehearsed),
            parents: Some(&self.parents),
            // A step selects the parent that the label `name` names.
            selects: &|step, key| {
                step.selector
                    .match_labels
                    .get("name")
                    .is_none_or(|name| *name == *key.name)
            },
            awaits_crd: false,
            crd_failure: None,
            serving_since: self.serving_since,
            now: Timestamp::from_second(self.second).unwrap(),
        };
        advance(&mut self.status, &facts);
        record_hold(&mut self.status, &facts);
        self.status
            .rollout
            .as_ref()
            .map(|rollout| (rollout.phase, rollout.percent))
            .unwrap()
    }

    fn with_steps(mut self, steps: serde_json::Value) -> Self {
        self.spec.steps = serde_json::from_value(steps).unwrap();
        self
    }

    fn rollout(&self) -> &RolloutStatus {
        self.status.rollout.as_ref().unwrap()
    }

    fn approve(&mut self) {
        self.approval = self.status.holds.approval.clone();
    }

    /// Moves the first parent, and lets more than the step's timeout pass while it is not ready.
    fn time_out(&mut self) {
        self.move_share(1);
        self.parents[0].obstacle = Some(Problem::waiting("Progressing", "slow"));
        self.parents[0].awaited_since = Timestamp::from_second(self.second).ok();
        self.second += 601;
    }

    fn move_share(&mut self, percent: usize) {
        for parent in &mut self.parents[..percent] {
            parent.revision = Some("new".into());
        }
    }
}

#[test]
fn each_step_waits_until_its_share_is_ready_under_the_candidate() {
    let mut fixture = fixture();
    assert_eq!(
        [fixture.advance(), fixture.advance()],
        [(Phase::Progressing, 10); 2]
    );
    fixture.move_share(10);
    assert_eq!(
        [fixture.advance(), fixture.advance()],
        [(Phase::Progressing, 100); 2]
    );
    fixture.move_share(100);
    assert_eq!(fixture.advance(), (Phase::Complete, 100));
    assert_eq!(
        (fixture.status.current, fixture.status.previous),
        (Some(record("new")), Some(record("old")))
    );
}

#[test]
fn a_stall_rolls_back_unless_the_parent_was_unready_or_edited() {
    let stall = Some(Problem::invalid_output("bad"));
    let mut fixture = fixture();
    fixture.parents[0].obstacle = stall.clone();
    fixture.advance();
    fixture.move_share(9);
    fixture.parents[1].obstacle = stall.clone();
    fixture.parents[1].edited = Timestamp::from_second(1).ok();
    assert_eq!(fixture.advance(), (Phase::Progressing, 10));
    // A restart forgets the time of the edit, but the exemption is stored in the status.
    fixture.parents[1].edited = None;
    assert_eq!(fixture.advance(), (Phase::Progressing, 10));
    fixture.parents[2].obstacle = stall;
    assert_eq!(fixture.advance(), (Phase::RolledBack, 0));
    propose(&mut fixture.status, &record("new"));
    assert_eq!(fixture.advance(), (Phase::RolledBack, 0));
}

#[test]
fn deletions_beyond_the_allowed_share_hold_it() {
    for (delete, phase) in [(10, Phase::Progressing), (11, Phase::Held)] {
        let mut fixture = fixture();
        fixture.spec.max_deletes = Amount::Percentage("5%".into());
        fixture.rehearsed = Rehearsed {
            children: 200,
            delete,
            ..Default::default()
        };
        assert_eq!(fixture.advance().0, phase);
    }
}

#[test]
fn one_approval_releases_one_hold() {
    let mut fixture = fixture();
    fixture.spec.approval = Approval::Manual;
    fixture.spec.on_failure = OnFailure::Hold;
    fixture.approval = Some("other".into());
    assert_eq!(
        [fixture.advance(), fixture.advance()],
        [(Phase::Held, 0); 2]
    );
    fixture.approval = Some("new".into());
    assert_eq!(fixture.advance(), (Phase::Progressing, 10));
    fixture.time_out();
    assert_eq!(
        [fixture.advance(), fixture.advance()],
        [(Phase::Held, 10); 2]
    );
    fixture.approve();
    assert_eq!(fixture.advance(), (Phase::Progressing, 100));
}

#[test]
fn a_soak_starts_again_if_a_parent_stops_being_ready() {
    let mut fixture = fixture().with_steps(serde_json::json!([{"percent": 10, "soak": "100s"}]));
    fixture.advance();
    fixture.move_share(10);
    fixture.advance();

    fixture.second = 99;
    fixture.parents[0].obstacle = Some(Problem::waiting("Progressing", "a Pod has restarted"));
    fixture.advance();
    fixture.parents[0].obstacle = None;
    for second in [100, 199] {
        fixture.second = second;
        assert_eq!(fixture.advance(), (Phase::Progressing, 10));
    }
    fixture.second = 200;
    assert_eq!(fixture.advance(), (Phase::Progressing, 100));
}

#[test]
fn the_approval_of_a_timeout_does_not_approve_the_next_step_too() {
    let steps = serde_json::json!([{"percent": 10}, {"percent": 50, "approval": "Manual"}]);
    let mut fixture = fixture().with_steps(steps);
    fixture.spec.on_failure = OnFailure::Hold;
    fixture.advance();
    fixture.time_out();
    assert_eq!(fixture.advance(), (Phase::Held, 10));

    fixture.approve();
    assert_eq!(
        [fixture.advance(), fixture.advance()],
        [(Phase::Held, 10); 2]
    );
    assert_eq!(
        fixture.rollout().message,
        "step 2, for 50% of the parents, needs approval"
    );
    fixture.approve();
    assert_eq!(fixture.advance(), (Phase::Progressing, 50));
}

#[test]
fn a_selector_that_matches_nothing_holds_the_rollout_until_it_matches() {
    let steps =
        serde_json::json!([{"percent": 10}, {"selector": {"matchLabels": {"name": "canary"}}}]);
    let mut fixture = fixture().with_steps(steps);
    assert_eq!(
        [fixture.advance(), fixture.advance()],
        [(Phase::Held, 0); 2]
    );
    assert_eq!(
        fixture.rollout().message,
        "step 2 is for the parents labelled name=canary, and there are none"
    );

    fixture.parents[50].key = ObjectKey::of_namespace("canary");
    assert_eq!(fixture.advance(), (Phase::Rehearsing, 0));
    assert_eq!(fixture.advance(), (Phase::Progressing, 10));
    fixture.move_share(10);
    assert_eq!(
        [fixture.advance(), fixture.advance()],
        [(Phase::Progressing, 10); 2]
    );
    fixture.parents[50].revision = Some("new".into());
    assert_eq!(fixture.advance(), (Phase::Progressing, 100));
}

#[test]
fn an_edit_of_the_other_steps_does_not_end_a_soak_or_let_an_empty_step_pass() {
    let mut fixture = fixture().with_steps(serde_json::json!([{"percent": 25, "soak": "1h"}]));
    fixture.advance();
    fixture.move_share(25);
    fixture.advance();

    let typo = serde_json::json!({"selector": {"matchLabels": {"name": "nobody"}}});
    fixture = fixture.with_steps(serde_json::json!([{"percent": 5}, typo]));
    assert_eq!(fixture.advance(), (Phase::Progressing, 25));
    fixture.second = 3600;
    assert_eq!(
        [fixture.advance(), fixture.advance()],
        [(Phase::Held, 25); 2]
    );
    assert!(
        fixture
            .rollout()
            .message
            .ends_with("name=nobody, and there are none")
    );
}

#[test]
fn a_step_whose_only_parent_is_pinned_is_empty() {
    let mut fixture =
        fixture().with_steps(serde_json::json!([{"selector": {"matchLabels": {"name": "p7"}}}]));
    fixture.parents[7].pin = Some("old".into());
    assert_eq!(fixture.advance(), (Phase::Held, 0));
    assert!(fixture.rollout().message.contains("each of them is pinned"));
}

#[test]
fn a_step_that_adds_no_parents_still_asks_and_no_earlier_approval_answers_it() {
    let gate = |percent: i64| serde_json::json!({"percent": percent, "approval": "Manual"});
    let mut fixture = fixture().with_steps(serde_json::json!([gate(10), gate(20), gate(20)]));
    let mut given = Vec::new();
    for percent in [0, 10, 20] {
        fixture.move_share(percent as usize);
        assert_eq!(fixture.advance(), (Phase::Held, percent));
        for earlier in &given {
            fixture.approval.clone_from(earlier);
            assert_eq!(fixture.advance(), (Phase::Held, percent));
        }
        fixture.approve();
        given.push(fixture.approval.clone());
        assert_eq!(fixture.advance().0, Phase::Progressing);
    }
}

#[test]
fn the_default_steps_begin_with_one_ready_parent_that_the_revision_changes() {
    let mut fixture = fixture();
    fixture.spec.steps = None;
    fixture.rehearsed.eligible = vec!["unready".into(), "ready".into()];
    fixture.parents[70].bucket = UidHash::of("unready");
    fixture.parents[70].obstacle = Some(Problem::waiting("Progressing", "slow"));
    fixture.parents[80].bucket = UidHash::of("ready");
    assert_eq!(
        [fixture.advance(), fixture.advance()],
        [(Phase::Progressing, 0); 2]
    );
    let cohort = Cohort::of(fixture.rollout());
    let reached =
        (0..100).filter(|index| cohort.contains(fixture.parents[*index].bucket, |_| true));
    assert_eq!(Vec::from_iter(reached), [80]);

    fixture.move_share(100);
    let rest = [(); 4].map(|()| fixture.advance());
    assert_eq!(rest.map(|(_, percent)| percent), [10, 50, 100, 100]);
    assert_eq!(rest[3].0, Phase::Complete);
}

#[test]
fn a_step_waits_for_new_pods_to_stay_up_unless_it_has_a_soak_and_fails_if_they_crash() {
    for (step, percent) in [
        (serde_json::json!({"percent": 10}), 10),
        (serde_json::json!({"percent": 10, "soak": "0s"}), 100),
    ] {
        let mut fixture = fixture().with_steps(serde_json::json!([step]));
        fixture.advance();
        fixture.move_share(10);
        fixture.parents[3].new_pods = NewPods::Starting;
        assert_eq!(fixture.advance(), (Phase::Progressing, percent));
        fixture.parents[3].new_pods = NewPods::Failed("it crashes".into());
        assert_eq!(fixture.advance(), (Phase::RolledBack, 0));
        assert_eq!(
            fixture.rollout().message,
            "it broke a Pod of Namespace p3: it crashes"
        );
    }
}

#[test]
fn a_timeout_rolls_back_and_counts_only_the_time_that_this_host_has_waited_for_one_parent() {
    let mut fixture = fixture();
    fixture.advance();
    fixture.second = 5000;
    assert_eq!(fixture.advance(), (Phase::Progressing, 10));
    fixture.time_out();
    fixture.serving_since = Timestamp::from_second(5001).unwrap();
    assert_eq!(fixture.advance(), (Phase::Progressing, 10));
    fixture.second += 1;
    assert_eq!(fixture.advance(), (Phase::RolledBack, 0));
    assert_eq!(
        fixture.rollout().message,
        "after 10m, Namespace p0 is not ready again: Progressing: slow"
    );
}

#[test]
fn a_failure_that_is_held_moves_nobody_back_and_ends_when_the_parent_recovers() {
    let mut fixture = fixture();
    fixture.spec.on_failure = OnFailure::Hold;
    fixture.advance();
    fixture.move_share(10);
    fixture.parents[0].obstacle = Some(Problem::invalid_output("bad"));
    assert_eq!(fixture.advance(), (Phase::Held, 10));
    // A person has been asked, so a change of the setting rolls nothing back.
    fixture.spec.on_failure = OnFailure::RollBack;
    assert_eq!(fixture.advance(), (Phase::Held, 10));
    fixture.parents[0].obstacle = None;
    assert_eq!(fixture.advance(), (Phase::Progressing, 100));
}

#[test]
fn a_parent_that_was_crashing_by_itself_fails_no_step_unless_most_were() {
    for (flaky, phase) in [(1, Phase::Progressing), (51, Phase::RolledBack)] {
        let mut fixture = fixture();
        for parent in &mut fixture.parents[..flaky] {
            parent.last_pod_failure = Some(Timestamp::UNIX_EPOCH);
        }
        fixture.advance();
        fixture.move_share(10);
        fixture.parents[0].obstacle = Some(Problem::stalled("ChildFailed", "it crashes again"));
        assert_eq!(fixture.advance().0, phase);
    }
}

#[test]
fn a_step_with_only_exempt_parents_waits_for_their_new_pods_and_is_held_if_those_fail() {
    for is_edited in [true, false] {
        let mut fixture = fixture();
        fixture.spec.steps = None;
        let slow = Some(Problem::waiting("Progressing", "slow"));
        for parent in fixture.parents.iter_mut().filter(|_| !is_edited) {
            parent.obstacle = slow.clone();
        }
        fixture.advance();
        fixture.move_share(1);
        fixture.parents[0].edited = is_edited.then_some(Timestamp::UNIX_EPOCH);
        fixture.parents[0].obstacle = slow;
        for (new_pods, expected) in [
            (NewPods::Starting, (Phase::Progressing, 0)),
            (NewPods::Unready, (Phase::Progressing, 0)),
            (NewPods::Failed("it crashes".into()), (Phase::Held, 0)),
            (NewPods::StayedUp, (Phase::Progressing, 10)),
        ] {
            fixture.parents[0].new_pods = new_pods;
            assert_eq!([fixture.advance(), fixture.advance()], [expected; 2]);
        }
    }
}

#[test]
fn a_parent_that_an_attempt_has_left_broken_is_the_next_canary_and_counts() {
    let mut fixture = fixture();
    fixture.spec.steps = None;
    fixture.parents[42].stays_on = Some("failed".into());
    fixture.parents[42].obstacle = Some(Problem::stalled("ChildFailed", "it crashes"));
    assert_eq!(
        [fixture.advance(), fixture.advance()],
        [(Phase::Progressing, 0); 2]
    );
    assert_eq!(fixture.rollout().canaries, "0000002a");
    fixture.parents[42].revision = Some("new".into());
    assert_eq!(fixture.advance(), (Phase::RolledBack, 0));
}

#[test]
fn a_step_awaits_a_parent_that_names_the_candidates_version_and_none_that_names_another() {
    let mut fixture = fixture();
    fixture.spec.steps = Some(Vec::new());
    fixture.parents.truncate(2);
    fixture.parents[0].version = Some("1.0.0".into());
    fixture.parents[1].version = Some("2.0.0".into());
    fixture.parents[1].revision = None;
    fixture.parents[1].obstacle =
        Some(Problem::waiting(crate::model::reason::AWAITING_VERSION, ""));
    for _ in 0..3 {
        assert_eq!(fixture.advance(), (Phase::Progressing, 100));
    }
    fixture.parents[1].revision = Some("new".into());
    fixture.parents[1].obstacle = None;
    assert_eq!(fixture.advance().0, Phase::Complete);
}
