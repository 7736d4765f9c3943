//! From a plugin's answer to a plan.

use std::sync::Arc;

use oarlock_core::{
    children::Stage,
    model::{Object, ObjectRef, Problem, Query, marks, reason},
};
use serde_json::json;

use super::cluster::{Cluster, config_map, reconciler, wanting};
use crate::{DecisionInput, decide};

fn secret_named(name: &str) -> ObjectRef {
    ObjectRef {
        api_version: "v1".into(),
        kind: "Secret".into(),
        namespace: None,
        name: name.into(),
    }
}

#[test]
fn an_answer_is_created_then_left_alone_and_what_it_drops_is_deleted() {
    let mut cluster = Cluster::default();
    let both = wanting(&[config_map("a", "1"), config_map("b", "1")]);
    assert_eq!(cluster.reconcile(&both).unwrap(), ["a", "b"]);
    assert!(cluster.reconcile(&both).unwrap().is_empty());

    let only_a = wanting(&[config_map("a", "1")]);
    assert_eq!(cluster.reconcile(&only_a).unwrap(), ["b"]);
    assert_eq!(cluster.children(), ["a=1"]);
}

#[test]
fn one_child_outside_the_grant_stops_the_whole_answer() {
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}});
    let revision = wanting(&[config_map("a", "1"), service]);
    let problem = Cluster::default().reconcile(&revision).unwrap_err();
    assert_eq!(problem.reason, reason::NOT_GRANTED);
    assert!(problem.message.contains("Service"), "{problem}");
}

#[test]
fn a_read_outside_the_grant_is_refused() {
    let revision = reconciler(|call| {
        call.reads.get(&secret_named("other"))?;
        Ok(Default::default())
    });
    let problem = Cluster::default().reconcile(&revision).unwrap_err();
    assert_eq!(problem.reason, reason::NOT_GRANTED);
}

#[test]
fn a_failed_call_keeps_its_reads_and_does_not_show_the_secret_that_it_read() {
    let secret = Object::parse(json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"namespace": "shop", "name": "login"},
        // It is "x9Kq2mZ7vB4w".
        "data": {"password": "eDlLcTJtWjd2QjR3"},
    }))
    .unwrap();
    let mut cluster = Cluster::default();
    cluster.snapshot.reads = Arc::new([(secret.key.clone(), secret.clone())].into());
    let revision = reconciler(|call| {
        call.reads.get(&secret_named("login"))?;
        Err(Problem::stalled(
            reason::PLUGIN_FAILED,
            "x9Kq2mZ7vB4w is wrong",
        ))
    });

    let decision = decide(&cluster.input(&revision));
    assert_eq!(decision.plan.err().unwrap().message, "*** is wrong");
    assert!(decision.queries.contains(&Query::Get(secret.key.clone())));
}

#[test]
fn the_plugin_is_not_called_for_a_paused_parent() {
    let mut cluster = Cluster::default();
    cluster
        .annotations
        .insert(marks::PAUSED.into(), "true".into());
    let revision = reconciler(|_| panic!("the plugin was called"));
    assert!(decide(&cluster.input(&revision)).stage == Stage::Ignore);
}

#[test]
fn with_frozen_children_a_child_that_has_just_been_created_does_not_take_its_own_name() {
    let revision = wanting(&[config_map("a", "1")]);
    let mut cluster = Cluster::default();
    cluster.reconcile(&revision).unwrap();
    // The child is found by its name, but was not there yet when the children were listed.
    cluster.snapshot.all_children = Arc::new(std::mem::take(&mut cluster.snapshot.children));
    let is_taken = |input: DecisionInput| {
        let obstacle = decide(&input).obstacle(&input.parent);
        obstacle.is_some_and(|problem| problem.reason == reason::NAME_TAKEN)
    };

    assert!(is_taken(cluster.input(&revision)));
    assert!(!is_taken(cluster.input(&revision).with_frozen_children()));
}
