//! One contender's run on the WebApp workload.

use std::collections::HashSet;

use futures::StreamExt;
use oarlock_testkit::{Audit, Client, Host, RUNTIME, eventually};
use serde_json::{Value, json};

use crate::{
    Figures,
    stage::{Edit, Stage, bare_write, percentile, shared_cache, timed, until_last},
    workload,
};

pub const EDITS: usize = 300;

/// A name, its program, and the metric that counts its reconciles.
pub const OPERATORS: [(&str, &str, &str); 3] = [
    ("Oarlock", "oarlock", "oarlock_reconciles_total"),
    ("kube-rs", "kube-operator", "reconciles_total"),
    (
        "controller-runtime",
        "go-operator",
        "controller_runtime_reconcile_total",
    ),
];

fn writes(audit: &Audit) -> Vec<oarlock_testkit::Entry> {
    let workload = ["webapps", "configmaps", "deployments", "services"];
    audit
        .entries()
        .into_iter()
        .filter(|entry| {
            entry.is_write() && workload.iter().any(|it| entry.resource.starts_with(it))
        })
        .collect()
}

/// Calls `start`, waits until every parent has its status, and records what that took. Also returns
/// the time in seconds.
pub fn converge<T>(
    stage: &Stage,
    parents: usize,
    figures: &mut Figures,
    start: impl FnOnce() -> T,
) -> (T, f64) {
    let audit = stage.0.audit();
    let cpu_before = stage.0.cpu_time();
    let started = jiff::Timestamp::now();
    let contender = start();
    let (all, last) = loop {
        stage.wait_for_quiet();
        let all = writes(&audit);
        let mut reported = HashSet::new();
        let firsts = all.iter().filter(|entry| {
            entry.resource == "webapps/status"
                && entry.code == 200
                && reported.insert(entry.name.clone())
        });
        let last = firsts.map(|entry| entry.at).max();
        if let Some(last) = last.filter(|_| reported.len() == parents) {
            break (all, last);
        }
        assert!(
            jiff::Timestamp::now().duration_since(started).as_mins() < 30,
            "it does not converge"
        );
    };
    let seconds = last.duration_since(started).as_secs_f64();
    figures.add("convergence, s", seconds);
    figures.add("convergence, parents/s", parents as f64 / seconds);
    figures.add("writes for a new parent", all.len() as f64 / parents as f64);
    figures.add(
        "control plane's CPU for a new parent, ms",
        (stage.0.cpu_time() - cpu_before) / parents as f64,
    );
    (contender, seconds)
}

/// Measures the floor: the workload's writes alone, sent with no operator. With `applies`, children
/// are created by server-side apply, as Oarlock must; otherwise by plain POST.
pub fn floor(parents: usize, concurrency: usize, applies: bool, figures: &mut Figures) {
    let stage = Stage::new();
    stage.populate(parents);
    let client = Client::new(&stage.kubeconfig());
    let serve = async |app: Value| {
        let name = Client::name_of(&app);
        let namespace = app["metadata"]["namespace"].as_str().unwrap();
        for child in workload::children(&app) {
            let collection =
                Client::path(child["kind"].as_str().unwrap(), &format!("{namespace}/"));
            if applies {
                let path = format!(
                    "{collection}/{}",
                    child["metadata"]["name"].as_str().unwrap()
                );
                bare_write(&client, "PATCH", &path, "apply-patch+yaml", &child).await;
            } else {
                bare_write(&client, "POST", &collection, "json", &child).await;
            }
        }
        let path = Client::path("WebApp", &format!("{name}/status"));
        bare_write(
            &client,
            "PATCH",
            &path,
            "merge-patch+json",
            &workload::status(&app, 0),
        )
        .await;
    };
    converge(&stage, parents, figures, || {
        let apps = client.list("WebApp", "");
        RUNTIME.block_on(futures::stream::iter(apps).for_each_concurrent(concurrency, serve));
    });
    stage.assert_converged();
    if applies {
        let write = |index: usize| {
            timed(|| {
                drop(client.patch(
                    "ConfigMap",
                    "probe/app-0",
                    json!({"data": {"n": index.to_string()}}),
                ))
            })
        };
        figures.add(
            "one unloaded write, ms",
            percentile(&(0..EDITS).map(write).collect::<Vec<_>>(), 50),
        );
    }
}

