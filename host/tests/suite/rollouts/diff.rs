//! What `oarlock diff` says that a revision would change.

use super::puppets::*;
use crate::support::*;

#[test]
fn diff_groups_what_would_change_and_undo_returns_to_the_previous_revision() {
    let world = World::new();
    let host = world.host();
    world.load("webapp");
    world.apply_all((0..12).map(|index| webapp(&format!("w{index}"), &format!("shop:{index}"))));
    world.wait("WasmController", "webapp", |it| {
        it["status"]["parents"]["total"] == 12
    });
    host.settle(12);
    let module = plugin("webapp");
    let config = world.scratch.write("config.yaml", "registry: mirror");
    world
        .oarlock(&["diff", "webapp", &module])
        .exits(0, "12 parents: no change");
    let told = world
        .oarlock(&["diff", "webapp", &module, "--config", &config])
        .exits(1, "12 parents: a Deployment changes");
    assert!(
        told.out.contains(
            "spec.template.spec.containers[0].image\n      - \"shop:0\"\n      + \"mirror/shop:0\""
        ),
        "{}",
        told.out
    );

    // No Pod runs, so no WebApp is ready, and the rollout ends without waiting for them.
    world.oarlock(&["load", &module, "--config", &config]).ok();
    world.wait("Deployment", "shop/w3", |it| {
        image_of(it) == "mirror/shop:3"
    });
    world
        .oarlock(&["rollout", "approve", "webapp"])
        .exits(2, "no rollout under way");
    world.oarlock(&["rollout", "undo", "webapp"]).ok();
    world.wait("Deployment", "shop/w3", |it| image_of(it) == "shop:3");
    world.patch(
        "WasmController",
        "webapp",
        json!({"spec": {"rollout": {"approval": "Manual"}}}),
    );
    world
        .oarlock(&["load", &module, "--config", &config])
        .exits(1, "is held: approval is Manual");
}

#[test]
fn diff_counts_failures_and_deletions_and_masks_secrets() {
    let world = World::new();
    let _host = world.host();
    let secret = |value: &str| json!({"children": [child("Secret", "$name", json!({"stringData": {"pin": value}}))]});
    create_parents(&world, 5);
    world.controller(json!({"children": rules(&["Secret"]), "config": {"all": secret("1234")}}));
    wait_all_ready(&world, 5);
    let config = json!({"all": secret("9876"), "p0": {"fail": "no"}, "p1": {"children": []}});
    let ran = world
        .oarlock(&[
            "diff",
            "puppet",
            &plugin("puppet"),
            "--config",
            &world.scratch.write("config.json", config.to_string()),
            "-o",
            "json",
        ])
        .exits(1, "");
    let groups: Vec<_> = ran.json()["groups"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!([it["action"], it["parents"], it["fields"]]))
        .collect();
    assert_eq!(
        json!(groups),
        json!([["fail", 1, []], ["delete", 1, []], ["update", 3, [{"path": "data.pin", "old": "***", "new": "***"}]]])
    );
}

#[test]
fn a_null_in_a_config_is_stored_as_it_was_previewed() {
    let world = World::new();
    let _host = world.host();
    let module = world.widget_plugin("puppet", vec![plain_widget()], &["ConfigMap"]);
    world.load_widgets(&module, json!({})).ok();
    let config = json!({"unset": null, "all": {"children": [], "status": null}});
    let file = world.scratch.write("nulls.json", config.to_string());
    world.oarlock(&["load", &module, "--config", &file]).ok();
    assert_eq!(
        world.get("WasmController", "widgets")["status"]["current"]["config"],
        config
    );
    world
        .oarlock(&["diff", "widgets", &module, "--config", &file])
        .exits(0, "this revision serves already");
}

#[test]
fn diff_names_new_access_shows_a_new_child_and_takes_no_default_for_a_restart() {
    let world = World::new();
    let _host = world.host();
    let module = world.widget_plugin("puppet", vec![plain_widget()], &["Deployment"]);
    let with = |pod: Value, more: &[Value]| {
        let workload = child(
            "Deployment",
            "web",
            deployment_spec(merged(pod_spec("app:1"), json!({"spec": pod}))),
        );
        json!({"all": {"children": ([&[with_option(workload, "ready")], more].concat())}})
    };
    world.load_widgets(&module, with(json!({}), &[])).ok();
    world.apply(widget("a", json!({})));
    world.ready("Widget", "shop/a");
    let diff = |module: &str, config| {
        world.oarlock(&[
            "diff",
            "widgets",
            module,
            "--config",
            &world.widget_config(config),
        ])
    };

    let defaults = json!({"dnsPolicy": "ClusterFirst", "hostNetwork": false, "tolerations": []});
    let told = diff(&module, with(defaults, &[]));
    assert!(told.code < 2 && !told.out.contains("restart"), "{told:?}");
    diff(
        &module,
        with(json!({"automountServiceAccountToken": false}), &[]),
    )
    .exits(1, "1 workload restarts");

    let wider = world.widget_plugin("puppet", vec![plain_widget()], &["Deployment", "Secret"]);
    diff(&wider, with(json!({}), &[])).exits(1, "would ask to allow\n\nwrite Secret");
    let secret = child(
        "Secret",
        "login",
        json!({"type": "Opaque", "stringData": {"pin": "1234"}}),
    );
    diff(&wider, with(json!({}), &[secret]))
        .exits(1, "data.pin\n      + \"***\"\n    type\n      + \"Opaque\"");
}
