//! How a new host gets its plugins ready, and when it says that it is.

use std::time::{Duration, Instant};

use crate::support::*;

/// Starts a host with an empty cache, and waits until it is ready. Returns whether it has compiled anything.
fn new_host(world: &World, flags: &[&str]) -> (Host, bool) {
    let cache = world.scratch.path(&format!("cache-{}", free_port()));
    let host = world.host_with(&[&["--cache-dir", &cache], flags].concat());
    let started = Instant::now();
    let mut has_compiled = false;
    while !host.is_ready() {
        assert!(
            started.elapsed() < Duration::from_secs(240),
            "it is never ready"
        );
        has_compiled |= host.compiler().is_some();
        std::thread::sleep(Duration::from_millis(10));
    }
    (host, has_compiled)
}

fn code_parts(world: &World) -> Vec<Value> {
    let mut all = world.list("ConfigMap", "oarlock-system");
    all.retain(|it| it["metadata"]["labels"]["oarlock.dev/code-parts"].is_string());
    all
}

#[test]
fn a_new_host_runs_shared_code_only_if_it_is_told_to_and_the_secret_vouches_for_it() {
    let world = World::new();
    let mut first = world.host_with(&["--share-code"]);
    world.controller(json!({}));
    world.wait("Secret", "oarlock-system/oarlock-code", |it| {
        it["data"].is_object()
    });
    first.process.stop();

    let (mut second, has_compiled) = new_host(&world, &["--share-code"]);
    assert!(!has_compiled);
    world.plays("p", json!({"children": [config_map("a", "one")]}));
    assert!(
        new_host(&world, &[]).1,
        "it is ready only once it has compiled the controller's plugin"
    );
    second.process.stop();

    let original = code_parts(&world).remove(0);
    let name = Client::name_of(&original);
    world.delete("ConfigMap", &name);
    let forged = json!({"metadata": {"labels": original["metadata"]["labels"]}, "binaryData": {"part": "Zm9yZ2Vk"}});
    world.apply(object("ConfigMap", &name, forged));
    let (third, has_compiled) = new_host(&world, &["--share-code"]);
    assert!(
        has_compiled
            && third
                .process
                .log()
                .contains("do not match the Secret oarlock-code")
    );
    world.wait("ConfigMap", &name, |it| {
        it["binaryData"] == original["binaryData"]
    });
}

#[test]
fn a_policy_that_no_host_can_load_keeps_none_unready() {
    let world = World::new();
    let mut host = world.host();
    world.policy("lost", json!({}), json!({}));
    world.ready("WasmPolicy", "lost");
    eventually("the module has a copy", || {
        !world.module_copies().is_empty()
    });
    host.process.stop();
    std::fs::remove_file(world.scratch.path("plugins/puppet.wasm")).unwrap();
    for copy in world.module_copies() {
        world.delete("ConfigMap", &Client::name_of(&copy));
    }

    let hosts = [(); 2].map(|()| new_host(&world, &[]).0);
    assert_eq!(hosts.map(|it| it.metric("oarlock_leader", "")), [1.0, 0.0]);
    let lacks = world.get("Lease", "oarlock-system/oarlock")["metadata"]["annotations"]["oarlock.dev/lacks"].take();
    assert_eq!(
        lacks,
        world.get("WasmPolicy", "lost")["status"]["current"]["revision"]
    );
}

#[test]
fn code_that_is_not_optimised_serves_and_keeps_to_its_time_limit() {
    let world = World::new();
    let cache = world.scratch.path("cache");
    let module = plugin("puppet");
    offline(&["inspect", &module, "--cache-dir", &cache]).ok();
    let mut entries = std::fs::read_dir(format!("{cache}/entries"))
        .unwrap()
        .map(|it| it.unwrap().path());
    let entry = entries
        .find(|it| it.extension().is_some_and(|it| it == "code"))
        .unwrap();
    let compiled = binary()
        .args(["compile-stdin", "baseline"])
        .stdin(std::fs::File::open(&module).unwrap())
        .output();
    let code = compiled.unwrap().stdout;
    let content = [&code[..], &hex::decode(sha256(&code)).unwrap()].concat();
    assert_ne!(std::fs::read(&entry).unwrap(), content);
    std::fs::write(&entry, &content).unwrap();

    let _host = world.host_with(&["--cache-dir", &cache]);
    world.controller(json!({"limits": {"timeout": "200ms"}}));
    world.plays("p", json!({"children": [config_map("a", "one")]}));
    world.fails(
        "p",
        json!({"mischief": "spin", "amount": u64::MAX}),
        "PluginTimeout",
        "200ms",
    );
    assert!(
        std::fs::read(&entry).unwrap() == content,
        "it has been compiled again"
    );
}
