//! What a call costs in Go beside Rust, and what a chart costs beside `helm template`.

use std::{process::Command, time::Duration};

use oarlock_testkit::{Host, Scratch, built_plugin, eventually, root, target_dir};
use serde_json::{Value, json};

use crate::{
    Figures,
    stage::{Stage, built, percentile, run, timed},
};

const CALLS: usize = 200;

/// Creates a parent with this spec, and returns the mean CPU time of a call for it, in milliseconds.
/// The parent has settled first, and an annotation causes each call.
fn mean_call(stage: &Stage, host: &Host, module: &str, spec: Value, calls: usize) -> f64 {
    let description = run(built("oarlock").args(["inspect", module, "-o", "json"]));
    let description: Value = serde_json::from_slice(&description).unwrap();
    let crd = &description["crd"]["spec"];
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let api_version = text(&description["parent"]["apiVersion"]);
    let plural = text(&crd["names"]["plural"]);
    let name = text(&description["name"]);
    let path = format!("/apis/{api_version}/namespaces/default/{plural}/{name}?fieldManager=bench");
    let apply = |round: usize| {
        let metadata = json!({"name": name, "annotations": {"round": round.to_string()}});
        let parent = json!({"apiVersion": api_version, "kind": crd["names"]["kind"], "metadata": metadata, "spec": spec});
        let before = host.reconciles();
        let applied = stage
            .0
            .call("PATCH", &path, Some(("apply-patch+yaml", &parent)));
        eventually("it is reconciled", || host.reconciles() > before);
        applied.unwrap()
    };

    stage.load(module, &[]);
    apply(0);
    // The host never falls silent here, since it keeps looking for the kinds that the cluster lacks.
    std::thread::sleep(Duration::from_secs(1));
    let totals = || {
        let total = |part| {
            host.metric(
                &format!("oarlock_plugin_cpu_seconds_{part}"),
                &format!("\"{name}\""),
            )
        };
        (total("sum"), total("count"))
    };
    let (seconds_before, count_before) = totals();
    let mut last = Value::Null;
    for round in 1..=calls {
        last = apply(round);
    }
    assert!(!last["status"].to_string().contains("Stalled"), "{last}");
    let (seconds, count) = totals();
    (seconds - seconds_before) / (count - count_before) * 1000.0
}

/// Compares the plugins that `oarlock new` makes, which do the same, and times the Go example.
pub fn go(figures: &mut Figures) {
    let stage = Stage::new();
    let host = stage.start("oarlock", &[]);
    let scratch = &stage.0.scratch;
    for language in ["rust", "go"] {
        let folder = scratch.path(&format!("in-{language}"));
        run(built("oarlock").args(["new", &folder, "--lang", language]));
    }
    let rust_target = target_dir().join("tutorial");
    run(Command::new("cargo")
        .args(["build", "--release", "--target", "wasm32-unknown-unknown"])
        .env("CARGO_TARGET_DIR", &rust_target)
        .current_dir(scratch.path("in-rust")));
    run(Command::new("go")
        .args(["build", "-buildmode=c-shared", "-o", "plugin.wasm"])
        .envs([("CGO_ENABLED", "0"), ("GOOS", "wasip1"), ("GOARCH", "wasm")])
        .current_dir(scratch.path("in-go")));

    let in_rust = rust_target.join("wasm32-unknown-unknown/release/in_rust.wasm");
    for (language, module) in [
        ("Rust", in_rust.display().to_string()),
        ("Go", scratch.path("in-go/plugin.wasm")),
    ] {
        let time = mean_call(&stage, &host, &module, json!({"to": "world"}), CALLS);
        figures.add(&format!("a small plugin's call in {language}, ms"), time);
    }

    stage.0.namespace("platform");
    let images = root().join("plugins/memcached/cases/new/reads.yaml");
    run(stage.0.kubectl().args(["apply", "-f"]).arg(images));
    let time = mean_call(&stage, &host, &built_plugin("memcached"), json!({}), CALLS);
    figures.add("a call in Go with k8s.io/api, ms", time);
}

/// The folder `BENCH_CHART`, or else the chart that `helm create` makes.
pub fn chart(scratch: &Scratch) -> String {
    std::env::var("BENCH_CHART").unwrap_or_else(|_| {
        run(Command::new("helm").args(["create", &scratch.path("chart")]));
        scratch.path("chart")
    })
}

/// Packs the chart as the plugin `chartNUMBER`, whose parent kind is `ChartNUMBER`.
pub fn pack(scratch: &Scratch, chart: &str, number: usize) -> String {
    let settings =
        json!({"name": format!("chart{number}"), "parent": {"kind": format!("Chart{number}")}});
    let settings = scratch.write("oarlock.yaml", settings.to_string());
    let module = scratch.path(&format!("chart{number}.wasm"));
    run(built("oarlock").args([
        "pack",
        &built_plugin("helm"),
        chart,
        &settings,
        "-o",
        &module,
    ]));
    module
}

pub fn charts(figures: &mut Figures) {
    let stage = Stage::new();
    let scratch = &stage.0.scratch;
    let chart = chart(scratch);
    let template = |_| timed(|| drop(run(Command::new("helm").args(["template", "a", &chart]))));
    let times: Vec<_> = (0..30).map(template).collect();
    figures.add("helm template, ms", percentile(&times, 50));

    let modules: Vec<_> = (1..=10)
        .map(|number| pack(scratch, &chart, number))
        .collect();

    // This host starts with an empty cache, so that its compilations can be counted there.
    let cache = scratch.path("cache");
    let host = stage.start("oarlock", &["--cache-dir", &cache]);
    let compilations = || {
        let entries = std::fs::read_dir(format!("{cache}/entries")).unwrap();
        let names = entries.map(|entry| entry.unwrap().path());
        names
            .filter(|name| name.extension().is_some_and(|it| it == "code"))
            .count()
    };
    eventually("the host is ready", || host.is_ready());
    let first_load = timed(|| stage.load(&modules[0], &[]));
    figures.add("loading the first chart, s", first_load / 1000.0);
    let time = mean_call(&stage, &host, &modules[0], json!({}), 50);
    figures.add("a chart's call, ms", time);

    let compiled_before = compilations();
    let memory_before = host.process.memory("VmRSS");
    for module in &modules[1..9] {
        mean_call(&stage, &host, module, json!({}), 1);
    }
    let memory_of_nine = host.process.memory("VmRSS");
    let tenth_load = timed(|| stage.load(&modules[9], &[]));
    mean_call(&stage, &host, &modules[9], json!({}), 1);
    let memory = host.process.memory("VmRSS");
    figures.add("loading the tenth chart, s", tenth_load / 1000.0);
    figures.add("memory for the tenth chart, MiB", memory - memory_of_nine);
    figures.add(
        "memory for each chart after the first, MiB",
        (memory - memory_before) / 9.0,
    );
    figures.add(
        "compilations after the first chart",
        (compilations() - compiled_before) as f64,
    );
    figures.add("the host with ten charts, MiB", memory);
}
