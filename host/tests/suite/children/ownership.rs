//! Which parent owns an object: names that are taken, adoption, restores, and controllers that
//! overlap.

use crate::support::*;

#[test]
fn an_object_that_is_not_the_parents_is_never_touched_whatever_marks_it_has_copied() {
    let world = World::new();
    let _host = world.host();
    world.controller(json!({}));
    world.apply(object(
        "ConfigMap",
        "shop/theirs",
        json!({"data": {"key": "theirs"}}),
    ));
    let children = json!([
        config_map("theirs", "ours"),
        config_map("free", "ours"),
        merged(config_map("later", ""), json!({"after": [0]}))
    ]);
    world.fails(
        "p",
        json!({"children": children}),
        "NameTaken",
        "ConfigMap shop/theirs exists and is not this Puppet's",
    );
    let free = world.holds("shop/free", "ours");
    assert!(
        world.get("ConfigMap", "shop/theirs")["data"]["key"] == "theirs"
            && !world.has("ConfigMap", "shop/later")
    );

    world.apply(object("ConfigMap", "shop/copy", json!({"metadata": {"labels": free["metadata"]["labels"], "annotations": free["metadata"]["annotations"]}})));
    world.delete("ConfigMap", "shop/theirs");
    world.ready("Puppet", "shop/p");
    world.plays("p", json!({}));
    assert!(!world.has("ConfigMap", "shop/free") && world.has("ConfigMap", "shop/copy"));
}

#[test]
fn a_key_that_kubectl_or_helm_wrote_goes_once_the_adopting_plugin_drops_it() {
    let world = World::new();
    let _host = world.host();
    world.controller(
        json!({"children": [merged(rule("ConfigMap"), json!({"adoption": "Uncontrolled"}))]}),
    );
    let map = |name: &str| {
        object(
            "ConfigMap",
            name,
            json!({"data": {"key": "old", "extra": "old"}}),
        )
        .to_string()
    };
    world
        .kubectl(&[
            "apply",
            "-f",
            &world.scratch.write("map.json", map("shop/by-kubectl")),
        ])
        .ok();
    world.scratch.write(
        "chart/Chart.yaml",
        "{apiVersion: v2, name: old, version: 1.0.0}",
    );
    world
        .scratch
        .write("chart/templates/map.yaml", map("shop/by-helm"));
    world
        .helm(&["install", "old", &world.scratch.path("chart"), "-n", "shop"])
        .ok();

    for name in ["by-kubectl", "by-helm"] {
        let before = uid(&world.get("ConfigMap", &format!("shop/{name}")));
        world.plays(
            name,
            json!({"children": [child("ConfigMap", name, json!({"data": {"key": "old", "extra": "old"}}))]}),
        );
        world.plays(name, json!({"children": [config_map(name, "old")]}));
        let after = world.get("ConfigMap", &format!("shop/{name}"));
        assert_eq!(
            (&after["data"], uid(&after)),
            (&json!({"key": "old"}), before)
        );
    }
    world.fails(
        "rival",
        json!({"children": [config_map("by-helm", "mine")]}),
        "NameTaken",
        "by-helm",
    );
}

#[test]
fn after_a_restore_children_are_reclaimed_in_place() {
    let world = World::new();
    let host = world.host();
    world.controller(json!({"children": rules(&["ConfigMap", "Secret"])}));
    let password = merged(
        child(
            "Secret",
            "login",
            json!({"stringData": {"password": "$random"}}),
        ),
        json!({"createOnly": true}),
    );
    world.plays("p", json!({"children": [password, config_map("a", "one")]}));
    drop(host);
    let objects = [
        ("Secret", "shop/login"),
        ("ConfigMap", "shop/a"),
        ("Puppet", "shop/p"),
    ];
    let restored = objects.map(|(kind, name)| {
        let saved = merged(world.get(kind, name), json!({"status": null, "metadata": {"uid": null, "resourceVersion": null, "ownerReferences": null, "managedFields": null}}));
        world.delete(kind, name);
        world.call("POST", &format!("{}?fieldManager=velero", Client::path(kind, "shop/")), Some(("json", &saved))).unwrap()
    });

    world.forget_leader();
    let audit = world.audit();
    let _host = world.host();
    world.ready("Puppet", "shop/p");
    for ((kind, name), restored) in objects.iter().zip(&restored).take(2) {
        let now = world.get(kind, name);
        assert_eq!(
            (uid(&now), &now["data"]),
            (uid(restored), &restored["data"])
        );
    }
    assert_eq!(
        uid(&restored[2]),
        world.get("Secret", "shop/login")["metadata"]["ownerReferences"][0]["uid"]
    );
    assert!(
        audit
            .writes()
            .iter()
            .all(|entry| entry.verb != "delete" && entry.code != 201)
    );
    world.plays(
        "p",
        json!({"children": [child("ConfigMap", "a", json!({"data": {"other": "two"}}))]}),
    );
    assert_eq!(
        world.get("ConfigMap", "shop/a")["data"],
        json!({"other": "two"})
    );
}

