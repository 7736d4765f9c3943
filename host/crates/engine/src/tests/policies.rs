//! What policies do to an answer.

use oarlock_core::model::{Problem, Report, RuleAction, Verdict, reason};
use serde_json::{Value, json};

use super::cluster::{Cluster, config_map, policy, wanting};
use crate::decide;

fn require_safe(object: Value) -> Result<Verdict, Problem> {
    let mut verdict = Verdict::default();
    if object["data"]["key"] != "safe" {
        verdict.reports.push(Report {
            rule: None,
            action: RuleAction::Deny,
            message: "it must be safe".into(),
            field: Some("data.key".into()),
        });
    }
    Ok(verdict)
}

fn make_safe(mut object: Value) -> Result<Verdict, Problem> {
    object["data"]["key"] = "safe".into();
    Ok(Verdict {
        replacement: Some(object.to_string()),
        ..Verdict::default()
    })
}

fn time_out(_: Value) -> Result<Verdict, Problem> {
    Err(Problem::stalled(reason::PLUGIN_TIMEOUT, "it took too long"))
}

#[test]
fn a_denial_names_the_policy_and_the_field_and_in_warn_mode_only_raises_an_event() {
    let revision = wanting(&[config_map("a", "risky")]);
    let mut cluster = Cluster::default();
    cluster
        .policies
        .push(policy("guard", json!({}), require_safe));
    let problem = cluster.reconcile(&revision).unwrap_err();
    assert_eq!(problem.reason, reason::POLICY_DENIED);
    assert!(
        problem
            .message
            .ends_with("guard: data.key: it must be safe"),
        "{problem}"
    );

    cluster.policies[0] = policy("guard", json!({"mode": "Warn"}), require_safe);
    let events = decide(&cluster.input(&revision)).events;
    assert_eq!(events[0].reason, "PolicyWarning");
    assert_eq!(cluster.reconcile(&revision).unwrap(), ["a"]);
}

#[test]
fn every_policy_validates_what_the_mutating_ones_made_whatever_their_order() {
    let mut cluster = Cluster::default();
    cluster
        .policies
        .push(policy("a-guard", json!({}), require_safe));
    cluster
        .policies
        .push(policy("z-fix", json!({"mutating": true}), make_safe));
    cluster
        .reconcile(&wanting(&[config_map("a", "risky")]))
        .unwrap();
    assert_eq!(cluster.children(), ["a=safe"]);
}

#[test]
fn a_policy_that_may_not_mutate_cannot() {
    let mut cluster = Cluster::default();
    cluster.policies.push(policy("fix", json!({}), make_safe));
    let problem = cluster
        .reconcile(&wanting(&[config_map("a", "risky")]))
        .unwrap_err();
    assert!(problem.message.contains("needs spec.mutating"), "{problem}");
}

#[test]
fn a_policy_that_fails_denies_and_is_retried_unless_its_failures_are_ignored() {
    let revision = wanting(&[config_map("a", "1")]);
    let mut cluster = Cluster::default();
    cluster.policies.push(policy("slow", json!({}), time_out));
    let problem = cluster.reconcile(&revision).unwrap_err();
    assert_eq!(problem.reason, reason::POLICY_DENIED);
    assert!(problem.retry);

    cluster.policies[0] = policy("slow", json!({"failurePolicy": "Ignore"}), time_out);
    assert_eq!(cluster.reconcile(&revision).unwrap(), ["a"]);
}
