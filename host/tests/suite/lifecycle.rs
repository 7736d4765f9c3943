//! Order, readiness, reads, and what a plugin can do to its parent.

use crate::support::*;

fn pod(name: &str, image: &str, options: Value) -> Value {
    merged(child("Pod", name, pod_spec(image)), options)
}

#[test]
fn children_wait_their_turn_and_roll_one_at_a_time_and_pruning_waits_for_them() {
    let world = World::new();
    let host = world.host();
    world.controller(json!({"children": rules(&["ConfigMap", "Pod"])}));
    let script = |image: &str, map: &str| {
        let pods = [
            pod("one", image, json!({"recreate": true})),
            pod("two", image, json!({"recreate": true, "updateAfter": [0]})),
        ];
        json!({"children": [pods[0], pods[1], merged(config_map(map, image), json!({"after": [1]}))]})
    };
    world.fails(
        "p",
        script("v1", "first"),
        "Progressing",
        "Pod shop/one, Pod shop/two",
    );
    assert!(!world.has("ConfigMap", "shop/first"));
    for name in ["shop/one", "shop/two"] {
        world.set_pod_ready(name);
    }
    world.ready("Puppet", "shop/p");

    let image = |name: &str| world.get("Pod", name)["spec"]["containers"][0]["image"].clone();
    let old = uid(&world.get("Pod", "shop/one"));
    world.script("p", script("v2", "second"));
    eventually("the first Pod is new", || image("shop/one") == "v2");
    world.reconcile_all(&host, "Puppet");
    assert!(
        uid(&world.get("Pod", "shop/one")) != old
            && image("shop/two") == "v1"
            && world.has("ConfigMap", "shop/first")
    );
    world.set_pod_ready("shop/one");
    eventually("the second Pod is new", || image("shop/two") == "v2");
    world.set_pod_ready("shop/two");
    world.ready("Puppet", "shop/p");
    assert!(world.has("ConfigMap", "shop/second") && !world.has("ConfigMap", "shop/first"));

    // If the replacement is invalid, the old object must not be deleted.
    world.fails(
        "p",
        script("", "second"),
        "ApplyFailed",
        "cannot be recreated",
    );
    assert_eq!(image("shop/one"), "v2");
    world.plays("p", script("v2", "second"));
    world.patch(
        "Pod",
        "shop/two/status",
        json!({"status": {"phase": "Failed", "message": "out of luck"}}),
    );
    world.unready(
        "Puppet",
        "shop/p",
        "ChildFailed",
        "Pod shop/two failed: out of luck",
    );
}

#[test]
fn create_only_retain_keep_delete_and_set_ready_each_do_as_they_say() {
    let world = World::new();
    let _host = world.host();
    world.controller(json!({"children": rules(&["ConfigMap", "Pod"])}));
    let with = |name: &str, value: &str, option: &str| {
        merged(config_map(name, value), json!({option: true}))
    };
    let target = |name: &str| json!({"apiVersion": "v1", "kind": "ConfigMap", "name": name});
    world.plays("p", json!({"children": [with("once", "one", "createOnly"), with("lasting", "one", "retain"), config_map("kept", "one"), pod("vouched", "v1", json!({"ready": true}))]}));
    assert!(world.get("ConfigMap", "shop/lasting")["metadata"]["ownerReferences"].is_null());

    world.plays(
        "p",
        json!({"children": [with("once", "two", "createOnly"), {"keep": target("kept")}]}),
    );
    for name in ["shop/once", "shop/lasting", "shop/kept"] {
        world.holds(name, "one");
    }
    assert!(!world.has("Pod", "shop/vouched"));

    world.fails("p", json!({"children": [merged(config_map("never", ""), json!({"ready": false}))], "deletes": [target("lasting")]}), "Progressing", "never");
    assert!(!world.has("ConfigMap", "shop/lasting"));
}

