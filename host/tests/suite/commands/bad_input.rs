//! Each kind of bad input gets a message that names the cause and the remedy, and changes no child.

use crate::support::*;

fn bad_modules() -> Vec<(Vec<u8>, &'static str)> {
    let good = std::fs::read(plugin("puppet")).unwrap();
    let importing = |name: &str| {
        wat::parse_str(format!(
            r#"(component (import "{name}" (instance (export "f" (func)))))"#
        ))
        .unwrap()
    };
    vec![
        (
            b"apiVersion: v1".to_vec(),
            "it is not WebAssembly; give the .wasm file",
        ),
        (
            good[..good.len() / 2].to_vec(),
            "it is cut short; copy or build it again",
        ),
        (
            wat::parse_str("(component)").unwrap(),
            "build it for the world reconcile-plugin",
        ),
        (
            importing("oarlock:plugin/context@1.7.0"),
            "newer than this host's 1.2.0; upgrade Oarlock",
        ),
        (vec![0x1f, 0x8b, 8, 0], "its gzip data is cut short"),
    ]
}

#[test]
fn a_bad_module_is_explained_by_the_commands() {
    let scratch = Scratch::default();
    for (module, words) in bad_modules() {
        offline(&["inspect", &scratch.write("bad.wasm", module)]).exits(2, words);
    }
    offline(&["inspect", &scratch.path("absent.wasm")])
        .exits(2, "absent.wasm cannot be loaded: No such file");
    offline(&[
        "render",
        &plugin("pod-security"),
        "-f",
        &in_repo("plugins/webapp/cases/new/input.yaml"),
    ])
    .exits(2, "it is a policy");
    offline(&["load", &plugin("webapp"), "--yes"]).exits(2, "no cluster is configured");
}

#[test]
fn a_bad_source_leaves_the_current_revision_serving() {
    let world = World::new();
    let _host = world.host();
    world.controller(json!({}));
    world.plays("p", json!({"children": [config_map("a", "one")]}));
    let audit = world.audit();
    let refused = |source: Value, words: &str| {
        world.declare("puppet", json!({"plugin": source}));
        world.wait("WasmController", "puppet", |it| {
            mentions(&condition(it, "Stalled")["message"], words)
        });
    };
    for (index, (module, words)) in bad_modules().into_iter().enumerate() {
        world
            .scratch
            .write(&format!("plugins/{index}.wasm"), module);
        refused(json!({"file": {"path": format!("{index}.wasm")}}), words);
    }
    std::fs::File::create(world.scratch.path("plugins/huge.wasm"))
        .unwrap()
        .set_len(257 << 20)
        .unwrap();
    refused(
        json!({"file": {"path": "huge.wasm"}}),
        "larger than 256 MiB",
    );
    let mut megabyte = Vec::new();
    std::io::copy(
        &mut flate2::read::GzEncoder::new(&[0; 1 << 20][..], Default::default()),
        &mut megabyte,
    )
    .unwrap();
    world
        .scratch
        .write("plugins/bomb.wasm", megabyte.repeat(4096));
    refused(
        json!({"file": {"path": "bomb.wasm"}}),
        "unzipped: it is larger than 256 MiB",
    );
    refused(
        json!({"file": {"path": "../tls.key"}}),
        "not below --plugin-dir",
    );
    refused(
        json!({"sha256": "0".repeat(64)}),
        "spec.plugin.sha256 demands",
    );
    refused(
        json!({"file": null, "configMap": {"name": "absent"}}),
        "it is not in the namespace oarlock-system",
    );
    world.event("SourceFailed", "the ConfigMap absent");
    assert_eq!(child_writes(&audit), NONE);

    world.patch("ConfigMap", "shop/a", json!({"data": {"key": "drifted"}}));
    world.holds("shop/a", "one");
}

#[test]
fn a_controller_that_does_not_fit_the_cluster_says_why_and_recovers() {
    let world = World::new();
    let _host = world.host();
    let parent =
        |kind: &str| json!({"parent": rule(kind), "plugin": {"file": {"path": "puppet.wasm"}}});
    world.declare("widgets", parent("Widget"));
    world.unready(
        "WasmController",
        "widgets",
        "InvalidParent",
        "install its CRD",
    );
    world.define(crd("Widget", "Namespaced", false));
    world.unready(
        "WasmController",
        "widgets",
        "InvalidParent",
        "has no status subresource; add",
    );

    world.declare("puppet", json!({"serviceAccountName": "powerless"}));
    world.unready("WasmController", "puppet", "Forbidden", "add the RBAC");
    world.allow_as_load_does(&world.get("WasmController", "puppet"));
    world.ready("WasmController", "puppet");
    world.declare("puppet", json!({"serviceAccountName": "oarlock"}));
    world.unready(
        "WasmController",
        "puppet",
        "InvalidSpec",
        "the host's own service account",
    );

    for (spec, words) in [
        (json!({"plugin": {"oci": {"image": "a"}}}), "exactly one of"),
        (json!({"parent": {"kind": "Giant"}}), "immutable"),
        (json!({"children": [rule("Namespace")]}), "need names"),
        (json!({"limits": {"memory": "lots"}}), "spec.limits.memory"),
    ] {
        let refusal = world
            .try_apply(object(
                "WasmController",
                "puppet",
                json!({"spec": merged(parent("Puppet"), spec)}),
            ))
            .unwrap_err();
        assert!(refusal.to_string().contains(words), "{refusal}");
    }
}

#[test]
fn malformed_output_and_a_spec_that_does_not_parse_change_no_child() {
    let world = World::new();
    let _host = world.host();
    world.controller(json!({}));
    world.plays("p", json!({"children": [config_map("a", "one")]}));
    let audit = world.audit();
    for (bad, words) in [
        (json!({"raw": "{"}), "child 2 of the answer is not JSON"),
        (json!({"raw": "[".repeat(100_000)}), "recursion limit"),
        (
            json!({"manifest": {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"generateName": "a-"}}}),
            "names must be stable",
        ),
        (config_map("b", "again"), "in the answer twice"),
        (merged(config_map("c", ""), json!({"after": [1]})), "cycle"),
    ] {
        world.fails(
            "p",
            json!({"children": [config_map("b", "new"), bad]}),
            "InvalidOutput",
            words,
        );
    }

    world.load("webapp");
    world.apply(object(
        "WebApp",
        "shop/web",
        json!({"spec": {"image": "shop:1"}}),
    ));
    world.unready("WebApp", "shop/web", "Progressing", "Deployment shop/web");
    let writes = child_writes(&audit);
    assert_eq!(writes.len(), 3, "{writes:?}");
    let loose = json!([{"op": "remove", "path": "/spec/versions/0/schema/openAPIV3Schema/properties/spec/required"}]);
    world
        .call(
            "PATCH",
            &Client::path("CustomResourceDefinition", "webapps.examples.oarlock.dev"),
            Some(("json-patch+json", &loose)),
        )
        .unwrap();
    until("the schema is loose", || {
        world.try_apply(object(
            "WebApp",
            "shop/web",
            json!({"spec": {"replicas": 3}}),
        ))
    });
    world.unready(
        "WebApp",
        "shop/web",
        "InvalidSpec",
        "spec: missing field `image`",
    );
    assert_eq!(child_writes(&audit), writes);
}
