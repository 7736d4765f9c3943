//! What the API server and other controllers do that sends a naive controller into a loop.

use crate::support::*;

#[test]
fn what_the_server_defaults_or_normalises_is_written_once_even_across_a_restart() {
    let world = World::new();
    let host = world.host();
    world.controller(json!({"children": rules(&["Pod", "Job", "Deployment", "ClusterRoleBinding", "ClusterRole", "Role", "Secret"])}));
    world.allow_rbac_rules(json!([{"apiGroups": ["rbac.authorization.k8s.io"], "resources": ["clusterroles"], "resourceNames": ["view"], "verbs": ["bind"]}]));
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
        mentions(
            &condition(&world.get("Puppet", "shop/p"), "Stalled")["message"],
            "autoscaler keeps changing /spec/replicas of Deployment shop/web",
        )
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
