//! Objects that others write too: autoscalers, controllers that fill in blanks, and those that add
//! conditions.

use crate::support::*;

#[test]
fn dropping_replicas_keeps_the_live_count_until_an_autoscaler_sets_one() {
    let world = World::new();
    let host = world.host();
    world.controller(json!({"children": [merged(rule("Deployment"), json!({"adoption": "Uncontrolled"})), rule("StatefulSet")]}));
    let script = |replicas: Value, image: &str| {
        let spec = merged(
            deployment_spec(pod_spec(image)),
            json!({"spec": {"replicas": replicas}}),
        );
        let workload = |kind| merged(child(kind, "$name", spec.clone()), json!({"ready": true}));
        json!({"children": [workload("Deployment"), workload("StatefulSet")]})
    };
    let counts = |name: &str| {
        ["Deployment", "StatefulSet"].map(|kind| world.get(kind, name)["spec"]["replicas"].take())
    };
    world.plays("web", script(5.into(), "v1"));
    world.plays("web", script(Value::Null, "v1"));
    assert_eq!(counts("shop/web"), [5, 5]);
    let _host = world.restart(host);
    world.plays("web", script(Value::Null, "v2"));
    assert_eq!(counts("shop/web"), [5, 5]);
    world.patch(
        "Deployment",
        "shop/web/scale",
        json!({"spec": {"replicas": 8}}),
    );
    world.plays("web", script(Value::Null, "v3"));
    assert_eq!(counts("shop/web"), [8, 5]);

    world.plays("asleep", script(0.into(), "v1"));
    world.plays("asleep", script(Value::Null, "v1"));
    assert_eq!(
        counts("shop/asleep"),
        [1, 1],
        "an autoscaler would leave it at 0"
    );

    world.apply(object(
        "Deployment",
        "shop/adopted",
        merged(
            deployment_spec(pod_spec("v1")),
            json!({"spec": {"replicas": 4}}),
        ),
    ));
    world.plays("adopted", script(Value::Null, "v2"));
    assert_eq!(counts("shop/adopted"), [4, 1]);
}

#[test]
fn an_empty_value_that_someone_fills_stays_theirs_unless_it_grants_access() {
    let mut world = World::new();
    world.define(crd("Widget", "Namespaced", false));
    world.start_controllers();
    let host = world.host();
    let kinds = [
        "ValidatingWebhookConfiguration",
        "ClusterRole",
        "Secret",
        "Widget",
        "NetworkPolicy",
    ];
    world.controller(json!({"children": rules(&kinds)}));
    world.allow_rbac_rules(json!([{"apiGroups": ["rbac.authorization.k8s.io"], "resources": ["clusterroles"], "resourceNames": ["ours"], "verbs": ["escalate"]}]));
    let script = |version: &str| {
        let hook = json!({"name": "a.test.example", "sideEffects": "None", "admissionReviewVersions": ["v1"], "clientConfig": {"url": "https://127.0.0.1:1", "caBundle": ""}});
        let selector =
            json!({"matchLabels": {"rbac.authorization.k8s.io/aggregate-to-view": "true"}});
        let bodies = [
            json!({"webhooks": [hook]}),
            json!({"rules": [], "aggregationRule": {"clusterRoleSelectors": [selector]}}),
            json!({"data": {"tls.crt": ""}}),
            json!({"spec": {"hooks": [{"name": "a", "caBundle": ""}], "version": version}}),
            json!({"spec": {"podSelector": {}}}),
        ];
        let labelled = |(kind, body): (&&str, Value)| {
            child(
                kind,
                "ours",
                merged(body, json!({"metadata": {"labels": {"version": version}}})),
            )
        };
        json!({"children": kinds.iter().zip(bodies).map(labelled).collect::<Value>()})
    };
    world.plays("p", script("one"));
    let filled = [
        (kinds[0], "ours", "/webhooks/0/clientConfig/caBundle"),
        ("Secret", "shop/ours", "/data/tls.crt"),
        ("Widget", "shop/ours", "/spec/hooks/0/caBundle"),
    ];
    for (kind, name, path) in filled {
        world.edit(kind, name, &[(path, "Y2E=".into())]);
    }
    let aggregated = world.wait("ClusterRole", "ours", |it| it["rules"][0].is_object());
    let assert_theirs = || {
        for (kind, name, path) in filled {
            assert_eq!(
                world.get(kind, name).pointer(path).unwrap(),
                "Y2E=",
                "{kind}"
            );
        }
        assert_eq!(
            world.get("ClusterRole", "ours")["rules"],
            aggregated["rules"]
        );
    };
    world.edit(
        "NetworkPolicy",
        "shop/ours",
        &[(
            "/spec/podSelector",
            json!({"matchLabels": {"only": "these"}}),
        )],
    );
    world.wait("NetworkPolicy", "shop/ours", |it| {
        it["spec"]["podSelector"] == json!({})
    });
    world.reconciled_again("p");
    assert_theirs();

    let audit = world.audit();
    let _host = world.restart(host);
    world.reconciled_again("p");
    assert_eq!(child_writes(&audit), NONE);
    world.plays("p", script("two"));
    assert_theirs();
}

