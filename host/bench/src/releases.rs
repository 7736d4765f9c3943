//! Many releases of one chart: as parents of its pack, and with `helm install`.

use std::{
    process::Command,
    sync::atomic::{AtomicUsize, Ordering},
};

use oarlock_testkit::eventually;
use serde_json::{Value, json};

use crate::{
    Figures,
    languages::{chart, pack},
    stage::{Stage, built, run, timed, until_last},
};

const NAMESPACES: usize = 20;
/// Helm's best concurrency is found with this many releases at each.
const TRIAL_RELEASES: usize = 24;

fn namespace_of(release: usize) -> String {
    format!("team-{}", release % NAMESPACES)
}

fn stage_with_namespaces() -> Stage {
    let stage = Stage::new();
    for index in 0..NAMESPACES {
        stage.0.namespace(&namespace_of(index));
    }
    stage
}

/// Returns the seconds that it takes. Like a parent's first status, `helm install` does not wait for Pods.
fn helm_install(stage: &Stage, chart: &str, name: &str, count: usize, concurrency: usize) -> f64 {
    let kubeconfig = stage.kubeconfig();
    let next = AtomicUsize::new(0);
    let install_some = || {
        loop {
            let release = next.fetch_add(1, Ordering::Relaxed);
            if release >= count {
                return;
            }
            run(Command::new("helm")
                .args(["install", &format!("{name}{release}"), chart])
                .args(["--namespace", &namespace_of(release)])
                .env("KUBECONFIG", &kubeconfig));
        }
    };
    let time = timed(|| {
        std::thread::scope(|threads| {
            for _ in 0..concurrency {
                threads.spawn(install_some);
            }
        })
    });
    time / 1000.0
}

fn with_helm(count: usize, figures: &mut Figures) -> usize {
    let stage = stage_with_namespaces();
    let chart = chart(&stage.0.scratch);
    let best = [2, 4, 8].into_iter().min_by_key(|concurrency| {
        let name = format!("trial{concurrency}-");
        (helm_install(&stage, &chart, &name, TRIAL_RELEASES, *concurrency) * 1000.0) as u64
    });
    let best = best.unwrap();
    let before = stage.0.list("Deployment", "").len();
    let seconds = helm_install(&stage, &chart, "r", count, best);
    figures.add(&format!("{count} releases by helm install, s"), seconds);
    figures.add("its best concurrency", best as f64);
    stage.0.list("Deployment", "").len() - before
}

fn with_oarlock(count: usize, figures: &mut Figures) -> usize {
    let stage = stage_with_namespaces();
    let module = pack(&stage.0.scratch, &chart(&stage.0.scratch), 1);
    let description = run(built("oarlock").args(["inspect", &module, "-o", "json"]));
    let description: Value = serde_json::from_slice(&description).unwrap();
    let api_version = description["parent"]["apiVersion"].as_str().unwrap();
    let plural = description["crd"]["spec"]["names"]["plural"]
        .as_str()
        .unwrap();
    let host = stage.start("oarlock", &[]);
    stage.load(&module, &[]);

    let audit = stage.0.audit();
    let started = jiff::Timestamp::now();
    for release in 0..count {
        let path = format!(
            "/apis/{api_version}/namespaces/{}/{plural}",
            namespace_of(release)
        );
        let metadata = json!({"name": format!("r{release}")});
        let parent =
            json!({"apiVersion": api_version, "kind": "Chart1", "metadata": metadata, "spec": {}});
        stage
            .0
            .call("POST", &path, Some(("json", &parent)))
            .unwrap();
    }
    while !is_idle(&stage, &host) {}
    eventually("every release is installed", || {
        let all = stage
            .0
            .call("GET", &format!("/apis/{api_version}/{plural}"), None)
            .unwrap();
        let mut parents = all["items"].as_array().unwrap().iter();
        parents.all(|parent| parent["status"]["appliedRevision"] == 1)
    });
    figures.add(
        &format!("{count} releases as parents, s"),
        until_last(&audit.writes(), started),
    );
    let calls = host.metric("oarlock_plugin_cpu_seconds_count", "chart1");
    figures.add("calls for each", calls / count as f64);
    stage.0.list("Deployment", "").len()
}

fn is_idle(stage: &Stage, host: &oarlock_testkit::Host) -> bool {
    stage.wait_for_quiet();
    !host.metrics().is_busy()
}

pub fn beside_helm(count: usize, figures: &mut Figures) {
    let deployments = with_oarlock(count, figures);
    assert_eq!(with_helm(count, figures), deployments);
}
