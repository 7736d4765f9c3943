//! The grant and the modules across rollouts that commands or commits start and end.

use crate::support::*;

const CONTROLLER: (&str, &str) = ("WasmController", "widgets");

/// A config under which each Widget has a Secret besides its ConfigMap.
fn with_secret() -> Value {
    json!({"all": {"children": [config_map("$name", "$value"), child("Secret", "$name", json!({}))]}})
}

fn granted_kinds(world: &World) -> Value {
    let controller = world.get(CONTROLLER.0, CONTROLLER.1);
    let rules = controller["spec"]["children"].as_array().unwrap();
    rules.iter().map(|rule| rule["kind"].clone()).collect()
}

#[test]
fn approve_and_undo_narrow_the_grant_and_undo_first_gives_back_what_its_revision_needs() {
    let world = World::new();
    let _host = world.host();
    let plugin = |kinds: &[&str]| world.widget_plugin("puppet", vec![plain_widget()], kinds);
    world
        .load_widgets(&plugin(&["ConfigMap", "Secret"]), with_secret())
        .ok();
    world.apply(widget("w", json!({"value": "one"})));
    world.ready("Widget", "shop/w");

    let next = plugin(&["ConfigMap", "Service"]);
    world
        .load_widgets(&next, json!({}))
        .exits(1, "1 child would be deleted");
    assert_eq!(
        granted_kinds(&world),
        json!(["ConfigMap", "Secret", "Service"])
    );
    world.oarlock(&["rollout", "undo", "widgets"]).ok();
    assert_eq!(granted_kinds(&world), json!(["ConfigMap", "Secret"]));
    eventually("the right is gone", || {
        !world.widgets_may_create("services")
    });

    world
        .load_widgets(&next, json!({}))
        .exits(1, "1 child would be deleted");
    world.oarlock(&["rollout", "approve", "widgets"]).ok();
    assert_eq!(granted_kinds(&world), json!(["ConfigMap", "Service"]));
    eventually("the right is gone", || !world.widgets_may_create("secrets"));
    world.wait_gone("Secret", "shop/w");

    world
        .oarlock(&["rollout", "undo", "widgets"])
        .exits(0, "is Ready");
    assert!(world.has("Secret", "shop/w"));
    assert_eq!(granted_kinds(&world), json!(["ConfigMap", "Secret"]));
}

#[test]
fn each_output_of_a_dry_run_with_a_base_is_safe_to_commit() {
    let world = World::new();
    let _host = world.host();
    let git = world.scratch.path("git.yaml");
    let commit = |module: &str, config: Value, base: &[&str]| {
        let config = world.widget_config(config);
        let printed =
            offline(&[&["load", module, "--config", &config, "--dry-run"], base].concat());
        world.scratch.write("git.yaml", printed.ok());
        let flags = ["--server-side", "--force-conflicts", "--field-manager=git"];
        world
            .kubectl(&[&["apply", "-f", &git][..], &flags].concat())
            .ok();
    };
    let old = world.widget_plugin("puppet", vec![plain_widget()], &["ConfigMap", "Secret"]);
    let tier = json!({"type": "string", "default": "gold"});
    let version = widget_version(
        "v1",
        json!({"value": {"type": "string"}, "tier": tier}),
        json!({}),
    );
    let new = world.widget_plugin("puppet", vec![version], &["ConfigMap"]);

    commit(&old, with_secret(), &[]);
    world.ready(CONTROLLER.0, CONTROLLER.1);
    let marks = world.widget_crd()["metadata"]["annotations"].take();
    assert_eq!(marks["kustomize.toolkit.fluxcd.io/prune"], "disabled");
    assert_eq!(
        marks["argocd.argoproj.io/sync-options"],
        "Prune=false,Delete=false"
    );
    world.apply(widget("w", json!({"value": "one"})));
    world.ready("Widget", "shop/w");

    // A setting that was added in Git stays.
    let edited = std::fs::read_to_string(&git).unwrap() + "  resyncPeriod: 3h\n";
    world.scratch.write("git.yaml", edited);
    commit(&new, json!({}), &["--base", &git]);
    let held = world.unready(
        CONTROLLER.0,
        CONTROLLER.1,
        "Held",
        "1 child would be deleted",
    );
    assert_eq!(held["spec"]["resyncPeriod"], "3h");
    world.apply(widget("later", json!({"value": "two"})));
    let later = world.ready("Widget", "shop/later");
    assert_eq!(later["spec"], json!({"value": "two"}));
    assert!(world.has("Secret", "shop/later"));

    let approval = json!({"oarlock.dev/approve": held["status"]["candidate"]["revision"]});
    world.patch(
        CONTROLLER.0,
        CONTROLLER.1,
        json!({"metadata": {"annotations": approval}}),
    );
    world.ready(CONTROLLER.0, CONTROLLER.1);
    commit(&new, json!({}), &["--base", &git]);
    world.ready(CONTROLLER.0, CONTROLLER.1);
    assert_eq!(granted_kinds(&world), json!(["ConfigMap"]));
    assert_eq!(world.get("Widget", "shop/later")["spec"]["tier"], "gold");
    eventually("the right is gone", || !world.widgets_may_create("secrets"));

    let empty = world.scratch.write("empty.yaml", "");
    offline(&["load", &new, "--dry-run", "--base", &empty])
        .exits(2, "has no WasmController named widgets");
}

#[test]
fn a_host_with_an_empty_cache_serves_and_undoes_after_the_modules_have_been_pruned() {
    let world = World::new();
    let start = |cache: &str| {
        world.forget_leader();
        world.host_with(&["--cache-dir", &world.scratch.path(cache)])
    };
    let host = start("first");
    let plugin = |kinds: &[&str]| world.widget_plugin("puppet", vec![plain_widget()], kinds);
    world
        .load_widgets(&plugin(&["ConfigMap", "Secret"]), with_secret())
        .ok();
    world.load_widgets(&plugin(&["ConfigMap"]), json!({})).ok();
    eventually("each module has a copy", || {
        world.module_copies().len() == 2
    });
    drop(host);
    let label = "oarlock.dev/for-controller=widgets";
    world
        .kubectl(&["delete", "configmaps", "-n", "oarlock-system", "-l", label])
        .ok();

    let _host = start("second");
    world.apply(widget("w", json!({"value": "one"})));
    world.holds("shop/w", "one");
    world
        .oarlock(&["rollout", "undo", "widgets"])
        .exits(0, "is Ready");
    world.wait_there("Secret", "shop/w");

    world.delete(CONTROLLER.0, CONTROLLER.1);
    eventually("the copies are gone", || world.module_copies().is_empty());
}
