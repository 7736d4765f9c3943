//! The Gatekeeper runtime on a cluster. Its rules are those of `plugins/gatekeeper/testdata/rules`,
//! and the tests in that folder's Go module cover how they are read.

use crate::support::*;

#[test]
fn slow_one_object_gets_one_verdict_as_a_child_at_admission_in_an_audit_and_in_check() {
    let world = World::new();
    world.allow_webhook();
    let port = free_port();
    let _host = world.host_with_webhook(port, port);
    let runtime = built_plugin("gatekeeper");
    let module = world.scratch.path("rules.wasm");
    let folder = in_repo("plugins/gatekeeper/testdata/rules");
    let broken = world.scratch.write(
        "broken.yaml",
        "\n{apiVersion: constraints.gatekeeper.sh/v1beta1, kind: Absent}",
    );
    offline(&["pack", &runtime, &folder, &broken, "-o", &module]).exits(2, "broken.yaml:2: Absent");
    offline(&["pack", &runtime, &folder, "-o", &module]).ok();

    // The Pod breaks a rule that selects by the labels of its Namespace, and the Service a referential one.
    let namespace = world.patch(
        "Namespace",
        "shop",
        json!({"metadata": {"labels": {"tier": "production"}}}),
    );
    let service = |name| {
        let fields = json!({"metadata": {"labels": {"domain": "a.example"}}, "spec": {"ports": [{"port": 80}]}});
        object("Service", name, fields)
    };
    let first = world.apply(service("shop/first"));
    let offenders = [
        (
            object("Pod", "shop/web", pod_spec("registry.example/web")),
            "gatekeeper: [owner] it has no label owner; ask your team",
        ),
        (
            service("shop/second"),
            "gatekeeper: [domains] shop/first has the domain a.example",
        ),
    ];
    world.apply_all(offenders.iter().map(|(object, _)| object.clone()));
    world.controller(json!({"children": rules(&["Pod", "Service"])}));
    world
        .oarlock(&[
            "load",
            &module,
            "--yes",
            "--applies-to",
            "children,admission,audit",
        ])
        .exits(1, "deny 3 objects");
    world
        .oarlock(&["rollout", "approve", "gatekeeper"])
        // This pack has no version to name.
        .exits(0, " serves\n");
    let policy = world.wait("WasmPolicy", "gatekeeper", |it| {
        it["status"]["audit"].is_object()
    });
    let reads = json!({"kind": "List", "items": [namespace, first]});
    let reads = world.scratch.write("reads.json", reads.to_string());

    for (offender, denial) in offenders {
        assert!(
            policy["status"]["audit"]["samples"]
                .to_string()
                .contains(denial),
            "{policy}"
        );
        world.oarlock(&["audit"]).exits(1, denial);
        let file = world.scratch.write("offender.json", offender.to_string());
        offline(&["check", &module, "-f", &file, "--reads", &reads]).exits(1, denial);
        world.kubectl(&["delete", "-f", &file]).ok();
        eventually("it is denied at admission", || {
            world
                .kubectl(&["create", "--dry-run=server", "-f", &file])
                .err
                .contains(denial)
        });
        world.fails(
            "p",
            json!({"children": [{"manifest": offender}]}),
            "PolicyDenied",
            denial,
        );
    }

    // The policy may not have heard of a Namespace yet when the first object arrives in it.
    for index in 0..10 {
        world.apply(object("Namespace", &format!("new-{index}"), json!({})));
        world.apply(object(
            "ServiceAccount",
            &format!("new-{index}/default"),
            json!({}),
        ));
        world.apply(object(
            "Pod",
            &format!("new-{index}/web"),
            pod_spec("registry.example/web"),
        ));
    }
}

