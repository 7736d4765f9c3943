//! What `load` and `unload` keep, and what they ask about.

use crate::support::*;

#[test]
fn load_keeps_an_administrators_settings_and_unload_leaves_only_the_parents_and_children() {
    let world = World::new();
    let _host = world.host();
    let printed = world.scratch.write(
        "gitops.yaml",
        offline(&["load", &plugin("webapp"), "--dry-run"]).ok(),
    );
    world
        .kubectl(&["apply", "--server-side", "-f", &printed])
        .ok();
    world.ready("WasmController", "webapp");
    world.apply(webapp("web", "shop:1"));
    world.wait_there("Deployment", "shop/web");

    world.patch(
        "WasmController",
        "webapp",
        json!({"spec": {"limits": {"memory": "64Mi"}, "parent": {"watchNamespaces": ["shop"]}}}),
    );
    world
        .oarlock(&[
            "load",
            &plugin("webapp"),
            "--config",
            &world.scratch.write("bad.yaml", "registry: [1]"),
        ])
        .exits(2, "/registry");
    world
        .oarlock(&[
            "load",
            &plugin("webapp"),
            "--config",
            &world.scratch.write("config.yaml", "registry: mirror"),
        ])
        .ok();
    world.wait("Deployment", "shop/web", |it| {
        image_of(it) == "mirror/shop:1"
    });
    for tag in 1..=3 {
        world
            .oarlock(&[
                "load",
                &world
                    .scratch
                    .write("next.wasm", variant(&plugin("webapp"), tag)),
            ])
            .ok();
    }
    let spec = &world.get("WasmController", "webapp")["spec"];
    assert_eq!(
        json!([
            spec["limits"]["memory"],
            spec["parent"]["watchNamespaces"],
            spec["config"]
        ]),
        json!(["64Mi", ["shop"], {"registry": "mirror"}])
    );
    eventually(
        "each module of the history has its ConfigMap and the host's copy",
        || {
            let all = world.list("ConfigMap", "oarlock-system");
            (all.len(), world.module_copies().len()) == (8, 4)
        },
    );

    let account = "system:serviceaccount:oarlock-system:controller-webapp";
    let may = |what: &str, namespace: &str| {
        world.allows(&format!("create {what} -n {namespace} --as={account}"))
    };
    assert_eq!(
        [
            may("deployments", "shop"),
            may("deployments", "default"),
            may("secrets", "shop")
        ],
        [true, false, false]
    );

    world.oarlock(&["unload", "webapp"]).ok();
    assert!(!may("deployments", "shop") && world.list("ConfigMap", "oarlock-system").is_empty());
    assert!(
        world.has("WebApp", "shop/web")
            && world.has("Deployment", "shop/web")
            && !world.has("WasmController", "webapp")
    );
}

#[test]
fn load_asks_before_it_changes_someone_elses_crd_and_keeps_what_that_held() {
    let world = World::new();
    let _host = world.host();
    world.define(crd("WebApp", "Namespaced", true));
    world.apply(merged(
        webapp("web", "shop:1"),
        json!({"spec": {"theirs": "kept"}}),
    ));
    let generation = || {
        world.get("CustomResourceDefinition", "webapps.examples.oarlock.dev")["metadata"]["generation"].take()
    };
    world
        .oarlock(&["load", &plugin("webapp")])
        .exits(2, "someone else has installed it");
    assert!(generation() == 1 && !world.has("WasmController", "webapp"));

    world.load("webapp");
    let parent = world.unready("WebApp", "shop/web", "Progressing", "Deployment");
    assert_eq!(
        json!([generation(), parent["spec"]["theirs"]]),
        json!([2, "kept"])
    );
}

#[test]
fn load_leaves_the_selector_that_an_earlier_version_asked_for() {
    let world = World::new();
    let _host = world.host();
    world.load("webapp");
    let history = &world.get("WasmController", "webapp")["status"]["history"];
    assert_eq!(history[0]["requestedBy"], "oarlock-cli");
    let selector = json!({"matchLabels": {"tier": "web"}});
    let key = "oarlock.dev/requested";
    let requested = world.get("WasmController", "webapp")["metadata"]["annotations"][key].take();
    let selecting = json!({"parent": {"selector": selector}});
    let requested = merged(
        serde_json::from_str(text(&requested)).unwrap(),
        selecting.clone(),
    );
    let earlier =
        json!({"metadata": {"annotations": {key: requested.to_string()}}, "spec": selecting});
    world.patch("WasmController", "webapp", earlier);

    world
        .oarlock(&["load", &plugin("webapp")])
        .exits(0, "this version selects other parents");
    assert_eq!(
        world.get("WasmController", "webapp")["spec"]["parent"]["selector"],
        selector
    );
}

#[test]
fn load_refuses_a_crd_that_would_lose_fields_before_it_changes_anything() {
    let world = World::new();
    let _host = world.host();
    // The plugin's own CRD has only the version v1, which lacks the fields `tier` and `zones`.
    let text = json!({"type": "string"});
    let spec = json!({"type": "object", "properties": {"image": text, "tier": text, "zones": {"type": "array", "items": text}}});
    let mut earlier = crd("WebApp", "Namespaced", true);
    earlier["spec"]["versions"][0]["name"] = "v1beta1".into();
    earlier["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
        json!({"type": "object", "properties": {"spec": spec}});
    world.apply(earlier);
    let stored =
        || world.get("CustomResourceDefinition", "webapps.examples.oarlock.dev")["spec"].take();
    let before = stored();

    world
        .oarlock(&["load", &plugin("webapp"), "--yes"])
        .exits(2, "its version v1 cannot hold spec.tier, spec.zones");
    assert_eq!(stored(), before);
    assert!(
        !world.has("WasmController", "webapp")
            && !world.has("ClusterRole", "oarlock:controller:webapp")
    );

    let fields = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties";
    world.edit(
        "CustomResourceDefinition",
        "webapps.examples.oarlock.dev",
        &[(fields, json!({"image": text}))],
    );
    world.load("webapp");
}
