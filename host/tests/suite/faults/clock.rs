//! A host whose clock is wrong.

use std::process::Command;

use crate::support::*;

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