#[test]
fn a_value_that_the_plugin_itself_empties_is_emptied() {
    let world = World::new();
    let _host = world.host();
    world.controller(json!({"children": rules(&["Service", "ConfigMap"])}));
    for value in ["web", ""] {
        let web = service(
            "web",
            json!({"selector": {"app": "a", "tier": value}, "ports": [{"port": 80}]}),
        );
        world.plays("p", json!({"children": [web, config_map("a", value)]}));
        assert_eq!(
            world.get("Service", "shop/web")["spec"]["selector"],
            json!({"app": "a", "tier": value})
        );
        assert_eq!(world.get("ConfigMap", "shop/a")["data"]["key"], value);
    }
}

#[test]
fn another_controllers_condition_stays_and_one_that_the_plugin_drops_goes() {
    let world = World::new();
    let mut host = world.host();
    world.controller(json!({}));
    let theirs =
        json!({"type": "Scanned", "status": "True", "severity": "Info", "observedGeneration": 1});
    let types = |parent: &Value| {
        Vec::from_iter(
            parent["status"]["conditions"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| text(&it["type"]).to_owned()),
        )
    };
    world.plays("p", json!({"conditions": [["Backup", true]]}));
    world.edit(
        "Puppet",
        "shop/p/status",
        &[("/status/conditions/-", theirs.clone())],
    );
    assert_eq!(
        types(&world.reconciled_again("p")),
        ["Ready", "Backup", "Scanned"]
    );

    // At this point the host was the last to write the list of conditions.
    host.process.stop();
    world.script("p", json!({"conditions": [["Other", true]]}));
    let _host = world.host();
    assert_eq!(
        types(&world.ready("Puppet", "shop/p")),
        ["Ready", "Scanned", "Other"]
    );
    let failed = world.fails("p", json!({"fail": "no"}), "Scripted", "");
    assert_eq!(failed["status"]["conditions"][1], theirs);
    assert_eq!(
        world.plays("p", json!({}))["status"]["conditions"]
            .as_array()
            .unwrap()[1..],
        [theirs]
    );

    let checked = json!({"type": "Checked", "status": "True", "reason": "Fine", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    let patch = json!([{"op": "add", "path": "/status/conditions/-", "value": checked}]);
    let path = Client::path("WasmController", "puppet") + "/status";
    world
        .call("PATCH", &path, Some(("json-patch+json", &patch)))
        .unwrap();
    world.controller(json!({"resyncPeriod": "1h"}));
    assert_eq!(
        types(&world.get("WasmController", "puppet")),
        ["Ready", "Checked"]
    );
}

#[test]
fn a_condition_on_a_kind_from_the_rust_sdk_stays_too() {
    let world = World::new();
    let _host = world.host();
    world.load("webapp");
    world.apply(webapp("web", "shop:1"));
    world.unready("WebApp", "shop/web", "Progressing", "");
    let theirs = json!({"type": "Scanned", "status": "True"});
    world.edit(
        "WebApp",
        "shop/web/status",
        &[("/status/conditions/-", theirs.clone())],
    );
    world.apply(webapp("web", "shop:2"));
    let parent = world.unready("WebApp", "shop/web", "Progressing", "");
    assert!(
        parent["status"]["conditions"]
            .as_array()
            .unwrap()
            .contains(&theirs),
        "{parent}"
    );
}
