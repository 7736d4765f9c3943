//! Plugins in Go, built with nothing but `go build`. The tutorial's test has a new reconciler.

use crate::support::*;

#[test]
fn slow_a_policy_and_the_example_are_built_tested_and_loaded() {
    let world = World::new();
    let host = world.host();
    let top = world.scratch.path("");

    shell(&world, &top, "oarlock new owners --lang go --policy").ok();
    let readme = commands(&world.scratch.path("owners/README.md"))
        .replace("oarlock load", "oarlock load --yes")
        .replace("oarlock check", "! oarlock check");
    shell(&world, &world.scratch.path("owners"), &readme).exits(0, "policy/owners is Ready");

    // The example has the types of k8s.io/api and a CRD from controller-gen, and reads a ConfigMap.
    let module = built_plugin("memcached");
    offline(&["test", &module, &in_repo("plugins/memcached/cases")]).ok();
    world.namespace("platform");
    let images = in_repo("plugins/memcached/cases/new/reads.yaml");
    world.kubectl(&["apply", "-f", &images]).ok();
    world
        .oarlock(&["load", &module, "--yes"])
        .exits(0, "is Ready");
    assert_renders_as_live(&world, &module, "memcached", "new");
    assert!(reuses_answers(&world, &host, "memcached"));
    world.patch(
        "ConfigMap",
        "platform/images",
        json!({"data": {"memcached": "memcached:2"}}),
    );
    world.wait("StatefulSet", "shop/sessions", |it| {
        image_of(it) == "memcached:2"
    });
}

#[test]
fn every_call_starts_from_the_snapshot_and_reaches_every_interface() {
    let scratch = Scratch::default();
    let module = scratch.path("probe.wasm");
    let mut build = std::process::Command::new("go");
    build
        .args(["build", "-buildmode=c-shared", "-o", &module])
        .envs([("CGO_ENABLED", "0"), ("GOOS", "wasip1"), ("GOARCH", "wasm")])
        // With no commit in it, the module stays in the compile cache from one commit to the next.
        .env("GOFLAGS", "-buildvcs=false")
        .current_dir(in_repo("host/testkit/go-probe"));
    run(&mut build).ok();
    let packed = scratch.path("packed.wasm");
    offline(&[
        "pack",
        &module,
        &scratch.write("greeting", "hello"),
        "-o",
        &packed,
    ])
    .ok();

    let empty = scratch.write("empty", "");
    offline(&["pack", &module, &empty, "-o", &scratch.path("empty.wasm")])
        .exits(2, "the file is empty");

    let parent = |version: &str, name: &str, more: Value| {
        let plain = json!({"apiVersion": format!("test.example/{version}"), "kind": "Probe", "metadata": {"name": name}, "spec": {}});
        merged(plain, more).to_string()
    };
    let render = |parents: &[String]| {
        let file = scratch.write("parents.yaml", parents.join("\n---\n"));
        offline(&["render", &packed, "-f", &file, "-o", "json"])
    };

    // Each call counts itself in a package variable, and draws from every source of randomness.
    let rendered = render(&["a", "b"].map(|name| parent("v1", name, json!({})))).json();
    let [first, second] = [0, 2].map(|index| &rendered["items"][index]["data"]);
    for data in [first, second] {
        assert_eq!(
            [&data["calls"], &data["file"], &data["prepared"]],
            ["1", "hello", "hello 1970"],
            "{rendered}"
        );
    }
    for source in ["math", "v2", "maphash", "crypto"] {
        assert_ne!(first[source], second[source], "{source}");
    }

    render(&[parent("v0", "a", json!({"spec": {"before": "converted"}}))])
        .exits(0, r#""after": "converted""#);
    let deleted = json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}});
    render(&[parent("v1", "a", deleted)]).exits(0, "a-farewell");
    render(&[parent("v1", "panic", json!({}))]).exits(1, "nil map, at main.go:");
    render(&[parent("v1", "spin", json!({}))]).exits(1, "PluginTimeout");
    render(&[parent("v1", "hoard", json!({}))]).exits(1, "PluginOutOfMemory");
    // The collector runs many times, also while the host is allocating in the module.
    render(&[parent("v1", "churn", json!({}))]).exits(0, "ConfigMap");
}
