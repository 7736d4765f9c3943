//! The webhook, through the real API server.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::support::*;

/// Starts a cluster in which the host has the RBAC that the chart grants when the webhook is on.
/// Also returns a free port for the webhook.
fn stage() -> (World, u16) {
    let world = World::new();
    world.allow_webhook();
    (world, free_port())
}

fn start(world: &World, listen: u16, called: u16) -> Host {
    world.host_with_webhook(listen, called)
}

fn admission(more: Value) -> Value {
    merged(json!({"appliesTo": ["Admission"]}), more)
}

fn attempt(world: &World, name: &str, value: &str) -> Result<Value, String> {
    let path = format!(
        "{}?dryRun=All",
        Client::path("ConfigMap", &name[..=name.find('/').unwrap()])
    );
    world
        .call(
            "POST",
            &path,
            Some((
                "json",
                &object("ConfigMap", name, json!({"data": {"key": value}})),
            )),
        )
        .map_err(|error| error.to_string())
}

#[track_caller]
fn wait_denied(world: &World, words: &str) {
    until("it is denied", || {
        match attempt(world, "shop/a", "wicked") {
            Err(refusal) if refusal.contains(words) => Ok(()),
            other => Err(format!("{other:?}")),
        }
    });
}

#[test]
fn kubectl_is_denied_warned_and_mutated_as_the_policies_say() {
    let (world, port) = stage();
    let _host = start(&world, port, port);
    for name in ["pod-security", "default-resources"] {
        world.load(name);
        world.patch("WasmPolicy", name, json!({"spec": admission(json!({}))}));
    }
    let pod = |namespace: &str, flags: &[&str]| {
        world.kubectl(
            &[
                &[
                    "run",
                    "p",
                    "--image=a",
                    "-n",
                    namespace,
                    "--dry-run=server",
                    "-o",
                    "json",
                ],
                flags,
            ]
            .concat(),
        )
    };
    eventually("it is denied", || {
        pod("shop", &["--privileged"])
            .err
            .contains("pod-security: [no-privileged] spec.containers[0].securityContext.privileged")
    });
    eventually("it is mutated", || {
        pod("shop", &[]).json()["spec"]["containers"][0]["resources"]["requests"]["cpu"] == "100m"
    });
    world.namespace("kube-system");
    pod("kube-system", &["--privileged"]).ok();

    world.patch(
        "WasmPolicy",
        "pod-security",
        json!({"spec": {"mode": "Warn"}}),
    );
    eventually("it is only warned", || {
        Some(pod("shop", &["--privileged"]))
            .is_some_and(|ran| ran.code == 0 && ran.err.starts_with("Warning: pod-security:"))
    });

    let long: Vec<_> = (0..40)
        .map(|index| format!("{index} {}", "x".repeat(1000)))
        .collect();
    world.policy("wordy", json!({"warn": long}), admission(json!({})));
    let warnings = until("it is warned", || {
        Some(
            world
                .kubectl(&["create", "configmap", "a", "-n", "shop", "--dry-run=server"])
                .err,
        )
        .filter(|err| !err.is_empty())
        .ok_or("it is not")
    });
    let lengths: Vec<_> = warnings
        .lines()
        .map(|line| line.trim_start_matches("Warning: ").len())
        .collect();
    assert_eq!(lengths, [256; 16]);

    world.policy(
        "wordy",
        json!({"mischief": "spin"}),
        admission(json!({"limits": {"timeout": "200ms"}})),
    );
    wait_denied(
        &world,
        "wordy: PluginTimeout: the plugin used more than 200ms",
    );
    attempt(&world, "oarlock-system/a", "wicked").unwrap();
    world.oarlock(&["unload", "wordy"]).ok();
    world.wait("ValidatingWebhookConfiguration", "oarlock-webhook", |it| {
        it["webhooks"].as_array().unwrap().len() == 2
    });
}

