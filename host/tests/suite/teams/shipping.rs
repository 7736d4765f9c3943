//! A team ships, approves and undoes with rights in its own namespace alone.

use super::stage::*;
use crate::{modules::registry::Registry, support::*};

/// Has the team load version 2, with a config that gives each parent a ConfigMap of this value.
fn ship_second(stage: &Stage, value: &str) -> Ran {
    let world = &stage.world;
    stage.team(&[
        "load",
        &module(world, "2", json!({})),
        "--config",
        &config(world, &[config_map("$name", value)]),
    ])
}

#[test]
fn a_team_loads_a_version_sees_it_held_reads_the_diff_approves_it_and_undoes_it() {
    let stage = Stage::new();
    let world = &stage.world;
    let own_spec = world.get("WasmController", "puppet")["spec"].take();
    let second = module(world, "2", json!({}));
    world
        .oarlock_as(&stage.member, &["load", &second])
        .exits(2, "pass -n NAMESPACE");

    let renamed = config(world, &[config_map("$name-new", "two")]);
    stage
        .team(&["load", &second, "--config", &renamed])
        .exits(1, "oarlock rollout approve puppet -n payments --revision");
    stage.team(&["status"]).exits(1, "Held");
    stage
        .team(&["status", "puppet"])
        .exits(1, "3 children would be deleted");
    stage
        .team(&["rollout", "diff", "puppet"])
        .exits(1, "3 parents: a ConfigMap is deleted");
    assert_eq!(world.event("Held", "is held")["reason"], "Held");
    until("the team has the event", || {
        let events = world.list("Event", "payments");
        events
            .into_iter()
            .find(|it| it["reason"] == "Held" && it["involvedObject"]["kind"] == "WasmRollout")
            .ok_or("it has not")
    });
    world.holds("shop/p0", "one");

    stage
        .team(&["rollout", "approve", "puppet"])
        .exits(0, "version 2");
    world.holds("shop/p0-new", "two");
    stage
        .team(&["rollout", "history", "puppet"])
        .exits(0, "oarlock-cli");

    stage
        .team(&["rollout", "undo", "puppet"])
        .exits(1, "is held");
    // An administrator's approval goes to the WasmRollout too.
    world
        .oarlock(&["rollout", "approve", "puppet"])
        .exits(0, "version 1");
    world.holds("shop/p0", "one");
    assert_eq!(world.get("WasmController", "puppet")["spec"], own_spec);
}

#[test]
fn the_teams_version_outlasts_a_restart_the_wasmrollouts_deletion_and_the_namespaces_rights() {
    let Stage {
        world,
        host,
        member,
    } = Stage::new();
    let second = module(&world, "2", json!({}));
    world
        .oarlock_as(
            &member,
            &[
                "load",
                &second,
                "--config",
                &config(&world, &[config_map("$name", "two")]),
                "-n",
                "payments",
            ],
        )
        .ok();
    let before = world.get(ROLLOUT.0, ROLLOUT.1);
    let audit = world.audit();

    world.delete(ROLLOUT.0, ROLLOUT.1);
    world.wait(ROLLOUT.0, ROLLOUT.1, |it| uid(it) != uid(&before));
    assert_eq!(world.ready(ROLLOUT.0, ROLLOUT.1)["spec"], before["spec"]);

    world.delete("RoleBinding", "payments/oarlock:delegate:puppet");
    let _host = world.restart(host);
    world.unready(
        "WasmController",
        "puppet",
        "Forbidden",
        "oarlock load --name puppet",
    );
    world.script("p3", json!({}));
    world.holds("shop/p3", "two");
    world
        .oarlock(&["load", "--name", "puppet"])
        .exits(0, "version 2");
    let mut writes = child_writes(&audit);
    writes.retain(|it| it.contains("configmaps shop/"));
    assert_eq!(writes, ["patch configmaps shop/p3"]);
}

#[test]
fn an_administrators_load_replaces_the_teams_module_and_can_end_the_delegation() {
    let stage = Stage::new();
    let world = &stage.world;
    ship_second(&stage, "two").ok();
    world
        .oarlock(&["load", &module(world, "3", json!({}))])
        .exits(0, "version 3");
    world.holds("shop/p0", "two");
    stage
        .team(&["rollout", "undo", "puppet"])
        .exits(0, "version 2");

    // A module and a config that are given together take effect together.
    world
        .oarlock(&["load", &module(world, "3", json!({}))])
        .ok();
    let entries = || world.get("WasmController", "puppet")["status"]["history"].take();
    world
        .oarlock(&[
            "load",
            &module(world, "both", json!({})),
            "--config",
            &config(world, &[config_map("$name", "both")]),
        ])
        .ok();
    assert_eq!(
        entries()
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["version"] == "both")
            .count(),
        1
    );
    stage.team(&["load", &module(world, "2", json!({}))]).ok();

    world
        .oarlock(&["load", "--name", "puppet", "--delegate="])
        .exits(2, "name the PLUGIN");
    world
        .oarlock(&["load", &module(world, "4", json!({})), "--delegate="])
        .exits(0, "version 4");
    assert!(!world.has("Role", "payments/oarlock:delegate:puppet"));
    stage
        .team(&["load", &module(world, "5", json!({}))])
        .exits(2, "--delegate payments");
    world
        .oarlock(&["rollout", "undo", "puppet"])
        .exits(0, "version 2");
}

