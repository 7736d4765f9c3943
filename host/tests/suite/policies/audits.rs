//! Audits of the objects that exist, by the host and by `oarlock audit`, and their reports.

use crate::support::*;

fn pod(name: &str, shares_pids: bool) -> Value {
    let spec = merged(pod_spec("a"), json!({"spec": {"hostPID": shares_pids}}));
    object("Pod", name, spec)
}

/// The resource of a report's object, and the result of its first finding.
fn reports(world: &World, kind: &str) -> Vec<String> {
    let brief = |report: &Value| {
        let name = text(&report["scope"]["name"]);
        format!("{name} {}", text(&report["results"][0]["result"]))
    };
    let mut all: Vec<_> = world.list(kind, "").iter().map(brief).collect();
    all.sort();
    all
}

fn world_with_reports() -> World {
    let world = World::new();
    for (kind, scope) in [
        ("PolicyReport", "Namespaced"),
        ("ClusterPolicyReport", "Cluster"),
    ] {
        world.define(crd(kind, scope, false));
    }
    world
}

#[test]
fn an_audit_reports_what_exists_and_a_report_goes_with_its_object_or_its_policy() {
    let mut world = world_with_reports();
    world.start_controllers();
    world.namespace("kube-system");
    world.apply_all((0..30).map(|index| pod(&format!("shop/p{index}"), index % 10 == 7)));
    world.apply(pod("kube-system/exempt", true));
    let host = world.host();

    let module = plugin("pod-security");
    let load = [
        "load",
        &module,
        "--yes",
        "--applies-to",
        "audit",
        "--mode",
        "warn",
    ];
    world.oarlock(&load).exits(0, "is Ready");
    let policy = world.wait("WasmPolicy", "pod-security", |it| {
        it["status"]["audit"].is_object()
    });
    let found = &policy["status"]["audit"];
    assert_eq!([&found["objects"], &found["violations"]], [30, 3]);
    assert!(
        text(&found["samples"][0])
            .starts_with("Pod shop/p17: pod-security: [no-host-pid] spec.hostPID")
    );
    assert_eq!(
        reports(&world, "PolicyReport"),
        ["p17 fail", "p27 fail", "p7 fail"]
    );
    let by_command = world.oarlock(&["audit", "-o", "json"]).exits(1, "").json();
    assert_eq!(by_command["policies"][0]["violations"], 3);
    assert_eq!(by_command["policies"][0]["results"][2]["name"], "p7");

    // The next audit is ten minutes away, also for a host that has just started.
    let requests = world.audit();
    let host = world.restart(host);
    eventually("it leads", || host.metric("oarlock_leader", "") == 1.0);
    world.delete("Pod", "shop/p7");
    eventually("its report has gone", || {
        reports(&world, "PolicyReport").len() == 2
    });
    assert!(requests.entries().iter().all(|it| it.resource != "pods"));

    // Further audits list in pages as the policy's account, and write no report again.
    world.patch(
        "WasmPolicy",
        "pod-security",
        json!({"spec": {"auditPeriod": "1s"}}),
    );
    let later_pages = || {
        let mut entries = requests.entries();
        entries.retain(|it| it.resource == "pods" && !it.uri.ends_with("continue="));
        entries
    };
    eventually("it has audited twice", || later_pages().len() >= 2);
    assert!(later_pages()[0].user.ends_with(":policy-pod-security"));
    let is_report_write = |it: &Entry| it.is_write() && it.resource == "policyreports";
    assert!(!requests.entries().iter().any(is_report_write));

    let exempt = json!({"spec": {"config": {"exemptions": {"namespaces": ["shop"]}}}});
    world.patch("WasmPolicy", "pod-security", exempt);
    eventually("none is left", || {
        reports(&world, "PolicyReport").is_empty()
    });
    world
        .oarlock(&["audit", "pod-security"])
        .exits(0, "29 objects: 0 in violation");
    world.patch(
        "WasmPolicy",
        "pod-security",
        json!({"spec": {"config": null}}),
    );
    eventually("they are back", || {
        reports(&world, "PolicyReport").len() == 2
    });
    world.delete("WasmPolicy", "pod-security");
    eventually("none is left", || {
        reports(&world, "PolicyReport").is_empty()
    });
    world.oarlock(&["audit"]).exits(2, "no policy is in force");
}

#[test]
fn an_audit_follows_the_match_and_says_when_it_lacks_a_right() {
    let world = world_with_reports();
    let _host = world.host();
    world.namespace("other");
    world.patch(
        "Namespace",
        "shop",
        json!({"metadata": {"labels": {"audited": "yes"}}}),
    );
    for name in ["shop/a", "other/b"] {
        world.apply(object("ConfigMap", name, json!({})));
    }
    let matches = json!({
        "rules": [{"apiGroups": [""], "resources": ["configmaps", "namespaces", "pods/exec"]}],
        "namespaceSelector": {"matchLabels": {"audited": "yes"}},
    });
    let spec = json!({"appliesTo": ["Audit"], "match": matches, "serviceAccountName": "late"});
    world.policy("wary", json!({"warn": ["hm"]}), spec);
    world.unready("WasmPolicy", "wary", "Forbidden", "it cannot audit");

    world.allow_as_load_does(&world.get("WasmPolicy", "wary"));
    let found = world.ready("WasmPolicy", "wary")["status"]["audit"].take();
    assert_eq!(
        [&found["objects"], &found["violations"], &found["warnings"]],
        [2, 0, 2]
    );
    assert_eq!(reports(&world, "PolicyReport"), ["a warn"]);
    assert_eq!(reports(&world, "ClusterPolicyReport"), ["shop warn"]);
}
