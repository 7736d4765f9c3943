//! Children that others write to as well, and writes that can never succeed.

use crate::support::*;

fn workload(replicas: i64, image: &str) -> Value {
    let fields = merged(
        deployment_spec(pod_spec(image)),
        json!({"spec": {"replicas": replicas}}),
    );
    with_option(child("Deployment", "app", fields), "ready")
}

#[test]
fn what_a_platform_appends_to_an_atomic_list_stays_except_where_it_grants_access() {
    let world = World::new();
    let host = world.host();
    world.controller(json!({"children": rules(&["ServiceAccount", "Role", "NetworkPolicy"])}));
    let ours = json!({"name": "ours"});
    let get = json!({"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]});
    world.allow_rbac_rules(json!([get]));
    let port = json!({"ports": [{"port": 80, "protocol": "TCP"}]});
    let children = json!([
        child("ServiceAccount", "a", json!({"imagePullSecrets": [ours]})),
        child("Role", "a", json!({"rules": [get]})),
        child("NetworkPolicy", "a", json!({"spec": {"ingress": [port]}})),
    ]);
    world.plays("p", json!({"children": children}));

    let theirs = json!({"name": "a-dockercfg"});
    world.edit(
        "ServiceAccount",
        "shop/a",
        &[("/imagePullSecrets/-", theirs.clone())],
    );
    world.edit(
        "Role",
        "shop/a",
        &[("/rules/-", merged(get.clone(), json!({"verbs": ["*"]})))],
    );
    world.edit("NetworkPolicy", "shop/a", &[("/spec/ingress/-", json!({}))]);
    world.wait("Role", "shop/a", |it| it["rules"] == json!([get]));
    world.wait("NetworkPolicy", "shop/a", |it| {
        it["spec"]["ingress"] == json!([port])
    });
    world.reconcile_all(&host, "Puppet");

    let audit = world.audit();
    let host = world.restart(host);
    world.reconcile_all(&host, "Puppet");
    assert_eq!(child_writes(&audit), NONE);
    assert_eq!(
        world.get("ServiceAccount", "shop/a")["imagePullSecrets"],
        json!([ours, theirs])
    );

    world.edit(
        "ServiceAccount",
        "shop/a",
        &[("/imagePullSecrets/0", Value::Null)],
    );
    world.wait("ServiceAccount", "shop/a", |it| {
        it["imagePullSecrets"][0] == ours
    });
}

#[test]
fn the_count_of_an_autoscaler_in_the_answer_stays() {
    let world = World::new();
    let host = world.host();
    world.controller(json!({"children": rules(&["Deployment", "HorizontalPodAutoscaler"])}));
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "app"});
    let autoscaler = child(
        "HorizontalPodAutoscaler",
        "app",
        json!({"spec": {"scaleTargetRef": target, "maxReplicas": 9}}),
    );
    let replicas_under = |children: Value| {
        world.plays("p", json!({"children": children}));
        world.reconcile_all(&host, "Puppet");
        world.get("Deployment", "shop/app")["spec"]["replicas"].take()
    };
    assert_eq!(replicas_under(json!([workload(1, "one"), autoscaler])), 1);
    let scale = || {
        world.patch(
            "Deployment",
            "shop/app/scale",
            json!({"spec": {"replicas": 6}}),
        )
    };
    scale();
    assert_eq!(replicas_under(json!([workload(1, "one"), autoscaler])), 6);
    assert_eq!(replicas_under(json!([workload(1, "two"), autoscaler])), 6);
    assert_eq!(replicas_under(json!([workload(0, "two"), autoscaler])), 0);
    assert_eq!(replicas_under(json!([workload(2, "two"), autoscaler])), 2);
    scale();
    assert_eq!(replicas_under(json!([workload(2, "two")])), 2);
}

