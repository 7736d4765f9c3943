//! Finalizers and the three propagation policies. No finalizer or child may be left behind by
//! mistake.

use crate::support::*;

const FINALIZER: &str = "controller.oarlock.dev/puppet";

fn anywhere() -> Value {
    json!([
        merged(rule("ConfigMap"), json!({"namespaces": [".", "default"]})),
        rule("Pod"),
        rule("ClusterRole")
    ])
}

fn finalizers(world: &World, name: &str) -> Value {
    world.get("Puppet", name)["metadata"]["finalizers"].clone()
}

#[test]
fn background_foreground_and_orphan_deletion_each_do_their_own() {
    let mut world = World::new();
    world.start_controllers();
    let _host = world.host();
    world.controller(json!({"children": anywhere()}));
    world.plays("near", json!({"children": [config_map("near", "")]}));
    assert!(
        finalizers(&world, "shop/near").is_null(),
        "the garbage collector reaches all of its children"
    );

    let after = |name: &str, index: usize| merged(config_map(name, ""), json!({"after": [index]}));
    let script = json!({"children": [child("ClusterRole", "$name", json!({})), after("default/$name", 0), after("$name", 1), merged(config_map("$name-kept", ""), json!({"retain": true}))]});
    // In the foreground, the garbage collector deletes the child that has an ownerReference.
    for (name, policy, not_by_the_host) in [
        ("background", "Background", 0),
        ("foreground", "Foreground", 1),
        ("orphan", "Orphan", 3),
    ] {
        world.plays(name, script.clone());
        assert_eq!(
            finalizers(&world, &format!("shop/{name}")),
            json!([FINALIZER])
        );
        let audit = world.audit();
        world.delete_with("Puppet", &format!("shop/{name}"), policy);
        world.wait_gone("Puppet", &format!("shop/{name}"));
        let left = [
            world.has("ConfigMap", &format!("shop/{name}")),
            world.has("ConfigMap", &format!("default/{name}")),
            world.has("ClusterRole", name),
        ];
        assert_eq!(left, [policy == "Orphan"; 3], "{policy}");
        assert!(world.has("ConfigMap", &format!("shop/{name}-kept")));
        let in_reverse = [
            format!("delete configmaps shop/{name}"),
            format!("delete configmaps default/{name}"),
            format!("delete clusterroles {name}"),
        ];
        assert_eq!(child_writes(&audit), in_reverse[not_by_the_host..]);
    }
    let orphan = uid(&world.get("ConfigMap", "shop/orphan"));
    world.plays("orphan", script);
    assert_eq!(uid(&world.get("ConfigMap", "shop/orphan")), orphan);
}

#[test]
fn finalize_runs_until_it_is_done_even_when_what_it_reads_or_its_namespace_is_gone() {
    let mut world = World::new();
    world.start_controllers();
    let host = world.host();
    world.controller(finalizing(
        json!({"children": anywhere(), "reads": rules(&["Secret"])}),
    ));
    let reads = json!([merged(rule("Secret"), json!({"name": "input"}))]);
    let script = json!({"children": [config_map("a", "one")], "reads": reads, "finalize": {"reads": reads, "children": [child("Pod", "clean-up", pod_spec("a"))], "until": "clean-up"}});
    world.apply(object("Secret", "shop/input", json!({})));
    world.plays("p", script.clone());
    world.delete("Secret", "shop/input");
    world.delete("Puppet", "shop/p");
    world.unready("Puppet", "shop/p", "Deleting", "Pod shop/clean-up");
    assert!(world.has("ConfigMap", "shop/a"));
    world.set_pod_ready("shop/clean-up");
    world.wait_gone("Puppet", "shop/p");
    assert!(!world.has("ConfigMap", "shop/a") && !world.has("Pod", "shop/clean-up"));

    world.plays("p", script);
    world.delete("Namespace", "shop");
    world.wait_gone("Namespace", "shop");
    assert!(host.process.log().contains("clean-up is skipped"));
}

