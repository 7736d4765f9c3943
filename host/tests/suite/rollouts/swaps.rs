//! A swap of revisions in a large fleet: the rehearsal, the hold, the steps and the rollback.

use super::puppets::*;
use crate::support::*;

#[test]
fn slow_twenty_swaps_under_change_lose_nothing_recreate_nothing_list_nothing_and_leak_nothing() {
    let world = World::new();
    let host = world.host();
    world.controller(json!({}));
    let edit = |round: u8| {
        world.apply_all((0..20).map(|index| {
            object(
                "Puppet",
                &format!("shop/p{index}"),
                json!({"spec": {"children": [config_map("$name", &round.to_string())]}}),
            )
        }))
    };
    edit(0);
    wait_all_ready(&world, 20);
    let audit = world.audit();
    let mut memory = Vec::new();
    for round in 1..=20 {
        world.scratch.write(
            &format!("plugins/{round}.wasm"),
            variant(&plugin("puppet"), round),
        );
        world.declare(
            "puppet",
            json!({"plugin": {"file": {"path": format!("{round}.wasm")}}}),
        );
        let mut value = round;
        until("the revision serves", || {
            value += 1;
            edit(value);
            Some(world.get(CONTROLLER.0, CONTROLLER.1))
                .filter(|it| condition(it, "Ready")["status"] == "True")
                .ok_or("it does not")
        });
        edit(round);
        eventually("the last change has arrived", || {
            count(&world, &round.to_string()) == 20
        });
        memory.push(host.process.memory("VmRSS"));
    }
    let entries = audit.entries();
    assert_eq!(
        brief(
            &entries
                .into_iter()
                .filter(|it| it.is_work()
                    && (["list", "delete"].contains(&&*it.verb) || it.code == 201))
                .collect::<Vec<_>>()
        ),
        NONE
    );
    println!("resident MiB after each swap: {memory:.1?}");
    assert!(memory[19] - memory[4] < 5.0, "{memory:?}");
}

#[test]
fn a_revision_that_fails_one_parent_in_a_thousand_or_drops_a_child_is_held_without_a_write() {
    let world = World::new();
    create_parents(&world, 1000);
    let host = world.host();
    world.controller(json!({"config": logic("old")}));
    wait_all_ready(&world, 1000);

    for (odd_one, field, words) in [
        (json!({"mischief": "panic"}), "failed", "the script says to"),
        (
            json!({"children": []}),
            "delete",
            "ConfigMap shop/p777 would be deleted",
        ),
    ] {
        host.settle(0);
        let audit = world.audit();
        world.declare(
            "puppet",
            json!({"config": merged(logic("new"), json!({"p777": odd_one}))}),
        );
        let rollout = wait_phase(&world, "Held");
        assert_eq!(
            json!([rollout["parents"], rollout["update"], rollout[field]]),
            json!([1000, 999, 1])
        );
        world
            .oarlock(&["rollout", "status", "puppet"])
            .exits(1, words);
        assert_eq!(brief(&audit.writes()), NONE);
        world.patch(
            "ConfigMap",
            "shop/p777",
            json!({"data": {"key": "drifted"}}),
        );
        world.holds("shop/p777", "old");
    }
    let table = world.kubectl(&["get", "wasmcontrollers"]).ok();
    assert_eq!(
        table
            .lines()
            .nth(1)
            .unwrap()
            .split_whitespace()
            .take(7)
            .collect::<Vec<_>>(),
        ["puppet", "Puppet", "1.0.0", "Held", "False", "1000", "1000"]
    );
    world
        .oarlock(&["rollout", "approve", "puppet"])
        .exits(0, "is Ready");
    assert_eq!((count(&world, "new"), count(&world, "old")), (999, 0));
}

#[test]
fn a_revision_whose_children_fail_reaches_only_the_first_step_and_is_rolled_back() {
    let mut world = World::new();
    world.start_controllers();
    let _host = world.host();
    let kubelet = Kubelet::start(&world);
    kubelet.judge(|pod| {
        if pod["spec"]["containers"][0]["image"] == "bad" {
            Fate::Failed
        } else {
            Fate::Ready
        }
    });
    let spec = |image: &str| {
        let pod = merged(
            child("Pod", "$name", pod_spec(image)),
            json!({"recreate": true}),
        );
        json!({"children": rules(&["Pod"]), "config": {"all": {"children": [pod]}}, "rollout": {"steps": [{"percent": 10}, {"percent": 100}], "maxDeletes": "100%"}})
    };
    create_parents(&world, 100);
    world.controller(spec("good"));
    wait_all_ready(&world, 100);

    let audit = world.audit();
    world.declare("puppet", spec("bad"));
    world
        .oarlock(&["rollout", "status", "puppet"])
        .exits(1, "was rolled back: it stalled Puppet shop/p");
    eventually("every Pod is the good one again", || {
        world
            .list("Pod", "shop")
            .iter()
            .filter(|pod| pod["spec"]["containers"][0]["image"] == "good")
            .count()
            == 100
    });
    wait_all_ready(&world, 100);
    let share = |parent: &Value| {
        u32::from_be_bytes(
            <sha2::Sha256 as sha2::Digest>::digest(uid(parent))[..4]
                .try_into()
                .unwrap(),
        ) % 100
    };
    let first_step: Vec<_> = world
        .list("Puppet", "shop")
        .iter()
        .filter(|parent| share(parent) < 10)
        .map(Client::name_of)
        .collect();
    assert!(
        !audit.writes().is_empty()
            && audit
                .writes()
                .iter()
                .all(|write| first_step.contains(&write.name))
    );
    assert_eq!(wait_phase(&world, "RolledBack")["percent"], 0);
}
