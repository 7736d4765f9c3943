//! What a pack of rules costs: a verdict beside the native engine's, and audits beside admission.

use std::{process::Command, time::Duration};

use oarlock_testkit::{built_plugin, root};
use serde_json::{Value, json};

use crate::{
    Figures,
    stage::{Stage, built, percentile, run},
};

const RULES: usize = 20;
const PODS: usize = 10_000;
const VERDICTS: usize = 2000;

/// One of the plugins that run packed rules.
pub struct Runtime {
    plugin: &'static str,
    /// The variable that may name a folder of rules.
    variable: &'static str,
    /// Otherwise the rules are copies of this file, in which these names get a number.
    sample: &'static str,
    names: [&'static str; 2],
    /// The folder and the package of the Go benchmark that times the native engine.
    native: [&'static str; 2],
}

pub const REGO: Runtime = Runtime {
    plugin: "gatekeeper",
    variable: "BENCH_REGO",
    sample: "plugins/gatekeeper/testdata/rules/images.yaml",
    names: ["TrustedImages", "our-registry"],
    native: ["plugins/gatekeeper", "./internal/library"],
};

pub const CEL: Runtime = Runtime {
    plugin: "cel",
    variable: "BENCH_CEL",
    sample: "plugins/cel/testdata/policies/images.yaml",
    names: ["trusted-images", "our-registry"],
    native: ["host/bench/go", "./cel"],
};

fn rules(runtime: &Runtime, stage: &Stage) -> String {
    if let Ok(folder) = std::env::var(runtime.variable) {
        return folder;
    }
    let scratch = &stage.0.scratch;
    let text = std::fs::read_to_string(root().join(runtime.sample)).unwrap();
    for number in 0..RULES {
        let numbered = |text: String, name: &&str| text.replace(name, &format!("{name}{number}"));
        scratch.write(
            &format!("rules/{number}.yaml"),
            runtime.names.iter().fold(text.clone(), numbered),
        );
    }
    scratch.path("rules")
}

fn pod(name: &str) -> Value {
    let container = json!({"name": "app", "image": "shop:1", "ports": [{"containerPort": 80}]});
    let metadata = json!({"namespace": "shop", "name": name});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [container]}})
}

/// The native engine's p50 and p99, in milliseconds.
fn native(runtime: &Runtime, folder: &str, pod: &Value) -> [f64; 2] {
    let [module, package] = runtime.native;
    let output = run(Command::new("go")
        .args(["test", package, "-run=^$", "-bench=Verdict"])
        .arg(format!("-benchtime={VERDICTS}x"))
        .envs([
            ("BENCH_POLICIES", folder),
            ("BENCH_OBJECT", &pod.to_string()),
        ])
        .current_dir(root().join(module)));
    let output = String::from_utf8(output).unwrap();
    ["p50-ms", "p99-ms"].map(|unit| {
        let (before, _) = output.split_once(unit).unwrap();
        before.split_whitespace().last().unwrap().parse().unwrap()
    })
}

pub fn measure(runtime: &Runtime, figures: &mut Figures) {
    let mut add =
        |measure: &str, figure| figures.add(&format!("{}: {measure}", runtime.plugin), figure);
    let stage = Stage::new();
    let folder = rules(runtime, &stage);
    let module = stage.0.scratch.path("rules.wasm");
    run(built("oarlock").args([
        "pack",
        &built_plugin(runtime.plugin),
        &folder,
        "-o",
        &module,
    ]));
    stage.0.namespace("shop");
    let stored = stage.0.apply(pod("p0"));
    let (host, webhook) = stage.start_with_webhook();
    stage.load(&module, &["--name", "rules"]);

    let [native_p50, native_p99] = native(runtime, &folder, &stored);
    add("the native engine's verdict p50, ms", native_p50);
    add("the native engine's verdict p99, ms", native_p99);
    let ask = || webhook.time_refusal("rules", &stored);
    let idle: Vec<_> = (0..VERDICTS).map(|_| ask()).collect();
    add("verdict p50, ms", percentile(&idle, 50));
    add("verdict p99, ms", percentile(&idle, 99));
    let memory_before = host.process.memory("VmRSS");
    add("the host with the policy, MiB", memory_before);

    stage
        .0
        .apply_all((1..PODS).map(|index| pod(&format!("p{index}"))));
    let audits = || host.metric_or_zero("oarlock_policy_audit_duration_seconds_count", "rules");
    let seconds = || host.metric("oarlock_policy_audit_duration_seconds_sum", "rules");
    stage.0.patch(
        "WasmPolicy",
        "rules",
        json!({"spec": {"appliesTo": ["Audit"], "auditPeriod": "2s"}}),
    );
    let after_audit = |count: f64| {
        while audits() < count {
            std::thread::sleep(Duration::from_millis(250));
        }
        seconds()
    };
    let first = after_audit(1.0);
    add("an audit of 10,000 Pods, s", first);
    add("the next audit, s", after_audit(2.0) - first);
    add(
        "memory for the audits, MiB",
        host.process.memory("VmRSS") - memory_before,
    );
    let status = stage.0.get("WasmPolicy", "rules")["status"].take();
    assert!(
        status["audit"]["objects"].as_u64() >= Some(PODS as u64),
        "{status}"
    );

    // An edit starts an audit that remembers nothing.
    let ended = audits();
    stage.0.patch(
        "WasmPolicy",
        "rules",
        json!({"spec": {"auditPeriod": "1h"}}),
    );
    let mut busy = Vec::new();
    while audits() == ended || busy.is_empty() {
        busy.extend((0..50).map(|_| ask()));
    }
    add("verdict p99 during an audit, ms", percentile(&busy, 99));
}
