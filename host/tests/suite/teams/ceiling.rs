//! Each way in which a team might get past what the WasmController allows.

use std::process::Command;

use super::stage::*;
use crate::{modules::registry::Registry, support::*};

#[test]
fn a_module_that_needs_more_is_held_until_an_administrator_grants_it() {
    let stage = Stage::new();
    let world = &stage.world;
    for (version, more, words) in [
        (
            "limits",
            json!({"limits": {"memory": "1Gi"}}),
            "1Gi of memory",
        ),
        (
            "rbac",
            json!({"rbacRules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]}),
            "more than is granted",
        ),
        ("reads", json!({"reads": rules(&["Secret"])}), "Secret"),
    ] {
        let command = "An administrator must run `oarlock load --name puppet`";
        stage
            .team(&["load", &module(world, version, more), "--yes"])
            .exits(1, command)
            .exits(1, words);
        stage
            .team(&["rollout", "approve", "puppet"])
            .exits(2, command);
        assert_eq!(stage.version(), "1");
    }
    stage
        .team(&["rollout", "diff", "puppet"])
        .exits(0, "the rollout would be held");
    assert!(
        !world
            .allows("list secrets -A --as=system:serviceaccount:oarlock-system:controller-puppet")
    );

    world
        .oarlock(&["load", "--name", "puppet"])
        .exits(2, "pass --yes");
    world
        .oarlock(&["load", "--name", "puppet", "--yes"])
        .exits(0, "version reads");
}

#[test]
fn nothing_in_a_wasmrollout_passes_the_ceiling() {
    let stage = Stage::new();
    let world = &stage.world;
    let config = world.get(ROLLOUT.0, ROLLOUT.1)["spec"]["config"].take();
    // The API server knows no such fields.
    for spec in [
        json!({"children": rules(&["Secret"])}),
        json!({"limits": {"memory": "1Gi"}}),
        json!({"serviceAccountName": "oarlock"}),
        json!({"plugin": {"file": {"path": "puppet.wasm"}}}),
        json!({"plugin": {"configMap": {"name": "a"}, "namespace": "oarlock-system"}}),
        json!({"rollout": {"onFailure": "Hold"}}),
    ] {
        assert!(
            world
                .try_apply(object(ROLLOUT.0, ROLLOUT.1, json!({"spec": spec})))
                .is_err(),
            "{spec}"
        );
    }

    // Another team's module is in the host's cache and in its namespace.
    let theirs = module(
        world,
        "theirs",
        json!({"parent": merged(rule("Puppet"), json!({"role": "Decorate", "selector": {"matchLabels": {"no": "one"}}}))}),
    );
    world
        .oarlock(&["load", &theirs, "--name", "theirs", "--yes"])
        .ok();
    let digest = sha256(&std::fs::read(theirs).unwrap());
    let their_map = world.get("WasmController", "theirs")["spec"]["plugin"]["configMap"].take();
    world.apply(object(
        "Secret",
        "oarlock-system/pull",
        json!({"stringData": {".dockerconfigjson": "{}"}}),
    ));
    for (asked, reason, words) in [
        (
            json!({"rollout": {"steps": []}}),
            "NotAllowed",
            "spec.rollout.steps is looser",
        ),
        (
            json!({"rollout": {"maxDeletes": "100%"}}),
            "NotAllowed",
            "spec.rollout.maxDeletes is looser",
        ),
        (
            json!({"plugin": {"sha256": digest}}),
            "NotAllowed",
            "names no module in the history",
        ),
        (
            json!({"config": {"large": "x".repeat(1 << 20)}}),
            "NotAllowed",
            "the limit is 256 KiB",
        ),
        (
            json!({"plugin": {"configMap": their_map, "sha256": digest}}),
            "SourceFailed",
            "not in the namespace payments",
        ),
        (
            json!({"plugin": {"configMap": {"name": format!("module-{digest}-0"), "key": "part"}}}),
            "SourceFailed",
            "is missing",
        ),
        (
            json!({"plugin": {"oci": {"image": "127.0.0.1:1/a:1", "pullSecretRef": {"name": "pull"}}, "sha256": digest}}),
            "SourceFailed",
            "its pull secret pull: it is not in the namespace payments",
        ),
    ] {
        stage.ask(merged(json!({"config": config}), asked));
        let status = world.unready(ROLLOUT.0, ROLLOUT.1, reason, words)["status"].take();
        assert_eq!(
            (&status["current"]["version"], &status["candidate"]),
            (&json!("1"), &Value::Null)
        );
    }
    world.script("p3", json!({}));
    world.holds("shop/p3", "one");

    // A WasmRollout counts only in the namespace that its controller names, and its status counts nowhere.
    let before = world.get("WasmController", "theirs")["status"]["current"].take();
    world.apply(object(
        ROLLOUT.0,
        "payments/theirs",
        json!({"spec": {"config": {"mine": true}}}),
    ));
    stage
        .team(&["load", "--name", "theirs"])
        .exits(2, "--delegate payments");
    stage.ask(json!({"config": config, "rollout": {"approval": "Manual"}}));
    world.ready(ROLLOUT.0, ROLLOUT.1);
    world.patch(
        ROLLOUT.0,
        "payments/puppet/status",
        json!({"status": {"current": {"version": "forged"}}}),
    );
    world.wait(ROLLOUT.0, ROLLOUT.1, |it| {
        it["status"]["current"]["version"] == "1"
    });
    stage
        .team(&["load", &module(world, "2", json!({}))])
        .exits(1, "approval is Manual");
    assert_eq!(
        world.get("WasmController", "theirs")["status"]["current"],
        before
    );

    world
        .oarlock(&[
            "load",
            &module(world, "1", json!({})),
            "--delegate",
            "oarlock-system",
            "--yes",
        ])
        .exits(2, "the host's own namespace");
}

#[test]
fn a_team_can_ship_only_what_the_controllers_keys_have_signed() {
    let registry = Registry::start(false);
    let insecure = ["--insecure-registry", &registry.host];
    let sees_secrets = json!({"children": rules(&["ConfigMap", "Secret"])});
    let stage = Stage::with(sees_secrets.clone(), &insecure);
    let world = &stage.world;
    let cosign = |arguments: &[&str]| registry.run(Command::new("cosign-2"), arguments).ok();
    let [ours, theirs] = ["ours", "theirs"].map(|key| {
        cosign(&["generate-key-pair", "--output-key-prefix", key]);
        std::fs::read_to_string(registry.scratch.path(&format!("{key}.pub"))).unwrap()
    });
    let publish = |version: &str, key: &str| {
        let (file, image) = (
            module(world, version, sees_secrets.clone()),
            format!("{}/puppet:{version}", registry.host),
        );
        let pushed = registry
            .run(
                binary(),
                &[&["push", &file, &image], &insecure[..]].concat(),
            )
            .ok();
        cosign(&[
            "sign",
            "--key",
            key,
            pushed.trim(),
            "--tlog-upload=false",
            "--allow-http-registry",
            "--yes",
        ]);
        image
    };
    let unsigned = world.get("WasmController", "puppet")["status"]["current"]["sha256"].take();
    let source = json!({"configMap": null, "sha256": null, "oci": {"image": publish("2", "ours.key"), "publicKeys": [ours]}});
    world.patch(
        "WasmController",
        "puppet",
        json!({"spec": {"plugin": source}}),
    );
    eventually("the signed module serves", || stage.version() == "2");
    world.ready(ROLLOUT.0, ROLLOUT.1);

    stage
        .team(&["load", &module(world, "file", json!({}))])
        .exits(2, "must be signed");
    let forged = publish("forged", "theirs.key");
    world.patch(
        ROLLOUT.0,
        ROLLOUT.1,
        json!({"spec": {"plugin": {"oci": {"image": forged, "publicKeys": [theirs]}}}}),
    );
    world.unready(ROLLOUT.0, ROLLOUT.1, "SourceFailed", "sign");
    world.patch(
        ROLLOUT.0,
        ROLLOUT.1,
        json!({"spec": {"plugin": {"oci": null, "sha256": unsigned}}}),
    );
    world.unready(ROLLOUT.0, ROLLOUT.1, "NotAllowed", "publicKeys");
    assert_eq!(stage.version(), "2");

    // Only a signed module's preview shows its words.
    let (signed, edited) = (
        format!("oci://{}", publish("3", "ours.key")),
        config(world, &[config_map("$name", "spelt")]),
    );
    stage
        .team(&["diff", "puppet", &signed, "--config", &edited])
        .exits(1, "spelt");
    let ran = stage
        .team(&[
            "diff",
            "puppet",
            &format!("oci://{forged}"),
            "--config",
            &edited,
        ])
        .exits(1, "`oarlock load` would fail");
    assert!(!ran.out.contains("spelt"), "{ran:?}");
    stage
        .team(&[&["load", &signed], &insecure[..]].concat())
        .exits(0, "version 3");
}
