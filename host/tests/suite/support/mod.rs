//! What the tests share: a cluster with Oarlock installed, hosts, commands and scripted parents.

mod charts;
mod examples;
mod image;
mod manual;
pub mod oracle;
mod widgets;
mod world;

use std::process::{Command, Stdio};

pub use charts::*;
pub use examples::*;
pub use image::Image;
pub use manual::*;
pub use oarlock_testkit::*;
pub use serde_json::{Value, json};
pub use widgets::*;
pub use world::{World, dry_run};

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> String {
        self.exits(0, "").out
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|_| panic!("{self:#?}"))
    }

    #[track_caller]
    pub fn exits(self, code: i32, words: &str) -> Self {
        assert!(
            self.code == code && (self.out.contains(words) || self.err.contains(words)),
            "wanted {code} and {words:?}, got {}:\n{}\n{}",
            self.code,
            self.out,
            self.err
        );
        self
    }
}

pub fn run(command: &mut Command) -> Ran {
    let output = command.output().unwrap_or_else(|error| {
        panic!(
            "{:?} cannot be run: {error}; `make test` gets the tools",
            command.get_program()
        )
    });
    Ran {
        code: output.status.code().unwrap_or(-1),
        out: String::from_utf8_lossy(&output.stdout).into(),
        err: String::from_utf8_lossy(&output.stderr).into(),
    }
}

/// The `oarlock` binary under test. Set `OARLOCK_TEST_BINARY` to test an installed one.
pub fn binary_path() -> String {
    std::env::var("OARLOCK_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_oarlock").into())
}

/// An `oarlock` command that has no cluster and uses the compile cache that all tests share.
pub fn binary() -> Command {
    let mut command = Command::new(binary_path());
    command
        .env("KUBECONFIG", "/nonexistent")
        .env("DOCKER_CONFIG", "/nonexistent")
        .env("OARLOCK_CACHE_DIR", target_dir().join("test-cache"));
    command.env("NO_PROXY", "127.0.0.1").stdin(Stdio::null());
    command
}

pub fn offline(arguments: &[&str]) -> Ran {
    run(binary().args(arguments))
}

pub fn in_repo(path: &str) -> String {
    root().join(path).display().to_string()
}

/// Returns the module with a custom section appended: the same plugin with a different digest.
pub fn variant(module: &str, tag: u8) -> Vec<u8> {
    [std::fs::read(module).unwrap(), vec![0, 3, 1, b'v', tag]].concat()
}

/// The puppet with this description, and with its reconciler under a name that means nothing to the host. So `load`
/// takes it for a policy.
pub fn described_policy(description: &Value) -> Vec<u8> {
    let mut module = described("puppet", description);
    let [old, new] = [b"plugin/reconciler@", b"plugin/unexported@"];
    while let Some(start) = module.windows(old.len()).position(|it| it == old) {
        module[start..start + old.len()].copy_from_slice(new);
    }
    module
}

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(<sha2::Sha256 as sha2::Digest>::digest(bytes))
}

pub fn merged(mut base: Value, more: Value) -> Value {
    json_patch::merge(&mut base, &more);
    base
}

pub fn object(kind: &str, name: &str, fields: Value) -> Value {
    let metadata = name.split_once('/').map_or(
        json!({"name": name}),
        |(namespace, name)| json!({"namespace": namespace, "name": name}),
    );
    merged(
        json!({"apiVersion": Client::api_version(kind), "kind": kind, "metadata": metadata}),
        fields,
    )
}

/// A child in a puppet's script.
pub fn child(kind: &str, name: &str, fields: Value) -> Value {
    json!({"manifest": object(kind, name, fields)})
}

pub fn config_map(name: &str, value: &str) -> Value {
    child("ConfigMap", name, json!({"data": {"key": value}}))
}

/// A claim in a puppet's script. It counts as ready though no volume is bound.
pub fn claim(name: &str, size: &str) -> Value {
    let spec =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}});
    with_option(
        child("PersistentVolumeClaim", name, json!({"spec": spec})),
        "ready",
    )
}

pub fn pod_spec(image: &str) -> Value {
    json!({"spec": {"containers": [{"name": "main", "image": image}]}})
}

pub fn job_spec(image: &str) -> Value {
    let pod = merged(pod_spec(image), json!({"spec": {"restartPolicy": "Never"}}));
    json!({"spec": {"template": pod}})
}

/// A child of a puppet's script with an option, such as `recreate`, turned on.
pub fn with_option(child: Value, option: &str) -> Value {
    merged(child, json!({option: true}))
}

/// The part of a controller's spec that picks the puppet with a finalizer, and `more`.
pub fn finalizing(more: Value) -> Value {
    merged(
        json!({"plugin": {"file": {"path": "puppet-finalizing.wasm"}}}),
        more,
    )
}

pub fn service(name: &str, spec: Value) -> Value {
    child("Service", name, json!({"spec": spec}))
}

/// The first container of a Deployment or a Job.
pub fn container(workload: &Value) -> &Value {
    &workload["spec"]["template"]["spec"]["containers"][0]
}

pub fn deployment_spec(pod: Value) -> Value {
    json!({"spec": {"selector": {"matchLabels": {"app": "a"}}, "template": merged(pod, json!({"metadata": {"labels": {"app": "a"}}}))}})
}

pub fn rule(kind: &str) -> Value {
    json!({"apiVersion": Client::api_version(kind), "kind": kind})
}

pub fn rules(kinds: &[&str]) -> Value {
    kinds.iter().map(|kind| rule(kind)).collect()
}

pub fn crd(kind: &str, scope: &str, has_status: bool) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let (group, version) = Client::api_version(kind).split_once('/').unwrap();
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version = json!({"name": version, "served": true, "storage": true, "schema": schema, "subresources": if has_status { json!({"status": {}}) } else { json!({}) }});
    let spec = json!({"group": group, "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": [version]});
    object(
        "CustomResourceDefinition",
        &format!("{plural}.{group}"),
        json!({"spec": spec}),
    )
}

pub fn uid(object: &Value) -> String {
    object["metadata"]["uid"].as_str().unwrap().into()
}

/// Formats each entry as "verb resource name".
pub fn brief(entries: &[Entry]) -> Vec<String> {
    entries
        .iter()
        .map(|entry| format!("{} {} {}", entry.verb, entry.resource, entry.name))
        .collect()
}

/// The writes of children.
pub fn child_writes(audit: &Audit) -> Vec<String> {
    let mut writes = audit.writes();
    writes.retain(|entry| {
        !["puppets", "webapps", "giants"]
            .iter()
            .any(|parent| entry.resource.starts_with(parent))
    });
    brief(&writes)
}

pub const NONE: [&str; 0] = [];
