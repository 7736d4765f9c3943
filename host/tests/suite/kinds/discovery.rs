//! Kinds that are misspelt, come later, or are served in another version.

use crate::support::*;

#[test]
fn a_kind_that_is_misspelt_or_not_there_yet_needs_no_restart_and_a_dead_group_hides_no_other() {
    let world = World::new();
    let service = json!({"group": "down.example", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1, "insecureSkipTLSVerify": true, "service": {"namespace": "shop", "name": "absent"}});
    world.apply(object(
        "APIService",
        "v1.down.example",
        json!({"spec": service}),
    ));
    let _host = world.host();
    world.controller(
        json!({"children": rules(&["ConfigMap", "Configmap", "Widget", "CustomResourceDefinition"])}),
    );
    world.fails(
        "p",
        json!({"children": [child("ConfigMop", "a", json!({}))]}),
        "NotGranted",
        "ConfigMop",
    );
    world.fails(
        "p",
        json!({"children": [child("Configmap", "a", json!({}))]}),
        "ApplyFailed",
        "check the spelling",
    );
    world.plays("p", json!({"children": [config_map("a", "one")]}));

    world.fails(
        "early",
        json!({"children": [child("Widget", "early", json!({}))]}),
        "ApplyFailed",
        "install its CRD",
    );
    world.plays("p", json!({"children": [{"manifest": crd("Widget", "Namespaced", false)}, merged(child("Widget", "w", json!({})), json!({"after": [0]}))]}));
    world.ready("Puppet", "shop/early");
    assert_eq!(world.list("Widget", "shop").len(), 2);
}

#[test]
fn a_kind_that_has_moved_to_another_version_does_not_read_as_having_no_objects() {
    let world = World::new();
    let _host = world.host();
    let mut widgets = crd("Widget", "Namespaced", false);
    world.define(widgets.clone());
    world.apply(object("Widget", "shop/w", json!({"data": "here"})));
    world.controller(json!({"reads": rules(&["Widget"])}));
    world.plays(
        "p",
        json!({"reads": [merged(rule("Widget"), json!({"selector": ""}))]}),
    );

    let first = widgets["spec"]["versions"][0].take();
    widgets["spec"]["versions"] = json!([
        merged(first.clone(), json!({"name": "v2"})),
        merged(first, json!({"served": false, "storage": false}))
    ]);
    world.apply(widgets);
    world.unready(
        "WasmController",
        "puppet",
        "WatchFailed",
        "it is served in test.example/v2",
    );
    assert_eq!(
        world.get("Puppet", "shop/p")["status"]["found"],
        json!([["here"]])
    );
}

#[test]
fn a_child_kind_that_is_granted_in_a_version_that_the_cluster_lacks_stops_only_a_parent_that_uses_it()
 {
    let world = World::new();
    let _host = world.host();
    world.define(crd("Widget", "Namespaced", false));
    let old_version = json!({"apiVersion": "test.example/v0"});
    world.controller(json!({"children": [merged(rule("Widget"), old_version.clone())]}));

    world.plays("p", json!({"children": [child("Widget", "w", json!({}))]}));
    world.fails(
        "q",
        json!({"children": [child("Widget", "old", old_version)]}),
        "ApplyFailed",
        "test.example/v0",
    );
    world.plays("p", json!({}));
    world.wait_gone("Widget", "shop/w");
}
