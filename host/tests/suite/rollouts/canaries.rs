//! Rollout steps by selector, soaks, approvals for a step, pins and the history.

use super::puppets::CONTROLLER;
use crate::support::*;

fn spec(value: &str, rollout: &Value) -> Value {
    json!({"config": {"all": {"children": [config_map("$name", value)]}}, "rollout": rollout})
}

/// The parents whose ConfigMap has this value.
fn parents_with(world: &World, value: &str) -> Vec<String> {
    let mut maps = world.list("ConfigMap", "");
    maps.retain(|map| map["data"]["key"] == value);
    maps.iter().map(Client::name_of).collect()
}

fn status(world: &World) -> Value {
    world.get(CONTROLLER.0, CONTROLLER.1)["status"].take()
}

fn labelled(labels: Value) -> Value {
    json!({"metadata": {"labels": labels}})
}

#[test]
fn dev_goes_first_then_the_canaries_and_the_rest_wait_for_approval_across_a_failover() {
    let world = World::new();
    world.apply(object(
        "Namespace",
        "dev",
        labelled(json!({"stage": "dev"})),
    ));
    world.apply(object("Puppet", "dev/a", json!({})));
    world.apply(object(
        "Puppet",
        "shop/canary",
        labelled(json!({"canary": "true"})),
    ));
    world.apply(object("Puppet", "shop/other", json!({})));
    let rollout = |soak: &str| {
        json!({"steps": [
            {"namespaceSelector": {"matchLabels": {"stage": "dev"}}, "soak": soak},
            {"selector": {"matchLabels": {"canary": "true"}}},
            {"approval": "Manual"},
        ]})
    };
    let mut leader = world.host();
    world.controller(spec("old", &rollout("1h")));
    eventually("all are served", || parents_with(&world, "old").len() == 3);
    let standby = world.host();
    eventually("the standby is ready", || standby.is_ready());

    world.declare("puppet", spec("new", &rollout("1h")));
    let words =
        "serves the parents in namespaces labelled stage=dev; they are ready, and the step soaks";
    let soaking = world.unready(CONTROLLER.0, CONTROLLER.1, "Progressing", words);
    leader.process.stop();
    standby.settle(3);
    assert_eq!(status(&world)["rollout"], soaking["status"]["rollout"]);
    assert_eq!(parents_with(&world, "new"), ["dev/a"]);

    // A namespace that gets the label joins the step.
    world.namespace("late");
    world.apply(object("Puppet", "late/b", json!({})));
    world.holds("late/b", "old");
    world.patch("Namespace", "late", labelled(json!({"stage": "dev"})));
    world.holds("late/b", "new");

    world.declare("puppet", spec("new", &rollout("1s")));
    world
        .oarlock(&["rollout", "status", "puppet"])
        .exits(1, "step 3, for all the parents, needs approval");
    let host = world.restart(standby);
    host.settle(4);
    assert_eq!(parents_with(&world, "old"), ["shop/other"]);
    world
        .oarlock(&["rollout", "approve", "puppet"])
        .exits(0, "is Ready");
    assert_eq!(parents_with(&world, "old"), NONE);
}

