//! Parents that name the version of the plugin that their spec is written for.

use super::puppets::*;
use crate::support::*;

/// Asks for a puppet of this version. Every parent gets a ConfigMap that holds the version, and another, `data-VALUE`,
/// which is named after `spec.value` in version 1 and has a fixed name from version 2 on.
fn propose(world: &World, version: &str, more: Value) {
    let file = format!("v{version}.wasm");
    let description = json!({"name": "puppet", "version": version});
    let module = described("puppet-finalizing", &description);
    world.scratch.write(&format!("plugins/{file}"), module);
    let data = if version == "1" {
        "$name-$value"
    } else {
        "$name-data"
    };
    let children = [config_map("$name", version), config_map(data, "")];
    let rollout = json!({"allowPins": true, "historyLimit": 1});
    let spec = json!({"plugin": {"file": {"path": file}}, "config": {"all": {"children": children}}, "rollout": rollout});
    world.declare("puppet", merged(spec, more));
}

fn write(world: &World, name: &str, version: &str, spec: Value) {
    let metadata = json!({"annotations": {"oarlock.dev/version": version}});
    let fields = json!({"metadata": metadata, "spec": spec});
    world.apply(object("Puppet", &format!("shop/{name}"), fields));
}

#[track_caller]
fn waits(world: &World, name: &str, words: &str) {
    world.unready("Puppet", &format!("shop/{name}"), "AwaitingVersion", words);
}

/// A host, and ready parents with these names on version 1.
fn on_first_version(world: &World, names: &[&str]) -> Host {
    let host = world.host();
    propose(world, "1", json!({}));
    for name in names {
        write(world, name, "1", json!({"value": "data"}));
    }
    wait_all_ready(world, names.len());
    host
}

#[test]
fn a_parent_moves_only_with_the_rollout_of_its_version_and_keeps_what_the_old_one_would_delete() {
    let world = World::new();
    let _host = on_first_version(&world, &["moving", "staying"]);
    let data = uid(&world.get("ConfigMap", "shop/moving-data"));
    write(&world, "moving", "2", json!({}));
    waits(
        &world,
        "moving",
        r#"names the version "2", and the controller has only "1""#,
    );
    world
        .oarlock(&["why", "puppet/moving", "-n", "shop"])
        .exits(1, "Load that version");
    let status = world.oarlock(&["status", "puppet"]);
    assert!(status.out.contains("AwaitingVersion"), "{status:?}");

    propose(
        &world,
        "2",
        json!({"config": {"moving": {"fail": "wrong"}}}),
    );
    let held = wait_phase(&world, "Held");
    assert_eq!([&held["parents"], &held["failed"]], [1, 1]);
    waits(&world, "moving", "has not reached this parent");
    let module = world.scratch.path("plugins/v2.wasm");
    world
        .oarlock(&["diff", "puppet", &module])
        .exits(1, "1 parent names another version");

    let stalling = stalling_unforeseen(&[config_map("$name", "1"), config_map("$name-data", "")]);
    propose(&world, "2", json!({"config": {"moving": stalling}}));
    wait_phase(&world, "RolledBack");
    waits(&world, "moving", "was rolled back");
    world.holds("shop/moving", "1");
    world.delete("ConfigMap", "shop/moving-stalls");

    propose(&world, "2", json!({}));
    assert_eq!(wait_phase(&world, "Complete")["parents"], 1);
    world.holds("shop/moving", "2");
    world.reconciled_again("staying");
    world.holds("shop/staying", "1");
    assert_eq!(uid(&world.get("ConfigMap", "shop/moving-data")), data);
}

#[test]
fn an_edit_of_the_version_moves_one_parent_through_the_delete_gate_in_either_direction() {
    let world = World::new();
    let host = on_first_version(&world, &["a", "b"]);
    write(&world, "a", "1", json!({"value": "other"}));
    world.wait_gone("ConfigMap", "shop/a-data");
    for version in ["2", "3"] {
        propose(&world, version, json!({}));
        world.ready(CONTROLLER.0, CONTROLLER.1);
    }
    let _host = world.restart(host);

    write(&world, "a", "3", json!({"value": "other"}));
    world.unready("Puppet", "shop/a", "PruneHeld", "ConfigMap shop/a-other");
    world.holds("shop/a", "1");
    write(&world, "a", "1", json!({"value": "data"}));
    world.wait_gone("ConfigMap", "shop/a-other");
    write(&world, "a", "3", json!({}));
    world.holds("shop/a", "3");
    world.ready("Puppet", "shop/a");

    write(&world, "a", "1", json!({"value": "other"}));
    world.unready("Puppet", "shop/a", "PruneHeld", "ConfigMap shop/a-data");
    world.holds("shop/b", "1");
}

#[test]
fn a_parent_that_is_deleted_while_it_waits_goes_even_if_its_last_revision_cannot_finalize_it() {
    let world = World::new();
    let _host = on_first_version(&world, &["clean", "alien"]);
    let record = with_option(config_map("record", ""), "retain");
    write(
        &world,
        "clean",
        "2",
        json!({"finalize": {"children": [record], "until": "record"}}),
    );
    write(
        &world,
        "alien",
        "2",
        json!({"finalize": {"fail": "unknown field"}}),
    );
    for name in ["clean", "alien"] {
        waits(&world, name, "");
        world.delete("Puppet", &format!("shop/{name}"));
        world.wait_gone("Puppet", &format!("shop/{name}"));
        assert!(!world.has("ConfigMap", &format!("shop/{name}-data")));
    }
    assert!(world.has("ConfigMap", "shop/record"));
    world.event("CleanUpSkipped", "unknown field");
}
