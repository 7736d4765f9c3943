//! Tests of when a parent is reconciled again.

use serde_json::json;

use super::*;
use crate::children::status::PluginStatus;

/// A parent whose reconciles are made up by the test.
struct Run {
    pacing: Pacing,
    version: u64,
    now: Instant,
    requeue_after: Option<Duration>,
    plan: Plan,
}

impl Run {
    fn new() -> Self {
        Self {
            pacing: Pacing::default(),
            version: 2,
            now: Instant::now(),
            requeue_after: None,
            plan: Plan::default(),
        }
    }

    fn parent(&self) -> Object {
        let metadata = json!({"name": "a", "resourceVersion": self.version.to_string()});
        Object::parse(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}))
            .unwrap()
    }

    fn reconcile(&mut self, written: Written) -> Requeue {
        let reconciled = Reconciled {
            parent: &self.parent(),
            children: &[],
            vanished: &HashSet::new(),
            has_strays: false,
            plan: Some(&self.plan),
            written: &written,
            obstacle: None,
            requeue_after: self.requeue_after,
            look_again_in: None,
            now: self.now,
            jitter: 0.0,
        };
        self.pacing.record(&reconciled).0
    }

    fn write_status(&mut self) -> Requeue {
        let changed = vec![(self.parent().key.clone(), Some(self.version + 1))];
        let requeue = self.reconcile(Written {
            changed,
            ..Written::default()
        });
        self.version += 1;
        requeue
    }

    fn be_refused(&mut self) -> Requeue {
        let failures = vec![Problem::waiting(reason::APPLY_FAILED, "")];
        self.reconcile(Written {
            failures,
            was_refused: true,
            ..Written::default()
        })
    }

    fn contention(&mut self) -> Option<String> {
        let grant = Grant::default();
        self.pacing.ignored_hash = quick_hash(Vec::<&Vec<String>>::new());
        self.pacing
            .contention(&grant, self.now)
            .map(|it| it.message)
    }
}

#[test]
fn retries_double_up_to_a_limit_and_start_over_after_a_success() {
    let mut run = Run::new();
    let delays: Vec<_> = (0..11).map(|_| run.be_refused().after.unwrap()).collect();
    assert_eq!(delays[..3], [SOON, SOON * 2, SOON * 4]);
    assert_eq!(delays[10], LONGEST_RETRY);
    assert_eq!(run.reconcile(Written::default()), Requeue::default());
    assert_eq!(run.be_refused().after, Some(SOON));
}

#[test]
fn refusals_are_permanent_only_when_they_are_both_many_and_long() {
    let mut run = Run::new();
    run.be_refused();
    run.now += timers().patience * 2;
    for _ in 1..FEWEST_REFUSALS {
        assert!(!run.pacing.refusals_have_lasted(run.now));
        run.be_refused();
    }
    assert!(run.pacing.refusals_have_lasted(run.now));
    assert!(
        !run.pacing
            .refusals_have_lasted(run.now - timers().patience * 2)
    );

    run.reconcile(Written {
        stale: true,
        ..Written::default()
    });
    assert!(run.pacing.refusals_have_lasted(run.now));
    run.reconcile(Written::default());
    assert!(!run.pacing.refusals_have_lasted(run.now));
}

#[test]
fn a_status_that_changes_at_every_call_is_slowed_down_until_the_spec_is_edited() {
    let mut run = Run::new();
    let holds: Vec<_> = (0..10).map(|_| run.write_status().hold).collect();
    assert_eq!(
        holds[7..],
        [
            None,
            Some(Duration::from_millis(500)),
            Some(Duration::from_secs(1))
        ]
    );
    assert!(
        run.contention()
            .unwrap()
            .contains("the status differs on every call")
    );
    run.pacing.note_edit();
    assert_eq!(run.contention(), None);
}

#[test]
fn a_plugin_that_says_that_it_has_more_to_do_gets_many_stages_but_not_endless_ones() {
    let mut run = Run::new();
    let condition = json!({"type": "Reconciling", "status": "True", "reason": "RunningHooks"});
    let conditions = vec![serde_json::from_value(condition).unwrap()];
    run.plan.plugin_status = PluginStatus::check(None, conditions).unwrap();
    let first_slowed = (0..1000).position(|_| run.write_status().hold.is_some());
    assert_eq!(first_slowed, Some(usize::from(MOST_STAGES) + 8));
}

#[test]
fn a_status_that_follows_the_changes_of_others_is_never_slowed_down() {
    let mut run = Run::new();
    for _ in 0..20 {
        run.version += 1;
        assert_eq!(run.write_status(), Requeue::default());
    }
}

#[test]
fn a_plugin_is_slowed_down_only_if_it_keeps_asking_to_be_called_at_once() {
    for (delay, is_slowed) in [(SOON, false), (SOON / 2, true)] {
        let mut run = Run::new();
        run.requeue_after = Some(delay);
        let last = (0..10)
            .map(|_| run.reconcile(Written::default()))
            .last()
            .unwrap();
        assert_eq!((last.after, last.hold.is_some()), (Some(delay), is_slowed));
    }
}
