//! What a policy is called for: advisory rules, selectors of namespaces, and a match that is refused.

use std::time::Duration;

use super::stage::*;
use crate::support::*;

#[test]
fn a_rule_that_goes_from_advice_to_denial_is_never_left_unenforced() {
    let mut stage = Stage::on(World::new().with_timers("drain=500ms"));
    stage.world.apply(map("shop/wicked"));
    let config = stage.world.scratch.write(
        "config.json",
        json!({"when": "wicked", "deny": ["not this"]}).to_string(),
    );
    let load = |world: &World, advisory: bool| {
        let rules = json!([{"apiGroups": [""], "resources": ["configmaps"], "advisory": advisory}]);
        let description =
            json!({"name": "rules", "separatesAdvice": true, "match": {"rules": rules}});
        let module = world
            .scratch
            .write("rules.wasm", described_policy(&description));
        world.oarlock(&[
            "load",
            &module,
            "--yes",
            "--config",
            &config,
            "--applies-to",
            "admission",
        ])
    };
    load(&stage.world, true).ok();
    load(&stage.world, false).exits(1, "is held");

    // The undo does not see its end.
    stage.host.process.stop();
    stage
        .world
        .oarlock_without_host(&["rollout", "undo", "rules"])
        .exits(1, "no host is running");
    stage.host = stage.world.host_with_webhook(stage.port, stage.port);
    let world = &stage.world;
    let advisory = world.ready(POLICY, "rules")["spec"]["match"].take();
    load(world, false).exits(1, "is held");

    world.patch(POLICY, "rules", json!({"spec": {"match": advisory}}));
    world.unready(
        POLICY,
        "rules",
        "InvalidSpec",
        "enforces a rule on configmaps",
    );
    world
        .oarlock(&["rollout", "undo", "rules"])
        .exits(0, "is Ready");
}

#[test]
fn a_policy_stays_on_while_the_namespaces_for_its_first_selector_are_listed() {
    let Stage { world, proxy, .. } = &Stage::new();
    world.policy(
        "rules",
        json!({"when": "wicked", "deny": ["not this"]}),
        json!({"appliesTo": ["Admission"]}),
    );
    until_denied(world, &map("shop/wicked"), "not this");

    proxy.intercept(|request| {
        if request.uri.starts_with("/api/v1/namespaces?") {
            std::thread::sleep(Duration::from_secs(1));
        }
        None
    });
    let selector = json!({"matchExpressions": [{"key": "exempt", "operator": "DoesNotExist"}]});
    world.patch(
        POLICY,
        "rules",
        json!({"spec": {"match": {"namespaceSelector": selector}}}),
    );
    eventually("the webhook has the selector", || {
        let webhooks =
            world.get("ValidatingWebhookConfiguration", "oarlock-webhook")["webhooks"].take();
        assert_eq!(webhooks[0]["name"], "rules.policy.oarlock.dev");
        webhooks.to_string().contains("DoesNotExist")
    });
    assert!(world.dry_run(&map("shop/wicked")).is_err());
}