#[test]
fn no_finalizer_is_stranded_by_narrowing_deleting_or_unloading_a_controller() {
    let world = World::new();
    let mut host = world.host();
    world.apply(object("Puppet", "default/far", json!({})));
    world.script("p", json!({"children": [config_map("a", "one")]}));
    let hold = || {
        world.controller(finalizing(json!({})));
        for name in ["default/far", "shop/p"] {
            world.wait("Puppet", name, |it| {
                it["metadata"]["finalizers"] == json!([FINALIZER])
            });
        }
    };
    let released = |name: &str| eventually("it is released", || finalizers(&world, name).is_null());

    hold();
    world.controller(finalizing(json!({"parent": {"watchNamespaces": ["shop"]}})));
    released("default/far");
    assert_eq!(finalizers(&world, "shop/p"), json!([FINALIZER]));
    world.delete("WasmController", "puppet");
    world.wait_gone("WasmController", "puppet");
    assert!(finalizers(&world, "shop/p").is_null() && world.has("ConfigMap", "shop/a"));

    hold();
    world.oarlock(&["unload", "puppet"]).ok();
    assert!(finalizers(&world, "shop/p").is_null());

    hold();
    host.process.stop();
    world
        .oarlock_without_host(&["unload", "puppet"])
        .exits(2, "pass --force");
    assert!(world.get("WasmController", "puppet")["metadata"]["deletionTimestamp"].is_null());
    world
        .oarlock(&["unload", "controller/puppet", "--force"])
        .ok();
    assert!(
        !world.has("WasmController", "puppet")
            && finalizers(&world, "default/far").is_null()
            && world.has("ConfigMap", "shop/a")
    );
}

#[test]
fn a_cluster_scoped_parent_owns_its_namespace_and_what_is_in_it() {
    let world = World::new();
    let _host = world.host();
    let children = json!([
        merged(rule("Namespace"), json!({"names": ["env-*"]})),
        rule("ConfigMap")
    ]);
    world.controller(json!({"parent": rule("Giant"), "children": children}));
    world.apply(object(
        "Giant",
        "g",
        json!({"spec": {"children": [config_map("env-g/a", "one"), child("Namespace", "env-g", json!({}))]}}),
    ));
    let parent = world.ready("Giant", "g");
    assert!(parent["metadata"]["finalizers"].is_null());
    assert_eq!(
        world.holds("env-g/a", "one")["metadata"]["ownerReferences"][0]["uid"],
        uid(&parent)
    );
    world.apply(object(
        "Giant",
        "g",
        json!({"spec": {"children": [config_map("homeless", "")]}}),
    ));
    world.unready("Giant", "g", "InvalidOutput", "needs a namespace");
}

#[test]
fn a_namespace_that_takes_the_controllers_rights_with_it_still_goes_and_stops_no_other() {
    let mut world = World::new();
    world.start_controllers();
    let host = world.host();
    world.namespace("other");
    let everything = |group: &str| json!({"rules": [{"apiGroups": [group], "resources": ["*"], "verbs": ["*"]}]});
    world.apply(object("ClusterRole", "parents", everything("test.example")));
    world.apply(object("ClusterRole", "children", everything("")));
    for binding in [
        "clusterrolebinding parents --clusterrole=parents",
        "rolebinding children --clusterrole=children -n shop",
        "rolebinding children --clusterrole=children -n other",
    ] {
        world
            .kubectl(
                &format!("create {binding} --serviceaccount=oarlock-system:narrow")
                    .split(' ')
                    .collect::<Vec<_>>(),
            )
            .ok();
    }
    world.controller(finalizing(
        json!({"serviceAccountName": "narrow", "parent": {"watchNamespaces": ["shop", "other"]}}),
    ));
    world.plays("p", json!({"children": [config_map("a", "")], "finalize": {"children": [config_map("clean-up", "")], "until": "clean-up"}}));

    // The order in which the namespace is emptied must not matter.
    world.delete("RoleBinding", "shop/children");
    world.delete("Namespace", "shop");
    world.wait_gone("Namespace", "shop");
    let _host = world.restart(host);
    world.apply(object(
        "Puppet",
        "other/p",
        json!({"spec": {"children": [config_map("a", "one")]}}),
    ));
    world.holds("other/a", "one");
}

#[test]
fn a_restored_parents_finalizer_is_not_stranded_either() {
    let world = World::new();
    let _host = world.host();
    world.apply(object(
        "Puppet",
        "shop/p",
        json!({"metadata": {"finalizers": [FINALIZER]}}),
    ));
    world.controller(finalizing(json!({})));
    world.wait("WasmController", "puppet", |it| {
        it["metadata"]["finalizers"].is_array()
    });
    world.oarlock(&["unload", "puppet"]).ok();
    assert!(finalizers(&world, "shop/p").is_null());
}

