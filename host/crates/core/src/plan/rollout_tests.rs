use super::*;
use crate::api::{Amount, RolloutStep};

struct Fixture {
    status: ControllerStatus,
    spec: RolloutSpec,
    parents: Vec<ParentProgress>,
    rehearsed: Rehearsed,
    approval: Option<String>,
    second: i64,
}

fn record(revision: &str) -> RevisionRecord {
    serde_json::from_value(serde_json::json!({"revision": revision, "sha256": "", "plugin": {}}))
        .unwrap()
}

/// A hundred ready parents on "old", with "new" proposed in steps of 10% and 100%.
fn fixture() -> Fixture {
    let parent = |index: u32| ParentProgress {
        key: ObjectKey::of_namespace(&format!("p{index}")),
        bucket: RolloutBucket(index),
        revision: Some("old".into()),
        obstacle: None,
        edited: None,
    };
    let mut status = ControllerStatus {
        current: Some(record("old")),
        ..Default::default()
    };
    propose(&mut status, &record("new"), None);
    let spec = RolloutSpec {
        steps: vec![RolloutStep { percent: 10 }],
        ..Default::default()
    };
    Fixture {
        status,
        spec,
        parents: (0..100).map(parent).collect(),
        rehearsed: Rehearsed::default(),
        approval: None,
        second: 0,
    }
}

impl Fixture {
    fn advance(&mut self) -> (Phase, i64) {
        let facts = Facts {
            spec: &self.spec,
            generation: Some(1),
            suspended: false,
            approval: self.approval.as_deref(),
            rehearsed: Some(&self.rehearsed),
            fleet: Some(&self.parents),
            now: Timestamp::from_second(self.second).unwrap(),
        };
        advance(&mut self.status, &facts);
        self.status
            .rollout
            .as_ref()
            .map(|rollout| (rollout.phase, rollout.percent))
            .unwrap()
    }

    fn move_share(&mut self, percent: usize) {
        for parent in &mut self.parents[..percent] {
            parent.revision = Some("new".into());
        }
    }
}

#[test]
fn a_bucket_is_the_same_in_every_release() {
    assert_eq!(RolloutBucket::of("abc"), RolloutBucket(0xba78_16bf));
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
    propose(&mut fixture.status, &record("new"), None);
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
    fixture.approval = Some("other".into());
    assert_eq!(
        [fixture.advance(), fixture.advance()],
        [(Phase::Held, 0); 2]
    );
    fixture.approval = Some("new".into());
    assert_eq!(fixture.advance(), (Phase::Progressing, 10));
    fixture.second = 601;
    assert_eq!(
        [fixture.advance(), fixture.advance()],
        [(Phase::Held, 10); 2]
    );
    fixture.approval = Some(approval_for(
        "new",
        fixture.status.rollout.as_ref().unwrap(),
    ));
    assert_eq!(fixture.advance(), (Phase::Progressing, 100));
}
