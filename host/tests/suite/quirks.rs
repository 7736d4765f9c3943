//! What the API server and other controllers do that sends a naive controller into a loop.

use crate::support::*;

#[test]
fn what_the_server_defaults_or_normalises_is_written_once_even_across_a_restart() {
    let world = World::new();
    let host = world.host();
    world.controller(json!({"children": rules(&["Pod", "Job", "Deployment", "ClusterRoleBinding", "ClusterRole", "Role", "Secret"])}));
    let pod = |container: Value| json!({"spec": {"restartPolicy": "Never", "containers": [merged(json!({"name": "main", "image": "a"}), container)]}});
    let mut with_null = child("Pod", "pod", pod_spec("a"));
    with_null["manifest"]["spec"]["nodeSelector"] = Value::Null;
    let children = json!([
        {"manifest": with_null["manifest"], "recreate": true},
        child("Job", "job", json!({"spec": {"template": pod(json!({"resources": {"requests": {"cpu": 1, "memory": "1024Mi"}}}))}})),
        child("Deployment", "web", deployment_spec(json!({"spec": {"containers": [{"name": "main", "image": "a", "env": [], "ports": [{"containerPort": 80}]}]}}))),
        child("ClusterRoleBinding", "nobody", json!({"roleRef": {"kind": "ClusterRole", "name": "view"}, "subjects": []})),
        child("ClusterRole", "shop/with-a-namespace", json!({"rules": []})),
        child("Role", "a?b #c", json!({})),
        child("Secret", "plain", json!({"stringData": {"a": "b"}})),
    ]);
    let audit = world.audit();
    world.fails("p", json!({"children": children}), "Progressing", "");
    assert!(
        world.get("Pod", "shop/pod")["spec"]["tolerations"].is_array()
            && world.has("ClusterRole", "with-a-namespace")
    );
    host.settle(1);
    world.restart(host).settle(1);
    assert_eq!(child_writes(&audit).len(), 7, "{:#?}", child_writes(&audit));
}

#[test]
fn an_edit_of_the_plugins_fields_is_repaired_even_if_it_was_made_while_no_host_ran_and_others_fields_stay()
 {
    let world = World::new();
    let host = world.host();
    world.controller(json!({"children": rules(&["ConfigMap", "Service"])}));
    let service = child(
        "Service",
        "web",
        json!({"spec": {"selector": {"app": "a"}, "ports": [{"port": 80}]}}),
    );
    world.plays("p", json!({"children": [config_map("a", "one"), service]}));
    let meddle = || {
        world.patch(
            "ConfigMap",
            "shop/a",
            json!({"data": {"key": null, "theirs": "stays"}}),
        );
        world.patch(
            "Service",
            "shop/web",
            json!({"spec": {"selector": {"app": "b"}}}),
        );
    };
    let repaired = || {
        assert_eq!(world.holds("shop/a", "one")["data"]["theirs"], "stays");
        world.wait("Service", "shop/web", |it| {
            it["spec"]["selector"]["app"] == "a"
        });
    };
    meddle();
    repaired();
    world.patch("ConfigMap", "shop/a", json!({"metadata": {"labels": null}}));
    world.wait("ConfigMap", "shop/a", |it| {
        it["metadata"]["labels"]["oarlock.dev/controller"] == "puppet"
    });
    drop(host);
    meddle();
    world.forget_leader();
    let _host = world.host();
    repaired();
}

#[test]
fn a_fight_or_an_unstable_answer_is_slowed_and_named_and_never_stopped() {
    let world = World::new();
    let _host = world.host();
    world.controller(json!({"children": rules(&["Deployment"])}));
    world.script("p", json!({"children": [child("Deployment", "web", merged(deployment_spec(pod_spec("a")), json!({"spec": {"replicas": 1}})))]}));
    world.wait_there("Deployment", "shop/web");
    let scale = |replicas: u8| {
        world
            .call(
                "PATCH",
                &Client::path("Deployment", "shop/web/scale?fieldManager=autoscaler"),
                Some(("merge-patch+json", &json!({"spec": {"replicas": replicas}}))),
            )
            .unwrap()
    };
    eventually("the fight is reported", || {
        scale(5);
        text(&condition(&world.get("Puppet", "shop/p"), "Stalled")["message"])
            .contains("autoscaler keeps changing /spec/replicas of Deployment shop/web")
    });
    scale(9);
    world.wait("Deployment", "shop/web", |it| it["spec"]["replicas"] == 1);

    let audit = world.audit();
    let first = world.fails(
        "clock",
        json!({"status": {"time": "$now"}}),
        "Contended",
        "the status differs on every call",
    );
    world.fails(
        "hasty",
        json!({"requeue": 0}),
        "Contended",
        "requeued at once",
    );
    world.wait("Puppet", "shop/clock", |it| {
        it["status"]["time"] != first["status"]["time"]
    });
    assert!(audit.writes().len() < 30);
    world.plays("clock", json!({}));
}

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
fn children_of_a_kind_that_both_logic_and_grant_drop_are_pruned_after_a_restart() {
    let world = World::new();
    let host = world.host();
    world.controller(json!({"children": rules(&["ConfigMap", "Secret"])}));
    world.plays(
        "p",
        json!({"children": [config_map("a", "one"), child("Secret", "s", json!({}))]}),
    );
    drop(host);
    world.declare(
        "puppet",
        json!({"config": {"all": {"children": [config_map("a", "one")]}}, "rollout": {"maxDeletes": 1}}),
    );
    world.forget_leader();
    let _host = world.host();
    world.wait_gone("Secret", "shop/s");
    world.ready("WasmController", "puppet");
    world.wait("WasmController", "puppet", |it| {
        it["status"]["childKinds"] == rules(&["ConfigMap"])
    });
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

#[test]
fn parents_are_served_before_their_list_ends_and_never_by_what_it_showed_earlier() {
    let world = World::new();
    let mut host = world.host();
    world.controller(json!({}));
    // The first page of the list of parents will hold these three and 497 others.
    for name in ["a", "b", "c"] {
        world.plays(name, json!({"children": [config_map(name, "wanted")]}));
    }
    host.process.stop();
    let proxy = world.stall_the_list_of_parents();
    let host = world.host_behind(&proxy);
    host.settle(500);

    let paused = json!({"metadata": {"annotations": {"oarlock.dev/paused": "true"}}});
    world.patch("Puppet", "shop/a", paused);
    world.delete("Puppet", "shop/b");
    let audit = world.audit();
    for name in ["shop/a", "shop/b", "shop/c"] {
        world.patch("ConfigMap", name, json!({"data": {"key": "edited"}}));
    }
    world.holds("shop/c", "wanted");
    host.settle(0);
    let counted = world.get("WasmController", "puppet")["status"]["parents"]["total"].as_i64();
    assert!(counted <= Some(3), "a part of the list is not counted");
    proxy.hold_pages(false);
    world.wait("WasmController", "puppet", |it| {
        it["status"]["parents"]["total"] == 512
    });
    assert_eq!(child_writes(&audit), ["patch configmaps shop/c"]);
}
