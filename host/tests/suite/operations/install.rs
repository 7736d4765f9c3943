//! The chart and the manifest.

use std::process::Command;

use crate::support::*;

#[test]
fn the_checked_in_manifests_are_what_the_host_and_the_chart_give() {
    let scratch = Scratch::default();
    run(Command::new("cp").args(["-R", &in_repo("deploy"), &scratch.path("deploy")])).ok();
    run(Command::new(in_repo("scripts/manifests.sh")).args([binary_path(), scratch.path("deploy")])).ok();
    let difference =
        run(Command::new("diff").args(["-ru", &in_repo("deploy"), &scratch.path("deploy")]));
    assert!(
        difference.code == 0,
        "run `make manifests`:\n{}",
        difference.out
    );
}

#[test]
fn the_chart_installs_in_a_restricted_namespace_and_its_account_can_do_the_job_and_no_more() {
    let mut world = World::bare();
    world.start_controllers();
    world.apply(object(
        "Namespace",
        "ops",
        json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}),
    ));
    let helm = |arguments: &[&str]| world.helm(&[arguments, &["-n", "ops"]].concat()).ok();
    helm(&[
        "install",
        "oarlock",
        &in_repo("deploy/chart"),
        "--set",
        "shards={blue}",
    ]);
    eventually("its Pods are admitted", || {
        world.list("Pod", "ops").len() == 4
    });

    let may = |what: &str| world.allows(&format!("{what} --as=system:serviceaccount:ops:oarlock"));
    assert!(may("impersonate serviceaccounts -n ops"));
    let webhooks = "patch validatingwebhookconfigurations/oarlock-webhook";
    for what in [
        "list secrets -A",
        "list secrets -n ops",
        "create pods -n ops",
        "create pods -n shop",
        "impersonate serviceaccounts -n kube-system",
        "impersonate users",
        "impersonate groups",
        "create wasmcontrollers",
        webhooks,
    ] {
        assert!(!may(what), "{what}");
    }

    let port = free_port();
    let arguments =
        world.get("Deployment", "ops/oarlock")["spec"]["template"]["spec"]["containers"][0]["args"]
            .take();
    // Outside a container, the host needs a free port and a local folder in place of /cache.
    let local = |argument: &Value| {
        text(argument)
            .replace(":8080", &format!("127.0.0.1:{port}"))
            .replace(
                "/cache",
                &target_dir().join("test-cache").display().to_string(),
            )
    };
    let token = world
        .kubectl(&["create", "token", "oarlock", "-n", "ops"])
        .ok();
    let mut command = binary();
    command
        .args(arguments.as_array().unwrap().iter().map(local))
        .env("KUBECONFIG", world.kubeconfig_for(token.trim(), &world.url));
    let host = Host {
        process: Process::start(&mut command, world.scratch.path("host.log").into()),
        port,
    };
    eventually("it is ready", || host.is_ready());
    world
        .oarlock(&[
            "load",
            &plugin("webapp"),
            "--yes",
            "--host-namespace",
            "ops",
        ])
        .ok();
    world.apply(webapp("web", "shop:1"));
    world.holds("shop/web", "one");
    world.patch("ConfigMap", "shop/web", json!({"data": {"key": "drifted"}}));
    world.holds("shop/web", "one");
    world
        .oarlock(&["unload", "webapp", "--host-namespace", "ops"])
        .ok();

    helm(&[
        "upgrade",
        "oarlock",
        &in_repo("deploy/chart"),
        "--set",
        "webhook.enabled=true",
    ]);
    eventually("it has the webhook's rights", || may(webhooks));
    helm(&["uninstall", "oarlock"]);
    assert!(
        !world.has("ValidatingWebhookConfiguration", "oarlock-webhook")
            && world.has("Deployment", "shop/web")
    );
}

#[test]
fn the_charts_values_reach_its_objects_and_a_wrong_one_is_refused_by_name() {
    let mut world = World::bare();
    world.start_controllers();
    let mut monitors = crd("Widget", "Namespaced", false);
    monitors["spec"]["names"] = json!({"kind": "PodMonitor", "plural": "podmonitors"});
    monitors["metadata"]["name"] = "podmonitors.monitoring.coreos.com".into();
    monitors["spec"]["group"] = "monitoring.coreos.com".into();
    world.apply(monitors);
    eventually("it is served", || {
        world.kubectl(&["get", "podmonitors"]).code == 0
    });
    let install = |values: Value| {
        let values = world.scratch.write("values.yaml", values.to_string());
        let chart = in_repo("deploy/chart");
        world.helm(&[
            "upgrade",
            "--install",
            "oarlock",
            &chart,
            "-f",
            &values,
            "-n",
            "default",
        ])
    };
    install(json!({"podMonitor": {"enable": true}})).exits(1, "'enable' not allowed");
    install(json!({"shards": ["Blue"]})).exits(1, "/shards/0");

    let term = json!({"matchExpressions": [{"key": "pool", "operator": "Exists"}]});
    let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}});
    let peers = json!([{"namespaceSelector": {"matchLabels": {"team": "monitoring"}}}]);
    install(json!({
        "affinity": affinity,
        "envFrom": [{"configMapRef": {"name": "settings"}}],
        "podSecurityContext": {"fsGroup": 7},
        "securityContext": {"readOnlyRootFilesystem": false},
        "webhook": {"enabled": true},
        "podMonitor": {"enabled": true},
        "networkPolicy": {"enabled": true, "metricsFrom": peers},
    }))
    .ok();

    let template = world.get("Deployment", "default/oarlock")["spec"]["template"].take();
    let pod = &template["spec"];
    let container = &pod["containers"][0];
    assert_eq!(pod["affinity"], affinity);
    assert_eq!(
        pod["securityContext"],
        json!({"fsGroup": 7, "runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}})
    );
    assert_eq!(
        container["securityContext"],
        json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}, "readOnlyRootFilesystem": false})
    );
    assert_eq!(container["envFrom"][0]["configMapRef"]["name"], "settings");

    let spec_of = |resource: &str| {
        let found = world.kubectl(&["get", resource, "oarlock", "-n", "default", "-o", "json"]);
        found.json()["spec"].take()
    };
    // The alerts look for the job of this name.
    let job_label = spec_of("podmonitor")["jobLabel"].take();
    assert_eq!(template["metadata"]["labels"][text(&job_label)], "oarlock");
    let policy = spec_of("networkpolicy");
    assert_eq!(policy["ingress"][0]["from"], peers);
    assert_eq!(
        policy["ingress"][1],
        json!({"ports": [{"port": "webhook", "protocol": "TCP"}]})
    );
    assert_eq!(policy["egress"], json!([{}]));
}