#[test]
fn no_request_fails_while_a_policy_swaps_the_certificate_rotates_or_the_leader_leaves() {
    let (world, port) = stage();
    let mut leader = start(&world, free_port(), port);
    eventually("it leads", || leader.metric("oarlock_leader", "") == 1.0);
    world.policy(
        "guard",
        json!({"when": "wicked", "deny": ["version 0"]}),
        admission(json!({})),
    );
    // The API server calls the standby, so every replica must serve.
    wait_denied(&world, "failed calling webhook");
    let standby = start(&world, port, port);
    eventually("the standby is ready", || standby.is_ready());
    assert!(
        attempt(&world, "shop/a", "wicked")
            .unwrap_err()
            .contains("version 0")
    );

    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let load = scope.spawn(|| {
            let round = |_| {
                assert!(
                    attempt(&world, "shop/a", "good")
                        .inspect_err(|error| eprintln!("{error}"))
                        .is_ok()
                        && attempt(&world, "shop/a", "wicked")
                            .unwrap_err()
                            .contains("version")
                )
            };
            std::iter::repeat(())
                .take_while(|()| !is_over.load(Ordering::Relaxed))
                .take(50_000)
                .map(round)
                .count()
        });
        for version in 1..=3 {
            world.scratch.write(
                &format!("plugins/{version}.wasm"),
                variant(&plugin("puppet"), version),
            );
            let source = json!({"plugin": {"file": {"path": format!("{version}.wasm")}}});
            world.policy(
                "guard",
                json!({"when": "wicked", "deny": [format!("version {version}")]}),
                admission(source),
            );
            wait_denied(&world, &format!("version {version}"));

            let before = world.patch(
                "Secret",
                "oarlock-system/oarlock-webhook",
                json!({"metadata": {"annotations": {"oarlock.dev/rotate-after": "2000-01-01T00:00:00Z"}}}),
            );
            let secret = world.wait("Secret", "oarlock-system/oarlock-webhook", |it| {
                it["data"]["tls.crt"] == before["data"]["next.crt"]
            });
            world.wait("ValidatingWebhookConfiguration", "oarlock-webhook", |it| {
                it["webhooks"][0]["clientConfig"]["caBundle"] == secret["data"]["ca.crt"]
            });
        }
        assert!(leader.process.stop().success());
        is_over.store(true, Ordering::Relaxed);
        assert!(load.join().unwrap() > 10);
    });
}

#[test]
fn a_stopping_host_drains_and_with_none_running_a_warn_policy_blocks_nothing() {
    let (world, port) = stage();
    world.apply(object(
        "ConfigMap",
        "shop/old",
        json!({"metadata": {"finalizers": ["test.example/hold"]}, "data": {"key": "wicked"}}),
    ));
    let mut host = start(&world, port, port);
    world.policy(
        "askew",
        json!({}),
        admission(json!({"match": {"rules": [{"apiGroups": ["*", "apps"], "resources": ["*"]}]}})),
    );
    world.unready(
        "WasmPolicy",
        "askew",
        "NotCalled",
        "the API server refuses its match",
    );
    world.policy("guard", json!({"when": "wicked", "deny": ["refused"]}), admission(json!({"rollout": {"maxDenied": 1}, "match": {"objectSelector": {"matchExpressions": [{"key": "free", "operator": "DoesNotExist"}]}}})));
    world.policy(
        "adviser",
        json!({"deny": ["advised"]}),
        admission(json!({"mode": "Warn"})),
    );
    wait_denied(&world, "refused");
    world.wait("ValidatingWebhookConfiguration", "oarlock-webhook", |it| {
        it["webhooks"].as_array().unwrap().len() == 2
    });
    world
        .kubectl(&["label", "configmap", "old", "-n", "shop", "a=b"])
        .exits(1, "refused");
    world.patch(
        "ConfigMap",
        "shop/old",
        json!({"metadata": {"finalizers": null}}),
    );

    host.process.signal(Signal::TERM);
    eventually("it reports that it is stopping", || !host.is_ready());
    attempt(&world, "shop/a", "good").unwrap();
    assert!(host.process.stop().success());
    world.apply(object(
        "ConfigMap",
        "shop/free",
        json!({"metadata": {"labels": {"free": "yes"}}}),
    ));
    assert!(
        attempt(&world, "shop/a", "good")
            .unwrap_err()
            .contains("failed calling webhook")
    );
    world.oarlock(&["unload", "guard", "--force"]).ok();
    until("nothing is blocked", || attempt(&world, "shop/a", "good"));
}