#[test]
fn a_plugin_labels_requeues_reports_on_and_deletes_its_parent() {
    let world = World::new();
    let host = world.host();
    world.controller(json!({"parent": {"allowLabels": ["tier"], "allowAnnotations": ["example.com/*"], "allowDelete": true}}));
    let script = json!({"labels": [["tier", "gold"]], "annotations": [["example.com/a", "b"]], "status": {"a": 1, "b": 2}, "conditions": [["Backup", true]], "events": ["look"]});
    let parent = world.plays("p", script);
    assert_eq!(
        json!([
            parent["metadata"]["labels"],
            parent["metadata"]["annotations"],
            condition(&parent, "Backup")["status"]
        ]),
        json!([{"tier": "gold"}, {"example.com/a": "b"}, "True"])
    );
    world.event("Scripted", "look");

    let parent = world.plays("p", json!({"status": {"a": 1}, "requeue": 200}));
    assert!(
        parent["status"]["b"].is_null()
            && condition(&parent, "Backup").is_null()
            && parent["metadata"]["labels"]["tier"] == "gold"
    );
    let reconciles = host.reconciles();
    eventually("it has been asked again and again", || {
        host.reconciles() >= reconciles + 5.0
    });

    let parent = world.fails(
        "p",
        json!({"fail": "not yet", "retry": true}),
        "Scripted",
        "not yet",
    );
    assert!(
        condition(&parent, "Stalled").is_null()
            && condition(&parent, "Reconciling")["status"] == "True"
    );
    world.script("p", json!({"deleteParent": true}));
    world.wait_gone("Puppet", "shop/p");
}

#[test]
fn a_read_wakes_exactly_the_parents_that_made_it() {
    let world = World::new();
    let host = world.host();
    world.controller(json!({"reads": rules(&["ConfigMap"])}));
    world.plays(
        "getter",
        json!({"reads": [merged(rule("ConfigMap"), json!({"name": "wanted"}))]}),
    );
    world.plays(
        "selector",
        json!({"reads": [merged(rule("ConfigMap"), json!({"selector": "tier=web"}))]}),
    );
    for index in 0..10 {
        world.plays(&format!("bystander-{index}"), json!({}));
    }
    let sees = |name: &str, found: Value| {
        _ = world.wait("Puppet", name, |it| it["status"]["found"] == json!([found]))
    };
    let put = |name: &str, labels: Value| {
        _ = world.apply(object(
            "ConfigMap",
            name,
            json!({"metadata": {"labels": labels}, "data": {"key": name}}),
        ))
    };

    // Both ConfigMaps reach the host through one watch. So when it has acted on the second, it has
    // seen the first, which nobody reads.
    host.settle(0);
    let before = host.reconciles();
    put("shop/other", json!({}));
    put("shop/wanted", json!({}));
    sees("shop/getter", json!([{"key": "shop/wanted"}]));
    host.settle(0);
    // One reconcile follows the change to the object that was read, and one follows the resulting
    // status write.
    assert_eq!(host.reconciles() - before, 2.0);

    put("shop/other", json!({"tier": "web"}));
    sees("shop/selector", json!([{"key": "shop/other"}]));
    host.settle(0);
    assert_eq!(host.reconciles() - before, 4.0);
    put("shop/other", json!({}));
    sees("shop/selector", json!([]));
}

#[test]
fn nothing_is_written_for_a_paused_parent_or_a_suspended_controller_and_the_resync_applies_all() {
    let world = World::new();
    let host = world.host();
    world.controller(json!({}));
    let script = |value| json!({"children": [config_map("a", value)]});
    world.plays("p", script("one"));
    let pause = |value: Value| {
        _ = world.patch(
            "Puppet",
            "shop/p",
            json!({"metadata": {"annotations": {"oarlock.dev/paused": value}}}),
        )
    };
    pause("true".into());
    world.reconcile_all(&host, "Puppet");
    let audit = world.audit();
    world.script("p", script("two"));
    world.reconcile_all(&host, "Puppet");
    assert_eq!(brief(&audit.writes()), NONE);
    pause(Value::Null);
    world.holds("shop/a", "two");

    // A suspended controller never empties its queue, so it must be empty beforehand.
    world.reconcile_all(&host, "Puppet");
    world.controller(json!({"suspend": true}));
    let audit = world.audit();
    world.script("p", script("three"));
    eventually("the edit waits in the queue", || {
        host.metric("oarlock_queue_depth", "puppet") == 1.0
    });
    assert_eq!(brief(&audit.writes()), NONE);
    world.controller(json!({"suspend": false}));
    world.holds("shop/a", "three");
    host.settle(0);
    let audit = world.audit();
    world.controller(json!({"resyncPeriod": "1s"}));
    eventually("the child is applied again", || {
        child_writes(&audit).len() >= 2
    });
}

