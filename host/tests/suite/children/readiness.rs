//! When a child counts as ready, and what its parent says while it does not.

use crate::support::*;

fn after_first(first: Value) -> Value {
    json!({"children": [first, merged(config_map("$name-next", ""), json!({"after": [0]}))]})
}

#[test]
fn a_custom_child_is_ready_by_a_current_status_or_after_a_while_without_one() {
    let world = World::new().with_timers("first-status=8s");
    world.define(crd("Widget", "Namespaced", true));
    let _host = world.host();
    world.controller(json!({"children": rules(&["Widget", "ConfigMap"])}));
    let script = |size: u8| after_first(child("Widget", "$name", json!({"spec": {"size": size}})));
    for name in ["silent", "reported"] {
        world.fails(
            name,
            script(1),
            "Progressing",
            "its controller has not written a status yet",
        );
        assert!(!world.has("ConfigMap", &format!("shop/{name}-next")));
    }

    let report = |generation: u8| {
        let ready = json!({"type": "Ready", "status": "True", "observedGeneration": generation});
        world.patch(
            "Widget",
            "shop/reported/status",
            json!({"status": {"conditions": [ready]}}),
        );
    };
    report(1);
    world.ready("Puppet", "shop/reported");
    world.fails("reported", script(2), "Progressing", "Widget shop/reported");
    assert_eq!(
        condition(&world.reconciled_again("reported"), "Ready")["status"],
        "False"
    );
    report(2);
    world.ready("Puppet", "shop/reported");

    world.ready("Puppet", "shop/silent");
}

#[test]
fn a_snapshot_must_be_ready_to_use_and_a_gateway_programmed() {
    let world = World::new();
    define_snapshots(&world);
    let approved = json!({"metadata": {"annotations": {"api-approved.kubernetes.io": "unapproved, a stand-in"}}});
    world.define(merged(crd("Gateway", "Namespaced", true), approved));
    let _host = world.host();
    world.controller(json!({"children": rules(&["VolumeSnapshot", "Gateway"])}));
    let programmed = |status: &str| json!({"conditions": [{"type": "Programmed", "status": status, "message": "no address"}]});
    for (kind, unready, cause, ready) in [
        (
            "VolumeSnapshot",
            json!({"readyToUse": false, "error": {"message": "disk full"}}),
            "(disk full)",
            json!({"readyToUse": true}),
        ),
        (
            "Gateway",
            programmed("False"),
            "(it is not Programmed: no address)",
            programmed("True"),
        ),
    ] {
        world.script(
            &kind.to_lowercase(),
            json!({"children": [child(kind, "a", json!({}))]}),
        );
        let parent = format!("shop/{}", kind.to_lowercase());
        world.wait_there(kind, "shop/a");
        world.patch(kind, "shop/a/status", json!({"status": unready}));
        world.unready("Puppet", &parent, "Progressing", cause);
        world.patch(kind, "shop/a/status", json!({"status": ready}));
        world.ready("Puppet", &parent);
    }
}

#[test]
fn what_comes_after_a_claim_goes_ahead_only_if_the_claim_waits_for_its_first_consumer() {
    let world = World::new();
    let _host = world.host();
    world.controller(json!({"children": rules(&["PersistentVolumeClaim", "ConfigMap"])}));
    for (name, mode) in [("eager", "Immediate"), ("late", "WaitForFirstConsumer")] {
        let spec = json!({"storageClassName": name, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        world.fails(
            name,
            after_first(child("PersistentVolumeClaim", name, json!({"spec": spec}))),
            "Progressing",
            "",
        );
        world.apply(object(
            "StorageClass",
            name,
            json!({"provisioner": "test.example/none", "volumeBindingMode": mode}),
        ));
    }
    world.wait_there("ConfigMap", "shop/late-next");
    world.unready(
        "Puppet",
        "shop/late",
        "Progressing",
        "it is bound only once a Pod uses it",
    );
    world.reconciled_again("eager");
    assert!(!world.has("ConfigMap", "shop/eager-next"));
}

#[test]
fn a_suspended_job_and_an_unschedulable_pod_are_judged_as_by_kstatus_and_named() {
    let mut world = World::new().with_timers("scheduling=6s");
    world.start_controllers();
    let _host = world.host();
    world.controller(json!({"children": rules(&["Job", "Pod", "ConfigMap"])}));
    let job = child(
        "Job",
        "$name",
        merged(job_spec("a"), json!({"spec": {"suspend": true}})),
    );
    let parent = world.plays("alone", json!({"children": [job]}));
    assert!(text(&condition(&parent, "Ready")["message"]).contains("Job shop/alone is suspended"));
    world.fails(
        "first",
        after_first(job),
        "Progressing",
        "Job shop/first (it is suspended)",
    );
    assert!(
        !world.has("ConfigMap", "shop/first-next"),
        "the Job has not done its work"
    );

    world.fails(
        "p",
        json!({"children": [child("Pod", "big", pod_spec("a"))]}),
        "Progressing",
        "",
    );
    let refusal = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "0/3 nodes are available"});
    world.patch(
        "Pod",
        "shop/big/status",
        json!({"status": {"conditions": [refusal]}}),
    );
    for reason in ["Progressing", "ChildFailed"] {
        world.unready(
            "Puppet",
            "shop/p",
            reason,
            "it is unschedulable: 0/3 nodes are available",
        );
    }
}

#[test]
fn a_new_parent_that_no_host_has_seen_does_not_pass_for_current() {
    let world = World::new();
    let printed = offline(&["load", &plugin("webapp"), "--dry-run", "-o", "json"]).json();
    world.define(printed["items"][0].clone());
    assert_eq!(
        world.apply(webapp("web", "shop:1"))["status"],
        json!({"observedGeneration": -1})
    );
}

#[test]
fn a_daemon_set_that_updates_on_delete_and_a_route_that_has_left_a_gateway_are_ready() {
    let world = World::new();
    let _host = world.host();
    let approval = json!({"api-approved.kubernetes.io": "unapproved, a stand-in"});
    world.define(merged(
        crd("HTTPRoute", "Namespaced", true),
        json!({"metadata": {"annotations": approval}}),
    ));
    world.controller(json!({"children": rules(&["DaemonSet", "HTTPRoute"])}));

    let agent = merged(
        deployment_spec(pod_spec("a")),
        json!({"spec": {"updateStrategy": {"type": "OnDelete"}}}),
    );
    world.fails(
        "set",
        json!({"children": [child("DaemonSet", "a", agent)]}),
        "Progressing",
        "DaemonSet",
    );
    let counts = json!({"observedGeneration": 1, "desiredNumberScheduled": 2, "numberReady": 2, "numberAvailable": 2});
    world.patch("DaemonSet", "shop/a/status", json!({"status": counts}));
    world.ready("Puppet", "shop/set");

    let route = child(
        "HTTPRoute",
        "a",
        json!({"spec": {"parentRefs": [{"name": "new"}]}}),
    );
    world.fails(
        "route",
        json!({"children": [route]}),
        "Progressing",
        "HTTPRoute",
    );
    let report = |accepted: &str| {
        let entry = |name, status, generation| json!({"parentRef": {"name": name, "namespace": "shop"}, "conditions": [{"type": "Accepted", "status": status, "message": name, "observedGeneration": generation}]});
        let parents = [entry("old", "True", 0), entry("new", accepted, 1)];
        world.patch(
            "HTTPRoute",
            "shop/a/status",
            json!({"status": {"parents": parents}}),
        );
    };
    report("False");
    world.unready("Puppet", "shop/route", "Progressing", "(new)");
    report("True");
    world.ready("Puppet", "shop/route");
}
