//! The memory of the host and of the commands, under large input.

use std::process::Command;

use crate::support::*;

#[test]
fn each_thing_that_a_plugin_hands_over_has_a_limit_and_the_host_keeps_none_of_it() {
    let world = World::new();
    let host = world.host();
    world.controller(json!({"reads": rules(&["ConfigMap"]), "limits": {"timeout": "60s"}}));
    world.plays("p", json!({}));
    let before = host.process.memory("VmRSS");
    let repeat = |text: &str, times: usize| json!({"repeat": text, "times": times});
    let read = |fields: Value| merged(rule("ConfigMap"), fields);
    let selector =
        |index: usize| read(json!({"selector": format!("{}b{index}", "a,".repeat(5000))}));
    for (script, reason, words) in [
        (
            json!({"reads": [read(json!({"selector": repeat("a,", 2_000_000)}))]}),
            "PluginFailed",
            "longer than 16 KiB",
        ),
        (
            json!({"reads": (0..8).map(selector).collect::<Value>()}),
            "PluginFailed",
            "more than 1 MiB",
        ),
        (
            json!({"reads": [read(json!({"name": repeat("a", 4_000_000)}))]}),
            "PluginFailed",
            "longer than 1 KiB",
        ),
        (
            json!({"reads": [read(json!({"name": "a", "namespace": repeat("a", 4_000_000)}))]}),
            "PluginFailed",
            "longer than 1 KiB",
        ),
        (
            json!({"children": [{"raw": repeat("[0],", 1_000_000)}]}),
            "InvalidOutput",
            "larger than 3 MiB",
        ),
        (
            json!({"children": [{"raw": format!("{}{}", "[".repeat(500), "]".repeat(500))}]}),
            "InvalidOutput",
            "more than 64 levels deep",
        ),
    ] {
        world.fails("p", script, reason, words);
    }

    for index in 0..8 {
        let script = json!({"conditions": [["Stalled", true, 300_000]]});
        let parent = world.fails(
            &format!("wordy-{index}"),
            script,
            "Scripted",
            "as the script says",
        );
        assert!(text(&condition(&parent, "Stalled")["message"]).len() <= 2048);
    }
    assert!(
        host.process.log().lines().all(|line| line.len() < 5000),
        "the log has the clipped message"
    );
    // A call that is still running holds its message several times over, so wait for it to end.
    eventually("the host has kept none of the messages", || {
        host.process.memory("VmRSS") < before + 10.0
    });
}

/// Text that does not compress.
fn noise(seed: u64, length: usize) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    std::iter::repeat_with(|| random.alphanumeric())
        .take(length)
        .collect()
}

#[test]
fn the_host_holds_the_content_of_large_objects_only_if_a_plugin_reads_them() {
    let world = World::new();
    let host = world.host();
    world.controller(json!({}));
    world.plays("p", json!({}));
    let before = host.process.memory("VmHWM");
    let large = |name: &str, seed: u64, size: usize| {
        object(
            "ConfigMap",
            name,
            json!({"data": {"key": noise(seed, size)}}),
        )
    };
    world.apply_all((0..80).map(|index| {
        large(
            &format!("{}/unread-{index}", ["shop", "default"][index % 2]),
            index as u64,
            900_000,
        )
    }));
    world.apply(large("shop/read", 1, 10_000));

    world.controller(json!({"reads": rules(&["ConfigMap"])}));
    let parent = world.plays(
        "p",
        json!({"reads": [merged(rule("ConfigMap"), json!({"name": "read"}))]}),
    );
    assert_eq!(parent["status"]["found"][0][0]["key"], noise(1, 10_000));
    let audit = world.audit();
    world.apply(large("shop/read", 2, 10_000));
    world.wait("Puppet", "shop/p", |it| {
        it["status"]["found"][0][0]["key"] == noise(2, 10_000)
    });
    assert!(
        audit
            .entries()
            .iter()
            .all(|entry| entry.verb != "get" || entry.resource != "configmaps"),
        "what is read is held"
    );
    let growth = host.process.memory("VmHWM") - before;
    assert!(
        growth < 25.0,
        "the peak has grown by {growth} MiB for 69 MiB that nobody reads"
    );
}

#[test]
fn slow_the_memory_of_render_grows_with_its_input_and_not_with_parents_times_objects() {
    let scratch = Scratch::default();
    let list = |item: &dyn Fn(usize) -> Value| {
        json!({"kind": "List", "items": (0..3000).map(item).collect::<Value>()}).to_string()
    };
    let script = json!({"spec": {"reads": [merged(rule("ConfigMap"), json!({"name": "$name"}))]}});
    scratch.write(
        "case/input.json",
        list(&|index| object("Puppet", &format!("p{index}"), script.clone())),
    );
    scratch.write(
        "case/reads.json",
        list(&|index| {
            object(
                "ConfigMap",
                &format!("p{index}"),
                json!({"data": {"index": index.to_string()}}),
            )
        }),
    );
    scratch.write(
        "case/options.json",
        json!({"grant": {"parent": rule("Puppet"), "reads": rules(&["ConfigMap"])}}).to_string(),
    );
    let mut command = binary();
    command.args(["test", &plugin("puppet"), &scratch.path("case"), "--update"]);
    let peak = peak_memory(&mut command, &scratch);
    assert!(
        std::fs::read_to_string(scratch.path("case/expected.yaml"))
            .unwrap()
            .contains("index: \"2999\"")
    );
    assert!(peak < 200.0, "{peak} MiB");
}

#[test]
fn a_file_that_is_one_huge_list_is_refused_before_it_takes_much_memory() {
    let scratch = Scratch::default();
    let file = scratch.write("flat.yaml", format!("items: [{}]", "0,".repeat(31 << 20)));
    let mut command = binary();
    command.args(["render", &plugin("webapp"), "-f", &file]);
    assert!(peak_memory(&mut command, &scratch) < 300.0);
    offline(&["render", &plugin("webapp"), "-f", &file])
        .exits(2, "flat.yaml:1: this has more than 200,000 entries");
}

/// Runs the command to its end, and returns the highest resident memory observed, in MiB.
fn peak_memory(command: &mut Command, scratch: &Scratch) -> f64 {
    let mut process = Process::start(command, scratch.path("command.log").into());
    let mut peak = 0.0;
    eventually("it has ended", || {
        peak = process.try_memory("VmHWM").unwrap_or(peak);
        process.exit_status().is_some()
    });
    assert!(peak > 0.0);
    peak
}
