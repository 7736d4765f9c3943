//! What a rollout does when a revision's Pods do not stay up, or its migration has run. The tests in `node/` have real
//! containers.

use super::puppets::CONTROLLER;
use crate::support::*;

fn running_world() -> (World, Kubelet, Host) {
    let mut world = World::new();
    world.start_controllers();
    let kubelet = Kubelet::start(&world);
    kubelet.judge(|pod| {
        match text(&pod["spec"]["containers"][0]["image"]).split_once(".example/") {
            Some(("crashes", _)) => Fate::CrashLooping,
            Some(("hangs", _)) => Fate::Pending,
            Some(("new", _)) => Fate::JustStarted,
            _ => Fate::Ready,
        }
    });
    let host = world.host();
    (world, kubelet, host)
}

/// The names of the Deployments that have ever been changed.
fn touched(world: &World) -> Vec<String> {
    let mut deployments = world.list("Deployment", "shop");
    deployments.retain(|it| it["metadata"]["generation"] != 1);
    deployments.iter().map(Client::name_of).collect()
}

#[test]
fn a_revision_reaches_one_running_app_and_goes_on_only_if_its_pods_stay_up() {
    let (world, _kubelet, host) = running_world();
    world.load("webapp");
    // Of these, only `running` would show what a new image does.
    for (name, replicas) in [
        ("running", 1),
        ("stopped-1", 0),
        ("stopped-2", 0),
        ("stopped-3", 0),
        ("stopped-4", 0),
    ] {
        world.apply(merged(
            webapp(name, "shop:1"),
            json!({"spec": {"replicas": replicas}}),
        ));
        world.ready("WebApp", &format!("shop/{name}"));
    }
    let change = |registry: &str, rollout: Value| {
        world.patch(
            "WasmController",
            "webapp",
            json!({"spec": {"config": {"registry": registry}, "rollout": rollout}}),
        );
    };
    let is_back = || {
        world.wait("Deployment", "shop/running", |it| image_of(it) == "shop:1");
        world.ready("WebApp", "shop/running");
        assert_eq!(touched(&world), ["shop/running"]);
    };

    change("crashes.example", json!({}));
    let crash = "its container app is in CrashLoopBackOff, and last exited with code 3 (Error)";
    world.unready("WasmController", "webapp", "RolledBack", crash);
    is_back();

    change("hangs.example", json!({"stepTimeout": "1s"}));
    world.unready(
        "WasmController",
        "webapp",
        "RolledBack",
        "after 1s, WebApp shop/running is not ready again",
    );
    is_back();

    change(
        "crashes.example/again",
        json!({"stepTimeout": null, "onFailure": "Hold"}),
    );
    world.unready(
        "WasmController",
        "webapp",
        "Held",
        "`oarlock rollout undo webapp` moves its parents back",
    );
    world
        .oarlock(&["why", "webapp/running", "-n", "shop"])
        .exits(1, "└─ Pod shop/running-")
        .exits(1, crash);
    world.oarlock(&["status", "webapp"]).exits(1, crash);
    world.oarlock(&["rollout", "undo", "webapp"]).ok();
    is_back();

    // An edit of the canary does not let the revision pass.
    change("hangs.example/again", json!({"onFailure": null}));
    world.wait("Deployment", "shop/running", |it| {
        image_of(it).starts_with("hangs")
    });
    world.patch(
        "WebApp",
        "shop/running",
        json!({"spec": {"settings": {"key": "edited"}}}),
    );
    world.wait("WasmController", "webapp", |it| {
        it["status"]["rollout"]["exempt"].is_string()
    });
    change(
        "hangs.example/again",
        json!({"stepTimeout": "1s", "minReady": "1s"}),
    );
    world.unready(
        "WasmController",
        "webapp",
        "Held",
        "WebApp shop/running does not run",
    );
    world.oarlock(&["rollout", "undo", "webapp"]).ok();
    is_back();

    // The wait is kept across a restart.
    change(
        "new.example",
        json!({"stepTimeout": null, "minReady": "1h"}),
    );
    world.unready(
        "WasmController",
        "webapp",
        "Progressing",
        "must stay up for 1h",
    );
    let host = world.restart(host);
    host.settle(5);
    assert_eq!(touched(&world), ["shop/running"]);
    change("new.example", json!({"minReady": "1s"}));
    world.ready("WasmController", "webapp");
    assert_eq!(touched(&world).len(), 5);

    host.settle(0);
    let audit = world.audit();
    world.reconcile_all(&host, "WebApp");
    assert!(
        audit
            .entries()
            .iter()
            .all(|request| request.resource != "pods")
    );
}