#[test]
fn a_parent_that_is_recreated_while_the_watch_lags_inherits_no_status_and_loses_no_child() {
    let world = World::new();
    let proxy = Proxy::start(&world, "host");
    let host = world.host_behind(&proxy);
    world.controller(json!({}));
    // A status that differs in every answer soon makes the parent `Contended`, so it is ready for
    // too short a time to wait for that.
    world.script(
        "p",
        json!({"children": [config_map("a", "one"), config_map("b", "one")], "status": {"old": "$now"}}),
    );
    world.wait("Puppet", "shop/p", |it| it["status"]["old"].is_string());
    proxy.hold(Some("puppets"));
    world.delete_with("Puppet", "shop/p", "Background");
    let new = world.script("p", json!({"children": [config_map("a", "two")]}));
    let audit = world.audit();
    let kept = uid(&world.get("ConfigMap", "shop/a"));
    let reconciles = host.reconciles() as usize;
    world.patch("ConfigMap", "shop/a", json!({"data": {"key": "drifted"}}));
    host.settle(reconciles + 1);
    proxy.hold(None);

    assert!(world.ready("Puppet", "shop/p")["status"]["old"].is_null());
    let child = world.holds("shop/a", "two");
    assert_eq!(
        (
            uid(&child),
            text(&child["metadata"]["ownerReferences"][0]["uid"])
        ),
        (kept, &*uid(&new))
    );
    assert!(audit.writes().iter().all(|entry| entry.verb != "delete"));
}

#[test]
fn a_parent_that_two_controllers_select_is_the_olders_and_one_that_leaves_a_selector_is_only_released()
 {
    let world = World::new();
    let host = world.host();
    let serves = |value: &str| json!({"all": {"children": [config_map("$name", value)]}});
    world.declare(
        "a-older",
        json!({"config": serves("older"), "parent": {"selector": {"matchLabels": {"side": "a"}}}}),
    );
    world.ready("WasmController", "a-older");
    world.controller(json!({"config": serves("younger")}));
    world.apply(object(
        "Puppet",
        "shop/both",
        json!({"metadata": {"labels": {"side": "a"}}}),
    ));
    world.plays("one", json!({}));
    let child = world.holds("shop/both", "older");
    world.holds("shop/one", "younger");
    world.reconcile_all(&host, "Puppet");
    assert_eq!(
        world.get("ConfigMap", "shop/both")["metadata"]["resourceVersion"],
        child["metadata"]["resourceVersion"]
    );

    world.apply(object("Puppet", "shop/both", json!({})));
    assert_eq!(uid(&world.holds("shop/both", "younger")), uid(&child));
}

#[test]
fn a_parent_named_for_a_namespace_that_exists_writes_nothing_in_it() {
    let world = World::new();
    let host = world.host();
    world.controller(
        json!({"children": [merged(rule("Namespace"), json!({"names": ["env-*"]})), rule("ConfigMap")]}),
    );
    world.namespace("env-victim");
    let audit = world.audit();
    world.fails(
        "victim",
        json!({"children": [child("Namespace", "env-$name", json!({})), config_map("env-$name/a", "")]}),
        "NameTaken",
        "Namespace env-victim",
    );
    world.reconcile_all(&host, "Puppet");
    assert!(
        audit
            .writes()
            .iter()
            .all(|entry| entry.resource != "configmaps")
    );
    assert!(
        world.get("Namespace", "env-victim")["metadata"]["labels"]["oarlock.dev/controller"]
            .is_null()
    );
}
