//! A fault in one policy or read touches only what depends on it, and an enforced policy is never off.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use crate::support::*;

const POLICY: &str = "WasmPolicy";

/// A cluster whose host serves the webhook, and reaches the API server through a proxy.
struct Stage {
    host: Host,
    proxy: Proxy,
    port: u16,
    world: World,
}

impl Stage {
    fn new() -> Self {
        let world = World::new();
        world.allow_webhook();
        world.define(crd("Widget", "Namespaced", false));
        let (proxy, port) = (Proxy::start(&world, "host"), free_port());
        let host = Host::start(
            &mut world.webhook_host_command(&proxy.url, port, port),
            &world.scratch,
        );
        Self {
            host,
            proxy,
            port,
            world,
        }
    }

    fn restart_host(&mut self) {
        self.host.process.signal(Signal::KILL);
        eventually("it has ended", || self.host.process.exit_status().is_some());
        self.world.forget_leader();
        let mut command = self
            .world
            .webhook_host_command(&self.proxy.url, self.port, self.port);
        self.host = Host::start(&mut command, &self.world.scratch);
        eventually("the host is ready", || self.host.is_ready());
    }
}

fn map(name: &str) -> Value {
    object("ConfigMap", name, json!({}))
}

/// Denies what has `wicked` in it, after it has read the Widgets.
fn reading_script() -> Value {
    json!({"when": "wicked", "deny": ["not this"], "reads": [merged(rule("Widget"), json!({"selector": ""}))]})
}

#[track_caller]
fn until_denied(world: &World, object: &Value, words: &str) {
    until("it is denied", || match world.dry_run(object) {
        Err(refusal) if refusal.contains(words) => Ok(()),
        other => Err(format!("{other:?}")),
    });
}

