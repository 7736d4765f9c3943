//! Benchmarks of Oarlock that have no other contender.

use oarlock_testkit::{described, plugin, root, until};
use serde_json::{Value, json};

use crate::{
    Figures,
    stage::{Stage, built, percentile, timed},
};

fn wait_ready(stage: &Stage, kind: &str, name: &str) {
    stage.0.wait(kind, name, |it| {
        it["status"]["conditions"][0]["status"] == "True"
    });
}

pub fn declare(stage: &Stage, name: &str, module: Vec<u8>, mut spec: Value) {
    stage
        .0
        .scratch
        .write(&format!("plugins/{name}.wasm"), module);
    spec["plugin"] = json!({"file": {"path": format!("{name}.wasm")}});
    stage
        .0
        .apply(json!({"kind": "WasmController", "metadata": {"name": name}, "spec": spec}));
    wait_ready(stage, "WasmController", name);
}

/// Adds a cluster-scoped Puppet kind, and lets its controller do anything.
pub fn define_puppets(stage: &Stage) {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
    let spec = json!({"group": "test.example", "scope": "Cluster", "names": {"kind": "Puppet", "plural": "puppets"}, "versions": [version]});
    stage.0.apply(json!({"kind": "CustomResourceDefinition", "metadata": {"name": "puppets.test.example"}, "spec": spec}));
    let subject = json!({"kind": "ServiceAccount", "name": "controller-puppet", "namespace": "oarlock-system"});
    stage.0.apply(json!({"kind": "ClusterRoleBinding", "metadata": {"name": "puppet"}, "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"}, "subjects": [subject]}));
}

/// Installs the scripted test plugin as the controller of Puppets.
pub fn puppets(stage: &Stage) {
    define_puppets(stage);
    let spec = json!({"parent": {"apiVersion": "test.example/v1", "kind": "Puppet"}, "children": [{"apiVersion": "v1", "kind": "ConfigMap", "namespaces": ["default"]}]});
    declare(
        stage,
        "puppet",
        std::fs::read(plugin("puppet")).unwrap(),
        spec,
    );
}

pub fn many_children(count: usize, figures: &mut Figures) {
    let stage = Stage::new();
    let host = stage.start("oarlock", &[]);
    puppets(&stage);
    let child = |index| json!({"manifest": {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "default", "name": format!("c{index}")}}});
    let config = json!({"all": {"children": (0..count).map(child).collect::<Vec<_>>()}});
    stage.0.patch(
        "WasmController",
        "puppet",
        json!({"spec": {"config": config}}),
    );
    stage.0.wait("WasmController", "puppet", |it| {
        it["status"]["previous"].is_object()
    });
    let time = timed(|| {
        stage
            .0
            .apply(json!({"kind": "Puppet", "metadata": {"name": "p"}}));
        wait_ready(&stage, "Puppet", "p");
    });
    figures.add(&format!("one parent of {count} children, s"), time / 1000.0);
    figures.add(
        &format!("one parent of {count} children, MiB"),
        host.process.memory("VmHWM"),
    );
}