#[test]
fn a_parent_whose_migration_has_run_is_moved_back_only_by_a_person() {
    let (world, _kubelet, host) = running_world();
    let spec = |version: &str, image: &str| {
        let migration = with_option(child("Job", "$name", job_spec(version)), "once");
        let app = child("Deployment", "$name", deployment_spec(pod_spec(image)));
        let children = json!([migration, merged(app, json!({"after": [0]}))]);
        json!({"children": rules(&["Job", "Deployment"]), "config": {"all": {"children": children}}})
    };
    world.controller(spec("v1", "shop:1"));
    for name in ["a", "b", "c"] {
        world.plays(name, json!({}));
    }
    let migrated = |version: &str| {
        let mut jobs = world.list("Job", "shop");
        jobs.retain(|job| image_of(job) == version);
        Vec::from_iter(jobs.iter().map(Client::name_of))
    };

    world.declare("puppet", spec("v2", "crashes.example/shop:2"));
    world.unready(
        CONTROLLER.0,
        CONTROLLER.1,
        "RolledBack",
        "It has run a once child for Puppet shop/",
    );
    let canary = migrated("v2");
    assert_eq!(canary.len(), 1);
    let host = world.restart(host);
    world.reconcile_all(&host, "Puppet");
    assert_eq!(migrated("v2"), canary);

    // Nor does it go back while the next revision waits.
    world.declare(
        "puppet",
        merged(
            spec("v3", "shop:3"),
            json!({"rollout": {"approval": "Manual"}}),
        ),
    );
    world.unready(CONTROLLER.0, CONTROLLER.1, "Held", "");
    let host = world.restart(host);
    world.reconcile_all(&host, "Puppet");
    assert_eq!(migrated("v2"), canary);
    world.unready("Puppet", &canary[0], "ChildFailed", "CrashLoopBackOff");

    world.oarlock(&["rollout", "undo", "puppet"]).ok();
    eventually("it has gone back", || migrated("v1").len() == 3);
    world.ready("Puppet", &canary[0]);

    // Its old mark does not take it to the same revision ahead of the steps.
    let nobody = json!({"selector": {"matchLabels": {"no": "body"}}, "soak": "1h"});
    world.declare(
        "puppet",
        merged(
            spec("v2", "crashes.example/shop:2"),
            json!({"rollout": {"steps": [nobody]}}),
        ),
    );
    world.unready(CONTROLLER.0, CONTROLLER.1, "Held", "there are none");
    let approval = world.get(CONTROLLER.0, CONTROLLER.1)["status"]["holds"]["approval"].take();
    world.patch(
        CONTROLLER.0,
        CONTROLLER.1,
        json!({"metadata": {"annotations": {"oarlock.dev/approve": approval}}}),
    );
    world.unready(CONTROLLER.0, CONTROLLER.1, "Progressing", "soaks");
    world.reconcile_all(&host, "Puppet");
    assert_eq!(migrated("v2"), NONE);

    // A fix is not blamed for the Pod that still crashes while its own migration runs.
    world.declare("puppet", spec("v4", "crashes.example/shop:4"));
    world.unready(CONTROLLER.0, CONTROLLER.1, "RolledBack", "CrashLoopBackOff");
    world.declare("puppet", spec("v5", "shop:5"));
    world.ready(CONTROLLER.0, CONTROLLER.1);
    assert_eq!(migrated("v5").len(), 3);
}

#[test]
fn steps_that_an_earlier_crd_filled_in_give_way_to_the_default_and_those_that_someone_wrote_stay() {
    let world = World::new();
    let _host = world.host();
    let rollout = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/rollout";
    let crd = ("CustomResourceDefinition", "wasmcontrollers.oarlock.dev");
    let min_ready = format!("{rollout}/properties/minReady");
    let defaults = format!("{rollout}/default");
    let today = world.get(crd.0, crd.1);
    let all_at_once = json!([{"percent": 100}]);
    let earlier = json!({"steps": all_at_once, "stepTimeout": "10m"});
    world.edit(
        crd.0,
        crd.1,
        &[(&defaults, earlier), (&min_ready, Value::Null)],
    );

    let parent = |name: &str| {
        merged(
            rule("Puppet"),
            json!({"selector": {"matchLabels": {"for": name}}}),
        )
    };
    let created = object(
        "WasmController",
        "created",
        json!({"spec": {"plugin": {"file": {"path": "puppet.wasm"}}, "parent": parent("created")}}),
    );
    let path = Client::path("WasmController", "");
    eventually("the earlier CRD is in force", || {
        let stored = world.call(
            "POST",
            &format!("{path}?dryRun=All"),
            Some(("json", &created)),
        );
        stored.is_ok_and(|it| it["spec"]["rollout"]["steps"] == all_at_once)
    });
    world.allow_as_load_does(&created);
    until("it is created", || {
        world.call("POST", &path, Some(("json", &created)))
    });
    world.declare("applied", json!({"parent": parent("applied")}));
    world.declare(
        "chosen",
        json!({"parent": parent("chosen"), "rollout": {"steps": all_at_once}}),
    );
    world.edit(
        crd.0,
        crd.1,
        &[&defaults, &min_ready].map(|it| (&**it, today.pointer(it).unwrap().clone())),
    );

    for (name, has_canary) in [("created", true), ("applied", true), ("chosen", false)] {
        world.ready("WasmController", name);
        world.apply(object(
            "Puppet",
            &format!("shop/{name}"),
            json!({"metadata": {"labels": {"for": name}}}),
        ));
        world.ready("Puppet", &format!("shop/{name}"));
        let never_ready = json!({"all": {"conditions": [["Ready", false]]}});
        world.patch(
            "WasmController",
            name,
            json!({"spec": {"config": never_ready}}),
        );
        let step = if has_canary {
            "serves one of the parents"
        } else {
            "serves 100% of the parents"
        };
        world.unready("WasmController", name, "Progressing", step);
    }
}
