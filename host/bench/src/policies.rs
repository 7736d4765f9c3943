//! What Gatekeeper's constraints cost: a verdict beside native OPA's, and an audit beside admission.

use std::process::Command;

use oarlock_testkit::{built_plugin, eventually, root};
use serde_json::{Value, json};

use crate::{
    Figures,
    stage::{Stage, built, percentile, run},
};

const CONSTRAINTS: usize = 20;
const PODS: usize = 10_000;
const VERDICTS: usize = 2000;

/// The folder `BENCH_POLICIES`, or else one with the tests' templates and twenty constraints on Pods.
fn constraints(stage: &Stage) -> String {
    if let Ok(folder) = std::env::var("BENCH_POLICIES") {
        return folder;
    }
    let scratch = &stage.0.scratch;
    let file = root().join("plugins/gatekeeper/testdata/rules/images.yaml");
    let text = std::fs::read_to_string(file).unwrap();
    for number in 0..CONSTRAINTS {
        let copy = text
            .replace("TrustedImages", &format!("TrustedImages{number}"))
            .replace("our-registry", &format!("our-registry-{number}"));
        scratch.write(&format!("rules/{number}.yaml"), copy);
    }
    scratch.path("rules")
}

fn pod(name: &str) -> Value {
    let container = json!({"name": "app", "image": "shop:1", "ports": [{"containerPort": 80}]});
    let metadata = json!({"namespace": "shop", "name": name});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [container]}})
}

fn native_p99(folder: &str, pod: &Value) -> f64 {
    let output = run(Command::new("go")
        .args(["test", "./internal/library", "-run=^$", "-bench=Verdict"])
        .arg(format!("-benchtime={VERDICTS}x"))
        .envs([
            ("BENCH_POLICIES", folder),
            ("BENCH_OBJECT", &pod.to_string()),
        ])
        .current_dir(root().join("plugins/gatekeeper")));
    let output = String::from_utf8(output).unwrap();
    let (before, _) = output.split_once("p99-ms").unwrap();
    before.split_whitespace().last().unwrap().parse().unwrap()
}

pub fn gatekeeper(figures: &mut Figures) {
    let stage = Stage::new();
    let folder = constraints(&stage);
    let module = stage.0.scratch.path("rules.wasm");
    run(built("oarlock").args(["pack", &built_plugin("gatekeeper"), &folder, "-o", &module]));
    stage.0.namespace("shop");
    stage
        .0
        .apply_all((0..PODS).map(|index| pod(&format!("p{index}"))));
    let stored = stage.0.get("Pod", "shop/p0");
    figures.add("native OPA's verdict p99, ms", native_p99(&folder, &stored));

    let (host, webhook) = stage.start_with_webhook();
    stage.load(&module, &["--name", "rules"]);
    let ask = || webhook.time_refusal("rules", &stored);
    let idle: Vec<_> = (0..VERDICTS).map(|_| ask()).collect();
    figures.add("verdict p50, ms", percentile(&idle, 50));
    figures.add("verdict p99, ms", percentile(&idle, 99));
    let memory_before = host.process.memory("VmRSS");
    figures.add("the host with the policy, MiB", memory_before);

    stage.0.apply(json!({
        "kind": "ClusterRoleBinding",
        "metadata": {"name": "auditor"},
        "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "name": "policy-rules", "namespace": "oarlock-system"}],
    }));
    let audit = || stage.0.get("WasmPolicy", "rules")["status"]["audit"].take();
    let started = std::time::Instant::now();
    stage.0.patch(
        "WasmPolicy",
        "rules",
        json!({"spec": {"appliesTo": ["Audit"]}}),
    );
    let mut busy = Vec::new();
    let mut most_memory = memory_before;
    while audit().is_null() {
        busy.extend((0..50).map(|_| ask()));
        most_memory = most_memory.max(host.process.memory("VmRSS"));
    }
    eventually("every Pod was judged", || {
        audit()["objects"].as_u64() >= Some(PODS as u64)
    });
    figures.add(
        "an audit of 10,000 Pods, s",
        started.elapsed().as_secs_f64(),
    );
    figures.add("memory for the audit, MiB", most_memory - memory_before);
    figures.add("verdict p99 during the audit, ms", percentile(&busy, 99));
}
