//! An approval releases one hold of a controller or a policy, and nothing else, ever.

use super::puppets::{CONTROLLER, logic};
use crate::support::*;

fn annotate(world: &World, kind: &str, name: &str, approval: &str) {
    world.patch(
        kind,
        name,
        json!({"metadata": {"annotations": {"oarlock.dev/approve": approval}}}),
    );
}

/// Waits for a hold whose message has these words, and returns the approval that it asks for.
#[track_caller]
fn held(world: &World, kind: &str, name: &str, words: &str) -> String {
    let resource = world.unready(kind, name, "Held", words);
    let message = text(&condition(&resource, "Ready")["message"]);
    message
        .rsplit_once("oarlock.dev/approve=")
        .unwrap()
        .1
        .into()
}

#[test]
fn a_used_approval_that_comes_back_releases_no_later_hold() {
    let world = World::new();
    let host = world.host();
    let steps = json!([{"selector": {"matchLabels": {"ring": "0"}}}, {"selector": {"matchLabels": {"ring": "1"}}, "approval": "Manual"}, {"selector": {"matchLabels": {"ring": "2"}}}]);
    let controller = |value: &str, others_are_ready: bool| {
        let script = |ready: bool| json!({"children": [merged(config_map("$name", value), json!({"ready": ready}))]});
        json!({"config": {"all": script(others_are_ready), "p0": script(true)}, "rollout": {"steps": steps, "stepTimeout": "1s", "onFailure": "Hold"}})
    };
    world.controller(controller("old", true));
    for ring in 0..4 {
        let name = format!("shop/p{ring}");
        world.apply(object(
            "Puppet",
            &name,
            json!({"metadata": {"labels": {"ring": ring.to_string()}}}),
        ));
        world.ready("Puppet", &name);
    }

    world.declare("puppet", controller("broken", false));
    let first = held(&world, CONTROLLER.0, "puppet", "needs approval");
    annotate(&world, CONTROLLER.0, "puppet", &first);
    let second = held(&world, CONTROLLER.0, "puppet", "shop/p1");
    annotate(&world, CONTROLLER.0, "puppet", &second);
    world.holds("shop/p2", "broken");
    let third = until("the next step is held", || {
        Some(held(&world, CONTROLLER.0, "puppet", ""))
            .filter(|it| *it != second)
            .ok_or("it is not")
    });
    assert_ne!(third, first);

    for used in [&first, &second] {
        annotate(&world, CONTROLLER.0, "puppet", used);
        world.reconcile_all(&host, "Puppet");
        assert_eq!(held(&world, CONTROLLER.0, "puppet", ""), third);
    }
    assert_eq!(world.get("ConfigMap", "shop/p3")["data"]["key"], "old");
}

#[test]
fn only_the_revision_that_was_reviewed_is_released() {
    let world = World::new();
    let _host = world.host();
    let manual = json!({"approval": "Manual"});
    let propose = |kind: &str, note: &str| match kind {
        "WasmPolicy" => world.policy("puppet", json!({"note": note}), json!({"rollout": manual})),
        _ => world.declare(
            "puppet",
            json!({"config": {"note": note}, "rollout": manual}),
        ),
    };
    for (kind, name) in [
        ("WasmController", "controller/puppet"),
        ("WasmPolicy", "policy/puppet"),
    ] {
        let approve =
            |revision: &str| world.oarlock(&["rollout", "approve", name, "--revision", revision]);
        propose(kind, "reviewed");
        let reviewed = held(&world, kind, "puppet", "Manual");
        propose(kind, "pushed");
        let pushed = held(&world, kind, "puppet", "Manual");
        approve(&reviewed).exits(2, &format!("what is held now is {pushed}"));
        approve(&pushed).exits(0, "is Ready");

        // The approval stays in the annotation while its revision goes and comes back.
        propose(kind, "reviewed");
        approve(&held(&world, kind, "puppet", "Manual")).ok();
        annotate(&world, kind, "puppet", &pushed);
        propose(kind, "pushed");
        assert_ne!(held(&world, kind, "puppet", "Manual"), pushed);
    }
}

#[test]
fn an_approval_that_stays_on_the_controller_releases_one_hold() {
    let world = World::new();
    let _host = world.host();
    world.controller(json!({"config": logic("first")}));
    world.plays("p", json!({}));
    let declare = |value: &str, approval: &str| {
        world.declare(
            "puppet",
            json!({"config": logic(value), "rollout": {"approval": approval}}),
        )
    };
    for _ in 0..3 {
        declare("risky", "Manual");
        world
            .oarlock(&["rollout", "status", "puppet"])
            .exits(1, "approval is Manual");
        world
            .oarlock(&["rollout", "approve", "puppet"])
            .exits(0, "is Ready");
        for value in ["second", "third"] {
            declare(value, "Auto");
            world.ready(CONTROLLER.0, CONTROLLER.1);
        }
    }
}

#[test]
fn an_approval_does_not_release_its_revision_a_second_time() {
    let world = World::new();
    let _host = world.host();
    world.load("webapp");
    let load = |approval: &str, registry: &str| {
        world.patch(
            "WasmController",
            "webapp",
            json!({"spec": {"rollout": {"approval": approval}}}),
        );
        let config = world
            .scratch
            .write("config.yaml", format!("registry: {registry}"));
        world.oarlock(&["load", &plugin("webapp"), "--config", &config])
    };
    load("Manual", "one").exits(1, "approval is Manual");
    world.oarlock(&["rollout", "approve", "webapp"]).ok();
    load("Auto", "two").ok();
    load("Manual", "one").exits(1, "approval is Manual");
}
