//! When the host may delete a child in order to recreate it, and when it may not.

use crate::support::*;

fn on_jobs(more: Value) -> Value {
    merged(
        json!({"match": {"rules": [{"apiGroups": ["batch"], "resources": ["jobs"]}]}}),
        more,
    )
}

fn job(image: &str, label: &str) -> Value {
    let fields = merged(
        job_spec(image),
        json!({"metadata": {"labels": {"label": label}}}),
    );
    with_option(child("Job", "migrate", fields), "recreate")
}

#[test]
fn a_mutating_policy_that_comes_changes_fails_or_goes_recreates_nothing_and_shapes_the_next_creation()
 {
    let world = World::new();
    let mut host = world.host();
    world.controller(json!({"children": rules(&["Job", "ConfigMap"])}));
    let script =
        |image, label| json!({"children": [job(image, label), config_map("witness", "image")]});
    world.script("p", script("image:1", "a"));
    let first = uid(&world.wait_there("Job", "shop/migrate"));

    // The ConfigMap `witness` is updated in place, so its value proves that the parent has been
    // reconciled under each policy.
    let rules = json!([{"apiGroups": ["batch", ""], "resources": ["jobs", "configmaps"]}]);
    let spec = json!({"mutating": true, "failurePolicy": "Ignore", "match": {"rules": rules}});
    let mirror = |name: &str| json!({"replace": [":\"image", format!(":\"{name}/image")]});
    for (script, witness) in [
        (mirror("one"), "one/image"),
        (mirror("two"), "two/image"),
        (json!({"fail": "no"}), "image"),
    ] {
        world.policy("mirror", script, spec.clone());
        world.holds("shop/witness", witness);
        assert_eq!(uid(&world.get("Job", "shop/migrate")), first, "{witness}");
    }

    world.policy("mirror", mirror("two"), spec);
    world.load("default-resources");
    world.holds("shop/witness", "two/image");
    world.script("p", script("image:2", "a"));
    let second = world.wait("Job", "shop/migrate", |it| {
        container(it)["image"] == "two/image:2"
    });
    assert_eq!(container(&second)["resources"]["requests"]["cpu"], "100m");

    for name in ["policy/mirror", "default-resources"] {
        world.oarlock(&["unload", name]).ok();
    }
    world.holds("shop/witness", "image");
    host = world.restart(host);
    // Labels still follow the plugin, and drift in them is still repaired.
    world.script("p", script("image:2", "b"));
    world.wait("Job", "shop/migrate", |it| {
        it["metadata"]["labels"]["label"] == "b"
    });
    world.edit(
        "Job",
        "shop/migrate",
        &[("/metadata/labels/label", "drifted".into())],
    );
    let last = world.wait("Job", "shop/migrate", |it| {
        it["metadata"]["labels"]["label"] == "b"
    });
    assert_eq!((uid(&last), &last["spec"]), (uid(&second), &second["spec"]));
    host.settle(0);
    let audit = world.audit();
    world.restart(host).settle(1);
    assert_eq!(child_writes(&audit), NONE);
}

#[test]
fn a_replacement_is_judged_as_a_create_before_the_old_child_is_deleted() {
    let world = World::new();
    let _host = world.host();
    world.controller(json!({"children": rules(&["Job", "Pod"])}));
    let pod =
        |spec: Value| with_option(child("Pod", "web", merged(pod_spec("a"), spec)), "recreate");
    world.fails(
        "p",
        json!({"children": [job("good", ""), pod(json!({}))]}),
        "Progressing",
        "",
    );
    world.policy(
        "gate",
        json!({"operation": "CREATE", "deny": ["no new Jobs"]}),
        on_jobs(json!({})),
    );
    world.ready("WasmPolicy", "gate");
    world.load("pod-security");
    let audit = world.audit();

    assert_eq!(
        condition(&world.reconciled_again("p"), "Ready")["reason"],
        "Progressing",
        "what exists is not created"
    );
    world.fails(
        "p",
        json!({"children": [job("next", ""), pod(json!({}))]}),
        "PolicyDenied",
        "no new Jobs",
    );
    let privileged = pod(json!({"spec": {"hostPID": true}}));
    world.fails(
        "p",
        json!({"children": [job("good", ""), privileged]}),
        "PolicyDenied",
        "spec.hostPID",
    );
    assert_eq!(child_writes(&audit), NONE);
}

