//! Failover from a leader to a standby host, and hosts that serve different shards.

use std::time::Instant;

use crate::support::{oracle::Record, *};

const PARENTS: usize = 40;
/// The default of `--workers`.
const WORKERS: f64 = 16.0;

fn edit(world: &World, round: usize) {
    let password = merged(
        child(
            "Secret",
            "$name",
            json!({"stringData": {"password": "$random"}}),
        ),
        json!({"createOnly": true}),
    );
    let script = json!({"spec": {"children": [config_map(&format!("$name-{round}"), "x"), config_map("$name", &round.to_string()), password]}});
    world.apply_all(
        (0..PARENTS).map(|index| object("Puppet", &format!("shop/p{index}"), script.clone())),
    );
}

fn settled(world: &World) {
    eventually("all are ready", || {
        world
            .list("Puppet", "shop")
            .iter()
            .all(|it| condition(it, "Ready")["status"] == "True")
    });
}

fn leads(host: &Host) -> bool {
    host.metric("oarlock_leader", "") == 1.0
}

/// Edits every parent twice, and records the outcome. `mishap` disturbs the leader while each of its
/// workers waits for a write of the first round, and `recovery` runs after the second. If `what` names the mishap, the time that the
/// takeover took is printed.
fn record(
    mishap: impl Fn(&Host, &Proxy),
    recovery: impl Fn(&mut Host, &Proxy),
    what: Option<&str>,
) -> Record {
    let world = World::new().with_timers("lease=6s");
    let proxy = Proxy::start(&world, "host");
    let mut leader = world.host_behind(&proxy);
    world.controller(json!({"children": rules(&["ConfigMap", "Secret"])}));
    let mut standby = world.host_with(&["--cache-dir", &world.scratch.path("cache")]);
    let entries = || {
        std::fs::read_dir(world.scratch.path("cache/entries"))
            .into_iter()
            .flatten()
            .count()
    };
    eventually("the standby has compiled the plugin", || {
        standby.is_ready() && entries() == 2
    });

    let audit = world.audit();
    let holder = || world.get("Lease", "oarlock-system/oarlock")["spec"]["holderIdentity"].clone();
    let first = holder();
    // A host that is frozen with a request that has passed the fence and is not sent yet would send it on
    // waking, as docs/architecture.md says. So it must have sent all that it can.
    let occupy_workers = || {
        edit(&world, 1);
        eventually("every worker waits", || {
            leader.metrics().running() >= WORKERS
        });
    };
    proxy.while_writes_wait(occupy_workers, || mishap(&leader, &proxy));
    let started = Instant::now();
    eventually("the standby leads", || {
        holder().is_string() && holder() != first
    });
    if let Some(what) = what {
        println!("takeover after {what}: {:.1?}", started.elapsed());
    }
    settled(&world);
    edit(&world, 2);
    settled(&world);
    recovery(&mut leader, &proxy);

    if leader.process.exit_status().is_none() {
        eventually("the old leader has stood down", || {
            leader.is_ready() && !leads(&leader)
        });
        leader.settle(0);
    }
    drop(leader);
    Record::take(
        &world,
        &audit,
        &["Puppet", "ConfigMap", "Secret"],
        &mut standby,
        || world.host(),
    )
}

#[test]
fn a_leader_that_is_killed_frozen_or_cut_off_does_no_harm() {
    let stopped = record(
        |host, _| host.process.signal(Signal::TERM),
        |host, _| assert!(host.process.stop().success()),
        Some("SIGTERM"),
    );
    std::thread::scope(|scope| {
        let runs = [
            (
                "killed",
                scope.spawn(|| {
                    record(
                        |host, _| host.process.signal(Signal::KILL),
                        |_, _| {},
                        Some("SIGKILL"),
                    )
                }),
            ),
            (
                "frozen",
                scope.spawn(|| {
                    record(
                        |host, _| host.process.signal(Signal::STOP),
                        |host, _| host.process.signal(Signal::CONT),
                        None,
                    )
                }),
            ),
            (
                "cut off",
                scope.spawn(|| {
                    record(
                        |_, proxy| proxy.cut(true),
                        |_, proxy| proxy.cut(false),
                        None,
                    )
                }),
            ),
        ];
        for (what, run) in runs {
            run.join().unwrap().assert_equals(&stopped, what);
        }
    });
}

#[test]
fn each_shard_serves_its_own_and_a_controller_moves_with_no_write_to_a_child() {
    let world = World::new();
    let plain = world.host();
    let blue = world.host_with(&["--shard", "blue"]);
    world.controller(json!({"children": rules(&["ConfigMap", "Secret"])}));
    world.declare("giants", json!({"parent": rule("Giant")}));
    let shard = |name: &str, shard: Value| {
        world.patch(
            "WasmController",
            name,
            json!({"metadata": {"labels": {"oarlock.dev/shard": shard}}}),
        )
    };
    eventually("the plain host has it", || {
        plain.metric_or_zero("oarlock_rollout_phase", "giants") > 0.0
    });
    shard("giants", "blue".into());
    eventually("the plain host has let go of it", || {
        plain.metric_or_zero("oarlock_rollout_phase", "giants") == 0.0
    });
    edit(&world, 1);
    world.apply(object("Giant", "g", json!({})));
    world.ready("Giant", "g");
    settled(&world);
    let served = |host: &Host| {
        ["puppet", "giants"].map(|name| host.metric_or_zero("oarlock_reconciles_total", name) > 0.0)
    };
    assert_eq!(
        [served(&plain), served(&blue)],
        [[true, false], [false, true]]
    );

    plain.settle(0);
    let audit = world.audit();
    shard("puppet", "blue".into());
    blue.settle(PARENTS + 1);
    assert_eq!(
        [served(&plain), served(&blue)],
        [[false, false], [true, true]]
    );
    assert_eq!(brief(&audit.writes()), NONE);
    edit(&world, 2);
    settled(&world);
}
