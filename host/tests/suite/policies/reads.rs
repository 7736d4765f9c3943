//! What a policy reads. A read that fails touches only the verdicts that depend on it.

use super::stage::*;
use crate::support::*;

#[test]
fn a_read_that_is_down_fails_only_the_verdicts_that_need_it() {
    let mut stage = Stage::new();
    let spec = json!({"appliesTo": ["Admission"], "reads": rules(&["Widget"])});
    stage.world.policy("rules", reading_script(), spec.clone());
    let serving = stage.world.ready(POLICY, "rules")["status"]["current"].take();

    // A new read of a version that is not served keeps the old revision.
    let unserved =
        json!({"reads": [rule("Widget"), {"apiVersion": "apps/v2", "kind": "Deployment"}]});
    stage.world.policy(
        "rules",
        json!({"deny": ["everything"]}),
        merged(spec.clone(), unserved),
    );
    let stalled = stage
        .world
        .unready(POLICY, "rules", "WatchFailed", "not in apps/v2");
    assert_eq!(stalled["status"]["current"], serving);
    assert_eq!(stage.world.dry_run(&map("shop/good")), Ok(()));
    stage.world.policy("rules", reading_script(), spec);
    stage.world.ready(POLICY, "rules");

    stage.proxy.take_down(Some("widgets"));
    for _ in 0..2 {
        stage
            .world
            .unready(POLICY, "rules", "WatchFailed", "Widget cannot be watched");
        until_denied(
            &stage.world,
            &map("shop/wicked"),
            "Widget (test.example/v1) cannot be read",
        );
        assert_eq!(stage.world.dry_run(&map("shop/good")), Ok(()));
        stage.restart_host();
    }
    stage.proxy.take_down(None);
    stage.world.ready(POLICY, "rules");
    until_denied(&stage.world, &map("shop/wicked"), "not this");
}

#[test]
fn the_earlier_module_loads_though_the_later_one_reads_a_version_that_is_not_served() {
    let Stage { world, .. } = &Stage::new();
    let load = |reads: Value| {
        let matches = json!({"rules": [{"apiGroups": [""], "resources": ["configmaps"]}]});
        let description = json!({"name": "rules", "match": matches, "reads": reads});
        let module = world
            .scratch
            .write("rules.wasm", described_policy(&description));
        world.oarlock(&["load", &module, "--yes", "--applies-to", "admission"])
    };
    load(json!([])).ok();
    load(json!([{"apiVersion": "apps/v2", "kind": "Deployment"}])).exits(1, "not in apps/v2");
    assert_eq!(world.dry_run(&map("shop/good")), Ok(()));
    load(json!([])).exits(0, "is Ready");
    assert!(world.ready(POLICY, "rules")["spec"]["reads"].is_null());
}

#[test]
fn controllers_go_on_while_a_read_of_a_policy_or_of_another_parent_is_down() {
    let Stage { world, proxy, .. } = &Stage::new();
    let reads = json!([merged(rule("Widget"), json!({"selector": ""}))]);
    let lenient = json!({"mode": "Warn", "failurePolicy": "Ignore", "reads": rules(&["Widget"])});
    world.policy("rules", json!({"reads": reads}), lenient);
    world.ready(POLICY, "rules");
    world.controller(json!({"reads": rules(&["Widget"])}));
    world.plays("p", json!({"children": [config_map("a", "one")]}));

    proxy.take_down(Some("widgets"));
    world.patch("ConfigMap", "shop/a", json!({"data": {"key": "drifted"}}));
    world.holds("shop/a", "one");
    world.fails("reader", json!({"reads": reads}), "ReadFailed", "Widget");
    world.unready(POLICY, "rules", "WatchFailed", "Widget");
    world
        .oarlock(&["status"])
        .exits(1, "Widget cannot be watched");

    proxy.take_down(None);
    world.ready("Puppet", "shop/reader");
    world.ready("WasmController", "puppet");
}

#[test]
fn a_policy_reads_what_it_judges_in_a_namespace_that_starts_with_kube() {
    let Stage { world, .. } = &Stage::new();
    world.namespace("kube-prometheus");
    let everywhere = |kind| merged(rule(kind), json!({"namespaces": ["*"]}));
    let reads = json!([
        merged(rule("Namespace"), json!({"name": "kube-prometheus"})),
        merged(
            rule("Service"),
            json!({"namespace": "kube-system", "selector": ""})
        ),
    ]);
    let spec = json!({"appliesTo": ["Admission"], "reads": [rule("Namespace"), everywhere("Service"), everywhere("Secret")]});
    world.policy(
        "rules",
        json!({"when": "probe", "reads": reads, "deny": ["it has read"]}),
        spec.clone(),
    );
    until_denied(world, &map("kube-prometheus/probe"), "it has read");

    // Only the grant keeps it from the Secrets.
    world.allow_everything("policy-rules");
    let secrets = json!([merged(
        rule("Secret"),
        json!({"namespace": "kube-system", "selector": ""})
    )]);
    world.policy("rules", json!({"when": "probe", "reads": secrets}), spec);
    until_denied(world, &map("kube-prometheus/probe"), "NotGranted");
}