#[test]
fn a_service_with_a_fixed_port_and_address_is_renamed_and_recreated_but_not_lost_to_an_invalid_one()
{
    let world = World::new();
    let _host = world.host();
    world.controller(json!({"children": rules(&["Service"])}));
    let spec = |port: u32| json!({"type": "NodePort", "clusterIP": "10.96.0.77", "ports": [{"port": port, "nodePort": 30080}]});
    world.plays("p", json!({"children": [service("old", spec(80))]}));
    world.plays("p", json!({"children": [service("new", spec(80))]}));
    assert!(!world.has("Service", "shop/old"));
    let renamed = world.get("Service", "shop/new");
    assert_eq!(renamed["spec"]["ports"][0]["nodePort"], 30080);

    world.plays(
        "p",
        json!({"children": [with_option(service("new", spec(81)), "recreate")]}),
    );
    let recreated = world.get("Service", "shop/new");
    assert_ne!(uid(&recreated), uid(&renamed));
    assert_eq!(recreated["spec"]["clusterIP"], "10.96.0.77");

    world.fails(
        "p",
        json!({"children": [service("invalid", spec(99_999))]}),
        "ApplyFailed",
        "Service shop/new is deleted only after",
    );
    world.fails(
        "rival",
        json!({"children": [service("rival", spec(80))]}),
        "ApplyFailed",
        "already allocated",
    );
    assert_eq!(uid(&world.get("Service", "shop/new")), uid(&recreated));
}

#[test]
fn a_job_from_which_a_policy_took_a_field_stays_as_it_is_when_the_policy_goes() {
    let world = World::new();
    let host = world.host();
    world.policy(
        "strip",
        json!({"replace": [",\"workingDir\":\"/root\"", ""]}),
        on_jobs(json!({"mutating": true})),
    );
    world.ready("WasmPolicy", "strip");
    world.controller(json!({"children": rules(&["Job"])}));
    let mut job = job("a", "");
    job["manifest"]["spec"]["template"]["spec"]["containers"][0]["workingDir"] = "/root".into();
    world.fails("p", json!({"children": [job]}), "Progressing", "");
    assert!(container(&world.get("Job", "shop/migrate"))["workingDir"].is_null());
    let audit = world.audit();
    world.oarlock(&["unload", "strip"]).ok();
    let _host = world.restart(host);
    assert_eq!(
        condition(&world.reconciled_again("p"), "Ready")["reason"],
        "Progressing"
    );
    assert_eq!(child_writes(&audit), NONE);
}

#[test]
fn a_revision_that_stops_retaining_a_child_is_shown_and_held_as_a_delete() {
    let world = World::new();
    let _host = world.host();
    let config = |child: Value| json!({"all": {"children": [child]}});
    world.controller(json!({"config": config(with_option(config_map("data", ""), "retain"))}));
    world.plays("p", json!({}));

    let next = config(config_map("data", ""));
    let file = world.scratch.write("config.json", next.to_string());
    let report = world
        .oarlock(&[
            "diff",
            "puppet",
            &plugin("puppet"),
            "--config",
            &file,
            "-o",
            "json",
        ])
        .exits(1, "")
        .json();
    assert_eq!(report["delete"], 1);
    assert_eq!(
        report["groups"][0]["example"],
        "ConfigMap shop/data is no longer retained"
    );
    world.declare("puppet", json!({"config": next}));
    world
        .oarlock(&["rollout", "status", "puppet"])
        .exits(1, "ConfigMap shop/data would no longer be retained");
    assert!(world.get("ConfigMap", "shop/data")["metadata"]["ownerReferences"].is_null());
}
