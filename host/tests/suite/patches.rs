//! Patches: the fields that a plugin sets on objects that are someone else's.

use crate::support::*;

const MAP: &str = "shop/theirs";

/// A cluster whose controller `puppet` may patch the data of ConfigMaps, with `more` in that rule.
fn stage(more: Value) -> (World, Host) {
    let world = World::new();
    let host = world.host();
    let rule = merged(
        merged(rule("ConfigMap"), json!({"fields": ["/data"]})),
        more,
    );
    world.controller(json!({"patches": [rule], "children": []}));
    world.apply(object(
        "ConfigMap",
        MAP,
        json!({"data": {"key": "old", "other": "old"}}),
    ));
    (world, host)
}

fn setting(data: Value) -> Value {
    json!({"children": [patch_of("ConfigMap", "theirs", json!({"data": data}))]})
}

fn data(world: &World) -> Value {
    world.get("ConfigMap", MAP)["data"].take()
}

fn delete_parent(world: &World, name: &str) {
    world.delete("Puppet", &format!("shop/{name}"));
    world.wait_gone("Puppet", &format!("shop/{name}"));
}

#[test]
fn a_patch_owns_only_its_fields_and_puts_back_what_was_there() {
    let (world, host) = stage(json!({}));
    world.plays(
        "p",
        setting(json!({"key": "new", "other": null, "added": "new"})),
    );
    let patched = world.get("ConfigMap", MAP);
    assert_eq!(patched["data"], json!({"key": "new", "added": "new"}));
    assert!(
        ["ownerReferences", "labels", "annotations"]
            .iter()
            .all(|it| patched["metadata"][it].is_null())
    );
    world
        .oarlock(&["why", "puppet/p", "-n", "shop"])
        .exits(0, "Patch of ConfigMap shop/theirs  ready");

    let _host = world.restart(host);
    world.plays("p", setting(json!({"key": "newer"})));
    assert_eq!(data(&world), json!({"key": "newer", "other": "old"}));
    delete_parent(&world, "p");
    assert_eq!(data(&world), json!({"key": "old", "other": "old"}));
    assert!(world.list("Patch", "").is_empty());
}

#[test]
fn a_released_field_can_be_applied_again_with_no_conflict() {
    let (world, _host) = stage(json!({}));
    let owns_fields = || {
        let entries = world.get("ConfigMap", MAP)["metadata"]["managedFields"].take();
        mentions(&entries.to_string().into(), "oarlock/puppet")
    };
    world.plays("p", setting(json!({"key": "new", "other": "new"})));
    assert!(owns_fields());
    world.plays("p", setting(json!({"other": "new"})));
    assert!(!owns_fields());
    world.plays("p", setting(json!({"other": "newer"})));
    delete_parent(&world, "p");
    assert!(!owns_fields());
}

#[test]
fn the_value_that_someone_else_has_set_last_is_the_one_that_stays() {
    let (world, host) = stage(json!({}));
    world.plays("p", setting(json!({"key": "new", "other": "new"})));
    world.patch("ConfigMap", MAP, json!({"data": {"key": "undone"}}));
    world.holds(MAP, "new");

    host.settle(1);
    drop(host);
    world.patch("ConfigMap", MAP, json!({"data": {"other": "since"}}));
    world.script("p", json!({}));
    world.forget_leader();
    let _host = world.host();
    world.ready("Puppet", "shop/p");
    assert_eq!(data(&world), json!({"key": "undone", "other": "since"}));
}

#[test]
fn remove_and_keep_do_as_they_say() {
    for (on_release, left) in [("Remove", Value::Null), ("Keep", json!("new"))] {
        let (world, _host) = stage(json!({"onRelease": on_release}));
        world.plays("p", setting(json!({"key": "new"})));
        world.plays("p", json!({}));
        assert_eq!(data(&world)["key"], left);
    }
}

#[test]
fn the_later_of_two_parents_stalls_and_two_that_agree_share() {
    let (world, _host) = stage(json!({}));
    world.plays("first", setting(json!({"key": "one"})));
    world.plays("agreeing", setting(json!({"key": "one"})));
    world.fails(
        "later",
        setting(json!({"key": "two"})),
        "NameTaken",
        "has set /data/key of ConfigMap shop/theirs",
    );

    delete_parent(&world, "first");
    assert_eq!(data(&world)["key"], "one");
    delete_parent(&world, "agreeing");
    world.holds(MAP, "two");
    delete_parent(&world, "later");
    assert_eq!(data(&world)["key"], "old");
}

