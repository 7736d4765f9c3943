//! Whatever a plugin attempts outside its grant is refused, and nothing is written.

use crate::support::*;

#[test]
fn an_answer_with_anything_outside_the_grant_is_refused_whole() {
    let world = World::new();
    let _host = world.host();
    world.allow_everything("controller-puppet");
    let limited = |kind: &str, limits: Value| merged(rule(kind), limits);
    let children = json!([
        limited("ConfigMap", json!({"namespaces": ["*"], "names": ["ok-*"]})),
        rule("Secret"),
        limited("Namespace", json!({"names": ["*"]})),
        rule("CustomResourceDefinition")
    ]);
    world.controller(json!({"children": children, "reads": [limited("ConfigMap", json!({"names": ["public"]}))], "parent": {"allowLabels": ["*.dev/*"]}}));
    let writing = |child: Value| json!({"children": [config_map("ok-first", ""), child]});
    let also = |more: Value| merged(json!({"children": [config_map("ok-first", "")]}), more);
    let audit = world.audit();
    for (script, words) in [
        (
            writing(child("Pod", "a", pod_spec("a"))),
            "the kind Pod is not among them",
        ),
        (
            writing(config_map("other", "")),
            "not that name or namespace",
        ),
        (
            writing(child("Secret", "default/a", json!({}))),
            "not that name or namespace",
        ),
        (
            writing(config_map("kube-system/ok-a", "")),
            "kube-system is granted only by its literal name",
        ),
        (
            writing(config_map("oarlock-system/ok-a", "")),
            "oarlock-system is granted only by its literal name",
        ),
        (
            writing(child("Namespace", "kube-new", json!({}))),
            "kube-new is granted only by its literal name",
        ),
        (
            writing(child("ClusterRole", "a", json!({}))),
            "is not among them",
        ),
        (
            writing(child("WasmController", "a", json!({}))),
            "never granted",
        ),
        (
            writing(json!({"manifest": crd("WasmPolicy", "Cluster", true)})),
            "never granted",
        ),
        (
            writing(child(
                "Secret",
                "a",
                json!({"type": "kubernetes.io/service-account-token"}),
            )),
            "service account token",
        ),
        (
            writing(child(
                "Secret",
                "a",
                json!({"metadata": {"labels": {"oarlock.dev/controller": "other"}}}),
            )),
            "keys are the host's",
        ),
        (
            also(json!({"deletes": [merged(rule("Pod"), json!({"name": "a"}))]})),
            "is not among them",
        ),
        (
            also(json!({"labels": [["tier", "a"]]})),
            "needs spec.parent.allowLabels",
        ),
        (
            also(json!({"labels": [["oarlock.dev/shard", "a"]]})),
            "is the host's",
        ),
        (
            also(json!({"annotations": [["a", "b"]]})),
            "needs spec.parent.allowAnnotations",
        ),
        (
            also(json!({"deleteParent": true})),
            "needs spec.parent.allowDelete",
        ),
        (
            also(json!({"reads": [merged(rule("ConfigMap"), json!({"name": "private"}))]})),
            "outside spec.reads",
        ),
        (
            also(
                json!({"reads": [merged(rule("ConfigMap"), json!({"selector": "", "namespace": "default"}))]}),
            ),
            "outside spec.reads",
        ),
        (
            also(json!({"reads": [merged(rule("Secret"), json!({"name": "public"}))]})),
            "outside spec.reads",
        ),
    ] {
        world.fails("p", script, "NotGranted", words);
    }
    assert!(
        audit
            .writes()
            .iter()
            .all(|write| write.resource == "puppets/status")
    );

    for name in ["shop/public", "shop/private", "default/public"] {
        world.apply(object("ConfigMap", name, json!({"data": {"key": name}})));
    }
    let owner = json!([{"apiVersion": "v1", "kind": "Pod", "name": "other", "uid": "other", "controller": true}]);
    let script = json!({"children": [child("Secret", "a", json!({"metadata": {"ownerReferences": owner, "uid": "x"}}))], "reads": [merged(rule("ConfigMap"), json!({"selector": "", "namespace": "*"}))]});
    world.script("p", script);
    let parent = world.wait("Puppet", "shop/p", |it| {
        it["status"]["found"] == json!([[{"key": "shop/public"}]])
    });
    assert_eq!(
        world.get("Secret", "shop/a")["metadata"]["ownerReferences"][0]["uid"],
        uid(&parent)
    );

    let token = json!({"type": "kubernetes.io/service-account-token", "metadata": {"annotations": {"kubernetes.io/service-account.name": "default"}}});
    world.apply(object("Secret", "shop/token", token));
    world.controller(json!({"children": [limited("Secret", json!({"adoption": "Uncontrolled"}))]}));
    world.fails(
        "thief",
        json!({"children": [merged(child("Secret", "token", json!({})), json!({"createOnly": true}))]}),
        "NameTaken",
        "token",
    );

    world.declare("puppet", json!({}));
    world.unready("Puppet", "shop/p", "NotGranted", "");
}