#[test]
fn a_step_for_nobody_and_a_soak_that_is_no_duration_are_named_and_the_current_revision_serves() {
    let world = World::new();
    let _host = world.host();
    world.controller(spec("old", &json!({})));
    world.plays("p", json!({}));

    let bad_soak = json!({"spec": {"rollout": {"steps": [{"percent": 5, "soak": "an hour"}]}}});
    let path = Client::path(CONTROLLER.0, CONTROLLER.1);
    let refusal = world.call("PATCH", &path, Some(("merge-patch+json", &bad_soak)));
    let refusal = refusal.unwrap_err().to_string();
    assert!(
        refusal.contains(r#"spec.rollout.steps[0].soak: Invalid value: "an hour""#),
        "{refusal}"
    );

    let rollout = json!({"steps": [{"selector": {"matchLabels": {"canary": "ture"}}}]});
    world.declare("puppet", spec("new", &rollout));
    world.oarlock(&["rollout", "status", "puppet"]).exits(
        1,
        "step 1 is for the parents labelled canary=ture, and there are none",
    );
    world.plays("q", json!({}));
    assert_eq!(parents_with(&world, "old"), ["shop/p", "shop/q"]);

    world.patch("Puppet", "shop/q", labelled(json!({"canary": "ture"})));
    world.ready(CONTROLLER.0, CONTROLLER.1);
    assert_eq!(parents_with(&world, "new"), ["shop/p", "shop/q"]);
}

#[test]
fn a_pinned_parent_stays_on_its_revision_through_later_rollouts_and_a_restart() {
    let world = World::new();
    let host = world.host();
    let rollout = json!({"allowPins": true, "historyLimit": 2});
    world.controller(spec("first", &rollout));
    let first = status(&world)["current"]["revision"].take();
    let pin = |name: &str, revision: Value| {
        let annotations = json!({"oarlock.dev/revision": revision});
        world.patch(
            "Puppet",
            name,
            json!({"metadata": {"annotations": annotations}}),
        );
    };
    for name in ["free", "mistyped", "pinned"] {
        world.plays(name, json!({}));
    }
    pin("shop/pinned", first.clone());
    pin("shop/mistyped", "0123456789ab".into());
    world.event(
        "PinIgnored",
        r#"oarlock.dev/revision="0123456789ab" is ignored: no such revision"#,
    );
    world.wait(CONTROLLER.0, CONTROLLER.1, |it| {
        it["status"]["history"][0]["pinnedParents"] == 1
    });

    for value in ["second", "third", "fourth"] {
        // The pinned parent is left out of the rehearsal, so its failure holds nothing.
        let failing = json!({"config": {"pinned": {"fail": "not for this one"}}});
        world.controller(merged(spec(value, &rollout), failing));
    }
    let _host = world.restart(host);
    world.patch(
        "ConfigMap",
        "shop/pinned",
        json!({"data": {"key": "drifted"}}),
    );
    world.holds("shop/pinned", "first");
    assert_eq!(
        parents_with(&world, "fourth"),
        ["shop/free", "shop/mistyped"]
    );
    world
        .oarlock(&["why", "puppet/pinned", "-n", "shop"])
        .exits(0, "Ready");
    assert_eq!(status(&world)["history"][0]["revision"], first);

    pin("shop/pinned", Value::Null);
    world.unready("Puppet", "shop/pinned", "Scripted", "not for this one");
}

#[test]
fn the_history_says_who_asked_for_each_revision_and_undo_returns_to_any_of_them() {
    let world = World::new();
    let _host = world.host();
    world.controller(spec("first", &json!({})));
    world.plays("p", json!({}));
    for value in ["second", "third"] {
        world.patch(
            CONTROLLER.0,
            CONTROLLER.1,
            json!({"spec": spec(value, &json!({}))}),
        );
        world.ready(CONTROLLER.0, CONTROLLER.1);
    }
    let stalling = stalling_unforeseen(&[config_map("$name", "third")]);
    world.declare("puppet", json!({"config": {"all": stalling}}));
    world.unready(CONTROLLER.0, CONTROLLER.1, "RolledBack", "");

    let history = world
        .oarlock(&["rollout", "history", "puppet", "-o", "json"])
        .json();
    let entries = history["history"].as_array().unwrap();
    let summary: Vec<_> = entries
        .iter()
        .map(|it| json!([it["outcome"], it["requestedBy"], it["ended"].is_string()]))
        .collect();
    assert_eq!(
        json!(summary),
        json!([
            ["Complete", "test", true],
            ["Complete", "someone", true],
            ["Complete", "someone", true],
            ["RolledBack", "test", true],
        ])
    );
    let first = text(&entries[0]["revision"]);
    let table = world.oarlock(&["rollout", "history", "puppet"]).ok();
    let row: Vec<_> = table.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!(
        [row[0], row[1], row[5], row[6]],
        [first, "1.0.0", "Complete", "test"]
    );

    world
        .oarlock(&["rollout", "undo", "puppet", "--to", "nothing"])
        .exits(2, r#"its history has no revision "nothing""#);
    world
        .oarlock(&["rollout", "undo", "puppet", "--to", first])
        .exits(0, first);
    world.holds("shop/p", "first");
}