#[test]
fn a_webhook_that_the_platform_refuses_keeps_out_no_other() {
    let Stage { world, proxy, .. } = &Stage::on(World::new().with_timers("refused-webhook=1s"));
    proxy.intercept(|request| {
        let is_wildcard = request.uri.contains("webhookconfigurations")
            && request.body.contains(r#""resources":["*"]"#);
        is_wildcard.then_some((403, 1))
    });
    let everything = json!({"appliesTo": ["Admission"], "match": {"rules": [{"apiGroups": ["apps"], "resources": ["*"]}]}});
    world.policy("all", json!({}), everything);
    world.unready(POLICY, "all", "NotCalled", "refused by the fault proxy");
    world.policy(
        "rules",
        json!({"when": "wicked", "deny": ["not this"]}),
        json!({"appliesTo": ["Admission"]}),
    );
    world.ready(POLICY, "rules");
    until_denied(world, &map("shop/wicked"), "not this");

    proxy.intercept(|_| None);
    world.ready(POLICY, "all");
}

#[test]
fn only_an_administrator_can_take_a_namespace_out_of_a_policy() {
    let Stage { world, .. } = &Stage::new();
    let ignore = "admission.gatekeeper.sh/ignore";
    let selector = json!({"matchExpressions": [{"key": ignore, "operator": "DoesNotExist"}, {"key": "tier", "operator": "In", "values": ["a", "b"]}, {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["infra"]}]});
    world.policy(
        "rules",
        json!({}),
        json!({"appliesTo": ["Admission"], "match": {"namespaceSelector": selector}}),
    );
    world.ready(POLICY, "rules");
    world.allow_group("tenant", "", &[]);
    let as_tenant = |arguments: &str| {
        let arguments = arguments
            .split(' ')
            .chain(["--as=system:serviceaccount:oarlock-system:tenant"]);
        world.kubectl(&Vec::from_iter(arguments))
    };
    let file = world.scratch.write(
        "exempt.json",
        object(
            "Namespace",
            "exempt",
            json!({"metadata": {"labels": {ignore: "yes"}}}),
        )
        .to_string(),
    );
    let refusal = "needs the verb exempt";
    eventually("it is refused", || {
        as_tenant(&format!("create --dry-run=server -f {file}"))
            .err
            .contains(refusal)
    });

    as_tenant("create namespace infra").exits(1, refusal);
    as_tenant("create namespace plain").ok();
    for allowed in ["tier=a", "tier=b", "other=c"] {
        as_tenant(&format!("label namespace plain --overwrite {allowed}")).ok();
    }
    for escape in [&format!("{ignore}=yes"), "tier=c", "tier-"] {
        as_tenant(&format!("label namespace plain --overwrite {escape}")).exits(1, refusal);
    }
    as_tenant(&format!(r#"patch namespace plain --subresource=status -p {{"metadata":{{"labels":{{"{ignore}":"yes"}}}}}}"#)).exits(1, refusal);

    world.kubectl(&["create", "-f", &file]).ok();
    as_tenant("label namespace exempt other=c").ok();
}

#[test]
fn an_advisory_rule_blocks_nothing_when_it_is_slow_or_no_host_runs() {
    let Stage { world, host, .. } = &Stage::new();
    let rules = json!([{"apiGroups": [""], "resources": ["secrets"]}, {"apiGroups": ["*"], "resources": ["*"], "advisory": true}]);
    let spec = json!({"appliesTo": ["Admission"], "match": {"rules": rules}, "limits": {"timeout": "200ms"}, "rollout": {"rehearse": false}});
    world.policy(
        "rules",
        json!({"when": "slow", "mischief": "spin", "amount": 1_u64 << 40}),
        spec,
    );
    world.ready(POLICY, "rules");
    until_denied(
        world,
        &object("Secret", "shop/slow", json!({})),
        "PluginTimeout",
    );
    assert_eq!(world.dry_run(&map("shop/slow")), Ok(()));

    host.process.signal(Signal::KILL);
    until_denied(
        world,
        &object("Secret", "shop/good", json!({})),
        "failed calling webhook",
    );
    assert_eq!(world.dry_run(&object("Node", "worker", json!({}))), Ok(()));
}

#[test]
fn a_parent_is_orphaned_though_its_child_breaks_a_newer_policy() {
    let mut stage = Stage::new();
    stage.world.start_controllers();
    let world = &stage.world;
    world.controller(json!({}));
    world.plays("p", json!({"children": [config_map("wicked", "")]}));
    let spec = json!({"appliesTo": ["Admission"], "rollout": {"maxDenied": 1}});
    world.policy(
        "rules",
        json!({"when": "wicked", "deny": ["not this"]}),
        spec,
    );
    until_denied(world, &map("shop/wicked-too"), "not this");

    world.delete_with("Puppet", "shop/p", "Orphan");
    world.wait_gone("Puppet", "shop/p");
    assert!(world.keeps("ConfigMap", "shop/wicked"));
}