#[test]
fn a_forced_unload_removes_the_webhook_of_a_policy_that_was_deleted_while_no_host_ran() {
    let (world, port) = stage();
    let world = world.with_timers("drain=500ms");
    let mut host = start(&world, port, port);
    let script = json!({"when": "wicked", "deny": ["refused"]});
    world.policy("guard", script, admission(json!({})));
    wait_denied(&world, "refused");
    host.process.stop();
    world.delete("WasmPolicy", "guard");
    wait_denied(&world, "failed calling webhook");

    let unload = || world.oarlock(&["unload", "policy/guard", "--force"]);
    unload().exits(0, "is unloaded");
    until("nothing is blocked", || attempt(&world, "shop/a", "good"));
    unload().exits(2, "is not loaded");
}

#[test]
fn a_policy_on_everything_keeps_neither_the_host_from_starting_nor_a_node_from_its_lease() {
    let (world, port) = stage();
    let world = world.with_timers("drain=500ms");
    let mut host = start(&world, port, port);
    let everything = json!({"rules": [{"apiGroups": ["*"], "resources": ["*"]}]});
    world.policy(
        "guard",
        json!({"when": "wicked", "deny": ["refused"]}),
        admission(json!({"match": everything})),
    );
    wait_denied(&world, "refused");
    host.process.stop();
    world.kubectl(&["auth", "whoami"]).ok();
    assert!(world.allows("get pods"));
    world.apply(object("Lease", "kube-node-lease/node", json!({})));
    assert!(
        world
            .try_apply(object("Lease", "shop/other", json!({})))
            .is_err()
    );

    // Put the configuration back as the first release wrote it, without these exemptions.
    world.edit(
        "ValidatingWebhookConfiguration",
        "oarlock-webhook",
        &[("/webhooks/0/matchConditions", json!([]))],
    );
    eventually("reviews are blocked", || {
        world.kubectl(&["auth", "whoami"]).code != 0
    });
    let host = start(&world, port, port);
    eventually("it is ready", || host.is_ready());
    attempt(&world, "shop/a", "good").unwrap();
}

#[test]
fn terms_that_a_platform_adds_to_the_configuration_stay_and_other_changes_are_undone_ever_more_slowly()
 {
    let (world, port) = stage();
    let _host = start(&world, port, port);
    let kind = "ValidatingWebhookConfiguration";
    world.policy(
        "guard",
        json!({"when": "wicked", "deny": ["first"]}),
        admission(json!({})),
    );
    wait_denied(&world, "first");
    let audit = world.audit();
    let rewrites = || {
        audit
            .entries()
            .iter()
            .filter(|entry| entry.is_write() && entry.resource.starts_with("validating"))
            .count()
    };

    let term = json!({"key": "control-plane", "operator": "DoesNotExist"});
    world.edit(
        kind,
        "oarlock-webhook",
        &[(
            "/webhooks/0/namespaceSelector/matchExpressions/-",
            term.clone(),
        )],
    );
    world.policy(
        "guard",
        json!({"when": "wicked", "deny": ["second"]}),
        admission(json!({})),
    );
    wait_denied(&world, "second");
    assert_eq!(
        world.get(kind, "oarlock-webhook")["webhooks"][0]["namespaceSelector"]["matchExpressions"]
            [1],
        term
    );
    assert_eq!(rewrites(), 0);

    for _ in 0..3 {
        world.edit(
            kind,
            "oarlock-webhook",
            &[("/webhooks/0/failurePolicy", "Ignore".into())],
        );
        world.wait(kind, "oarlock-webhook", |it| {
            it["webhooks"][0]["failurePolicy"] == "Fail"
        });
    }
    eventually("the audit log has them all", || rewrites() == 3);
    let writes: Vec<_> = audit
        .entries()
        .into_iter()
        .filter(|entry| entry.is_write() && entry.resource.starts_with("validating"))
        .collect();
    assert!(
        writes[2].at.duration_since(writes[0].at).as_secs() >= 5,
        "it waits 2 s, and then 4"
    );
}

