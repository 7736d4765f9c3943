//! Files in a registry that the host packs with a module, and ranges of versions that it follows.

use std::process::Command;

use super::registry::Registry;
use crate::support::*;

/// Publishes the chart `site`, with a file that is named after its version.
fn push_site(registry: &Registry, version: &str) {
    let write = |name: &str, content: &str| {
        registry
            .scratch
            .write(&format!("{version}/{name}"), content)
    };
    write("Chart.yaml", "{apiVersion: v2, name: site, version: 0.0.0}");
    write(&format!("of-{version}"), "");
    registry.push_chart(version, version);
}

/// Waits until the rollout of this version of `site` is complete, and returns the status.
#[track_caller]
fn wait_serving(world: &World, version: &str) -> Value {
    let file = format!("of-{version}=");
    world.wait("ConfigMap", "shop/files", |it| {
        mentions(&it["data"]["key"], &file)
    });
    let is_complete = |it: &Value| it["status"]["candidate"].is_null();
    world.wait("WasmController", "puppet", is_complete)["status"].take()
}

#[test]
fn a_push_of_a_chart_is_rehearsed_and_rolled_out_and_git_holds_one_screen() {
    let mut world = World::new();
    world.start_controllers();
    let _kubelet = Kubelet::start(&world);
    let registry = Registry::start(false);
    let insecure = ["--insecure-registry", &registry.host];
    let _host = world.host_with(&insecure);
    let oarlock = |arguments: &[&str]| world.oarlock(&[arguments, &insecure].concat());
    let publish = |version: &str, edits: &[(&str, &str, &str)]| {
        registry.push_chart(&chart(&world.scratch, version, edits), version);
    };
    let commit = |manifests: &str| {
        let file = world.scratch.write("git.yaml", manifests);
        world
            .kubectl(&["apply", "--server-side", "--force-conflicts", "-f", &file])
            .ok();
    };
    let wait_release = |chart: &str| {
        world.wait("Shop", "shop/main", |it| it["status"]["chart"] == chart);
        world.ready("WasmController", "store");
    };

    let runtime = format!("oci://{}/helm:1", registry.host);
    oarlock(&["push", &built_plugin("helm"), &runtime]).exits(0, "only with files");
    publish("1.0.0", &[]);
    let settings = world.scratch.write("oarlock.yaml", "name: store\n");
    let files = format!("oci://{}/charts/shop", registry.host);
    let flags = ["--files", &files, "--version", "1.x", "--files", &settings];
    let manifests = oarlock(&[&["load", &runtime, "--dry-run"], &flags[..]].concat()).ok();
    assert!(manifests.lines().count() <= 65, "{manifests}");
    let in_git = manifests
        .replace("semver: 1.x}", "semver: 1.x, pollInterval: 1s}")
        .replace("{allowPins: true}", "{allowPins: true, minReady: 0s}");
    assert!(in_git.contains("pollInterval") && in_git.contains("minReady"));
    commit(&in_git);
    world.ready("WasmController", "store");
    world.apply(shop("main", json!({"owner": "ann"})));
    world.ready("Shop", "shop/main");

    publish("1.1.0", &[("values.yaml", "shop:1", "shop:2")]);
    wait_release("shop-1.1.0");
    assert_eq!(
        container(&world.get("Deployment", "shop/main"))["image"],
        "shop:2"
    );

    // The rehearsal holds a version that needs another kind, and the release stays as it is.
    let quota = "apiVersion: v1\nkind: ResourceQuota\nmetadata: {name: main}\n";
    publish("1.2.0", &[("templates/quota.yaml", "", quota)]);
    world.unready(
        "WasmController",
        "store",
        "Held",
        "`oarlock load --name store`",
    );
    assert_eq!(
        world.get("Shop", "shop/main")["status"]["chart"],
        "shop-1.1.0"
    );
    world.oarlock(&["diff", "store"]).exits(1, "ResourceQuota");

    commit(&oarlock(&["load", "--name", "store", "--dry-run", "--base", "git.yaml"]).ok());
    wait_release("shop-1.2.0");
    assert!(world.has("ResourceQuota", "shop/main"));
}