#[test]
fn a_change_that_denies_what_exists_is_held_with_nothing_set() {
    let Stage { world, .. } = &Stage::new();
    world.apply(map("shop/wicked"));
    let policy = |verb: &str, more: Value| {
        world.policy(
            "rules",
            json!({"when": "wicked", verb: ["not this"]}),
            merged(json!({"appliesTo": ["Admission"]}), more),
        )
    };
    policy("warn", json!({}));
    world.ready(POLICY, "rules");
    policy("deny", json!({}));
    world.unready(POLICY, "rules", "Held", "deny 1 object");
    assert_eq!(world.dry_run(&map("shop/wicked-too")), Ok(()));

    policy("deny", json!({"rollout": {"rehearse": false}}));
    world.ready(POLICY, "rules");
    until_denied(world, &map("shop/wicked-too"), "not this");
}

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
fn a_rule_that_goes_from_advice_to_denial_is_never_left_unenforced() {
    let mut stage = Stage::new();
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
        .oarlock(&["rollout", "undo", "rules"])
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

    let secrets = json!([merged(
        rule("Secret"),
        json!({"namespace": "kube-system", "selector": ""})
    )]);
    world.policy("rules", json!({"when": "probe", "reads": secrets}), spec);
    until_denied(world, &map("kube-prometheus/probe"), "NotGranted");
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
    let Stage { world, proxy, .. } = &Stage::new();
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

/// Sends a good and a bad object in turn until `stop` is set. Returns how many bad ones were refused, and each
/// request with a wrong result: when it began and ended, whether it was the good one, and the reply.
fn stream_requests(
    client: &Client,
    stop: &AtomicBool,
) -> (usize, Vec<(Instant, Instant, bool, String)>) {
    let (mut refused, mut wrong) = (0, Vec::new());
    while !stop.load(Ordering::Relaxed) {
        for (is_good, name) in [(true, "shop/good"), (false, "shop/wicked")] {
            let began = Instant::now();
            match (is_good, dry_run(client, &map(name))) {
                (true, Ok(())) => {}
                (false, Err(_)) => refused += 1,
                (_, reply) => wrong.push((began, Instant::now(), is_good, format!("{reply:?}"))),
            }
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    (refused, wrong)
}

/// Ends the stream of requests, even if the test panics.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Makes one change to the policy `rules` that leaves its verdicts as they are.
fn disturb(world: &World, random: &mut fastrand::Rng) -> String {
    let tag = random.u8(..);
    let edit = |spec: Value| {
        world.patch(POLICY, "rules", json!({"spec": spec}));
        spec.to_string()
    };
    let load = |module: Vec<u8>| {
        let mut command = world.command();
        command.args(["load", &world.scratch.write("next.wasm", module), "--yes"]);
        format!("a load, which exits with {}", run(&mut command).code)
    };
    let selector =
        json!({"matchExpressions": [{"key": format!("absent-{tag}"), "operator": "DoesNotExist"}]});
    match random.u8(..9) {
        0 => edit(json!({"config": {"deny": [format!("not this {tag}")]}})),
        1 | 2 => edit(json!({"match": {"namespaceSelector": random.bool().then_some(selector)}})),
        3 => edit(json!({"mutating": random.bool(), "rollout": {"rehearse": random.bool()}})),
        4 => {
            edit(json!({"appliesTo": (["Admission", "Audit", "Children"][..random.usize(1..=3)])}))
        }
        5 => edit(json!({"plugin": {"sha256": "0".repeat(64)}})),
        6 => load(chaos_module(tag, "apps/v2")),
        _ => load(chaos_module(tag, "apps/v1")),
    }
}

fn chaos_module(tag: u8, deployments: &str) -> Vec<u8> {
    let mut reads = vec![rule("Widget")];
    reads.extend((tag % 2 == 1).then(|| json!({"apiVersion": deployments, "kind": "Deployment"})));
    let matches = json!({"rules": [{"apiGroups": [""], "resources": ["configmaps"]}]});
    described_policy(
        &json!({"name": "rules", "version": tag.to_string(), "match": matches, "reads": reads}),
    )
}

fn an_enforced_policy_is_never_off(seed: u64, changes: usize) {
    let mut stage = Stage::new();
    let module = stage.world.scratch.write("first.wasm", chaos_module(0, ""));
    let config = stage
        .world
        .scratch
        .write("config.json", reading_script().to_string());
    stage
        .world
        .oarlock(&[
            "load",
            &module,
            "--yes",
            "--config",
            &config,
            "--applies-to",
            "admission",
        ])
        .ok();
    until_denied(&stage.world, &map("shop/wicked"), "not this");

    let client = Client::new(&stage.world.kubeconfig);
    let stop = AtomicBool::new(false);
    let mut random = fastrand::Rng::with_seed(seed);
    let (mut without_host, mut history) = (Vec::new(), Vec::new());
    let (refused, mut wrong) = std::thread::scope(|scope| {
        let stream = scope.spawn(|| stream_requests(&client, &stop));
        let stop = Stop(&stop);
        for _ in 0..changes {
            let began = Instant::now();
            let change = match random.u8(..7) {
                0 => {
                    stage.restart_host();
                    without_host.push(began..Instant::now());
                    "a restart".into()
                }
                1 => {
                    let down = random
                        .choice([Some("widgets"), Some("deployments"), None, None])
                        .unwrap();
                    stage.proxy.take_down(down);
                    format!("{down:?} is down")
                }
                _ => disturb(&stage.world, &mut random),
            };
            history.push((began, change));
            std::thread::sleep(Duration::from_millis(random.u64(..800)));
        }
        drop(stop);
        stream.join().unwrap()
    });

    wrong.retain(|(began, ended, is_good, _)| {
        !is_good
            || !without_host
                .iter()
                .any(|gap| *began < gap.end && gap.start < *ended)
    });
    if let Some((began, _, is_good, reply)) = wrong.first() {
        history.retain(|(at, _)| at < began);
        let changes: Vec<_> = history.iter().map(|(_, change)| change).collect();
        panic!(
            "seed {seed}: {} wrong verdicts; the first, on a good object ({is_good}), is {reply}, after {changes:#?}",
            wrong.len()
        );
    }
    assert!(refused > changes && !without_host.is_empty());
}

#[test]
fn an_enforced_policy_is_never_off_through_edits_loads_restarts_and_outages() {
    an_enforced_policy_is_never_off(25, 30);
}

#[test]
fn slow_an_enforced_policy_is_never_off_under_other_seeds() {
    for seed in 1..=3 {
        an_enforced_policy_is_never_off(seed, 80);
    }
}