/// Times the rehearsal of a new module over the same parents, first with the same CRD and then with
/// one that has a new default, a tighter limit and a CEL rule. Both give every parent a new child.
pub fn rehearsals(parents: usize, figures: &mut Figures) {
    let stage = Stage::new();
    let host = stage.start("oarlock", &[]);
    let module = |version: &str, spec: &Value| {
        let status = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        let schema = json!({"type": "object", "properties": {"spec": spec, "status": status}});
        let versions = json!([{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}, "subresources": {"status": {}}}]);
        let names = json!({"kind": "Widget", "plural": "widgets"});
        let description = json!({
            "name": "widgets",
            "version": version,
            "parent": {"apiVersion": "test.example/v1", "kind": "Widget"},
            "children": [{"apiVersion": "v1", "kind": "ConfigMap"}],
            "crd": {"spec": {"group": "test.example", "scope": "Namespaced", "names": names, "versions": versions}},
        });
        stage.0.scratch.write(
            &format!("plugins/{version}.wasm"),
            described("puppet", &description),
        )
    };
    let same = json!({"type": "object", "properties": {"value": {"type": "string"}}});
    let changed = json!({
        "type": "object",
        "properties": {"value": {"type": "string", "maxLength": 20}, "size": {"type": "integer", "default": 1}},
        "x-kubernetes-validations": [{"rule": "self.size > 0 && self.value.startsWith('w')"}],
    });

    stage.load(&module("first", &same), &[]);
    stage.0.apply_all((0..parents).map(|index| {
        let name = format!("w{index}");
        json!({"kind": "Widget", "metadata": {"namespace": "default", "name": name}, "spec": {"value": name}})
    }));
    host.settle(parents);

    let child = json!({"manifest": {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "$name"}}});
    for (version, spec, measure) in [
        ("module", &same, "a module"),
        ("crd", &changed, "a module and its CRD"),
    ] {
        // Compile it first, so that only the rehearsal is timed.
        let inspected = built("oarlock")
            .args(["inspect", &module(version, spec)])
            .output();
        assert!(inspected.unwrap().status.success());
        let source =
            json!({"configMap": null, "sha256": null, "file": {"path": format!("{version}.wasm")}});
        let config = json!({"all": {"children": [child]}});
        let spec = json!({"plugin": source, "config": config, "rollout": {"approval": "Manual"}});
        let time = timed(|| {
            stage
                .0
                .patch("WasmController", "widgets", json!({"spec": spec}));
            let held = stage.0.wait("WasmController", "widgets", |it| {
                it["status"]["candidate"]["version"] == version
                    && it["status"]["rollout"]["phase"] == "Held"
            });
            assert_eq!(held["status"]["rollout"]["create"], parents);
        });
        figures.add(
            &format!("rehearsal of {measure} over {parents} parents, s"),
            time / 1000.0,
        );
    }
}

/// Measures the webhook's latency over one TLS connection, as the API server calls it.
pub fn webhook(figures: &mut Figures) {
    let stage = Stage::new();
    let (_host, webhook) = stage.start_with_webhook();
    stage.load(
        &plugin("pod-security"),
        &[
            "--config",
            &stage.0.scratch.write("config.yaml", "level: restricted"),
        ],
    );

    stage.0.namespace("shop");
    let pod = json!({"metadata": {"name": "web"}, "spec": {"containers": [{"name": "app", "image": "shop:1", "ports": [{"containerPort": 80}]}]}});
    let pod = stage
        .0
        .call(
            "POST",
            "/api/v1/namespaces/shop/pods?dryRun=All",
            Some(("json", &pod)),
        )
        .unwrap();
    let ask = |_| webhook.time_refusal("pod-security", &pod);
    figures.add(
        "pod-security verdict p99, ms",
        percentile(&(0..2000).map(ask).collect::<Vec<_>>(), 99),
    );
}

/// Measures the CPU time and memory of the Python and JavaScript example plugins.
pub fn other_languages(figures: &mut Figures) {
    for (language, name, case, kind) in [
        ("Python", "team-quota", "small", "TeamQuota"),
        ("JavaScript", "public-route", "served", "PublicRoute"),
    ] {
        let stage = Stage::new();
        let folder = root().join("plugins").join(name).display().to_string();
        let host = stage.start("oarlock", &[]);
        stage.0.namespace("platform");
        assert!(
            stage
                .0
                .kubectl()
                .args(["apply", "-f", &format!("{folder}/cases/{case}/reads.yaml")])
                .output()
                .unwrap()
                .status
                .success()
        );
        host.settle(0);
        let before = host.process.memory("VmRSS");
        stage.load(
            &format!("{folder}/{name}.wasm"),
            &["--plugin-dir", &stage.0.scratch.path("plugins")],
        );
        for index in 0..100 {
            let spec = if language == "Python" {
                json!({})
            } else {
                json!({"service": "web"})
            };
            until("it is accepted", || {
                stage.0.try_apply(json!({"kind": kind, "metadata": {"namespace": "default", "name": format!("p{index}")}, "spec": spec}))
            });
            wait_ready(&stage, kind, &format!("default/p{index}"));
        }
        let mean = |metric: &str| {
            host.metric(&format!("{metric}_sum"), name)
                / host.metric(&format!("{metric}_count"), name)
        };
        figures.add(
            &format!("{language} call, ms"),
            mean("oarlock_plugin_cpu_seconds") * 1000.0,
        );
        figures.add(
            &format!("{language} call, MiB"),
            mean("oarlock_plugin_memory_bytes") / f64::from(1 << 20),
        );
        figures.add(
            &format!("{language} plugin in the host, MiB"),
            host.process.memory("VmRSS") - before,
        );
    }
}