#[test]
fn a_delegation_that_is_moved_or_ended_by_hand_does_not_bring_the_first_module_back() {
    let stage = Stage::new();
    let world = &stage.world;
    ship_second(&stage, "two").ok();

    let mut moved = world.get("WasmController", "puppet");
    moved["spec"]["delegate"]["namespace"] = "shop".into();
    world.allow_as_load_does(&object(
        "WasmController",
        "puppet",
        json!({"spec": moved["spec"]}),
    ));
    world.patch(
        "WasmController",
        "puppet",
        json!({"spec": {"delegate": {"namespace": "shop"}}}),
    );
    world.unready(ROLLOUT.0, ROLLOUT.1, "NotDelegated", "");
    assert_eq!(
        world.ready(ROLLOUT.0, "shop/puppet")["status"]["current"]["version"],
        "2"
    );

    world.patch(
        "WasmController",
        "puppet",
        json!({"spec": {"delegate": null}}),
    );
    world.unready("WasmController", "puppet", "Held", "approval is Manual");
    world.holds("shop/p0", "two");
    world
        .oarlock(&["rollout", "approve", "puppet"])
        .exits(0, "version 1");
    world.wait("WasmController", "puppet", |it| {
        it["status"]["delegated"].is_null()
    });
}

#[test]
fn after_an_undo_the_status_says_how_to_follow_the_tag_again() {
    let registry = Registry::start(false);
    let insecure = ["--insecure-registry", &registry.host];
    let stage = Stage::with(json!({}), &insecure);
    let world = &stage.world;
    let image = format!("{}/puppet:stable", registry.host);
    let push = |version| {
        registry
            .run(
                binary(),
                &[
                    &["push", &module(world, version, json!({})), &image],
                    &insecure[..],
                ]
                .concat(),
            )
            .ok()
    };
    push("2");
    world.patch(
        ROLLOUT.0,
        ROLLOUT.1,
        json!({"spec": {"plugin": {"oci": {"image": image, "pollInterval": "1s"}}}}),
    );
    eventually("the tag is followed", || stage.version() == "2");

    stage
        .team(&["rollout", "undo", "puppet"])
        .exits(0, "version 1");
    let words = "is no longer followed since an undo; `oarlock rollout follow puppet -n payments`";
    stage.team(&["status", "puppet"]).exits(0, words);
    assert!(mentions(
        &condition(&world.get(ROLLOUT.0, ROLLOUT.1), "Ready")["message"],
        words
    ));
    push("3");
    stage
        .team(&["rollout", "follow", "puppet"])
        .exits(0, "version 3");
    assert!(
        !stage
            .team(&["status", "puppet"])
            .err
            .contains("no longer followed")
    );
}

#[test]
fn taking_a_controller_back_never_ships_what_is_held_and_an_unload_leaves_the_team_nothing() {
    let stage = Stage::new();
    let world = &stage.world;
    let hold = || {
        world.patch(
            ROLLOUT.0,
            ROLLOUT.1,
            json!({"spec": {"rollout": {"approval": "Manual"}}}),
        );
        ship_second(&stage, "held").exits(1, "is held");
    };
    let first = module(world, "1", json!({}));
    for flags in [&[][..], &["--delegate="]] {
        hold();
        world
            .oarlock(&[&["load", &first], flags].concat())
            .exits(0, "version 1");
        assert!(
            !world.get("WasmController", "puppet")["spec"]
                .to_string()
                .contains("held")
        );
        world.holds("shop/p0", "one");
    }

    world
        .oarlock(&["load", &first, "--delegate=payments", "--yes"])
        .ok();
    world.ready(ROLLOUT.0, ROLLOUT.1);
    hold();
    world.oarlock(&["unload", "puppet"]).ok();
    assert!(!world.has(ROLLOUT.0, ROLLOUT.1));
    assert_eq!(world.list("ConfigMap", "payments"), [] as [Value; 0]);
}

#[test]
fn a_team_is_told_that_no_host_is_running() {
    let Stage {
        world,
        mut host,
        member,
    } = Stage::new();
    host.process.stop();
    world
        .oarlock_as(&member, &["status", "-n", "payments"])
        .exits(1, "no host is running");
}
