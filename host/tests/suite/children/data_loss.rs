//! Nothing that holds data goes without a person's word, under the default settings.

use crate::support::*;

const CLAIM: &str = "PersistentVolumeClaim";

#[test]
fn a_left_out_claim_waits_for_confirmation_and_every_delete_is_recorded() {
    let world = World::new();
    let host = world.host();
    world.controller(json!({"children": rules(&["ConfigMap", CLAIM])}));
    let all =
        json!({"children": [claim("data", "1Gi"), claim("logs", "1Gi"), config_map("old", "")]});
    world.plays("p", all.clone());
    let before = uid(&world.get(CLAIM, "shop/data"));

    let without = json!({"children": [config_map("new", "one")]});
    world.fails(
        "p",
        without.clone(),
        "PruneHeld",
        "oarlock prune puppet/p -n shop",
    );
    world.holds("shop/new", "one");
    world.wait_gone("ConfigMap", "shop/old");
    world.event(
        "Deleted",
        "ConfigMap shop/old: left out of the plugin's answer",
    );
    assert!(host.process.log().contains("deleting ConfigMap shop/old"));

    let _host = world.restart(host);
    world.reconciled_again("p");
    world.plays("p", all);
    assert_eq!(uid(&world.get(CLAIM, "shop/data")), before);

    // A confirmation covers the child that it names, and no other.
    world.fails("p", without, "PruneHeld", "shop/data");
    world
        .oarlock(&["prune", "persistentvolumeclaim/logs", "-n", "shop"])
        .exits(0, "confirmed");
    eventually("it is deleted", || !world.keeps(CLAIM, "shop/logs"));
    world.reconciled_again("p");
    assert!(world.keeps(CLAIM, "shop/data"));

    // A recreation deletes the data just as well.
    let bigger = with_option(claim("data", "2Gi"), "recreate");
    world.fails("p", json!({"children": [bigger]}), "PruneHeld", "shop/data");
    assert!(world.keeps(CLAIM, "shop/data"));

    let delete = merged(rule(CLAIM), json!({"name": "data"}));
    world.script("p", json!({"deletes": [delete]}));
    eventually("it is deleted", || !world.keeps(CLAIM, "shop/data"));
}

#[test]
fn prune_auto_needs_no_confirmation_and_prune_confirm_guards_any_kind() {
    let world = World::new();
    let _host = world.host();
    let with = |kind, prune| merged(rule(kind), json!({"prune": prune}));
    world.controller(json!({"children": [with("ConfigMap", "Confirm"), with(CLAIM, "Auto")]}));
    world.plays(
        "p",
        json!({"children": [claim("data", "1Gi"), config_map("a", "")]}),
    );
    world.fails("p", json!({}), "PruneHeld", "ConfigMap shop/a");
    eventually("it is deleted", || !world.keeps(CLAIM, "shop/data"));
    assert!(world.keeps("ConfigMap", "shop/a"));
}

#[test]
fn a_claim_survives_an_edit_that_comes_with_a_revision_and_reaches_the_old_one_first() {
    let world = World::new();
    let _host = world.host();
    let revision = |children: Value| json!({"children": rules(&[CLAIM]), "config": {"all": children}, "rollout": {"approval": "Manual"}});
    world.declare("puppet", revision(json!({})));
    world.unready("WasmController", "puppet", "Held", "");
    world.oarlock(&["rollout", "approve", "puppet"]).ok();
    world.plays("p", json!({"children": [claim("data", "1Gi")]}));
    let before = uid(&world.get(CLAIM, "shop/data"));

    // Only the new revision has the claim for the new spec.
    world.declare(
        "puppet",
        revision(json!({"children": [claim("data", "1Gi")]})),
    );
    world.fails("p", json!({}), "PruneHeld", "shop/data");
    world.unready("WasmController", "puppet", "Held", "");
    world.oarlock(&["rollout", "approve", "puppet"]).ok();
    world.ready("Puppet", "shop/p");
    assert!(world.keeps(CLAIM, "shop/data"));
    assert_eq!(uid(&world.get(CLAIM, "shop/data")), before);
}

#[test]
fn a_parent_that_sat_a_rollout_out_is_held_when_the_revision_would_delete_its_child() {
    let world = World::new();
    let host = world.host();
    let config = |children: Value| json!({"all": {"children": children}});
    let controller = |children| json!({"config": config(children), "rollout": {"allowPins": true}});
    world.controller(controller(json!([config_map("$name", "old")])));
    let first = world.get("WasmController", "puppet")["status"]["current"]["revision"].take();
    let excuses = [
        ("paused", "oarlock.dev/paused", json!("true")),
        ("pinned", "oarlock.dev/revision", first),
    ];
    let annotate = |name: &str, key: &str, value: &Value| {
        world.patch(
            "Puppet",
            &format!("shop/{name}"),
            json!({"metadata": {"annotations": {key: value}}}),
        )
    };
    for (name, key, value) in &excuses {
        world.plays(name, json!({}));
        annotate(name, key, value);
    }
    host.settle(2);

    let file = world
        .scratch
        .write("config.json", config(json!([])).to_string());
    let diff = world.oarlock(&["diff", "puppet", &plugin("puppet"), "--config", &file]);
    assert!(
        diff.out.contains("2 parents are paused or pinned"),
        "{diff:?}"
    );
    world.controller(controller(json!([])));
    let _host = world.restart(host);

    for (name, key, _) in &excuses {
        annotate(name, key, &Value::Null);
        world.unready(
            "Puppet",
            &format!("shop/{name}"),
            "PruneHeld",
            "no rehearsal has shown that",
        );
        assert!(world.keeps("ConfigMap", &format!("shop/{name}")));
    }
    world
        .oarlock(&["prune", "puppet/paused", "-n", "shop"])
        .ok();
    world.wait_gone("ConfigMap", "shop/paused");
    world.ready("Puppet", "shop/paused");
    assert!(world.keeps("ConfigMap", "shop/pinned"));
}

