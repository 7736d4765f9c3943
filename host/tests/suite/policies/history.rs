//! A policy's history, and `rollout undo`.

use super::stage::*;
use crate::support::*;

fn load(world: &World, word: &str, flags: &[&str]) -> Ran {
    let description = json!({"name": "rules", "version": word, "match": {"rules": [{"apiGroups": [""], "resources": ["configmaps"]}]}});
    let module = world
        .scratch
        .write("rules.wasm", described_policy(&description));
    let config = world.scratch.write(
        "config.json",
        json!({"when": word, "deny": ["not this"]}).to_string(),
    );
    let command = [
        "load",
        &module,
        "--yes",
        "--config",
        &config,
        "--applies-to=admission",
    ];
    world.oarlock(&[&command, flags].concat())
}

/// The version, the outcome and the mode of each entry.
fn history(world: &World) -> Vec<String> {
    let report = world
        .oarlock(&["rollout", "history", "rules", "-o", "json"])
        .json();
    let brief = |it: &Value| {
        [&it["version"], &it["outcome"], &it["terms"]["mode"]]
            .map(text)
            .join(" ")
    };
    report["history"]
        .as_array()
        .unwrap()
        .iter()
        .map(brief)
        .collect()
}

#[test]
fn undo_returns_to_the_change_before_or_to_any_revision() {
    let mut stage = Stage::new();
    let world = &stage.world;
    world.apply(map("shop/held"));
    load(world, "first", &["--mode=warn"]).ok();
    load(world, "first", &["--mode=enforce"]).ok();
    let first = world.get(POLICY, "rules")["status"]["current"]["revision"].take();
    load(world, "second", &[]).ok();
    load(world, "held", &[]).exits(1, "is held");
    world.oarlock(&["rollout", "undo", "rules"]).ok();
    load(world, "third", &[]).ok();
    let so_far = [
        "first Complete Warn",
        "first Complete Enforce",
        "second Complete Enforce",
        "held Abandoned Enforce",
        "third Complete Enforce",
    ];
    assert_eq!(history(world), so_far);
    world
        .oarlock(&["rollout", "history", "rules"])
        .exits(0, "Complete   oarlock");

    stage.restart_host();
    let world = &stage.world;
    world
        .oarlock(&["rollout", "undo", "rules"])
        .exits(0, "version second");
    until_denied(world, &map("shop/second"), "not this");
    assert_eq!(world.dry_run(&map("shop/third")), Ok(()));

    // An undo is rehearsed like any change.
    world.apply(map("shop/first"));
    world
        .oarlock(&["rollout", "undo", "rules", "--to", text(&first)])
        .exits(1, "deny 1 object");
    world
        .oarlock(&["rollout", "approve", "rules"])
        .exits(0, "version first");
    world
        .oarlock(&["rollout", "undo", "rules", "--to", "nothing"])
        .exits(2, "no revision");

    world.patch(POLICY, "rules", json!({"spec": {"mode": "Warn"}}));
    world.ready(POLICY, "rules");
    world.delete("ConfigMap", "shop/first");
    world.oarlock(&["rollout", "undo", "rules"]).ok();
    until_denied(world, &map("shop/first"), "not this");
    assert_eq!(
        history(world)[5..],
        [
            "second Complete Enforce",
            "first Complete Enforce",
            "first Complete Warn",
            "first Complete Enforce"
        ]
    );
}

#[test]
fn undo_takes_back_a_change_of_the_limits_and_not_the_change_before_it() {
    let Stage { world, .. } = &Stage::new();
    load(world, "first", &["--mode=warn"]).ok();
    load(world, "first", &["--mode=enforce"]).ok();
    let before = world.get(POLICY, "rules")["spec"].take();
    world.patch(
        POLICY,
        "rules",
        json!({"spec": {"limits": {"timeout": "1s"}}}),
    );
    world.ready(POLICY, "rules");
    world.oarlock(&["rollout", "undo", "rules"]).ok();
    let after = world.get(POLICY, "rules")["spec"].take();
    assert_eq!(
        [&after["mode"], &after["limits"]],
        [&before["mode"], &before["limits"]]
    );
}
