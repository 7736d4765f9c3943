//! Commands that run at the same time, and commands that must not claim a success.

use std::{
    process::Command,
    sync::{Mutex, mpsc},
};

use crate::support::*;

/// Runs a command, and runs `rival` just before the first of its requests that `is_moment` accepts.
fn overtaken(
    world: &World,
    arguments: &[&str],
    is_moment: impl Fn(&Intercepted) -> bool + Send + Sync + 'static,
    rival: impl FnOnce(),
) -> Ran {
    let proxy = Proxy::start(world, "admin");
    let (arrived, arrival) = mpsc::channel();
    let (resume, resumed) = mpsc::channel::<()>();
    let pause = Mutex::new(Some((arrived, resumed)));
    proxy.intercept(move |request| {
        let (arrived, resumed) = pause.lock().unwrap().take_if(|_| is_moment(request))?;
        arrived.send(()).unwrap();
        resumed.recv().ok();
        None
    });

    let mut command: Command = world.command();
    command
        .env("KUBECONFIG", world.kubeconfig_for("admin", &proxy.url))
        .args(arguments);
    let running = std::thread::spawn(move || run(&mut command));
    eventually("the moment has come", || {
        arrival.try_recv().is_ok() || running.is_finished()
    });
    assert!(!running.is_finished(), "{:?}", running.join());
    rival();
    drop(resume);
    eventually("the command has ended", || running.is_finished());
    running.join().unwrap()
}

fn module(world: &World, children: &[&str]) -> String {
    world.widget_plugin("puppet", vec![plain_widget()], children)
}

fn is_write_of(resource: &'static str) -> impl Fn(&Intercepted) -> bool {
    move |request| request.method != "GET" && request.uri.contains(resource)
}

#[test]
fn a_load_that_loses_a_race_changes_nothing_and_says_so() {
    let world = World::new();
    let _host = world.host();
    world
        .load_widgets(&module(&world, &["ConfigMap"]), json!({}))
        .ok();
    for (moment, winner, resource) in [
        ("/clusterroles/", "Service", "services"),
        ("/wasmcontrollers/", "Job", "jobs"),
    ] {
        let loser = module(&world, &["ConfigMap", "Secret"]);
        let win = || {
            _ = world
                .load_widgets(&module(&world, &["ConfigMap", winner]), json!({}))
                .ok()
        };
        overtaken(&world, &["load", &loser, "--yes"], is_write_of(moment), win)
            .exits(2, "someone else has just changed");
        eventually("the rights are the winner's", || {
            world.widgets_may_create(resource) && !world.widgets_may_create("secrets")
        });
        world.ready("WasmController", "widgets");
    }
}

#[test]
fn a_load_whose_config_is_undone_fails() {
    let world = World::new();
    let _host = world.host();
    let module = module(&world, &["ConfigMap"]);
    world.load_widgets(&module, json!({})).ok();
    let config = world.widget_config(json!({"note": "new"}));

    let has_stored = Mutex::new(false);
    let is_after_store = move |request: &Intercepted| {
        let mut has_stored = has_stored.lock().unwrap();
        let is_after = *has_stored;
        *has_stored |= is_write_of("/wasmcontrollers/")(request);
        is_after
    };
    let undo = || _ = world.oarlock(&["rollout", "undo", "widgets"]).ok();
    overtaken(
        &world,
        &["load", &module, "--config", &config],
        is_after_store,
        undo,
    )
    .exits(1, "someone else has changed");
}

#[test]
fn an_unload_spares_what_another_load_is_uploading() {
    let world = World::new();
    let _host = world.host();
    world.load("pod-security");
    let packed = world.scratch.path("packed.wasm");
    let file = world
        .scratch
        .write("notes.txt", "a pack is stored in parts");
    offline(&[
        "pack",
        &module(&world, &["ConfigMap"]),
        &file,
        "-o",
        &packed,
    ])
    .ok();

    let unload = || {
        let before = world.module_copies().len();
        world.oarlock(&["unload", "pod-security"]).ok();
        assert!(before >= 2 && world.module_copies().len() >= 2);
    };
    overtaken(
        &world,
        &["load", &packed, "--yes"],
        is_write_of("/wasmcontrollers"),
        unload,
    )
    .exits(0, "is Ready");
}

