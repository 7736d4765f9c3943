//! The CRDs that a plugin brings for its children, as a chart does in `crds/`: how they follow a rollout.

use base64::prelude::*;

use crate::support::*;

const CRD: &str = "CustomResourceDefinition";
const GADGETS: &str = "gadgets.test.example";

/// The Gadget CRD. The last of these versions is stored, and each has these fields in its spec.
fn gadgets(versions: &[&str], fields: Value) -> Value {
    let version = |name: &&str| {
        let is_stored = Some(name) == versions.last();
        merged(
            widget_version(name, fields.clone(), json!({})),
            json!({"storage": is_stored}),
        )
    };
    let mut crd = crd("Gadget", "Namespaced", false);
    crd["spec"]["versions"] = versions.iter().map(version).collect();
    crd
}

fn sizes(high: i64) -> Value {
    json!({"type": "integer", "maximum": high})
}

/// A plugin for Puppets that brings these CRDs, and whose children are Gadgets of this API version.
fn plugin_with(world: &World, version: &str, child_version: &str, crds: &[&Value]) -> String {
    let description = json!({
        "name": "toys",
        "version": version,
        "parent": rule("Puppet"),
        "children": [{"apiVersion": format!("test.example/{child_version}"), "kind": "Gadget"}],
        "childCrds": Vec::from_iter(crds.iter().map(ToString::to_string)),
    });
    world.scratch.write(
        &format!("toys-{version}.wasm"),
        described("puppet", &description),
    )
}

/// Writes the config under which each Puppet has a Gadget with these fields.
fn config(world: &World, fields: Value) -> String {
    let gadget = with_option(child("Gadget", "$name", fields), "ready");
    let config = json!({"all": {"children": [gadget]}});
    world.scratch.write("toys.json", config.to_string())
}

fn load(world: &World, module: &str, gadget: Value) -> Ran {
    world.oarlock(&["load", module, "--yes", "--config", &config(world, gadget)])
}

fn live_fields(world: &World) -> Value {
    let mut crd = world.get(CRD, GADGETS);
    let schema = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    schema["properties"]["spec"]["properties"].take()
}

#[test]
fn a_child_crd_is_extended_before_the_first_step_and_settled_at_the_end_and_serves_earlier_revisions()
 {
    let world = World::new();
    let host = world.host();
    let word = json!({"type": "string"});
    let old_crd = gadgets(&["v1"], json!({"size": sizes(9), "old": word}));
    let new_crd = gadgets(&["v1"], json!({"size": sizes(5), "new": word}));
    let old = plugin_with(&world, "1.0.0", "v1", &[&old_crd]);
    let new = plugin_with(&world, "2.0.0", "v1", &[&new_crd]);
    let old_gadget = json!({"spec": {"size": 9, "old": "a"}});
    let new_gadget = json!({"spec": {"size": 5, "new": "b"}});
    load(&world, &old, old_gadget.clone()).exits(0, "upgrade the CRD gadgets.test.example");
    let first = world.get("WasmController", "toys")["status"]["current"]["revision"].take();
    world.plays("canary", json!({}));
    world.apply(object(
        "Gadget",
        "shop/by-hand",
        json!({"spec": {"old": "mine"}}),
    ));
    let may = |verb: &str, name: &str| {
        world.allows(&format!(
            "{verb} crd/{name} --as=system:serviceaccount:oarlock-system:controller-toys"
        ))
    };
    assert!(
        may("patch", GADGETS) && !may("delete", GADGETS) && !may("patch", "giants.test.example")
    );

    // The CRD alone is a change.
    let before = world.get(CRD, GADGETS);
    world
        .oarlock(&["diff", "toys", &new])
        .exits(1, "v1 spec.new\n      + {\"type\":\"string\"}")
        .exits(1, "v1 spec.size: maximum\n      - 9\n      + 5")
        .exits(1, "it keeps what the plugin's CRD lacks: v1 spec.old")
        .exits(1, "1 parent: no change; 1 CRD to update");
    // The live CRD refuses both of these Gadgets, and the new one only the second.
    let diff_with = |spec: Value| {
        let config = config(&world, json!({"spec": spec}));
        world.oarlock(&["diff", "toys", &new, "--config", &config])
    };
    diff_with(json!({"new": "b"})).exits(1, "not tried: its CRD is changed first");
    diff_with(json!({"size": 80}))
        .exits(1, "does not fit the plugin's own CRD: spec.size is invalid");
    let steps = json!([{"canary": true}, {"approval": "Manual"}]);
    world.set_rollout(
        "toys",
        json!({"approval": "Manual", "steps": steps, "allowPins": true}),
    );
    load(&world, &new, new_gadget.clone()).exits(1, "approval is Manual");
    assert_eq!(world.get(CRD, GADGETS), before);

    world
        .oarlock(&["rollout", "approve", "toys"])
        .exits(1, "step 2");
    assert_eq!(
        world.get("Gadget", "shop/canary")["spec"],
        new_gadget["spec"]
    );
    assert_eq!(
        live_fields(&world),
        json!({"size": sizes(9), "old": word, "new": word})
    );
    world.oarlock(&["rollout", "approve", "toys"]).ok();
    let settled = json!({"size": sizes(5), "old": word, "new": word});
    assert_eq!(live_fields(&world), settled);
    assert_eq!(world.get("Gadget", "shop/by-hand")["spec"]["old"], "mine");
    world.oarlock(&["diff", "toys", &new]).ok();

    // Neither a host that starts nor another controller with the older plugin takes the CRD back.
    let before = world.get(CRD, GADGETS);
    let _host = world.restart(host);
    world
        .oarlock(&["load", &old, "--yes", "--name", "older"])
        .ok();
    assert_eq!(world.get(CRD, GADGETS), before);

    let pin = |revision: &Value| {
        let annotations = json!({"oarlock.dev/revision": revision});
        world.patch(
            "Puppet",
            "shop/canary",
            json!({"metadata": {"annotations": annotations}}),
        );
    };
    pin(&first);
    world.wait("Gadget", "shop/canary", |it| {
        it["spec"] == old_gadget["spec"]
    });
    pin(&Value::Null);
    eventually("the CRD is strict again", || live_fields(&world) == settled);
    world.ready("Puppet", "shop/canary");

    world.set_rollout("toys", json!({"approval": "Auto", "steps": []}));
    world.oarlock(&["rollout", "undo", "toys"]).ok();
    assert_eq!(
        world.get("Gadget", "shop/canary")["spec"],
        old_gadget["spec"]
    );
    assert_eq!(live_fields(&world)["new"], word);
}

