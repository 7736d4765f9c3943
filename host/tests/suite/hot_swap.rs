//! Rollouts of a new revision: the rehearsal, holds for approval, steps and rollbacks.

use crate::support::*;

const CONTROLLER: (&str, &str) = ("WasmController", "puppet");

fn create_parents(world: &World, size: usize) {
    world.apply_all(
        (0..size).map(|index| object("Puppet", &format!("shop/p{index}"), json!({"spec": {}}))),
    );
}

/// A config under which each parent has one ConfigMap with this value.
fn logic(value: &str) -> Value {
    json!({"all": {"children": [config_map("$name", value)]}})
}

fn wait_phase(world: &World, phase: &str) -> Value {
    let status = |it: &Value| {
        it["status"]["observedGeneration"] == it["metadata"]["generation"]
            && it["status"]["rollout"]["phase"] == phase
    };
    world.wait(CONTROLLER.0, CONTROLLER.1, status)["status"]["rollout"].take()
}

fn wait_all_ready(world: &World, size: usize) {
    world.wait(CONTROLLER.0, CONTROLLER.1, |it| {
        it["status"]["parents"]["ready"] == size
    });
}

fn count(world: &World, value: &str) -> usize {
    world
        .list("ConfigMap", "shop")
        .iter()
        .filter(|map| map["data"]["key"] == value)
        .count()
}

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

#[test]
fn a_rollout_resumes_where_it_was_after_a_kill_in_each_phase() {
    let world = World::new();
    create_parents(&world, 40);
    let mut host = world.host();
    let spec = |config: Value| json!({"config": config, "reads": rules(&["Secret"]), "rollout": {"approval": "Manual", "steps": [{"percent": 50}]}});
    world.controller(json!({"config": logic("old")}));
    wait_all_ready(&world, 40);

    // Each call takes a while, and no child of the new revision is ready until the rollout is
    // undone.
    let unready = merged(config_map("$name", "new"), json!({"ready": false}));
    let slow = json!({"all": {"children": [unready], "mischief": "spin", "amount": 50_000_000}});
    world.declare("puppet", spec(slow));
    wait_phase(&world, "Rehearsing");
    host = world.restart(host);
    assert_eq!(wait_phase(&world, "Held")["update"], 40);

    host = world.restart(host);
    host.settle(40);
    assert!(count(&world, "new") == 0 && wait_phase(&world, "Held")["percent"] == 0);
    let candidate =
        world.get(CONTROLLER.0, CONTROLLER.1)["status"]["candidate"]["revision"].clone();
    world.patch(
        CONTROLLER.0,
        CONTROLLER.1,
        json!({"metadata": {"annotations": {"oarlock.dev/approve": candidate}}}),
    );
    wait_phase(&world, "Progressing");
    eventually("the step has begun", || count(&world, "new") > 0);

    host = world.restart(host);
    host.settle(40);
    let moved = count(&world, "new");
    assert!((1..40).contains(&moved) && wait_phase(&world, "Progressing")["percent"] == 50);
    world.patch(
        CONTROLLER.0,
        CONTROLLER.1,
        json!({"spec": {"rollout": {"stepTimeout": "1s", "onFailure": "Hold"}}}),
    );
    assert!(
        text(&wait_phase(&world, "Held")["message"]).contains("not ready again")
            && count(&world, "new") == moved
    );
    world
        .oarlock(&["rollout", "undo", "puppet"])
        .exits(0, "is Ready");
    eventually("all are back", || count(&world, "old") == 40);
    wait_all_ready(&world, 40);

    let defaults = json!({"spec": {"rollout": {"stepTimeout": null, "onFailure": null}}});
    world.patch(CONTROLLER.0, CONTROLLER.1, defaults);
    let invalid = json!({"all": {"children": [child("ConfigMap", "$name", json!({"data": {"no spaces": ""}}))]}});
    world.declare("puppet", json!({"config": invalid}));
    wait_phase(&world, "RolledBack");
    wait_all_ready(&world, 40);
    for phase in ["RolledBack", "Complete"] {
        host.settle(0);
        let audit = world.audit();
        host = world.restart(host);
        host.settle(40);
        wait_phase(&world, phase);
        assert_eq!(brief(&audit.writes()), NONE);
        world.controller(json!({"config": logic("last")}));
    }
    assert_eq!(count(&world, "last"), 40);
}

/// Stops the host, makes a change, and starts a host that cannot finish listing the parents. Returns
/// the controller's Ready condition as it is when the rollout has reached `phase`.
fn ready_after_a_slow_start(
    world: &World,
    host: Host,
    change: impl FnOnce(),
    phase: &str,
) -> Value {
    drop(host);
    world.forget_leader();
    change();

    let proxy = world.stall_the_list_of_parents();
    let _host = world.host_behind(&proxy);

    let controller = world.wait(CONTROLLER.0, CONTROLLER.1, |it| {
        it["status"]["rollout"]["phase"] == phase
    });
    condition(&controller, "Ready").clone()
}

#[test]
fn a_hold_that_is_released_while_the_host_loads_is_no_longer_reported() {
    let world = World::new();
    let host = world.host();
    world.declare("puppet", json!({"rollout": {"approval": "Manual"}}));
    let held = world.unready(CONTROLLER.0, CONTROLLER.1, "Held", "approval is Manual");
    let approval = json!({"oarlock.dev/approve": held["status"]["candidate"]["revision"]});
    let approve = || {
        let patch = json!({"metadata": {"annotations": approval}});
        world.patch(CONTROLLER.0, CONTROLLER.1, patch);
    };

    let ready = ready_after_a_slow_start(&world, host, approve, "Complete");
    assert_eq!(ready["reason"], "Loading", "{ready}");
}

