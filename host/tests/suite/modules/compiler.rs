//! A compiler that is killed, or runs out of memory.

use std::process::Command;

use crate::support::*;

#[test]
fn a_compiler_that_is_killed_is_not_blamed_on_a_limit_and_is_started_again() {
    let world = World::new();
    let host = world.host_with(&["--cache-dir", &world.scratch.path("cache")]);
    world.declare("puppet", json!({}));
    let compiler = until("the compiler runs", || host.compiler().ok_or("it does not"));
    run(Command::new("sh").args(["-c", &format!("kill -KILL {compiler}")])).ok();
    world.event(
        "InvalidPlugin",
        "killed by signal 9 and not by a limit of Oarlock's",
    );
    world.ready("WasmController", "puppet");
}

#[test]
fn a_compiler_that_runs_out_of_memory_dies_alone_and_the_message_names_its_limit() {
    let scratch = Scratch::default();
    // Compiling one function of this size takes far more memory than the limit below.
    let body = "(drop (i32.load (i32.load (i32.const 0))))".repeat(700_000);
    let module = wat::parse_str(format!(
        "(component (core module (memory 1) (func (export \"f\") {body})))"
    ))
    .unwrap();
    let mut limited = Command::new("sh");
    limited.args([
        "-c",
        "ulimit -d 204800 && exec \"$0\" \"$@\"",
        &binary_path(),
        "inspect",
    ]);
    limited.args([
        &scratch.write("hungry.wasm", module),
        "--cache-dir",
        &scratch.path("cache"),
    ]);
    run(&mut limited).exits(2, "takes more than the 200 MiB that the compiler may use");
}