#[test]
fn a_field_that_keeps_being_changed_is_named_and_ignore_fields_leaves_it_alone() {
    const KIND: &str = "ValidatingWebhookConfiguration";
    let world = World::new();
    let host = world.host();
    world.controller(json!({"children": rules(&[KIND])}));
    let script = |timeout: i64| {
        let webhook = json!({
            "name": "mesh.example.com", "failurePolicy": "Ignore", "timeoutSeconds": timeout, "sideEffects": "None",
            "admissionReviewVersions": ["v1"], "clientConfig": {"service": {"namespace": "shop", "name": "mesh"}},
        });
        json!({"children": [child(KIND, "mesh", json!({"webhooks": [webhook]}))]})
    };
    world.plays("p", script(5));
    let tighten = || {
        world.edit(
            KIND,
            "mesh",
            &[("/webhooks/0/failurePolicy", json!("Fail"))],
        )
    };
    for _ in 0..3 {
        tighten();
        world.wait(KIND, "mesh", |it| {
            it["webhooks"][0]["failurePolicy"] == "Ignore"
        });
    }
    world.event("Repaired", "someone has changed /webhooks/*/failurePolicy");
    world.unready("Puppet", "shop/p", "Contended", "/webhooks/*/failurePolicy");
    world.unready("Puppet", "shop/p", "Contended", "ignoreFields");

    let ignoring = merged(
        rule(KIND),
        json!({"ignoreFields": ["/webhooks/*/failurePolicy"]}),
    );
    world.controller(json!({"children": [ignoring]}));
    world.ready("Puppet", "shop/p");
    tighten();
    world.plays("p", script(7));
    let mut other = script(7);
    other["children"][0]["manifest"]["webhooks"][0]["failurePolicy"].take();
    let config = world
        .scratch
        .write("config.json", json!({"all": other}).to_string());
    world
        .oarlock(&["diff", "puppet", &plugin("puppet"), "--config", &config])
        .exits(0, "no change");
    let host = world.restart(host);
    world.reconcile_all(&host, "Puppet");
    let webhook = world.get(KIND, "mesh")["webhooks"][0].take();
    assert_eq!(
        (text(&webhook["failurePolicy"]), &webhook["timeoutSeconds"]),
        ("Fail", &json!(7))
    );

    world.delete(KIND, "mesh");
    world.wait(KIND, "mesh", |it| {
        it["webhooks"][0]["failurePolicy"] == "Ignore"
    });
}

#[test]
fn a_child_gets_a_field_of_a_newer_version_than_another_manager_wrote() {
    let world = World::new();
    let _host = world.host();
    let text_field = json!({"type": "string"});
    let mut definition = crd("Widget", "Namespaced", false);
    let version = |name, fields, storage| {
        merged(
            widget_version(name, fields, json!({})),
            json!({"storage": storage, "subresources": null}),
        )
    };
    definition["spec"]["versions"] = json!([
        version(
            "v1",
            json!({"old": text_field, "theirs": text_field, "new": text_field}),
            true
        ),
        version(
            "v1beta1",
            json!({"old": text_field, "theirs": text_field}),
            false
        ),
    ]);
    world.define(definition);
    world.controller(json!({"children": rules(&["Widget"])}));
    let script = |version: &str, spec: Value| json!({"children": [child("Widget", "w", json!({"apiVersion": format!("test.example/{version}"), "spec": spec}))]});
    world.plays("p", script("v1beta1", json!({"old": "a"})));
    let path =
        Client::path("Widget", "shop/w").replace("/v1/", "/v1beta1/") + "?fieldManager=someone";
    world
        .call(
            "PATCH",
            &path,
            Some(("merge-patch+json", &json!({"spec": {"theirs": "b"}}))),
        )
        .unwrap();

    world.plays("p", script("v1", json!({"old": "a", "new": "c"})));
    assert_eq!(
        world.get("Widget", "shop/w")["spec"],
        json!({"old": "a", "theirs": "b", "new": "c"})
    );
}

#[test]
fn a_write_that_can_never_succeed_does_not_keep_what_is_left_out() {
    let world = World::new();
    let _host = world.host();
    world.controller(json!({"children": rules(&["PersistentVolumeClaim", "CronJob"])}));
    let job = child(
        "CronJob",
        "wipe",
        json!({"spec": {"schedule": "@daily", "jobTemplate": job_spec("a")}}),
    );
    world.plays("p", json!({"children": [claim("data", "2Gi"), job]}));
    world.fails(
        "p",
        json!({"children": [claim("data", "1Gi")]}),
        "ApplyFailed",
        "shop/data",
    );
    world.wait_gone("CronJob", "shop/wipe");
}