#[test]
fn an_unload_leaves_alone_a_controller_that_was_made_again() {
    let world = World::new();
    let _host = world.host();
    let module = world.widget_plugin("puppet-finalizing", vec![plain_widget()], &["ConfigMap"]);
    world.load_widgets(&module, json!({})).ok();
    world.apply(widget("w", json!({"value": "one"})));
    world.ready("Widget", "shop/w");

    let has_deleted = Mutex::new(false);
    let is_after_delete = move |request: &Intercepted| {
        let mut has_deleted = has_deleted.lock().unwrap();
        *has_deleted |= request.method == "DELETE";
        *has_deleted && request.method == "GET" && request.uri.contains("/wasmcontrollers/")
    };
    let load_again = || {
        world.wait_gone("WasmController", "widgets");
        world.load_widgets(&module, json!({})).ok();
    };
    overtaken(&world, &["unload", "widgets"], is_after_delete, load_again)
        .exits(2, "has loaded it again");
    world.apply(widget("w", json!({"value": "two"})));
    world.holds("shop/w", "two");
}

#[test]
fn large_configs_serve_up_to_a_stated_limit() {
    let world = World::new();
    let _host = world.host();
    let module = module(&world, &["ConfigMap"]);
    let config = |tag: usize| -> Value {
        (0..250)
            .map(|index| (format!("key-{index}"), tag.to_string().repeat(1000)))
            .collect()
    };
    for tag in 0..4 {
        world
            .load_widgets(&module, json!({"filler": config(tag)}))
            .exits(0, "is Ready");
    }
    let too_large = json!({"filler": "x".repeat(420 << 10)});
    world
        .load_widgets(&module, too_large.clone())
        .exits(2, "the limit is 256 KiB");
    world.declare("puppet", json!({"config": too_large}));
    world.unready(
        "WasmController",
        "puppet",
        "InvalidConfig",
        "the limit is 256 KiB",
    );
}

#[test]
fn a_status_that_cannot_be_stored_is_logged_and_shown() {
    let world = World::new();
    let proxy = Proxy::start(&world, "host");
    let host = world.host_behind(&proxy);
    let module = module(&world, &["ConfigMap"]);
    world.load_widgets(&module, json!({})).ok();

    proxy.intercept(|request| request.body.contains("too-heavy").then_some((413, 1)));
    world
        .load_widgets(&module, json!({"note": "too-heavy"}))
        .exits(1, "its status cannot be stored");
    assert!(host.process.log().contains("StatusRefused"));
    proxy.intercept(|_| None);
    world.ready("WasmController", "widgets");
}

#[test]
fn a_controller_of_a_shard_that_no_host_serves_is_not_ready() {
    let world = World::new();
    let _host = world.host();
    world.controller(json!({}));
    world.patch(
        "WasmController",
        "puppet",
        json!({"metadata": {"labels": {"oarlock.dev/shard": "nowhere"}}}),
    );
    for command in [&["rollout", "status", "puppet"][..], &["status"]] {
        world
            .oarlock_without_host(command)
            .exits(1, "oarlock run --shard nowhere");
    }
}

#[test]
fn prune_outlasts_a_write_to_the_parent_but_not_a_change_of_its_spec() {
    let world = World::new();
    let _host = world.host();
    let rule = merged(rule("ConfigMap"), json!({"prune": "Confirm"}));
    world.controller(json!({"children": [rule]}));
    world.plays("p", json!({"children": [config_map("data", "1")]}));
    world.fails("p", json!({"children": []}), "PruneHeld", "data");
    let prune = |patch: Value| {
        let rival = || _ = world.patch("Puppet", "shop/p", patch);
        let arguments = ["prune", "puppet/p", "-n", "shop"];
        overtaken(&world, &arguments, is_write_of("/puppets/"), rival)
    };

    prune(json!({"spec": {"log": ["edited"]}})).exits(2, "has just changed");
    assert!(world.keeps("ConfigMap", "shop/data"));
    prune(json!({"metadata": {"annotations": {"note": "added"}}})).exits(0, "confirmed");
    world.wait_gone("ConfigMap", "shop/data");
}
