//! What tests of charts share.

use std::{process::Command, sync::LazyLock};

use super::*;

/// The runtime, compiled into the tests' cache before any test uses it.
static HELM: LazyLock<String> = LazyLock::new(|| {
    let module = built_plugin("helm");
    offline(&["inspect", &module]).exits(2, "add a chart with `oarlock pack");
    module
});

/// Copies the chart into `scratch`. Each edit is a file, a text in it and what replaces that text.
pub fn chart(scratch: &Scratch, folder: &str, edits: &[(&str, &str, &str)]) -> String {
    let copy = scratch.path(folder);
    run(Command::new("cp").args(["-R", &in_repo("plugins/helm/testdata/shop"), &copy])).ok();
    for (file, old, new) in edits {
        let text = std::fs::read_to_string(format!("{copy}/{file}")).unwrap_or_default();
        assert!(text.contains(old), "{file} has no {old}");
        scratch.write(&format!("{folder}/{file}"), text.replacen(old, new, 1));
    }
    copy
}

pub fn try_pack(chart: &str) -> Ran {
    offline(&["pack", &HELM, chart, "-o", &format!("{chart}.wasm")])
}

pub fn pack(chart: &str) -> String {
    try_pack(chart).ok();
    format!("{chart}.wasm")
}

pub fn shop(name: &str, values: Value) -> Value {
    object("Shop", &format!("shop/{name}"), json!({"spec": values}))
}

/// A cluster in which Pods run, and a host.
pub fn running_world() -> (World, Kubelet, Host) {
    LazyLock::force(&HELM);
    let mut world = World::new();
    world.start_controllers();
    let kubelet = Kubelet::start(&world);
    let host = world.host();
    (world, kubelet, host)
}