#[test]
fn clean_up_elsewhere_is_made_and_awaited_when_the_parents_namespace_is_deleted() {
    let mut world = World::new();
    world.start_controllers();
    let host = world.host();
    world.controller(finalizing(
        json!({"children": [merged(rule("Pod"), json!({"namespaces": [".", "default"]}))]}),
    ));
    let pod = |name: &str| child("Pod", name, pod_spec("a"));
    let children = json!([
        pod("here"),
        pod("default/elsewhere"),
        merged(pod("default/after-here"), json!({"after": [0]}))
    ]);
    world.plays(
        "p",
        json!({"finalize": {"children": children, "until": "here"}}),
    );
    let audit = world.audit();
    world.delete("Namespace", "shop");

    world.unready("Puppet", "shop/p", "Deleting", "Pod default/elsewhere");
    assert_eq!(
        host.metric_or_zero("oarlock_skipped_cleanups_total", "puppet"),
        0.0
    );
    world.set_pod_ready("default/elsewhere");
    world.wait_gone("Puppet", "shop/p");
    assert!(
        audit
            .writes()
            .iter()
            .all(|write| write.name != "default/after-here")
    );
    let warning = world.event("CleanUpSkipped", "Puppet shop/p cannot have Pod shop/here");
    assert_eq!(warning["involvedObject"]["kind"], "WasmController");
    assert_eq!(host.metric("oarlock_skipped_cleanups_total", "puppet"), 1.0);
}

#[test]
fn clean_up_waits_for_a_namespace_that_does_not_exist_and_says_so() {
    let world = World::new();
    let _host = world.host();
    world.allow_group("narrow", "test.example", &[]);
    world.allow_group("narrow", "", &["shop"]);
    let children = json!([merged(
        rule("ConfigMap"),
        json!({"namespaces": ["shop", "archive"]})
    )]);
    world.controller(finalizing(
        json!({"serviceAccountName": "narrow", "children": children}),
    ));
    world.plays("p", json!({"finalize": {"children": [with_option(config_map("archive/record", ""), "retain")], "until": "record"}}));
    world.delete("Puppet", "shop/p");
    world.unready(
        "Puppet",
        "shop/p",
        "ApplyFailed",
        "the namespace archive does not exist",
    );

    world.namespace("archive");
    world.allow_group("narrow", "", &["archive"]);
    world.wait_gone("Puppet", "shop/p");
    assert!(world.has("ConfigMap", "archive/record"));
}

#[test]
fn a_parent_that_goes_without_waiting_for_its_finalizer_takes_its_unretained_children_along() {
    let world = World::new();
    let proxy = Proxy::start(&world, "host");
    let _host = world.host_behind(&proxy);
    world.controller(json!({"children": anywhere()}));
    let script = json!({"children": [config_map("default/$name", ""), child("ClusterRole", "$name", json!({})), with_option(config_map("default/$name-kept", ""), "retain")]});
    for name in ["orphaning", "hasty"] {
        world.plays(name, script.clone());
    }

    // Delay the watch, so that the host sees each deletion only once the parent is gone. The same
    // happens when a delete begins before the finalizer is stored.
    proxy.hold(Some("puppets"));
    for (name, policy) in [("shop/orphaning", "Orphan"), ("shop/hasty", "Background")] {
        world.patch("Puppet", name, json!({"metadata": {"finalizers": null}}));
        world.delete_with("Puppet", name, policy);
    }
    world.patch(
        "Puppet",
        "shop/orphaning",
        json!({"metadata": {"finalizers": null}}),
    );
    proxy.hold(None);
    world.wait_gone("ConfigMap", "default/hasty");
    world.wait_gone("ClusterRole", "hasty");
    world.plays("later", json!({}));
    assert!(world.has("ConfigMap", "default/hasty-kept"));
    assert!(world.has("ConfigMap", "default/orphaning") && world.has("ClusterRole", "orphaning"));

    // Provoke the real race: delete each parent a little longer after its creation than the last.
    let audit = world.audit();
    for index in 0..60 {
        world.script(
            &format!("p{index}"),
            json!({"children": [config_map("default/racer-$name", "")]}),
        );
        std::thread::sleep(std::time::Duration::from_micros(250 * index));
        world.delete("Puppet", &format!("shop/p{index}"));
    }
    world.plays("last", json!({}));
    until("none is left", || {
        let left = world
            .list("ConfigMap", "default")
            .into_iter()
            .filter(|map| Client::name_of(map).contains("racer"))
            .count();
        if left == 0 {
            Ok(())
        } else {
            Err(format!("{left} are, after {} writes", audit.writes().len()))
        }
    });
}

fn needed(child: Value) -> Value {
    with_option(child, "neededByFinalize")
}

