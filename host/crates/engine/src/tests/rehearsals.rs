//! What a rehearsal counts against a candidate revision.

use oarlock_core::{
    model::{Problem, reason},
    rollout::Rehearsed,
};

use super::fake::{Cluster, config_map, reconciler, wanting};
use crate::{Revision, Tally, rehearse};

fn tally(cluster: &Cluster, current: &Revision, candidate: &Revision) -> Rehearsed {
    let mut tally = Tally::default();
    tally.add(&rehearse(&cluster.input(candidate), Some(current), &|_| None).unwrap());
    tally.finish()
}

fn failing() -> Revision {
    reconciler(|_| Err(Problem::stalled(reason::PLUGIN_FAILED, "it broke")))
}

#[test]
fn each_create_update_and_delete_is_counted() {
    let current = wanting(&[
        config_map("same", "1"),
        config_map("edited", "1"),
        config_map("dropped", "1"),
    ]);
    let candidate = wanting(&[
        config_map("same", "1"),
        config_map("edited", "2"),
        config_map("new", "1"),
    ]);
    let mut cluster = Cluster::default();
    cluster.reconcile(&current).unwrap();

    let sum = tally(&cluster, &current, &candidate);
    assert_eq!((sum.create, sum.update, sum.delete), (1, 1, 1));
    assert_eq!((sum.parents, sum.children, sum.failed), (1, 3, 0));
    assert!(
        sum.samples[0].ends_with("dropped would be deleted"),
        "{:?}",
        sum.samples
    );
}

#[test]
fn a_change_that_the_current_revision_is_about_to_make_is_not_counted() {
    let current = wanting(&[config_map("a", "1")]);
    let candidate = wanting(&[config_map("a", "1"), config_map("b", "1")]);
    assert_eq!(tally(&Cluster::default(), &current, &candidate).create, 1);
}

#[test]
fn a_failure_counts_only_if_the_parent_works_today() {
    let cluster = Cluster::default();
    assert_eq!(tally(&cluster, &wanting(&[]), &failing()).failed, 1);

    let already_failing = tally(&cluster, &failing(), &failing());
    assert_eq!(already_failing.failed, 0);
    assert_eq!(already_failing.failing.len(), 1);
}
