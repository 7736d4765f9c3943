//! What a rehearsal of the WebApp workload costs, beside the convergence of the same parents.

use oarlock_testkit::{eventually, plugin};
use serde_json::json;

use crate::{
    Figures,
    race::{EDITS, become_ready, converge, until_seen},
    stage::{Stage, built, timed},
};

pub fn of_fleet(parents: usize, figures: &mut Figures) {
    let stage = Stage::new();
    stage.populate(parents);
    let (host, convergence) = converge(&stage, parents, figures, || stage.start("oarlock", &[]));
    become_ready(&stage);

    // Each config gives every Deployment another image.
    let propose = |registry: &str| {
        let spec = json!({"config": {"registry": registry}, "rollout": {"approval": "Manual"}});
        stage
            .0
            .patch("WasmController", "webapp", json!({"spec": spec}));
    };
    let has_ended = |registry: &str| {
        let status = &stage.controller("webapp")["status"];
        status["candidate"]["config"]["registry"] == registry
            && status["rollout"]["phase"] == "Held"
    };

    let (audit, cpu_before) = (stage.0.audit(), host.process.cpu_time());
    let seconds = timed(|| {
        propose("first");
        eventually("it is held", || has_ended("first"));
    }) / 1000.0;
    assert_eq!(
        stage.controller("webapp")["status"]["rollout"]["restart"],
        parents
    );
    let entries = audit.entries();
    figures.add("rehearsal, s", seconds);
    figures.add(
        "rehearsal, as a share of convergence",
        seconds / convergence,
    );
    figures.add(
        "rehearsal, own CPU for a parent, ms",
        (host.process.cpu_time() - cpu_before) / parents as f64,
    );
    figures.add(
        "dry runs",
        entries
            .iter()
            .filter(|it| it.uri.contains("dryRun"))
            .count() as f64,
    );

    let diff = timed(|| {
        let mut command = built("oarlock");
        command.env("KUBECONFIG", &stage.0.kubeconfig);
        let output = command
            .args(["diff", "webapp", &plugin("webapp")])
            .output()
            .unwrap();
        assert_eq!(output.status.code(), Some(1), "{output:?}");
    });
    figures.add("oarlock diff, s", diff / 1000.0);

    // The two take turns, so that a slow period on the machine affects both.
    let (mut alone, mut beside) = (Vec::new(), Vec::new());
    for turn in 0..3 {
        alone.extend(stage.edits(EDITS, || true));
        let registry = format!("turn-{turn}");
        propose(&registry);
        beside.extend(stage.edits(EDITS, || !has_ended(&registry)));
        eventually("it is held", || has_ended(&registry));
    }
    figures.add("edit p99, ms", until_seen(&alone, 99));
    figures.add("edit p99 during a rehearsal, ms", until_seen(&beside, 99));
    figures.add("edits during a rehearsal", beside.len() as f64);
    figures.add("peak memory, MiB", host.process.memory("VmHWM"));
}
