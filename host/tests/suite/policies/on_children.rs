//! Policies that judge or mutate the children that other plugins return.

use crate::support::*;

#[test]
fn a_denied_answer_names_policy_object_and_field_and_removes_no_running_child() {
    let world = World::new();
    let _host = world.host();
    world.load("pod-security");
    world.controller(json!({"children": rules(&["ConfigMap", "Pod"])}));
    world.plays("p", json!({"children": [config_map("a", "one")]}));
    let audit = world.audit();
    let pod = merged(
        child(
            "Pod",
            "rogue",
            merged(pod_spec("a"), json!({"spec": {"hostPID": true}})),
        ),
        json!({"ready": true}),
    );
    world.fails(
        "p",
        json!({"children": [pod]}),
        "PolicyDenied",
        "Pod shop/rogue is denied by the policy pod-security: [no-host-pid] spec.hostPID",
    );
    assert_eq!(child_writes(&audit), NONE);

    world.patch(
        "WasmPolicy",
        "pod-security",
        json!({"spec": {"mode": "Warn"}}),
    );
    world.ready("Puppet", "shop/p");
    world.event("PolicyWarning", "spec.hostPID");
    world
        .oarlock(&["unload", "pod-security"])
        .exits(0, "policy/pod-security is unloaded");
}

#[test]
fn a_mutating_policy_shapes_the_children_and_a_rehearsal_and_diff_meet_the_policies() {
    let world = World::new();
    let host = world.host();
    world.load("webapp");
    world.apply(webapp("web", "shop:1"));
    world.load("default-resources");
    let requests = |it: &Value| {
        it["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"].clone()
    };
    world.wait("Deployment", "shop/web", |it| {
        requests(it) == json!({"cpu": "100m", "memory": "128Mi"})
    });
    host.settle(0);
    let audit = world.audit();
    let host = world.restart(host);
    host.settle(1);

    world.policy(
        "no-mirror",
        json!({"when": "mirror/", "deny": ["not from there"]}),
        json!({"match": {"rules": [{"apiGroups": ["apps"], "resources": ["*"]}]}}),
    );
    world.ready("WasmPolicy", "no-mirror");
    let config = world.scratch.write("config.yaml", "registry: mirror");
    world
        .oarlock(&["diff", "webapp", &plugin("webapp"), "--config", &config])
        .exits(1, "1 parent would fail: PolicyDenied");
    world
        .oarlock(&["load", &plugin("webapp"), "--config", &config])
        .exits(1, "not from there");
    assert_eq!(brief(&audit.writes()), NONE);
}

#[test]
fn a_policy_that_is_slow_or_not_loaded_denies_unless_it_may_be_ignored() {
    let world = World::new();
    world.policy(
        "absent",
        json!({}),
        json!({"plugin": {"file": {"path": "absent.wasm"}}, "rollout": {"rehearse": false}}),
    );
    world.script("p", json!({"children": [config_map("a", "one")]}));
    let _host = world.host();
    world.controller(json!({}));
    world.unready(
        "Puppet",
        "shop/p",
        "PolicyDenied",
        "absent: the policy is not loaded",
    );
    assert!(!world.has("ConfigMap", "shop/a"));
    world.patch(
        "WasmPolicy",
        "absent",
        json!({"spec": {"failurePolicy": "Ignore"}}),
    );
    world.ready("Puppet", "shop/p");

    world.policy(
        "slow",
        json!({"mischief": "spin"}),
        json!({"limits": {"timeout": "100ms"}, "rollout": {"rehearse": false}}),
    );
    world.unready(
        "Puppet",
        "shop/p",
        "PolicyDenied",
        "slow: PluginTimeout: the plugin used more than 100ms",
    );
    let hasty = json!({"limits": {"timeout": "100ms"}});
    world.policy("slow", json!({"replace": ["one", "two"]}), hasty);
    world.unready("Puppet", "shop/p", "PolicyDenied", "needs spec.mutating");
}

#[test]
fn a_policy_follows_the_labels_of_namespaces_and_what_it_reads() {
    let world = World::new();
    let _host = world.host();
    world.controller(json!({}));
    world.policy(
        "strict",
        json!({"deny": ["no"]}),
        json!({"match": {"namespaceSelector": {"matchLabels": {"strict": "yes"}}}}),
    );
    world.ready("WasmPolicy", "strict");
    world.plays("p", json!({"children": [config_map("a", "one")]}));
    world.patch(
        "Namespace",
        "shop",
        json!({"metadata": {"labels": {"strict": "yes"}}}),
    );
    world.unready("Puppet", "shop/p", "PolicyDenied", "strict");

    world.policy(
        "strict",
        json!({"reads": [merged(rule("ConfigMap"), json!({"name": "rules"}))], "fail": "it saw"}),
        json!({"reads": rules(&["ConfigMap"])}),
    );
    world.unready("Puppet", "shop/p", "PolicyDenied", "it saw [[]]");
    world.apply(object(
        "ConfigMap",
        "shop/rules",
        json!({"data": {"key": "new"}}),
    ));
    world.unready("Puppet", "shop/p", "PolicyDenied", "new");
}
