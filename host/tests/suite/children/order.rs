//! The order in which children are created, updated and deleted, and the options of a single child.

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
    let is_new = |pod: &Value| pod["spec"]["containers"][0]["image"] == "v2";
    world.wait("Pod", "shop/one", is_new);
    world.reconcile_all(&host, "Puppet");
    assert!(
        uid(&world.get("Pod", "shop/one")) != old
            && image("shop/two") == "v1"
            && world.has("ConfigMap", "shop/first")
    );
    world.set_pod_ready("shop/one");
    world.wait("Pod", "shop/two", is_new);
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
fn ordered_children_that_leave_the_answer_go_in_reverse_order_and_each_is_awaited() {
    let world = World::new();
    let _host = world.host();
    world.controller(json!({}));
    // The chain is longer than the run of writing reconciles after which a parent is throttled.
    let link = |index: usize| {
        merged(
            config_map(&format!("c{index}"), ""),
            json!({"after": Vec::from_iter(index.checked_sub(1))}),
        )
    };
    world.plays(
        "p",
        json!({"children": (0..12).map(link).collect::<Value>()}),
    );
    world.patch(
        "ConfigMap",
        "shop/c11",
        json!({"metadata": {"finalizers": ["test.example/hold"]}}),
    );
    let audit = world.audit();

    world.fails(
        "p",
        json!({}),
        "Progressing",
        "waiting for ConfigMap shop/c11 to go",
    );
    world.reconciled_again("p");
    assert_eq!(child_writes(&audit), ["delete configmaps shop/c11"]);
    world.patch(
        "ConfigMap",
        "shop/c11",
        json!({"metadata": {"finalizers": null}}),
    );
    world.ready("Puppet", "shop/p");
    assert_eq!(
        child_writes(&audit),
        Vec::from_iter(
            (0..12)
                .rev()
                .map(|index| format!("delete configmaps shop/c{index}"))
        )
    );
}

#[test]
fn a_claim_that_waits_for_its_pods_to_go_does_not_hold_back_their_deletion() {
    let world = World::new();
    let _host = world.host();
    let claims = merged(rule("PersistentVolumeClaim"), json!({"prune": "Auto"}));
    world.controller(json!({"children": [rule("ConfigMap"), rule("Pod"), claims]}));
    let spec =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let claim = merged(
        child("PersistentVolumeClaim", "data", json!({"spec": spec})),
        json!({"after": [0]}),
    );
    world.fails(
        "p",
        json!({"children": [config_map("a", ""), claim, child("Pod", "db", pod_spec("a"))]}),
        "Progressing",
        "",
    );
    // kube-controller-manager is not running, so the claim keeps its protection finalizer.
    world.script("p", json!({}));
    world.wait_gone("Pod", "shop/db");
    assert!(
        world.get("PersistentVolumeClaim", "shop/data")["metadata"]["deletionTimestamp"]
            .is_string()
    );
}
