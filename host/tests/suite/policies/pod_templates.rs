//! `podTemplates`: a policy on Pods judges the Pod that a workload would make.

use super::stage::*;
use crate::support::*;

const DENIAL: &str = "template.metadata.name: not this";

/// A policy that denies a Pod with `wicked` in it.
fn load(world: &World, flags: &[&str]) -> Ran {
    let description =
        json!({"name": "rules", "match": {"rules": [{"apiGroups": [""], "resources": ["pods"]}]}});
    let module = world
        .scratch
        .write("rules.wasm", described_policy(&description));
    let config = world.scratch.write(
        "config.json",
        json!({"when": "wicked", "deny": ["not this"]}).to_string(),
    );
    let command = [
        "load",
        &module,
        "--yes",
        "--config",
        &config,
        "--applies-to=children,admission,audit",
    ];
    world.oarlock(&[&command, flags].concat())
}

#[test]
fn every_workload_is_denied_in_all_four_places_with_the_path_of_its_template() {
    let Stage { world, .. } = &Stage::new();
    load(world, &[]).ok();
    let wicked = |kind| workload(kind, "shop/web", pod_spec("wicked"));
    world.apply_all(WORKLOADS.map(wicked));
    load(world, &["--pod-templates"]).exits(1, "deny 7 objects");
    world.oarlock(&["rollout", "approve", "rules"]).ok();

    let policy = world.wait(POLICY, "rules", |it| {
        it["status"]["audit"]["violations"] == 7
    });
    let policy = world.scratch.write("policy.json", policy.to_string());
    world.controller(json!({"children": rules(&WORKLOADS)}));
    for kind in WORKLOADS {
        let path = if kind == "CronJob" {
            "spec.jobTemplate.spec."
        } else {
            "spec."
        };
        let denial = format!("rules: {path}{DENIAL}");
        until_denied(
            world,
            &workload(kind, "shop/new", pod_spec("wicked")),
            &denial,
        );
        assert_eq!(
            world.dry_run(&workload(kind, "shop/new", pod_spec("good"))),
            Ok(())
        );
        let file = world
            .scratch
            .write("workload.json", wicked(kind).to_string());
        offline(&[
            "check",
            &world.scratch.path("rules.wasm"),
            "--policy",
            &policy,
            "-f",
            &file,
        ])
        .exits(1, &denial);
        let child = json!({"manifest": workload(kind, "child", pod_spec("wicked"))});
        world.fails("p", json!({"children": [child]}), "PolicyDenied", &denial);
    }
}

#[test]
fn a_workload_from_before_the_policy_can_be_scaled_and_deleted_even_while_no_host_runs() {
    let Stage { world, host, .. } = &Stage::new();
    world.controller(json!({"children": rules(&["Deployment"])}));
    let script = |replicas: u32, image: &str| {
        let manifest = merged(
            workload("Deployment", "child", pod_spec(image)),
            json!({"spec": {"replicas": replicas}}),
        );
        json!({"children": [{"manifest": manifest, "ready": true}]})
    };
    world.plays("p", script(1, "wicked"));
    world.apply_all(WORKLOADS.map(|kind| workload(kind, "shop/web", pod_spec("wicked"))));
    load(world, &["--pod-templates"]).exits(1, "stall 0 parents");
    world.oarlock(&["rollout", "approve", "rules"]).ok();
    until_denied(
        world,
        &workload("Job", "shop/new", pod_spec("wicked")),
        DENIAL,
    );

    world.plays("p", script(0, "wicked"));
    assert_eq!(world.get("Deployment", "shop/child")["spec"]["replicas"], 0);
    world.fails("p", script(0, "wicked:2"), "PolicyDenied", DENIAL);
    world
        .kubectl(&[
            "set",
            "image",
            "-n",
            "shop",
            "deployment/web",
            "main=wicked:2",
        ])
        .exits(1, DENIAL);
    world
        .kubectl(&["set", "image", "-n", "shop", "daemonset/web", "main=good"])
        .ok();

    host.process.signal(Signal::KILL);
    world.patch("Deployment", "shop/web", json!({"spec": {"replicas": 0}}));
    world.patch("CronJob", "shop/web", json!({"spec": {"suspend": true}}));
    for kind in WORKLOADS {
        world.delete_with(kind, "shop/web", "Background");
    }
}

#[test]
fn the_object_selector_and_the_plugin_see_the_pod_as_it_would_be_made() {
    let Stage { world, .. } = &Stage::new();
    let matches = json!({"podTemplates": true, "objectSelector": {"matchLabels": {"app": "web"}}, "rules": [{"apiGroups": [""], "resources": ["pods"]}]});
    let script = json!({"when": r#""requests":{"cpu":"1"}"#, "deny": ["not this"]});
    world.policy(
        "rules",
        script,
        json!({"appliesTo": ["Admission"], "match": matches}),
    );
    // Only a Pod gets its limits as its requests.
    let pod = json!({"spec": {"containers": [{"name": "a", "image": "a", "resources": {"limits": {"cpu": "1"}}}]}});
    until_denied(
        world,
        &workload("Deployment", "shop/web", pod.clone()),
        DENIAL,
    );
    let other = merged(
        workload("Deployment", "shop/other", pod),
        json!({"metadata": {"labels": {"app": "web"}}}),
    );
    assert_eq!(world.dry_run(&other), Ok(()));
}