#[test]
fn a_controller_is_not_ready_once_a_new_module_is_found_while_the_host_loads() {
    let world = World::new();
    let host = world.host();
    world.controller(json!({}));
    let replace_module = || {
        let module = variant(&plugin("puppet"), 1);
        world.scratch.write("plugins/puppet.wasm", module);
    };

    let ready = ready_after_a_slow_start(&world, host, replace_module, "Rehearsing");
    assert_eq!(ready["status"], "False", "{ready}");
}

#[test]
fn diff_groups_what_would_change_and_undo_returns_to_the_previous_revision() {
    let world = World::new();
    let host = world.host();
    world.load("webapp");
    world.apply_all((0..12).map(|index| webapp(&format!("w{index}"), &format!("shop:{index}"))));
    world.wait("WasmController", "webapp", |it| {
        it["status"]["parents"]["total"] == 12
    });
    host.settle(12);
    let module = plugin("webapp");
    let config = world.scratch.write("config.yaml", "registry: mirror");
    world
        .oarlock(&["diff", "webapp", &module])
        .exits(0, "12 parents: no change");
    let told = world
        .oarlock(&["diff", "webapp", &module, "--config", &config])
        .exits(1, "12 parents: a Deployment changes");
    assert!(
        told.out.contains(
            "spec.template.spec.containers[0].image\n      - \"shop:0\"\n      + \"mirror/shop:0\""
        ),
        "{}",
        told.out
    );

    // No Pod runs, so no WebApp is ready, and the rollout ends without waiting for them.
    world.oarlock(&["load", &module, "--config", &config]).ok();
    world.wait("Deployment", "shop/w3", |it| {
        image_of(it) == "mirror/shop:3"
    });
    world
        .oarlock(&["rollout", "approve", "webapp"])
        .exits(2, "no rollout under way");
    world.oarlock(&["rollout", "undo", "webapp"]).ok();
    world.wait("Deployment", "shop/w3", |it| image_of(it) == "shop:3");
    world.patch(
        "WasmController",
        "webapp",
        json!({"spec": {"rollout": {"approval": "Manual"}}}),
    );
    world
        .oarlock(&["load", &module, "--config", &config])
        .exits(1, "is held: approval is Manual");
}

#[test]
fn diff_counts_failures_and_deletions_and_masks_secrets() {
    let world = World::new();
    let _host = world.host();
    let secret = |value: &str| json!({"children": [child("Secret", "$name", json!({"stringData": {"pin": value}}))]});
    create_parents(&world, 5);
    world.controller(json!({"children": rules(&["Secret"]), "config": {"all": secret("1234")}}));
    wait_all_ready(&world, 5);
    let config = json!({"all": secret("9876"), "p0": {"fail": "no"}, "p1": {"children": []}});
    let ran = world
        .oarlock(&[
            "diff",
            "puppet",
            &plugin("puppet"),
            "--config",
            &world.scratch.write("config.json", config.to_string()),
            "-o",
            "json",
        ])
        .exits(1, "");
    let groups: Vec<_> = ran.json()["groups"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!([it["action"], it["parents"], it["fields"]]))
        .collect();
    assert_eq!(
        json!(groups),
        json!([["fail", 1, []], ["delete", 1, []], ["update", 3, [{"path": "data.pin", "old": "***", "new": "***"}]]])
    );
}

#[test]
fn a_corrupt_compile_cache_is_rebuilt_and_a_lost_module_leaves_its_parents_untouched() {
    let world = World::new();
    let cache = world.scratch.path("cache");
    let start = || {
        world.forget_leader();
        world.host_with(&["--cache-dir", &cache])
    };
    let host = start();
    world.controller(json!({"config": logic("one")}));
    world.plays("p", json!({}));
    drop(host);
    let entries = || {
        std::fs::read_dir(format!("{cache}/entries"))
            .unwrap()
            .map(|entry| entry.unwrap().path())
    };
    for entry in entries() {
        std::fs::write(entry, [7; 4096]).unwrap();
    }
    let host = start();
    world.plays("q", json!({}));
    assert!(entries().all(|entry| entry.metadata().unwrap().len() > 4096));

    eventually("the module has a copy", || world.module_copies().len() == 1);
    drop(host);
    std::fs::remove_dir_all(&cache).unwrap();
    world.delete("ConfigMap", &Client::name_of(&world.module_copies()[0]));
    std::fs::remove_file(world.scratch.path("plugins/puppet.wasm")).unwrap();
    let audit = world.audit();
    let host = start();
    world.unready(CONTROLLER.0, CONTROLLER.1, "SourceFailed", "puppet.wasm");
    world.reconcile_all(&host, "Puppet");
    assert_eq!(brief(&audit.writes()), NONE);
}

#[test]
fn an_approval_that_stays_on_the_controller_releases_one_hold() {
    let world = World::new();
    let _host = world.host();
    world.controller(json!({"config": logic("first")}));
    world.plays("p", json!({}));
    let declare = |value: &str, approval: &str| {
        world.declare(
            "puppet",
            json!({"config": logic(value), "rollout": {"approval": approval}}),
        )
    };
    for _ in 0..3 {
        declare("risky", "Manual");
        world
            .oarlock(&["rollout", "status", "puppet"])
            .exits(1, "approval is Manual");
        world
            .oarlock(&["rollout", "approve", "puppet"])
            .exits(0, "is Ready");
        for value in ["second", "third"] {
            declare(value, "Auto");
            world.ready(CONTROLLER.0, CONTROLLER.1);
        }
    }
}