#[test]
fn a_module_that_comes_with_no_command_upgrades_what_is_granted_and_is_held_for_the_rest() {
    let world = World::new();
    let _host = world.host();
    let sized = |high| gadgets(&["v1"], json!({"size": sizes(high)}));
    load(
        &world,
        &plugin_with(&world, "1.0.0", "v1", &[&sized(1)]),
        json!({}),
    )
    .ok();
    let push = |version: &str, crds: &[&Value]| {
        let module = std::fs::read(plugin_with(&world, version, "v1", crds)).unwrap();
        world.scratch.write("plugins/pushed.wasm", module);
    };
    let serves = |version: &str| {
        world.wait("WasmController", "toys", |it| {
            it["status"]["current"]["version"] == version
        });
        world.ready("WasmController", "toys");
    };
    push("2.0.0", &[&sized(2)]);
    let source = json!({"configMap": null, "sha256": null, "file": {"path": "pushed.wasm"}});
    world.patch(
        "WasmController",
        "toys",
        json!({"spec": {"plugin": source}}),
    );
    serves("2.0.0");
    assert_eq!(live_fields(&world)["size"], sizes(2));

    let before = world.get(CRD, GADGETS);
    let cluster_wide = merged(sized(3), json!({"spec": {"scope": "Cluster"}}));
    push("3.0.0", &[&cluster_wide]);
    world.unready(
        "WasmController",
        "toys",
        "Held",
        "its spec.scope is \"Namespaced\"",
    );
    world.oarlock(&["rollout", "approve", "toys"]).ok();
    assert_eq!(world.get(CRD, GADGETS), before);

    let gizmos = crd("Gizmo", "Namespaced", false);
    push("4.0.0", &[&sized(4), &gizmos]);
    world.unready(
        "WasmController",
        "toys",
        "Held",
        "`oarlock grant toys --crd gizmos.test.example`",
    );
    assert_eq!(world.get(CRD, GADGETS), before);
    assert!(!world.has(CRD, "gizmos.test.example"));
    let module = world.scratch.path("toys-4.0.0.wasm");
    world
        .oarlock(&["diff", "toys", &module])
        .exits(1, "1 CRD to create; 1 CRD to update");
    let grant = ["grant", "toys", "--crd", "gizmos.test.example", "--yes"];
    world.oarlock(&grant).ok();
    serves("4.0.0");
    assert!(world.keeps(CRD, "gizmos.test.example"));
    assert_eq!(live_fields(&world)["size"], sizes(4));

    // A plugin that drops a CRD loses the right to it, and the CRD stays.
    load(
        &world,
        &plugin_with(&world, "5.0.0", "v1", &[&gizmos]),
        json!({}),
    )
    .ok();
    let granted = world.get("WasmController", "toys")["spec"]["manageChildCrds"].take();
    assert_eq!(granted, json!({"gizmos.test.example": true}));
    assert!(world.keeps(CRD, GADGETS));

    world.oarlock(&[&grant[..], &["--revoke"]].concat()).ok();
    let account = "system:serviceaccount:oarlock-system:controller-toys";
    eventually("the right is gone", || {
        !world.allows(&format!("patch crd/gizmos.test.example --as={account}"))
    });
}

