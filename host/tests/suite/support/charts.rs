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

/// Writes a chart named shop of one template, with these settings in its `oarlock.yaml`. Returns its folder.
pub fn small_chart(scratch: &Scratch, version: &str, template: &str, settings: &str) -> String {
    let folder = format!("shop-{version}");
    let chart = format!("{{apiVersion: v2, name: shop, version: {version}}}");
    scratch.write(&format!("{folder}/Chart.yaml"), chart);
    scratch.write(&format!("{folder}/templates/all.yaml"), template);
    scratch.write(&format!("{folder}/oarlock.yaml"), settings);
    scratch.path(&folder)
}

/// A hook Job of a template. A test's kubelet can judge its Pod by the image, which may be a template's expression.
pub fn hook_job(name: &str, events: &str, policy: &str, image: &str) -> String {
    format!(
        "---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{{{ .Release.Name }}}}-{name}
  annotations: {{helm.sh/hook: '{events}', helm.sh/hook-delete-policy: '{policy}'}}
spec:
  backoffLimit: 0
  template:
    spec: {{restartPolicy: Never, containers: [{{name: main, image: {image} }}]}}
"
    )
}

/// What the host has created or deleted, or has changed in a Deployment, in order.
pub fn steps(audit: &Audit) -> Vec<String> {
    let step = |write: &Entry| {
        let verb = match (&*write.verb, write.code) {
            ("delete", 200 | 202) => "delete",
            (_, 201) => "create",
            (_, 200) if write.resource == "deployments" => "update",
            _ => return None,
        };
        Some(format!("{verb} {} {}", write.resource, write.name))
    };
    audit.writes().iter().filter_map(step).collect()
}

#[track_caller]
pub fn assert_in_order(steps: &[String], wanted: &[&str]) {
    let found: Vec<_> = steps
        .iter()
        .filter(|step| wanted.contains(&&***step))
        .collect();
    assert_eq!(found, wanted, "among {steps:#?}");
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