#[test]
fn what_admission_rewrote_at_creation_outlasts_a_resync_a_repair_and_a_new_label() {
    let (world, port) = stage();
    let _host = start(&world, port, port);
    let on_create =
        json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "operations": ["CREATE"]}]});
    world.policy(
        "mirror",
        json!({"replace": ["\"public/", "\"mirror/"]}),
        admission(json!({"mutating": true, "match": on_create})),
    );
    eventually("it mutates", || {
        world
            .kubectl(&[
                "run",
                "p",
                "--image=public/a",
                "-n",
                "shop",
                "--dry-run=server",
                "-o",
                "json",
            ])
            .out
            .contains("mirror/a")
    });
    let script = |label: &str| json!({"children": [child("Pod", "web", merged(pod_spec("public/a"), json!({"metadata": {"labels": {"a": label}}})))]});
    world.controller(json!({"children": rules(&["Pod"]), "resyncPeriod": "1s"}));
    world.fails("p", script("one"), "Progressing", "");
    let audit = world.audit();
    let image = |pod: Value| pod["spec"]["containers"][0]["image"].clone();

    eventually("it has been applied again", || {
        child_writes(&audit).len() >= 2
    });
    assert_eq!(image(world.get("Pod", "shop/web")), "mirror/a");
    world.patch(
        "Pod",
        "shop/web",
        json!({"metadata": {"labels": {"a": "drifted"}}}),
    );
    assert_eq!(
        image(
            world.wait("Pod", "shop/web", |it| it["metadata"]["labels"]["a"]
                == "one")
        ),
        "mirror/a"
    );
    world.script("p", script("two"));
    assert_eq!(
        image(
            world.wait("Pod", "shop/web", |it| it["metadata"]["labels"]["a"]
                == "two")
        ),
        "mirror/a"
    );
}

#[test]
fn a_workload_from_before_the_policies_can_be_scaled_and_labelled_but_not_given_a_new_template() {
    let (world, port) = stage();
    let _host = start(&world, port, port);
    let workload = |image: &str, replicas: u8| {
        merged(
            deployment_spec(merged(pod_spec(image), json!({"spec": {"hostPID": true}}))),
            json!({"spec": {"replicas": replicas}}),
        )
    };
    let script = |image, replicas| json!({"children": [merged(child("Deployment", "child", workload(image, replicas)), json!({"ready": true}))]});
    let before = world.apply(object("Deployment", "shop/old", workload("a", 3)));
    world.controller(json!({"children": rules(&["Deployment"])}));
    world.plays("p", script("a", 3));
    for (name, targets) in [
        ("default-resources", json!(["Admission"])),
        ("pod-security", json!(["Admission", "Children"])),
    ] {
        world.oarlock(&["load", &plugin(name), "--yes"]).ok();
        world.patch(
            "WasmPolicy",
            name,
            json!({"spec": {"appliesTo": targets, "rollout": {"maxDenied": 2}}}),
        );
    }
    let pod = |flags: &[&str]| {
        world.kubectl(
            &[
                &[
                    "run",
                    "p",
                    "--image=a",
                    "-n",
                    "shop",
                    "--dry-run=server",
                    "-o",
                    "json",
                ],
                flags,
            ]
            .concat(),
        )
    };
    eventually("both judge", || {
        pod(&["--privileged"]).code != 0 && pod(&[]).out.contains("100m")
    });

    let after = world.patch(
        "Deployment",
        "shop/old",
        json!({"metadata": {"labels": {"a": "b"}}, "spec": {"replicas": 0}}),
    );
    assert_eq!(after["spec"]["template"], before["spec"]["template"]);
    assert!(
        world
            .try_apply(object("Deployment", "shop/old", workload("b", 0)))
            .unwrap_err()
            .to_string()
            .contains("hostPID")
    );
    world.plays("p", script("a", 1));
    world.fails("p", script("b", 1), "PolicyDenied", "hostPID");

    // Before Kubernetes 1.34, a Pod as a whole has no resources.
    if world.minor_version() >= 34 {
        let sized = merged(
            pod_spec("a"),
            json!({"spec": {"resources": {"requests": {"cpu": "50m"}}}}),
        );
        let stored = world.apply(object("Pod", "shop/sized", sized));
        assert_eq!(
            stored["spec"]["containers"][0]["resources"]["requests"],
            json!({"memory": "128Mi"})
        );
    }
}
