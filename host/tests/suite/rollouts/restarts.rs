//! A host that is killed or started in the middle of a rollout.

use super::puppets::*;
use crate::support::*;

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
    let stalling = stalling_unforeseen(&[config_map("$name", "old")]);
    world.declare("puppet", json!({"config": {"all": stalling}}));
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