#[test]
fn a_hold_names_the_data_that_its_approval_deletes() {
    let world = World::new();
    let _host = world.host();
    let controller = |children: Vec<Value>| json!({"children": rules(&["ConfigMap", CLAIM]), "config": {"all": {"children": children}}});
    let maps = (0..6).map(|index| config_map(&format!("map-{index}"), ""));
    world.controller(controller(maps.chain([claim("data", "1Gi")]).collect()));
    world.plays("p", json!({}));

    world.declare("puppet", controller(Vec::new()));
    let held = world.unready(
        "WasmController",
        "puppet",
        "Held",
        "the data of PersistentVolumeClaim shop/data",
    );
    assert!(text(&held["status"]["rollout"]["samples"][0]).contains("shop/data"));
    world.oarlock(&["rollout", "approve", "puppet"]).ok();
    assert!(!world.keeps(CLAIM, "shop/data"));
}

#[test]
fn an_adoption_that_fails_takes_nothing() {
    let world = World::new();
    let _host = world.host();
    let before = world.apply(object(
        "Deployment",
        "shop/theirs",
        deployment_spec(pod_spec("theirs")),
    ));
    world.controller(
        json!({"children": [merged(rule("Deployment"), json!({"adoption": "Uncontrolled"}))]}),
    );
    let invalid = merged(
        deployment_spec(pod_spec("ours")),
        json!({"spec": {"replicas": -1}}),
    );
    world.fails(
        "p",
        json!({"children": [child("Deployment", "theirs", invalid)]}),
        "ApplyFailed",
        "replicas",
    );
    assert_eq!(world.get("Deployment", "shop/theirs"), before);
}

#[test]
fn a_retained_child_keeps_the_namespace_that_it_is_in() {
    let mut world = World::new();
    world.start_controllers();
    let _host = world.host();
    let namespaces = merged(rule("Namespace"), json!({"names": ["env-*"]}));
    world.controller(json!({"children": [namespaces, rule("Secret"), rule("ConfigMap")]}));
    let children = json!([
        child("Namespace", "env-a", json!({})),
        with_option(child("Secret", "env-a/keys", json!({})), "retain"),
        config_map("env-a/settings", ""),
    ]);
    world.plays("p", json!({"children": children}));

    world.delete("Puppet", "shop/p");
    world.wait_gone("Puppet", "shop/p");
    assert!(world.keeps("Namespace", "env-a") && world.keeps("Secret", "env-a/keys"));
    assert!(!world.has("ConfigMap", "env-a/settings"));
}

#[test]
fn children_in_other_namespaces_are_orphaned_though_no_host_runs() {
    let mut world = World::new();
    world.start_controllers();
    world.namespace("other");
    let mut host = world.host();
    world.controller(
        json!({"children": [merged(rule("ConfigMap"), json!({"namespaces": [".", "other"]}))]}),
    );
    let refused = child("ConfigMap", "owned", json!({"data": {"not a key": ""}}));
    world.fails(
        "stalled",
        json!({"children": [config_map("other/$name", ""), refused]}),
        "ApplyFailed",
        "shop/owned",
    );
    for name in ["orphaning", "plain"] {
        world.plays(name, json!({"children": [config_map("other/$name", "")]}));
    }
    host.process.stop();

    for name in ["shop/orphaning", "shop/stalled"] {
        world.delete_with("Puppet", name, "Orphan");
        world.wait("Puppet", name, |it| {
            !it["metadata"]["finalizers"]
                .to_string()
                .contains("\"orphan\"")
        });
    }
    world.delete("Puppet", "shop/plain");
    let _host = world.host();
    for name in ["shop/orphaning", "shop/stalled", "shop/plain"] {
        world.wait_gone("Puppet", name);
    }
    assert!(
        world.keeps("ConfigMap", "other/orphaning") && world.keeps("ConfigMap", "other/stalled")
    );
    assert!(!world.has("ConfigMap", "other/plain"));
    eventually("no Anchor is left", || world.list("Anchor", "").is_empty());
}

#[test]
fn a_namespace_that_exists_is_taken_over_and_then_retained() {
    let world = World::new();
    let _host = world.host();
    let labelled = json!({"metadata": {"labels": {"team": "a"}}});
    world.apply(object("Namespace", "env-a", labelled.clone()));
    let children = json!([merged(rule("Namespace"), json!({"names": ["env-*"]}))]);
    world.controller(json!({"children": children}));
    let script = json!({"children": [child("Namespace", "env-a", labelled)]});
    world.fails("p", script, "NameTaken", "env-a");
    let why = world
        .oarlock(&["why", "puppet/p", "-n", "shop"])
        .exits(1, "--take-over");
    assert!(!why.out.contains("remove"), "{why:?}");

    world.controller(json!({"children": children, "takeOver": {"fieldManagers": ["test"]}}));
    world.ready("Puppet", "shop/p");
    world.plays("p", json!({}));
    world.delete("Puppet", "shop/p");
    world.wait_gone("Puppet", "shop/p");
    assert!(world.keeps("Namespace", "env-a"));
}