#[test]
fn a_range_never_goes_down_by_itself_and_an_undo_pins_it() {
    let world = World::new();
    let mut registry = Registry::start(false);
    let address = registry.host.clone();
    let insecure = ["--insecure-registry", &address];
    let mut leader = world.host_with(&insecure);
    let oarlock = |arguments: &[&str]| world.oarlock(&[arguments, &insecure].concat());
    let description =
        json!({"name": "puppet", "parent": rule("Puppet"), "children": [rule("ConfigMap")]});
    let module = world
        .scratch
        .write("puppet.wasm", described("puppet", &description));
    let note = world.scratch.write("note", "inline");
    let site = format!("oci://{address}/charts/site");
    let poll_every = |interval: &str| {
        let files = json!({"oci": {"pollInterval": interval}});
        world.patch(
            "WasmController",
            "puppet",
            json!({"spec": {"plugin": {"files": files}}}),
        );
        world.ready("WasmController", "puppet");
    };
    let load = |range: &str| {
        oarlock(&[
            "load",
            &module,
            "--files",
            &site,
            "--files",
            &note,
            "--version",
            range,
            "--yes",
        ])
        .exits(0, "is Ready");
        poll_every("1s");
    };

    for version in ["1.0.0", "2.0.0"] {
        push_site(&registry, version);
    }
    load("1.x");
    world.plays("p", json!({"children": [config_map("files", "$files")]}));
    let status = wait_serving(&world, "1.0.0");
    // The host makes the very module that `pack` makes.
    oarlock(&[
        "pack",
        &module,
        &format!("{site}:1.0.0"),
        &note,
        "-o",
        "packed.wasm",
    ])
    .ok();
    let packed = std::fs::read(world.scratch.path("packed.wasm")).unwrap();
    assert_eq!(status["current"]["sha256"], sha256(&packed));

    // This standby cannot reach the registry, so it learns of the next version only from the leader.
    let standby = world.host_with(&["--cache-dir", &world.scratch.path("standby")]);
    eventually("the standby is ready", || standby.is_ready());
    push_site(&registry, "1.1.0");
    let status = wait_serving(&world, "1.1.0");
    let copy = format!(
        "oarlock-system/module-{}-0",
        text(&status["current"]["sha256"])
    );
    world.wait_there("ConfigMap", &copy);
    let assert_unchanged = || {
        world.reconciled_again("p");
        let now = wait_serving(&world, "1.1.0");
        assert_eq!(now["history"].as_array().unwrap().len(), 2, "{now:#}");
    };

    registry.delete_tag("charts/site", "1.1.0");
    world.unready(
        "WasmController",
        "puppet",
        "SourceFailed",
        "does not go down to 1.0.0",
    );
    assert_unchanged();
    leader.process.stop();
    world.unready(
        "WasmController",
        "puppet",
        "SourceFailed",
        "cannot be reached",
    );
    assert_unchanged();

    // Another change of the spec does not lower the version, even on a new host. Another range does.
    drop(standby);
    world.forget_leader();
    world.patch(
        "WasmController",
        "puppet",
        json!({"spec": {"resyncPeriod": "1h"}}),
    );
    let _host = world.host_with(&insecure);
    world.unready(
        "WasmController",
        "puppet",
        "SourceFailed",
        "does not go down to 1.0.0",
    );
    // The tag may have been deleted because its revision is bad, so an undo must be told where to go.
    world
        .oarlock(&["rollout", "undo", "puppet"])
        .exits(2, "pass --to with a revision");
    assert_unchanged();
    load("~1.0");
    wait_serving(&world, "1.0.0");

    // An undo needs neither the tag nor the registry. No poll may fail meanwhile, or the undo would ask for `--to`.
    poll_every("1h");
    registry.process = None;
    world
        .oarlock(&["rollout", "undo", "puppet"])
        .exits(0, "no longer follows its tag");
    wait_serving(&world, "1.1.0");
    let source = &world.get("WasmController", "puppet")["spec"]["plugin"];
    let image = format!(
        "{address}/charts/site:1.1.0@{}",
        text(&status["current"]["filesManifest"])
    );
    assert_eq!(source["files"]["oci"], json!({"image": image}));
    assert_eq!(source["sha256"], status["current"]["sha256"]);
    world.oarlock(&["why", "puppet/p", "-n", "shop"]).ok();
}

#[test]
fn a_policy_follows_a_range_of_modules_and_of_signed_files_in_a_private_registry() {
    let world = World::new();
    let registry = Registry::start(true);
    let _host = world.host_with(&["--registry-ca", &registry.authority]);
    let credentials = std::fs::read_to_string(registry.scratch.path("docker/config.json")).unwrap();
    let secret = json!({"type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": credentials}});
    world.apply(object("Secret", "oarlock-system/pull", secret));
    let tool = |name: &str, arguments: &[&str]| {
        let mut command = Command::new(name);
        command.env("SSL_CERT_FILE", &registry.authority);
        registry.run(command, arguments).ok()
    };
    tool("cosign-2", &["generate-key-pair"]);
    let key = std::fs::read_to_string(registry.scratch.path("cosign.pub")).unwrap();

    let [modules, rules] = ["puppet", "rules"].map(|name| format!("{}/{name}", registry.host));
    registry.push(1, &format!("{modules}:v1.0.0"), &[]);
    registry.scratch.write("rules/a.yaml", "a");
    let tagged = format!("{rules}:1.0.0");
    tool("oras", &["push", &tagged, "rules"]);
    let follow = |image: &str| json!({"image": image, "semver": "^1", "pollInterval": "1s", "pullSecretRef": {"name": "pull"}});
    let files = json!({"oci": merged(follow(&rules), json!({"publicKeys": [key]}))});
    let source = json!({"file": null, "oci": follow(&modules), "files": files});
    world.policy("rules", json!({}), json!({"plugin": source}));
    world.unready(
        "WasmPolicy",
        "rules",
        "SourceFailed",
        "its files: the tag 1.0.0",
    );

    tool(
        "cosign-2",
        &[
            "sign",
            "--key",
            "cosign.key",
            &tagged,
            "--tlog-upload=false",
            "--yes",
        ],
    );
    world.ready("WasmPolicy", "rules");
    registry.push(2, &format!("{modules}:v1.1.0"), &[]);
    world.wait("WasmPolicy", "rules", |it| {
        let current = &it["status"]["current"];
        current["tag"] == "v1.1.0" && current["filesTag"] == "1.0.0"
    });
}