pub fn operator((_, program, counter): (&str, &str, &str), parents: usize, figures: &mut Figures) {
    let stage = Stage::new();
    stage.populate(parents);
    let (mut host, seconds) = converge(&stage, parents, figures, || stage.start(program, &[]));
    let for_each_parent = |total: f64| total / parents as f64;
    figures.add(
        "own CPU for a new parent, ms",
        for_each_parent(host.process.cpu_time()),
    );
    let audit = stage.0.audit();
    stage.assert_converged();
    figures.add("writes when settled", writes(&audit).len() as f64);

    figures.add("until all are Ready, s", seconds + become_ready(&stage));
    figures.add(
        "own CPU until a parent is Ready, ms",
        for_each_parent(host.process.cpu_time()),
    );
    if program == "oarlock" {
        figures.add(
            "plugin calls until a parent is Ready",
            for_each_parent(calls(&host)),
        );
    }

    let mut peak = host.process.memory("VmHWM");
    let audit = stage.0.audit();
    let empty_cache = stage.0.scratch.path("empty-cache");
    let mut restarts = vec![("restart, s", vec![])];
    if program == "oarlock" {
        restarts.push((
            "restart with an empty cache, s",
            vec!["--cache-dir", &empty_cache],
        ));
    }
    for (measure, flags) in restarts {
        host.process.stop();
        let restart = timed(|| {
            host = stage.start(program, &flags);
            while host.metrics().find(counter, "") < Some(parents as f64) {
                std::thread::sleep(std::time::Duration::from_millis(25));
            }
        });
        figures.add(measure, restart / 1000.0);
        stage.wait_for_quiet();
        peak = peak.max(host.process.memory("VmHWM"));
    }
    figures.add("writes after a restart", writes(&audit).len() as f64);

    time_edits(&stage, figures);
    figures.add("peak memory, MiB", peak.max(host.process.memory("VmHWM")));
    if program == "oarlock" {
        under_pressure(&stage, host, parents, figures);
    }
}

fn calls(host: &Host) -> f64 {
    host.metric_or_zero("oarlock_plugin_cpu_seconds_count", "webapp")
}

/// Makes every Deployment ready, and returns the seconds until the last parent has said so.
pub fn become_ready(stage: &Stage) -> f64 {
    let audit = stage.0.audit();
    let started = jiff::Timestamp::now();
    stage.roll_out_deployments();
    eventually("every parent is Ready", || {
        stage.wait_for_quiet();
        let is_ready = |app: &Value| app["status"]["conditions"][0]["status"] == "True";
        stage.0.list("WebApp", "").iter().all(is_ready)
    });
    until_last(&writes(&audit), started)
}

fn time_edits(stage: &Stage, figures: &mut Figures) {
    let audit = stage.0.audit();
    let edits = stage.edits(EDITS, || true);
    stage.wait_for_quiet();
    let mut sent = writes(&audit);
    sent.retain(|entry| entry.resource == "deployments");
    let until_sent = |edit: &Edit| {
        let write = sent.iter().find(|entry| entry.received > edit.at).unwrap();
        write.received.duration_since(edit.at).as_secs_f64() * 1000.0
    };
    let until_sent: Vec<_> = edits.iter().map(until_sent).collect();
    for percent in [50, 99] {
        let measure = format!("edit until sent p{percent}, ms");
        figures.add(&measure, percentile(&until_sent, percent));
    }
    for percent in [50, 99] {
        figures.add(&format!("edit p{percent}, ms"), until_seen(&edits, percent));
    }
}

pub fn until_seen(edits: &[Edit], percent: usize) -> f64 {
    let times: Vec<_> = edits.iter().map(|edit| edit.until_seen).collect();
    percentile(&times, percent)
}

fn under_pressure(stage: &Stage, mut host: Host, parents: usize, figures: &mut Figures) {
    crate::alone::puppets(stage);
    stage.0.apply_all((0..1000).map(|index| json!({"kind": "Puppet", "metadata": {"name": format!("p{index}")}, "spec": {"mischief": "spin"}})));
    eventually("they are timing out", || {
        host.metric_or_zero("oarlock_reconcile_errors_total", "PluginTimeout") > 0.0
    });
    figures.add(
        "edit p99 beside a spinning plugin, ms",
        until_seen(&stage.edits(EDITS, || true), 99),
    );
    stage.0.delete("WasmController", "puppet");

    // With one worker, a reconcile that writes nothing takes the time of one decision.
    host.process.stop();
    std::fs::remove_file(shared_cache().join("entries/webapp.settled")).unwrap();
    host = stage.start("oarlock", &["--workers", "1"]);
    host.settle(parents);
    assert!(calls(&host) >= parents as f64);
    figures.add(
        "one decision, ms",
        1000.0 * host.metric("oarlock_reconcile_duration_seconds_sum", "webapp")
            / host.reconciles(),
    );
    host.process.stop();
    host = stage.start("oarlock", &[]);
    host.settle(parents);

    let rehearsal = timed(|| {
        stage.0.patch(
            "WasmController",
            "webapp",
            json!({"spec": {"config": {"registry": "mirror"}, "rollout": {"approval": "Manual"}}}),
        );
        eventually("it is held", || {
            stage.controller("webapp")["status"]["rollout"]["phase"] == "Held"
        });
    });
    figures.add("rehearsal, s", rehearsal / 1000.0);
    // With no steps every parent moves at once, which makes the backlog.
    stage.0.patch(
        "WasmController",
        "webapp",
        json!({"spec": {"rollout": {"approval": "Auto", "steps": []}}}),
    );
    eventually("every parent has a Deployment to update", || {
        host.metric("oarlock_queue_depth", "webapp") > parents as f64 / 2.0
    });
    let edits = stage.edits(EDITS, || host.metric("oarlock_queue_depth", "webapp") > 0.0);
    figures.add("edit p99 during a backlog, ms", until_seen(&edits, 99));
}