#[test]
fn secret_values_are_masked_in_status_events_and_logs() {
    let world = World::new();
    let host = world.host();
    world.controller(json!({"children": rules(&["Secret"]), "reads": rules(&["Secret"])}));
    world.apply(object(
        "Secret",
        "shop/read",
        json!({"stringData": {"password": "read-password"}}),
    ));
    let written = child(
        "Secret",
        "written",
        json!({"stringData": {"password": "written-password"}}),
    );
    let leak = "read-password and written-password";
    let script = json!({"children": [written], "reads": [merged(rule("Secret"), json!({"name": "read"}))], "status": {"note": leak}, "events": [leak], "log": [leak]});
    world.script("p", script);
    world.wait("Puppet", "shop/p", |it| {
        it["status"]["note"] == "*** and ***"
    });
    world.event("Scripted", "*** and ***");
    assert!(
        host.process.log().contains("plugin: *** and ***")
            && !host.process.log().contains("written-password")
    );
}

#[test]
fn the_mirror_follows_its_source_and_leaves_a_namespace_that_loses_the_label() {
    let world = World::new();
    let _host = world.host();
    world
        .oarlock(&["load", &plugin("secret-mirror"), "--yes"])
        .exits(2, "kubectl create namespace shared-secrets");
    world.namespace("shared-secrets");
    world.load("secret-mirror");
    let label = |value: Value| {
        world.patch(
            "Namespace",
            "shop",
            json!({"metadata": {"labels": {"examples.oarlock.dev/mirror": value}}}),
        )
    };
    label("true".into());
    world.event("SourceMissing", "registry-credentials");

    for (kind, data) in [
        ("Opaque", "b25l"),
        ("Opaque", "dHdv"),
        ("example.com/other", "dHdv"),
    ] {
        if kind != "Opaque" {
            world.delete("Secret", "shared-secrets/registry-credentials");
        }
        world.apply(object(
            "Secret",
            "shared-secrets/registry-credentials",
            json!({"type": kind, "data": {"token": data}}),
        ));
        world.wait("Secret", "shop/registry-credentials", |copy| {
            copy["data"]["token"] == data && copy["type"] == kind
        });
    }
    assert!(
        !world.has("Secret", "default/registry-credentials")
            && world.get("Namespace", "shop")["status"]["conditions"].is_null()
    );
    label(Value::Null);
    world.wait_gone("Secret", "shop/registry-credentials");
}

#[test]
fn names_and_words_from_a_secret_survive_in_status_and_masking_a_password_raises_a_warning() {
    let world = World::new();
    let _host = world.host();
    world.controller(json!({"children": rules(&["Secret"])}));
    let login = child(
        "Secret",
        "login",
        json!({"stringData": {"username": "postgres", "stage": "Running", "password": "opensesame"}}),
    );
    let status =
        json!({"primary": "postgres-1", "phase": "Running", "url": "db://postgres:opensesame@db"});
    let stored = world.plays("p", json!({"children": [login], "status": status}))["status"].take();
    assert_eq!(
        json!([stored["primary"], stored["phase"], stored["url"]]),
        json!(["postgres-1", "Running", "db://postgres:***@db"])
    );
    assert_eq!(
        world.event("StatusMasked", "status.url holds a value of a Secret")["type"],
        "Warning"
    );
}