#[test]
fn a_crd_that_someone_else_has_installed_is_upgraded_only_with_consent_and_keeps_what_others_own() {
    let world = World::new();
    let _host = world.host();
    let word = json!({"type": "string"});
    let marked = |crd: Value, version: &str| {
        merged(
            crd,
            json!({"metadata": {"labels": {"version": version, "team": "chart"}}}),
        )
    };
    world.define(marked(gadgets(&["v1"], json!({"old": word})), "1"));
    let service = json!({"service": {"namespace": "shop", "name": "hook"}});
    let webhook = json!({"clientConfig": service, "conversionReviewVersions": ["v1"]});
    let conversion = json!({"strategy": "Webhook", "webhook": webhook});
    let gizmos = |fields| {
        let mut crd = crd("Gizmo", "Namespaced", false);
        crd["spec"]["versions"] = gadgets(&["v1"], fields)["spec"]["versions"].take();
        merged(crd, json!({"spec": {"conversion": conversion}}))
    };
    world.define(gizmos(json!({"old": word})));
    let scratch = Scratch::default();
    let authority = std::fs::read(Pki::new(&scratch).authority).unwrap();
    let authority = BASE64_STANDARD.encode(authority);
    let bundle = "/spec/conversion/webhook/clientConfig/caBundle";
    world.edit(
        CRD,
        "gizmos.test.example",
        &[(bundle, authority.clone().into())],
    );
    world.edit(CRD, GADGETS, &[("/metadata/labels/team", "mine".into())]);
    world.apply(object(
        "Gadget",
        "shop/by-hand",
        json!({"spec": {"old": "mine"}}),
    ));
    world.script("p", json!({}));

    // The plugin has only a version that the cluster does not serve yet.
    let new_crd = marked(gadgets(&["v2"], json!({"new": word})), "2");
    let new_gizmos = gizmos(json!({"old": word, "new": word}));
    let module = plugin_with(&world, "2.0.0", "v2", &[&new_crd, &new_gizmos]);
    let gadget = json!({"apiVersion": "test.example/v2", "spec": {"new": "b"}});
    let before = world.get(CRD, GADGETS);
    world
        .oarlock(&["load", &module])
        .exits(2, "danger: someone else has installed it");
    world
        .oarlock(&["load", &module, "--leave-crd", "gadgets"])
        .exits(2, "brings no such CRD");
    let flags = ["--leave-crd", GADGETS, "--dry-run", "-o", "json"];
    let printed = offline(&[&["load", &module], &flags[..]].concat()).json();
    assert_eq!(
        printed["items"].as_array().unwrap().last().unwrap()["spec"]["manageChildCrds"],
        json!({GADGETS: false, "gizmos.test.example": true})
    );
    assert_eq!(world.get(CRD, GADGETS), before);

    load(&world, &module, gadget).ok();
    world.ready("Puppet", "shop/p");
    let crd = world.get(CRD, GADGETS);
    assert_eq!(crd["status"]["storedVersions"], json!(["v1", "v2"]));
    assert_eq!(
        crd["metadata"]["labels"],
        json!({"version": "2", "team": "mine"})
    );
    world.patch("Gadget", "shop/by-hand", json!({"spec": {"new": "too"}}));
    assert_eq!(
        world.get("Gadget", "shop/by-hand")["spec"],
        json!({"old": "mine", "new": "too"})
    );
    assert_eq!(world.get("Gadget", "shop/p")["spec"], json!({"new": "b"}));
    let rules = world.get("WasmController", "toys")["spec"]["children"].take();
    assert_eq!(
        (&rules[0]["apiVersion"], &rules[1]),
        (&json!("test.example/v2"), &Value::Null)
    );

    let crd = world.get(CRD, "gizmos.test.example");
    assert_eq!(crd["spec"]["versions"], new_gizmos["spec"]["versions"]);
    assert_eq!(crd.pointer(bundle).unwrap(), &authority);
}