/// A template that reads Widgets in this version, and a constraint of it for every kind that only logs.
fn widget_rule(version: &str) -> String {
    let rego = format!(
        "package w\nviolation[{{\"msg\": \"a Widget\"}}] {{ data.inventory.cluster[\"test.example/{version}\"].Widget[_] }}"
    );
    let template = json!({
        "apiVersion": "templates.gatekeeper.sh/v1", "kind": "ConstraintTemplate", "metadata": {"name": "nowidgets"},
        "spec": {"crd": {"spec": {"names": {"kind": "NoWidgets"}}}, "targets": [{"target": "admission.k8s.gatekeeper.sh", "rego": rego}]},
    });
    let constraint = json!({"apiVersion": "constraints.gatekeeper.sh/v1beta1", "kind": "NoWidgets", "metadata": {"name": "widgets"}, "spec": {"enforcementAction": "dryrun"}});
    let sync = json!({"apiVersion": "syncset.gatekeeper.sh/v1alpha1", "kind": "SyncSet", "spec": {"gvks": [{"group": "test.example", "version": version, "kind": "Widget"}]}});
    format!("{template}\n---\n{constraint}\n---\n{sync}")
}

#[test]
fn slow_a_fault_of_one_constraint_touches_no_other() {
    let world = World::new();
    world.allow_webhook();
    world.define(crd("Widget", "Cluster", false));
    world.namespace("kube-prometheus");
    let port = free_port();
    let host = world.host_with_webhook(port, port);
    let runtime = built_plugin("gatekeeper");
    let load = |more: &str| {
        let module = world.scratch.path("rules.wasm");
        let more = world.scratch.write("more.yaml", more);
        offline(&[
            "pack",
            &runtime,
            &in_repo("plugins/gatekeeper/testdata/rules"),
            &more,
            "-o",
            &module,
        ])
        .ok();
        world.oarlock(&["load", &module, "--yes", "--applies-to", "admission"])
    };
    let pod = |name, image| object("Pod", name, pod_spec(image));
    let assert_judges = || {
        for name in ["shop/good", "kube-prometheus/good"] {
            assert_eq!(world.dry_run(&pod(name, "registry.example/a")), Ok(()));
        }
        let refusal = world.dry_run(&pod("shop/bad", "nginx")).unwrap_err();
        assert!(refusal.contains("is not trusted"), "{refusal}");
    };

    let widget = world.apply(object("Widget", "w", json!({})));
    load(&widget_rule("v1")).ok();
    assert_judges();

    let denying = widget_rule("v1").replace(
        "\"enforcementAction\":\"dryrun\"",
        "\"match\":{\"kinds\":[{\"apiGroups\":[\"\"],\"kinds\":[\"ServiceAccount\"]}]}",
    );
    load(&denying).exits(1, "is held");
    assert_eq!(
        world.dry_run(&object("ServiceAccount", "shop/a", json!({}))),
        Ok(())
    );
    let reads = world.scratch.write("reads.json", widget.to_string());
    let account = world.scratch.write(
        "account.json",
        object("ServiceAccount", "a", json!({})).to_string(),
    );
    offline(&[
        "check",
        &world.scratch.path("rules.wasm"),
        "-f",
        &account,
        "--reads",
        &reads,
    ])
    .exits(1, "a Widget");

    load(&widget_rule("v9")).exits(1, "not in test.example/v9");
    assert_judges();
    load(&widget_rule("v1")).exits(0, "is Ready");

    let mut moved = crd("Widget", "Cluster", false);
    let old = merged(
        moved["spec"]["versions"][0].take(),
        json!({"served": false, "storage": false}),
    );
    moved["spec"]["versions"] = json!([
        old,
        merged(
            old.clone(),
            json!({"name": "v2", "served": true, "storage": true})
        )
    ]);
    world.apply(moved);
    world.unready(
        "WasmPolicy",
        "gatekeeper",
        "WatchFailed",
        "it is served in test.example/v2",
    );
    assert_judges();
    load(&widget_rule("v2")).exits(0, "is Ready");

    drop(host);
    assert_eq!(world.dry_run(&object("Node", "worker", json!({}))), Ok(()));
    assert!(world.dry_run(&pod("shop/bad", "nginx")).is_err());
}
