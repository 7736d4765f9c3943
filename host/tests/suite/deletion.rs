//! Finalizers, the three kinds of deletion, and leaving nothing stranded.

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
    assert!(finalizers(&world, "shop/near").is_null(), "the garbage collector reaches all of its children");

    let after = |name: &str, index: usize| merged(config_map(name, ""), json!({"after": [index]}));
    let script = json!({"children": [child("ClusterRole", "$name", json!({})), after("default/$name", 0), after("$name", 1), merged(config_map("$name-kept", ""), json!({"retain": true}))]});
    // In the foreground, the garbage collector deletes the child that has an ownerReference.
    for (name, policy, not_by_the_host) in
        [("background", "Background", 0), ("foreground", "Foreground", 1), ("orphan", "Orphan", 3)]
    {
        world.plays(name, script.clone());
        assert_eq!(finalizers(&world, &format!("shop/{name}")), json!([FINALIZER]));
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
    world.controller(finalizing(json!({"children": anywhere(), "reads": rules(&["Secret"])})));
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
        ["default/far", "shop/p"].iter().for_each(|name| {
            _ = world.wait("Puppet", name, |it| it["metadata"]["finalizers"] == json!([FINALIZER]))
        });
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
    world.oarlock(&["unload", "puppet"]).exits(2, "pass --force");
    assert!(world.get("WasmController", "puppet")["metadata"]["deletionTimestamp"].is_null());
    world.oarlock(&["unload", "controller/puppet", "--force"]).ok();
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
    let children = json!([merged(rule("Namespace"), json!({"names": ["env-*"]})), rule("ConfigMap")]);
    world.controller(json!({"parent": rule("Giant"), "children": children}));
    world.apply(object(
        "Giant",
        "g",
        json!({"spec": {"children": [config_map("env-g/a", "one"), child("Namespace", "env-g", json!({}))]}}),
    ));
    let parent = world.ready("Giant", "g");
    assert!(parent["metadata"]["finalizers"].is_null());
    assert_eq!(world.holds("env-g/a", "one")["metadata"]["ownerReferences"][0]["uid"], uid(&parent));
    world.apply(object("Giant", "g", json!({"spec": {"children": [config_map("homeless", "")]}})));
    world.unready("Giant", "g", "InvalidOutput", "needs a namespace");
}

#[test]
fn a_namespace_that_takes_the_controllers_rights_with_it_still_goes_and_stops_no_other() {
    let mut world = World::new();
    world.start_controllers();
    let host = world.host();
    world.namespace("other");
    let everything =
        |group: &str| json!({"rules": [{"apiGroups": [group], "resources": ["*"], "verbs": ["*"]}]});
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
    world.apply(object("Puppet", "other/p", json!({"spec": {"children": [config_map("a", "one")]}})));
    world.holds("other/a", "one");
}

#[test]
fn a_restored_parents_finalizer_is_not_stranded_either() {
    let world = World::new();
    let _host = world.host();
    world.apply(object("Puppet", "shop/p", json!({"metadata": {"finalizers": [FINALIZER]}})));
    world.controller(finalizing(json!({})));
    world.wait("WasmController", "puppet", |it| it["metadata"]["finalizers"].is_array());
    world.oarlock(&["unload", "puppet"]).ok();
    assert!(finalizers(&world, "shop/p").is_null());
}
