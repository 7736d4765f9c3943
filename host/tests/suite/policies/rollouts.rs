//! Changing a policy: `diff`, what `load` says, the rehearsal and the hold.

use super::stage::*;
use crate::support::*;

fn denying(text: &str) -> Value {
    json!({"when": text, "deny": ["not this"]})
}

/// Only one of the parents has a child with the value `odd`.
fn a_revision_that_stalls_one_parent_is_held(parents: usize) {
    let world = World::new();
    let host = world.host();
    world.controller(json!({}));
    world.apply_all((0..parents).map(|index| {
        let value = if index == 7 { "odd" } else { "usual" };
        let script = json!({"spec": {"children": [config_map("$name", value)]}});
        object("Puppet", &format!("shop/p{index}"), script)
    }));
    world.wait("WasmController", "puppet", |it| {
        it["status"]["parents"]["ready"] == parents
    });
    let staged = json!({"rollout": {}});
    world.policy("rules", denying("absent"), staged.clone());
    let first = world.ready("WasmPolicy", "rules")["status"]["current"].take();

    let config = world
        .scratch
        .write("config.json", denying("odd").to_string());
    world
        .oarlock(&[
            "diff",
            "policy/rules",
            &plugin("puppet"),
            "--config",
            &config,
        ])
        .exits(1, "1 parent: allowed -> denied\n  Puppet shop/p7");

    let audit = world.audit();
    world.policy("rules", denying("odd"), staged.clone());
    let held = world.unready(
        "WasmPolicy",
        "rules",
        "Held",
        "it would stall 1 parent and deny 0 objects",
    );
    assert_eq!(held["status"]["current"]["revision"], first["revision"]);
    world.oarlock(&["rollout", "status", "rules"]).exits(
        1,
        "Puppet shop/p7: ConfigMap shop/p7 is denied by the policy rules",
    );

    // A host that starts during the hold enforces the revision before it.
    let _host = world.restart(host);
    assert_eq!(
        condition(&world.reconciled_again("p7"), "Ready")["status"],
        "True"
    );
    assert_eq!(child_writes(&audit), NONE);

    world
        .oarlock(&["rollout", "undo", "rules"])
        .exits(0, text(&first["revision"]));
    world.patch(
        "WasmPolicy",
        "rules",
        json!({"spec": {"config": denying("odd")}}),
    );
    world.unready("WasmPolicy", "rules", "Held", "maxDenied is 0");
    world
        .oarlock(&["rollout", "approve", "rules"])
        .exits(0, "is Ready");
    world.unready("Puppet", "shop/p7", "PolicyDenied", "not this");
}

#[test]
fn a_revision_that_stalls_one_parent_in_twenty_is_held() {
    a_revision_that_stalls_one_parent_is_held(20);
}

#[test]
fn slow_a_revision_that_stalls_one_parent_in_a_thousand_is_held() {
    a_revision_that_stalls_one_parent_is_held(1000);
}

#[test]
fn a_first_revision_that_is_broken_or_too_strict_stalls_nobody() {
    let world = World::new();
    let _host = world.host();
    world.controller(json!({}));
    world.plays("p", json!({"children": [config_map("a", "odd")]}));
    let is_unharmed = || condition(&world.reconciled_again("p"), "Ready")["status"] == "True";

    let absent = json!({"rollout": {}, "plugin": {"file": {"path": "absent.wasm"}}});
    world.policy("rules", json!({}), absent);
    world.unready("WasmPolicy", "rules", "SourceFailed", "absent.wasm");
    assert!(is_unharmed());
    world.policy("rules", denying("odd"), json!({"rollout": {}}));
    world.unready("WasmPolicy", "rules", "Held", "it would stall 1 parent");
    assert!(is_unharmed());

    world.policy(
        "rules",
        denying("odd"),
        json!({"rollout": {"maxDenied": 1}}),
    );
    world.unready("Puppet", "shop/p", "PolicyDenied", "not this");
}

#[test]
fn the_revision_in_force_keeps_its_reads_while_a_change_to_them_waits() {
    let world = World::new();
    let _host = world.host();
    world.controller(json!({}));
    world.plays("p", json!({"children": [config_map("a", "odd")]}));
    let reading = json!({"reads": [merged(rule("ConfigMap"), json!({"name": "rules"}))]});
    world.policy(
        "rules",
        reading,
        json!({"rollout": {}, "reads": rules(&["ConfigMap"])}),
    );
    world.ready("WasmPolicy", "rules");

    world.policy("rules", denying("odd"), json!({"rollout": {}}));
    world.unready("WasmPolicy", "rules", "Held", "it would stall 1 parent");
    assert_eq!(
        condition(&world.reconciled_again("p"), "Ready")["status"],
        "True"
    );
    world
        .oarlock(&["rollout", "undo", "rules"])
        .exits(0, "is Ready");
    assert_eq!(
        world.get("WasmPolicy", "rules")["spec"]["reads"],
        rules(&["ConfigMap"])
    );
}