#[test]
fn a_patch_creates_nothing_and_follows_an_object_that_is_made_again() {
    let (world, _host) = stage(json!({}));
    world.plays("p", setting(json!({"key": "new"})));
    world.delete("ConfigMap", MAP);
    world.unready("Puppet", "shop/p", "Progressing", "does not exist");
    assert!(!world.has("ConfigMap", MAP));

    world.apply(object("ConfigMap", MAP, json!({"data": {"key": "second"}})));
    world.holds(MAP, "new");
    delete_parent(&world, "p");
    assert_eq!(data(&world)["key"], "second");
}

#[test]
fn a_field_outside_the_grant_or_against_a_policy_is_refused() {
    let (world, _host) = stage(json!({"fields": ["/data/key", "/metadata"]}));
    world.policy(
        "words",
        json!({"when": "forbidden", "deny": ["not that word"]}),
        json!({}),
    );
    world.ready("WasmPolicy", "words");
    let metadata = |fields: Value| json!({"children": [patch_of("ConfigMap", "theirs", json!({"metadata": fields}))]});
    for (script, reason, words) in [
        (
            setting(json!({"key": "new", "other": "new"})),
            "NotGranted",
            "patching /data/other",
        ),
        (
            metadata(json!({"finalizers": ["a.example/b"]})),
            "NotGranted",
            "only labels and annotations",
        ),
        (
            metadata(json!({"labels": {"oarlock.dev/controller": "puppet"}})),
            "NotGranted",
            "not Oarlock's",
        ),
        (
            setting(json!({"key": "forbidden"})),
            "PolicyDenied",
            "not that word",
        ),
    ] {
        world.fails("p", script, reason, words);
    }
    assert_eq!(data(&world), json!({"key": "old", "other": "old"}));
}

#[test]
fn a_status_an_item_of_a_list_and_a_secret_are_patched_and_restored() {
    let world = World::new();
    let host = world.host();
    let rule = |kind: &str, fields: &[&str]| merged(rule(kind), json!({"fields": fields}));
    let of_deployments = rule(
        "Deployment",
        &[
            "/status/conditions",
            "/spec/template/spec/containers/*/resources",
        ],
    );
    world.controller(json!({"patches": [of_deployments, rule("Secret", &["/data"])]}));
    let before = world.apply(object(
        "Deployment",
        "shop/web",
        deployment_spec(pod_spec("web:1")),
    ));
    world.apply(object(
        "Secret",
        "shop/login",
        json!({"stringData": {"key": "the-old-password"}}),
    ));

    let sized = json!([{"name": "main", "resources": {"limits": {"cpu": "1000m"}}}]);
    let fields = json!({"spec": {"template": {"spec": {"containers": sized}}}, "status": {"conditions": [{"type": "Sized", "status": "True"}]}});
    let secret = patch_of(
        "Secret",
        "login",
        json!({"stringData": {"key": "the-new-password"}}),
    );
    world.plays(
        "p",
        json!({"children": [patch_of("Deployment", "web", fields), secret]}),
    );
    let patched = world.get("Deployment", "shop/web");
    assert_eq!(container(&patched)["resources"]["limits"]["cpu"], "1");
    assert_eq!(
        (
            image_of(&patched),
            text(&patched["status"]["conditions"][0]["type"])
        ),
        ("web:1", "Sized")
    );
    let stored = world
        .list("Patch", "")
        .into_iter()
        .find(|it| it["spec"]["kind"] == "Secret")
        .unwrap();
    assert!(
        stored["spec"]["fields"]["plain"].is_null()
            && stored["spec"]["fields"]["sealed"].is_string()
    );

    // The API server has rewritten the quantity, and that is no drift.
    let audit = world.audit();
    world.reconcile_all(&host, "Puppet");
    assert_eq!(child_writes(&audit), NONE);

    delete_parent(&world, "p");
    let after = world.get("Deployment", "shop/web");
    assert_eq!(
        (&after["spec"], &after["status"]),
        (&before["spec"], &before["status"])
    );
    assert_eq!(
        secret_value(&world.get("Secret", "shop/login"), "key"),
        "the-old-password"
    );
}

#[test]
fn a_crash_at_every_write_loses_no_earlier_value() {
    let (world, host) = stage(json!({}));
    drop(host);
    world.forget_leader();
    let mut faulty = oracle::HostUnderFaults::new(&world);
    faulty.proxy.strike(Some((Fault::Crash, 1)));
    for wanted in [json!({"key": "one", "other": "one"}), json!({"key": "two"})] {
        world.script("p", setting(wanted.clone()));
        faulty.wait("Puppet", "shop/p", |it| {
            condition(it, "Ready")["status"] == "True"
        });
        assert_eq!(data(&world), merged(json!({"other": "old"}), wanted));
    }
    world.delete("Puppet", "shop/p");
    faulty.wait("Puppet", "shop/p", Value::is_null);
    assert_eq!(data(&world), json!({"key": "old", "other": "old"}));
    assert!(faulty.proxy.struck() >= 10);
}
