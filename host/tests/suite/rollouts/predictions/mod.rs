//! What `diff` says is what happens. Each seed makes a fleet and a few random changes to its module, its config and its
//! CRD. Each change is previewed and then rolled out, and the API server's audit log and the outside API's
//! requests must show exactly the writes that were predicted.

mod compare;
mod generate;
mod stand_in;

use std::{collections::BTreeMap, sync::mpsc};

use self::{
    compare::Snapshot,
    generate::{Design, Version},
    stand_in::StandIn,
};
use crate::support::*;

const CONTROLLER: (&str, &str) = ("WasmController", "widgets");
const CHANGES: usize = 4;

#[test]
fn the_audit_log_shows_exactly_the_writes_that_diff_has_predicted() {
    let first = setting("OARLOCK_TEST_SEED", 0);
    let mut seen = BTreeMap::new();
    for seed in first..first + setting("OARLOCK_TEST_FLEETS", 4) {
        println!(
            "To replay: OARLOCK_TEST_SEED={seed} OARLOCK_TEST_FLEETS=1 make test TESTS=predictions::"
        );
        play(&mut Design::new(seed), &mut seen);
    }
    println!("predicted: {seen:?}");
    assert!(!seen.is_empty(), "no change had any effect");
}

/// Adds to `seen` how many groups of each action were predicted.
fn play(design: &mut Design, seen: &mut BTreeMap<String, usize>) {
    let world = World::new();
    let (host, api) = (world.host(), world.outside_api());
    world.apply_all(design.targets());
    let _stand_in = StandIn::start(&world);
    if design.decorates {
        world.define(crd("Widget", "Namespaced", true));
    }
    let mut version = design.first_version();
    let files = write(&world, design, &version);
    let endpoint = format!("{},poll=1h,adoption=Uncontrolled", endpoint_flag(&api));
    world
        .oarlock(&[
            "load",
            &files.0,
            "--config",
            &files.1,
            "--endpoint",
            &endpoint,
            "--yes",
        ])
        .ok();
    world.set_rollout(CONTROLLER.1, design.rollout());
    world.apply_all(design.parents());
    world.wait(CONTROLLER.0, CONTROLLER.1, |it| {
        it["status"]["parents"]["ready"] == design.size
    });

    for number in 1..=CHANGES {
        design.disturb(&world, &api);
        come_to_rest(&world, &host);
        version = design.next_version(&version, number == CHANGES);
        let (module, config) = write(&world, design, &version);
        if number == CHANGES {
            // It may leave parents unready. It must reach all of them even so, and `load` must not wait for them.
            world.set_rollout(CONTROLLER.1, json!({"steps": [], "approval": "Manual"}));
        }
        let diff = world.oarlock(&[
            "diff",
            CONTROLLER.1,
            &module,
            "--config",
            &config,
            "-o",
            "json",
        ]);
        let predicted = diff.json();
        let before = Snapshot::take(&world, &api);
        let (audit, requests) = (world.audit(), record_writes(&api));
        roll_out(&world, &module, &config, &predicted);
        come_to_rest(&world, &host);

        let after = Snapshot::take(&world, &api);
        let differences = compare::differences(
            &predicted,
            (&audit.writes(), &Vec::from_iter(requests.try_iter())),
            &before,
            &after,
            design.decorates,
        );
        assert!(
            differences.is_empty(),
            "change {number}:\n{}\nconfig: {}\npredicted: {predicted}\nwrites: {:#?}",
            differences.join("\n"),
            version.config,
            brief(&audit.writes()),
        );
        for group in predicted["groups"].as_array().unwrap() {
            *seen
                .entry(format!(
                    "{} {}{}",
                    text(&group["action"]),
                    if group["subject"] == "External" {
                        "external "
                    } else {
                        ""
                    },
                    text(&group["when"])
                ))
                .or_default() += 1;
        }
        if predicted["failed"] != 0 {
            return;
        }
        after.collect_garbage(&world);
    }
}

/// Every request from now on that is not a read.
fn record_writes(api: &OutsideApi) -> mpsc::Receiver<Received> {
    let (sender, receiver) = mpsc::channel();
    api.treat(move |request| {
        if request.method != "GET" {
            _ = sender.send(request.clone());
        }
        Treatment::Serve
    });
    receiver
}

/// Returns the paths of the module and of the config.
fn write(world: &World, design: &Design, version: &Version) -> (String, String) {
    let config = world
        .scratch
        .write("config.json", version.config.to_string());
    (
        world.scratch.write("widgets.wasm", design.module(version)),
        config,
    )
}

fn come_to_rest(world: &World, host: &Host) {
    until("no child is left to be made ready", || {
        host.settle(0);
        stand_in::pending(world)
            .first()
            .map_or(Ok(()), |it| Err(it.0.clone()))
    });
}

/// Loads the change, checks that the host's rehearsal agrees with the prediction, and lets every parent move.
fn roll_out(world: &World, module: &str, config: &str, predicted: &Value) {
    let (verdict, causes) = (
        &predicted["verdict"]["rollout"],
        &predicted["verdict"]["causes"],
    );
    let loaded = world.oarlock(&["load", module, "--config", config, "--yes"]);
    loaded.exits(i32::from(verdict == "held"), "");
    if verdict == "none" {
        return;
    }
    let status = world.get(CONTROLLER.0, CONTROLLER.1)["status"].take();
    let rollout = &status["rollout"];
    let causes = causes.as_array().into_iter().flatten().map(text);
    assert_eq!(
        rollout["message"].as_str().unwrap_or_default(),
        Vec::from_iter(causes).join("; ")
    );
    for count in [
        "parents",
        "create",
        "update",
        "delete",
        "failed",
        "restart",
        "editedParents",
    ] {
        let [found, predicted] =
            [&rollout[count], &predicted[count]].map(|it| it.as_i64().unwrap_or(0));
        assert_eq!(
            found, predicted,
            "the host counts {count} otherwise: {status}"
        );
    }
    if rollout["phase"] == "Held" {
        let approval = json!({"oarlock.dev/approve": status["holds"]["approval"]});
        world.patch(
            CONTROLLER.0,
            CONTROLLER.1,
            json!({"metadata": {"annotations": approval}}),
        );
        world.wait(CONTROLLER.0, CONTROLLER.1, |it| {
            let rollout = &it["status"]["rollout"];
            rollout["phase"] == "Complete"
                || (rollout["percent"] == 100 && is_open_ended(predicted))
        });
    }
}

/// Whether some parents are predicted never to become ready, so that the rollout may not complete.
fn is_open_ended(predicted: &Value) -> bool {
    let mut groups = predicted["groups"].as_array().into_iter().flatten();
    groups.any(|it| it["action"] == "wait" || it["action"] == "fail")
}