#[test]
fn the_manual_goes_from_audit_to_warn_to_enforce() {
    let world = World::new();
    world.allow_webhook();
    let port = free_port();
    let _host = world.host_with_webhook(port, port);
    let rogue = merged(pod_spec("a"), json!({"spec": {"hostPID": true}}));
    world.controller(json!({"children": rules(&["Pod"])}));
    world.plays(
        "p",
        json!({"children": [with_option(child("Pod", "child", rogue.clone()), "ready")]}),
    );
    world.apply(object("Pod", "shop/good", pod_spec("a")));
    let create = || {
        world.kubectl(&[
            "run",
            "a",
            "--image=a",
            "-n",
            "shop",
            "--privileged",
            "--dry-run=server",
        ])
    };
    let module = plugin("pod-security");
    let run = |command: &str, flags: &[&str]| match command {
        "diff" => world.oarlock(&[&["diff", "policy/pod-security", &module], flags].concat()),
        _ => world.oarlock(&[&["load", &module, "--yes"], flags].concat()),
    };

    // pod-security lets a child that is older than it stay, but would deny the same Pod as a new one.
    let preview = run("diff", &["-o", "json"]).exits(1, "").json();
    assert_eq!(
        [&preview["stalledParents"], &preview["deniedObjects"]],
        [0, 1]
    );
    assert_eq!(
        preview["groups"][0]["examples"][0]["name"],
        "Pod shop/child"
    );

    run("load", &["--applies-to", "audit"]).exits(0, "it would deny nothing");
    run("diff", &[]).exits(0, "no verdict would change");
    world.patch(
        "WasmPolicy",
        "pod-security",
        json!({"spec": {"rollout": {}}}),
    );
    run(
        "load",
        &["--applies-to", "children,admission,audit", "--mode", "warn"],
    )
    .exits(0, "is Ready");
    eventually("it is warned", || {
        create().err.starts_with("Warning: pod-security")
    });

    run("diff", &["--mode", "enforce"]).exits(1, "1 object: warned -> denied");
    run("load", &["--mode", "enforce"])
        .exits(1, "is held: it would stall 0 parents and deny 1 object")
        .exits(1, "`oarlock diff` names them");
    create().exits(0, "Warning: pod-security");
    world
        .oarlock(&["rollout", "approve", "pod-security"])
        .exits(0, "is Ready");
    eventually("it is denied", || {
        create().err.contains("denied the request")
    });

    // The API server calls the policy only where its conditions hold.
    let condition = json!({"name": "not-a", "expression": "request.name != 'a'"});
    let narrowed = json!({"spec": {"match": {"matchConditions": [condition]}}});
    world.patch("WasmPolicy", "pod-security", narrowed);
    eventually("it is not judged", || create().code == 0);
    assert!(
        world
            .try_apply(object("Pod", "shop/b", rogue.clone()))
            .is_err()
    );

    // A slip in a condition leaves the last match in force. It also drops the condition before it, so
    // every object that may be exempt today counts.
    let broken =
        json!({"spec": {"match": {"matchConditions": [{"name": "a", "expression": "1 +"}]}}});
    world.patch("WasmPolicy", "pod-security", broken);
    world.unready("WasmPolicy", "pod-security", "Held", "deny 1 object");
    world.oarlock(&["rollout", "approve", "pod-security"]);
    world.unready("WasmPolicy", "pod-security", "NotCalled", "matchConditions");
    assert!(world.try_apply(object("Pod", "shop/b", rogue)).is_err());
    create().ok();
}

#[test]
fn a_change_that_denies_what_exists_is_held_with_nothing_set() {
    let Stage { world, .. } = &Stage::new();
    world.apply(map("shop/wicked"));
    let policy = |verb: &str, more: Value| {
        world.policy(
            "rules",
            json!({"when": "wicked", verb: ["not this"]}),
            merged(json!({"appliesTo": ["Admission"]}), more),
        )
    };
    policy("warn", json!({}));
    world.ready(POLICY, "rules");
    policy("deny", json!({}));
    world.unready(POLICY, "rules", "Held", "deny 1 object");
    assert_eq!(world.dry_run(&map("shop/wicked-too")), Ok(()));

    policy("deny", json!({"rollout": {"rehearse": false}}));
    world.ready(POLICY, "rules");
    until_denied(world, &map("shop/wicked-too"), "not this");
}
