//! Load a plugin, apply a parent, and have its children kept right.

use crate::support::*;

#[test]
fn a_webapp_is_created_updated_repaired_and_deleted_on_a_cluster_that_had_no_oarlock() {
    let mut world = World::bare();
    world
        .oarlock(&["load", &plugin("webapp")])
        .exits(2, "pass --yes");
    assert!(!world.has("Namespace", "oarlock-system"));
    world
        .oarlock_without_host(&["load", &plugin("webapp"), "--yes"])
        .exits(1, "no host is running");
    let _host = Host::start(
        &mut world.host_command("root-host", &world.url),
        &world.scratch,
    );
    world
        .oarlock(&["load", &plugin("webapp")])
        .exits(0, "is Ready");
    world.start_controllers();
    let _kubelet = Kubelet::start(&world);

    world.apply(webapp("web", "shop:1"));
    world
        .kubectl(&[
            "wait",
            "--for=condition=Ready",
            "-n",
            "shop",
            "webapp/web",
            "--timeout=60s",
        ])
        .ok();
    assert_eq!(
        world.get("WebApp", "shop/web")["status"]["readyReplicas"],
        2
    );

    let pods = || {
        world
            .list("Pod", "shop")
            .iter()
            .map(uid)
            .collect::<Vec<_>>()
    };
    let before = pods();
    world.patch(
        "WebApp",
        "shop/web",
        json!({"spec": {"settings": {"key": "two"}}}),
    );
    assert_eq!(
        world.ready("WebApp", "shop/web")["status"]["observedGeneration"],
        2
    );
    world.holds("shop/web", "two");
    eventually("the Pods have rolled", || {
        pods().iter().all(|pod| !before.contains(pod))
    });

    world
        .kubectl(&["scale", "-n", "shop", "deployment/web", "--replicas=5"])
        .ok();
    world.wait("Deployment", "shop/web", |it| it["spec"]["replicas"] == 2);
    world.delete("Service", "shop/web");
    world.wait_there("Service", "shop/web");

    for edit in 1..=5 {
        world.patch(
            "WebApp",
            "shop/web",
            json!({"spec": {"image": format!("shop:edit-{edit}")}}),
        );
    }
    assert_eq!(
        world.ready("WebApp", "shop/web")["status"]["observedGeneration"],
        7
    );
    assert_eq!(
        image_of(&world.get("Deployment", "shop/web")),
        "shop:edit-5"
    );

    world.delete("WebApp", "shop/web");
    for kind in ["ConfigMap", "Deployment", "Service"] {
        world.wait_gone(kind, "shop/web");
    }
}

#[test]
fn a_new_webapp_costs_four_writes_and_neither_rest_nor_a_restart_costs_any() {
    let world = World::new();
    let mut host = world.host();
    world.load("webapp");
    let audit = world.audit();
    world.apply(webapp("web", "shop:1"));
    world.unready("WebApp", "shop/web", "Progressing", "Deployment shop/web");
    world.reconcile_all(&host, "WebApp");
    let mut writes = brief(&audit.writes());
    writes.sort();
    assert_eq!(
        writes,
        ["configmaps", "deployments", "services", "webapps/status"]
            .map(|resource| format!("patch {resource} shop/web"))
    );
    assert!(
        audit
            .writes()
            .iter()
            .all(|entry| entry.user == "system:serviceaccount:oarlock-system:controller-webapp")
    );

    world.wait("WasmController", "webapp", |it| {
        it["status"]["parents"]["total"] == 1
    });
    host.settle(1);
    let audit = world.audit();
    world.reconcile_all(&host, "WebApp");
    assert!(host.process.stop().success());
    world.host().settle(1);
    let mut writes = audit.entries();
    writes.retain(|entry| {
        entry.is_write() && !["leases", "selfsubjectreviews"].contains(&&*entry.resource)
    });
    assert_eq!(brief(&writes), NONE);
}

#[test]
fn a_route_that_turns_inactive_loses_its_cronjob_and_keeps_its_last_run() {
    let world = World::new();
    let _host = world.host();
    world.load("scheduled-route");
    world.apply(object(
        "BusRoute",
        "shop/line-7",
        json!({"spec": {"number": "7", "active": true, "schedule": "0 3 * * *"}}),
    ));
    world.ready("BusRoute", "shop/line-7");
    world.patch(
        "CronJob",
        "shop/line-7/status",
        json!({"status": {"lastScheduleTime": "2026-03-01T03:00:00Z"}}),
    );
    world.wait("BusRoute", "shop/line-7", |route| {
        route["status"]["lastRun"] == "2026-03-01T03:00:00Z"
    });

    world.patch(
        "BusRoute",
        "shop/line-7",
        json!({"spec": {"active": false}}),
    );
    world.wait_gone("CronJob", "shop/line-7");
    assert_eq!(
        world.ready("BusRoute", "shop/line-7")["status"]["lastRun"],
        "2026-03-01T03:00:00Z"
    );
}

#[test]
fn a_panic_changes_no_child_and_keeps_the_last_status() {
    let world = World::new();
    let _host = world.host();
    world.controller(json!({}));
    world.plays(
        "p",
        json!({"children": [config_map("a", "one")], "status": {"size": 1}}),
    );
    let audit = world.audit();
    let parent = world.fails(
        "p",
        json!({"mischief": "panic"}),
        "PluginFailed",
        "mischief.rs:",
    );
    assert_eq!(
        (
            &parent["status"]["size"],
            &condition(&parent, "Stalled")["status"]
        ),
        (&json!(1), &json!("True"))
    );
    world.event("PluginFailed", "the script says to");
    assert_eq!(child_writes(&audit), NONE);
}

#[test]
fn controllers_start_change_and_stop_while_the_host_runs_and_it_outlasts_the_api_server() {
    let mut world = World::new();
    let host = world.host();
    world.declare(
        "broken",
        json!({"parent": rule("Giant"), "plugin": {"file": {"path": "absent.wasm"}}}),
    );
    world.unready("WasmController", "broken", "SourceFailed", "absent.wasm");
    world.controller(json!({}));
    world.plays("p", json!({"children": [config_map("a", "one")]}));
    assert!(host.is_ready());

    let swapped = world.get("WasmController", "puppet")["status"]["current"]["sha256"].clone();
    world
        .scratch
        .write("plugins/puppet.wasm", variant(&plugin("puppet"), 1));
    world.wait("WasmController", "puppet", |it| {
        it["status"]["previous"]["sha256"] == swapped
    });

    world.restart_api_server();
    world.plays("p", json!({"children": [config_map("a", "two")]}));
    world.holds("shop/a", "two");

    world.delete("WasmController", "puppet");
    eventually("its metrics have gone", || {
        host.metric_or_zero("oarlock_reconciles_total", "puppet") == 0.0
    });
    let audit = world.audit();
    world.script("p", json!({}));
    // A suspended controller writes nothing itself. Its rehearsal shows that the host has read the
    // edited parent.
    world.declare("witness", json!({"suspend": true}));
    world.wait("WasmController", "witness", |it| {
        it["status"]["rollout"]["parents"] == 1
    });
    assert_eq!(brief(&audit.writes()), NONE);
}
