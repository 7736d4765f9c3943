//! An API server that is busy, and a clock that is wrong.

use std::{
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use crate::support::*;

fn lists_of_parents(audit: &Audit) -> usize {
    let entries = audit.entries().into_iter();
    entries
        .filter(|it| it.verb == "list" && it.resource == "puppets" && it.uri.contains("limit=500"))
        .count()
}

/// Starts a host whose watches of parents go through `hinder`, which is given how many there have been.
fn edits_arrive_after_one_list(hinder: fn(usize) -> Option<(u16, u32)>) {
    let world = World::new();
    let proxy = Proxy::start(&world, "host");
    let _host = world.host_behind(&proxy);
    world.controller(json!({}));
    world.plays("p", json!({"children": [config_map("a", "one")]}));

    let watches = Arc::new(AtomicUsize::new(0));
    let count = watches.clone();
    proxy.intercept(move |request| {
        let is_hindered = request.is_watch() && request.uri.contains("/puppets");
        is_hindered.then(|| hinder(count.fetch_add(1, Ordering::Relaxed)))?
    });
    let audit = world.audit();
    proxy.expire_watches();
    eventually("the watch is hindered", || {
        watches.load(Ordering::Relaxed) > 0
    });
    world.plays("p", json!({"children": [config_map("a", "two")]}));
    assert_eq!(lists_of_parents(&audit), 1);
}

#[test]
fn a_throttled_watch_waits_and_resumes_without_a_list() {
    edits_arrive_after_one_list(|count| (count < 2).then_some((429, 3)));
}

#[test]
fn a_watch_may_wait_ten_seconds_in_a_queue() {
    edits_arrive_after_one_list(|_| {
        std::thread::sleep(Duration::from_secs(10));
        None
    });
}

/// Puts the wall clock of a process 200 days ahead while the file `CLOCK_AHEAD` exists.
const SHIM: &str = r#"
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = syscall(SYS_clock_gettime, clock, time);
    if (clock == CLOCK_REALTIME && access(getenv("CLOCK_AHEAD"), F_OK) == 0) time->tv_sec += 200L * 86400;
    return result;
}
"#;

#[test]
fn a_clock_that_jumps_spoils_no_certificate_and_ends_no_soak() {
    let world = World::new();
    world.allow_webhook();
    let shim = world.scratch.path("shim.so");
    run(Command::new("cc").args([
        "-shared",
        "-fPIC",
        "-o",
        &shim,
        &world.scratch.write("shim.c", SHIM),
    ]))
    .ok();
    let ahead = world.scratch.write("ahead", "");
    let port = free_port();
    let mut command = world.webhook_host_command(&world.url, port, port);
    let host = Host::start(
        command.env("LD_PRELOAD", &shim).env("CLOCK_AHEAD", &ahead),
        &world.scratch,
    );
    world.wait_there("Secret", "oarlock-system/oarlock-webhook");
    std::fs::remove_file(&ahead).unwrap();

    world.policy(
        "rules",
        json!({"when": "odd", "deny": ["not this"]}),
        json!({"appliesTo": ["Admission"]}),
    );
    let odd = object("ConfigMap", "shop/odd", json!({}));
    eventually("the policy is called", || {
        world.dry_run(&odd).is_err_and(|it| it.contains("not this"))
    });

    let steps = json!([{"selector": {"matchLabels": {"canary": "yes"}}, "soak": "1h"}]);
    let controller = |value| json!({"config": {"all": {"children": [config_map("$name", value)]}}, "rollout": {"steps": steps}});
    world.controller(controller("old"));
    world.apply(object(
        "Puppet",
        "shop/canary",
        json!({"metadata": {"labels": {"canary": "yes"}}}),
    ));
    world.ready("Puppet", "shop/canary");
    world.plays("other", json!({}));
    world.declare("puppet", controller("new"));
    world.unready("WasmController", "puppet", "Progressing", "soaks");
    world.scratch.write("ahead", "");
    for _ in 0..3 {
        world.reconcile_all(&host, "Puppet");
    }
    assert_eq!(world.get("ConfigMap", "shop/other")["data"]["key"], "old");
}
