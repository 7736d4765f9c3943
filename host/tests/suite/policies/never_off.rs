//! An enforced policy under a stream of requests, through seeded edits, loads, restarts and outages.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use super::stage::*;
use crate::support::*;

/// Sends a good and a bad object in turn until `stop` is set. Returns how many bad ones were refused, and each
/// request with a wrong result: when it began and ended, whether it was the good one, and the reply.
fn stream_requests(
    client: &Client,
    stop: &AtomicBool,
) -> (usize, Vec<(Instant, Instant, bool, String)>) {
    let (mut refused, mut wrong) = (0, Vec::new());
    while !stop.load(Ordering::Relaxed) {
        for (is_good, name) in [(true, "shop/good"), (false, "shop/wicked")] {
            let began = Instant::now();
            match (is_good, dry_run(client, &map(name))) {
                (true, Ok(())) => {}
                (false, Err(_)) => refused += 1,
                (_, reply) => wrong.push((began, Instant::now(), is_good, format!("{reply:?}"))),
            }
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    (refused, wrong)
}

/// Ends the stream of requests, even if the test panics.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Makes one change to the policy `rules` that leaves its verdicts as they are.
fn disturb(world: &World, random: &mut fastrand::Rng) -> String {
    let tag = random.u8(..);
    let edit = |spec: Value| {
        world.patch(POLICY, "rules", json!({"spec": spec}));
        spec.to_string()
    };
    let load = |module: Vec<u8>| {
        let mut command = world.command();
        command.args(["load", &world.scratch.write("next.wasm", module), "--yes"]);
        format!("a load, which exits with {}", run(&mut command).code)
    };
    let selector =
        json!({"matchExpressions": [{"key": format!("absent-{tag}"), "operator": "DoesNotExist"}]});
    match random.u8(..9) {
        0 => edit(json!({"config": {"deny": [format!("not this {tag}")]}})),
        1 | 2 => edit(json!({"match": {"namespaceSelector": random.bool().then_some(selector)}})),
        3 => edit(json!({"mutating": random.bool(), "rollout": {"rehearse": random.bool()}})),
        4 => {
            edit(json!({"appliesTo": (["Admission", "Audit", "Children"][..random.usize(1..=3)])}))
        }
        5 => edit(json!({"plugin": {"sha256": "0".repeat(64)}})),
        6 => load(chaos_module(tag, "apps/v2")),
        _ => load(chaos_module(tag, "apps/v1")),
    }
}

fn chaos_module(tag: u8, deployments: &str) -> Vec<u8> {
    let mut reads = vec![rule("Widget")];
    reads.extend((tag % 2 == 1).then(|| json!({"apiVersion": deployments, "kind": "Deployment"})));
    let matches = json!({"rules": [{"apiGroups": [""], "resources": ["configmaps"]}]});
    described_policy(
        &json!({"name": "rules", "version": tag.to_string(), "match": matches, "reads": reads}),
    )
}

fn an_enforced_policy_is_never_off(seed: u64, changes: usize) {
    let mut stage = Stage::new();
    let module = stage.world.scratch.write("first.wasm", chaos_module(0, ""));
    let config = stage
        .world
        .scratch
        .write("config.json", reading_script().to_string());
    stage
        .world
        .oarlock(&[
            "load",
            &module,
            "--yes",
            "--config",
            &config,
            "--applies-to",
            "admission",
        ])
        .ok();
    until_denied(&stage.world, &map("shop/wicked"), "not this");

    let client = Client::new(&stage.world.kubeconfig);
    let stop = AtomicBool::new(false);
    let mut random = fastrand::Rng::with_seed(seed);
    let (mut without_host, mut history) = (Vec::new(), Vec::new());
    let (refused, mut wrong) = std::thread::scope(|scope| {
        let stream = scope.spawn(|| stream_requests(&client, &stop));
        let stop = Stop(&stop);
        for _ in 0..changes {
            let began = Instant::now();
            let change = match random.u8(..7) {
                0 => {
                    stage.restart_host();
                    without_host.push(began..Instant::now());
                    "a restart".into()
                }
                1 => {
                    let down = random
                        .choice([Some("widgets"), Some("deployments"), None, None])
                        .unwrap();
                    stage.proxy.take_down(down);
                    format!("{down:?} is down")
                }
                _ => disturb(&stage.world, &mut random),
            };
            history.push((began, change));
            std::thread::sleep(Duration::from_millis(random.u64(..800)));
        }
        drop(stop);
        stream.join().unwrap()
    });

    wrong.retain(|(began, ended, is_good, _)| {
        !is_good
            || !without_host
                .iter()
                .any(|gap| *began < gap.end && gap.start < *ended)
    });
    if let Some((began, _, is_good, reply)) = wrong.first() {
        history.retain(|(at, _)| at < began);
        let changes: Vec<_> = history.iter().map(|(_, change)| change).collect();
        panic!(
            "seed {seed}: {} wrong verdicts; the first, on a good object ({is_good}), is {reply}, after {changes:#?}",
            wrong.len()
        );
    }
    assert!(refused > changes && !without_host.is_empty());
}

#[test]
fn an_enforced_policy_is_never_off_through_edits_loads_restarts_and_outages() {
    an_enforced_policy_is_never_off(25, 30);
}

#[test]
fn slow_an_enforced_policy_is_never_off_under_other_seeds() {
    for seed in 1..=3 {
        an_enforced_policy_is_never_off(seed, 80);
    }
}

/// Otherwise an edit that makes the write of the status fail would turn the policy off again.
#[test]
fn a_revision_takes_effect_only_once_the_status_names_it() {
    let Stage { world, proxy, .. } = &Stage::new();
    let refusals = Arc::new(AtomicUsize::new(0));
    let count = refusals.clone();
    proxy.intercept(move |request| {
        let names_it =
            request.uri.contains("/rules/status") && request.body.contains(r#""current":{"#);
        count.fetch_add(names_it.into(), Ordering::Relaxed);
        names_it.then_some((409, 1))
    });
    world.policy(
        "rules",
        json!({"when": "wicked", "deny": ["not this"]}),
        json!({"appliesTo": ["Admission"]}),
    );
    eventually("the host has tried several times", || {
        refusals.load(Ordering::Relaxed) >= 4
    });
    assert_eq!(world.dry_run(&map("shop/wicked")), Ok(()));

    proxy.intercept(|_| None);
    until_denied(world, &map("shop/wicked"), "not this");
}