#[test]
fn a_grant_that_is_wider_than_the_service_accounts_rights_meets_the_api_servers_refusal() {
    let world = World::new();
    let _host = world.host();
    let rights = json!([{"apiGroups": ["test.example"], "resources": ["*"], "verbs": ["*"]}, {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "list", "watch"]}]);
    world.apply(object("ClusterRole", "reader", json!({"rules": rights})));
    world
        .kubectl(&[
            "create",
            "clusterrolebinding",
            "reader",
            "--clusterrole=reader",
            "--serviceaccount=oarlock-system:reader",
        ])
        .ok();
    world.controller(json!({"serviceAccountName": "reader"}));
    world.fails(
        "p",
        json!({"children": [config_map("a", "")]}),
        "ApplyFailed",
        r#"User "system:serviceaccount:oarlock-system:reader" cannot patch"#,
    );
    assert!(!world.has("ConfigMap", "shop/a"));
}

#[test]
fn inspect_marks_what_is_dangerous() {
    let dangers = |name: &str| {
        let report = offline(&["inspect", &plugin(name), "-o", "json"]).json();
        report["access"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|line| line["dangers"].as_array().unwrap())
            .map(|danger| text(danger).to_owned())
            .collect::<Vec<_>>()
            .join("\n")
    };
    let marked = dangers("test-environment");
    assert!(
        ["write Secrets", "RBAC", "a workload", "rbacRules"]
            .iter()
            .all(|words| marked.contains(words)),
        "{marked}"
    );
    assert_eq!(
        [dangers("secret-mirror"), dangers("pod-security")],
        ["it can write Secrets\nit can read Secrets", ""]
    );
}

#[test]
fn a_decorated_parent_in_a_protected_namespace_is_changed_only_where_watch_namespaces_names_it() {
    let world = World::new();
    let _host = world.host();
    for account in ["controller-puppet", "controller-namespaces"] {
        world.allow_everything(account);
    }
    let changes = [
        ("labelled", json!({"labels": [["a", "b"]]})),
        ("annotated", json!({"annotations": [["a", "b"]]})),
        ("deleted", json!({"deleteParent": true})),
    ];
    let config: Value = changes.iter().cloned().collect();
    let spec = |namespaces: Value| {
        let parent = json!({"role": "Decorate", "allowLabels": ["a"], "allowAnnotations": ["a"], "allowDelete": true, "watchNamespaces": namespaces});
        json!({"parent": merged(rule("Secret"), parent), "config": config})
    };
    world.controller(spec(json!([])));
    for namespace in ["kube-system", "oarlock-system"] {
        for (name, _) in &changes {
            let name = format!("{namespace}/{name}");
            let made = world.apply(object("Secret", &name, json!({})));
            world.event(
                "NotGranted",
                &format!(
                    "Secret {name}, and in {namespace} that needs spec.parent.watchNamespaces"
                ),
            );
            assert_eq!(world.get("Secret", &name), made);
        }
    }

    world.declare("namespaces", json!({"parent": merged(rule("Namespace"), json!({"role": "Decorate", "allowLabels": ["a"]})), "config": {"all": changes[0].1}}));
    world.wait("Namespace", "shop", |it| {
        it["metadata"]["labels"]["a"] == "b"
    });
    world.event("NotGranted", "Namespace kube-system, and in kube-system");

    world.controller(spec(json!(["kube-system"])));
    world.wait_gone("Secret", "kube-system/deleted");
    world.wait("Secret", "kube-system/labelled", |it| {
        it["metadata"]["labels"]["a"] == "b"
    });
}
