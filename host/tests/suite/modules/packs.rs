//! Modules that carry files, and modules that are too large for one ConfigMap.

use std::process::Command;

use crate::support::*;

fn puppet(scratch: &Scratch) -> String {
    let description =
        json!({"name": "puppet", "parent": rule("Puppet"), "children": [rule("ConfigMap")]});
    scratch.write("puppet.wasm", described("puppet", &description))
}

#[test]
fn the_same_files_give_the_same_pack_however_they_are_given() {
    let scratch = Scratch::default();
    let plugin = puppet(&scratch);
    let pack = |paths: &[&str]| {
        let output = scratch.path("packed.wasm");
        let ran = offline(&[&["pack", &plugin, "-o", &output], paths].concat());
        (ran, std::fs::read(output).unwrap_or_default())
    };
    scratch.write("site/pages/a.txt", "one");
    scratch.write("site/é b.txt", "three");
    let folder = scratch.path("site");
    let archive = scratch.path("site.tgz");
    run(Command::new("tar").args(["-czf", &archive, "-C", &scratch.path(""), "site"])).ok();

    let (ran, of_folder) = pack(&[&folder]);
    ran.exits(0, "with 2 files");
    assert!(pack(&[&archive]).1 == of_folder);
    scratch.write("site/.env", "TOKEN=private");
    let (ran, with_hidden) = pack(&[&folder]);
    ran.exits(0, "as hidden: .env");
    assert!(with_hidden == of_folder);

    // A refusal leaves the earlier output as it is.
    let large = scratch.path("large");
    std::fs::File::create(&large)
        .unwrap()
        .set_len(1 << 40)
        .unwrap();
    for (paths, words) in [
        (vec![&*folder, &archive], "is there twice"),
        (vec![&large], "larger than 64 MiB"),
        (vec![&scratch.path("absent")], "absent cannot be packed"),
        (vec![&scratch.write("cut.tgz", "text")], "not a gzipped tar"),
    ] {
        let (ran, output) = pack(&paths);
        ran.exits(2, words);
        assert!(output == of_folder);
    }
}

#[test]
fn a_large_pack_needs_no_registry_and_its_code_is_stored_once() {
    let world = World::new();
    let host = world.host();
    let plugin = puppet(&world.scratch);
    let mut random = fastrand::Rng::with_seed(1);
    let mut pack = |name: &str, size: usize| {
        let noise: Vec<u8> = std::iter::repeat_with(|| random.u8(..))
            .take(size)
            .collect();
        let output = world.scratch.path(&format!("{name}.wasm"));
        offline(&[
            "pack",
            &plugin,
            &world.scratch.write(name, noise),
            "-o",
            &output,
        ])
        .ok();
        output
    };

    world
        .oarlock(&["load", &pack("first", 2_500_000), "--yes"])
        .exits(0, "is Ready");
    world.plays("p", json!({"children": [config_map("files", "$files")]}));
    world.holds("shop/files", "first=2500000");
    assert_eq!(world.module_copies().len(), 1 + 3);

    // New files are a new revision like any other.
    let second = pack("second", 10);
    world
        .oarlock(&["diff", "puppet", &second])
        .exits(1, "second=10");
    world.oarlock(&["load", &second]).exits(0, "is Ready");
    world.holds("shop/files", "second=10");
    assert_eq!(world.module_copies().len(), 1 + 3 + 1);

    // A host with an empty cache puts each pack together again from the cluster.
    drop(host);
    world.forget_leader();
    let _host = world.host_with(&["--cache-dir", &world.scratch.path("empty")]);
    world.oarlock(&["rollout", "undo", "puppet"]).ok();
    world.holds("shop/files", "first=2500000");

    world
        .oarlock(&["load", &pack("huge", 33 << 20)])
        .exits(2, "above 32 MiB gzipped");
    world.oarlock(&["unload", "puppet"]).ok();
    assert_eq!(world.module_copies().len(), 0);
}

#[test]
fn the_code_of_a_pack_stays_when_another_pack_of_it_takes_its_place() {
    let world = World::new();
    let plugin = puppet(&world.scratch);
    let digest_of = |file: &str| sha256(&std::fs::read(file).unwrap());
    let pack = |content: &str| {
        let output = world.scratch.path("plugins/puppet.wasm");
        let file = world.scratch.write("file", content);
        offline(&["pack", &plugin, &file, "-o", &output]).ok();
        digest_of(&output)
    };
    let part_of = |sha256: &str| format!("oarlock-system/module-{sha256}-0");
    let code = part_of(&digest_of(&plugin));
    let uid_of_code = || world.get("ConfigMap", &code)["metadata"]["uid"].take();

    let first = pack("first");
    let host = world.host();
    world.controller(json!({}));
    world.wait_there("ConfigMap", &part_of(&first));
    let uid = uid_of_code();

    // The next host finds, all at once, that the first pack is unused and the second has no copy.
    drop(host);
    let second = pack("second");
    let status = world.get("WasmController", "puppet")["status"].to_string();
    let status: Value = serde_json::from_str(&status.replace(&first, &second)).unwrap();
    world.patch_controller_status("puppet", json!({"status": status}));
    world.forget_leader();
    let host = world.host();
    world.wait_there("ConfigMap", &part_of(&second));
    world.wait_gone("ConfigMap", &part_of(&first));
    host.settle(0);
    assert_eq!(uid_of_code(), uid);
}

#[test]
fn a_module_that_is_larger_than_a_config_map_is_copied_in_parts() {
    let world = World::new();
    // A custom section of 2.5 MiB that cannot be compressed. Its size is in LEB128.
    let mut section = vec![0; 5 << 19];
    fastrand::Rng::with_seed(1).fill(&mut section[1..]);
    let module = [
        std::fs::read(plugin("puppet")).unwrap(),
        vec![0, 0x80, 0x80, 0xa0, 0x01],
        section,
    ];
    let file = world.scratch.write("plugins/puppet.wasm", module.concat());
    let host = world.host_with(&["--cache-dir", &world.scratch.path("first")]);
    world.controller(json!({}));
    eventually("it has been copied", || world.module_copies().len() == 3);

    drop(host);
    std::fs::remove_file(file).unwrap();
    world.forget_leader();
    let _host = world.host_with(&["--cache-dir", &world.scratch.path("second")]);
    world.plays("p", json!({"children": [config_map("a", "one")]}));
}
