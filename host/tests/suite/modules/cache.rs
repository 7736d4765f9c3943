//! A host whose cache folder is damaged or empty.

use crate::support::*;

#[test]
fn the_host_keeps_serving_when_its_cache_is_cut_short_overwritten_or_deleted() {
    let world = World::new();
    let cache = world.scratch.path("cache");
    let _host = world.host_with(&["--cache-dir", &cache]);
    world.controller(json!({}));
    let entries = || {
        Vec::from_iter(
            std::fs::read_dir(format!("{cache}/entries"))
                .into_iter()
                .flatten()
                .map(|entry| entry.unwrap().path()),
        )
    };
    for length in [0, 8 << 20] {
        for entry in entries() {
            std::fs::write(entry, vec![0xcc; length]).unwrap();
        }
        world.plays(
            "p",
            json!({"children": [config_map("a", &length.to_string())]}),
        );
    }

    std::fs::remove_dir_all(&cache).unwrap();
    world
        .scratch
        .write("plugins/next.wasm", variant(&plugin("puppet"), 1));
    world.controller(json!({"plugin": {"file": {"path": "next.wasm"}}}));
    // The host may be saving its settled parents at any moment, first under a temporary name.
    let mut kept = entries();
    kept.retain(|path| {
        let name = path.file_name().unwrap().to_string_lossy();
        !name.ends_with(".settled") && !name.starts_with(".tmp")
    });
    assert_eq!(kept.len(), 2, "the module and its code");
}

#[test]
fn a_corrupt_compile_cache_is_rebuilt_and_a_lost_module_leaves_its_parents_untouched() {
    let world = World::new();
    let cache = world.scratch.path("cache");
    let start = || {
        world.forget_leader();
        world.host_with(&["--cache-dir", &cache])
    };
    let host = start();
    world.controller(json!({"config": {"all": {"children": [config_map("$name", "one")]}}}));
    world.plays("p", json!({}));
    drop(host);
    let entries = || {
        std::fs::read_dir(format!("{cache}/entries"))
            .unwrap()
            .map(|entry| entry.unwrap().path())
    };
    for entry in entries() {
        std::fs::write(entry, [7; 4096]).unwrap();
    }
    let host = start();
    world.plays("q", json!({}));
    assert!(entries().all(|entry| entry.metadata().unwrap().len() > 4096));

    eventually("the module has a copy", || world.module_copies().len() == 1);
    drop(host);
    std::fs::remove_dir_all(&cache).unwrap();
    world.delete("ConfigMap", &Client::name_of(&world.module_copies()[0]));
    std::fs::remove_file(world.scratch.path("plugins/puppet.wasm")).unwrap();
    let audit = world.audit();
    let host = start();
    world.unready("WasmController", "puppet", "SourceFailed", "puppet.wasm");
    world.reconcile_all(&host, "Puppet");
    assert_eq!(brief(&audit.writes()), NONE);
}