#[test]
fn a_child_that_finalize_needs_outlasts_a_foreground_deletion_and_goes_afterwards() {
    let mut world = World::new();
    world.start_controllers();
    let _host = world.host();
    let kinds = rules(&["ConfigMap", "Pod", "PersistentVolumeClaim"]);
    world.controller(finalizing(json!({"children": kinds})));
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    let pod = merged(pod_spec("a"), json!({"spec": {"volumes": volumes}}));
    let database = with_option(child("Pod", "database", pod), "ready");
    let finalize =
        json!({"children": [child("Pod", "clean-up", pod_spec("a"))], "until": "clean-up"});
    let script = |first: Value, second: Value| json!({"children": [first, second, claim("data", "1Gi"), config_map("plain", "")], "finalize": finalize});
    let is_owned =
        |kind: &str, name: &str| world.get(kind, name)["metadata"]["ownerReferences"].is_array();

    world.plays("p", script(database.clone(), needed(config_map("a", ""))));
    assert!(is_owned("Pod", "shop/database") && !is_owned("ConfigMap", "shop/a"));
    world.plays("p", script(needed(database), config_map("a", "")));
    assert!(!is_owned("Pod", "shop/database") && is_owned("ConfigMap", "shop/a"));
    let kept = json!({"keep": merged(rule("Pod"), json!({"name": "database"}))});
    world.plays(
        "p",
        script(with_option(kept, "ready"), needed(config_map("b", ""))),
    );
    world.wait_gone("ConfigMap", "shop/a");

    world.delete_with("Puppet", "shop/p", "Foreground");
    world.unready("Puppet", "shop/p", "Deleting", "Pod shop/clean-up");
    assert!(!world.has("ConfigMap", "shop/plain"));
    let lasting = [
        ("Pod", "shop/database"),
        ("PersistentVolumeClaim", "shop/data"),
        ("ConfigMap", "shop/b"),
    ];
    assert!(lasting.iter().all(|(kind, name)| world.keeps(kind, name)));
    world.set_pod_ready("shop/clean-up");
    world.wait_gone("Puppet", "shop/p");
    assert!(!lasting.iter().any(|(kind, name)| world.has(kind, name)));
}

#[test]
fn a_child_that_finalize_needs_is_pruned_and_deleted_as_usual_and_orphaned_even_with_no_host() {
    let mut world = World::new();
    world.start_controllers();
    let mut host = world.host();
    world.controller(json!({}));
    let script = json!({"children": [needed(config_map("$name", ""))]});
    for name in ["pruned", "hasty", "orphaned", "deleted"] {
        world.plays(name, script.clone());
        assert_eq!(
            finalizers(&world, &format!("shop/{name}")),
            json!([FINALIZER])
        );
    }
    let retained = with_option(needed(config_map("retained", "")), "retain");
    world.plays("pruned", json!({"children": [retained]}));
    world.wait_gone("ConfigMap", "shop/pruned");
    world.wait("Puppet", "shop/pruned", |it| {
        it["metadata"]["finalizers"].is_null()
    });

    // A paused parent does not get its finalizer back.
    let paused = |value: Value| json!({"metadata": {"annotations": {"oarlock.dev/paused": value}, "finalizers": ["example.com/hold"]}});
    world.patch("Puppet", "shop/hasty", paused(json!("true")));
    world.delete("Puppet", "shop/hasty");
    world.patch("Puppet", "shop/hasty", paused(Value::Null));
    world.patch(
        "Puppet",
        "shop/hasty",
        json!({"metadata": {"finalizers": null}}),
    );
    world.wait_gone("ConfigMap", "shop/hasty");

    host.process.stop();
    world.delete_with("Puppet", "shop/orphaned", "Orphan");
    world.delete("Puppet", "shop/deleted");
    world.wait("Puppet", "shop/orphaned", |it| {
        it["metadata"]["finalizers"] == json!([FINALIZER])
    });
    let _host = world.host();
    world.wait_gone("Puppet", "shop/orphaned");
    world.wait_gone("Puppet", "shop/deleted");
    assert!(world.keeps("ConfigMap", "shop/orphaned") && !world.has("ConfigMap", "shop/deleted"));
}

#[test]
fn a_child_with_an_operators_finalizer_goes_while_the_operator_is_still_there() {
    let world = World::new();
    let _host = world.host();
    world.controller(finalizing(json!({"children": anywhere()})));
    let operator = with_option(child("Pod", "$name", pod_spec("a")), "ready");
    let set_finalizers = |name: &str, names: Value| {
        world.patch(
            "ConfigMap",
            name,
            json!({"metadata": {"finalizers": names}}),
        )
    };
    for name in ["pruned", "deleted"] {
        let key = format!("shop/{name}");
        world.plays(
            name,
            json!({"children": [operator, config_map("$name", "")]}),
        );
        set_finalizers(&key, json!(["example.com/operator"]));
        world.reconciled_again(name);
        if name == "pruned" {
            world.script(name, json!({}));
        } else {
            world.delete("Puppet", &key);
        }
        eventually("its deletion begins", || !world.keeps("ConfigMap", &key));
        world.reconciled_again(name);
        assert!(world.keeps("Pod", &key));
        set_finalizers(&key, Value::Null);
        world.wait_gone("Pod", &key);
    }
}
