//! Plugins that misbehave. Each limit is tested with one call within it and one call over it.

use crate::support::*;

#[test]
fn each_limit_ends_in_its_own_reason_and_the_host_stays_as_it_was() {
    let world = World::new();
    let host = world.host();
    world.controller(
        json!({"limits": {"memory": "64Mi", "timeout": "500ms", "children": 20, "output": "1Mi"}}),
    );
    world.plays("p", json!({"children": [config_map("a", "")]}));
    let before = host.process.memory("VmRSS");
    let mischief = |name: &str| json!({"mischief": name});
    let flood = |name: &str| json!({"flood": name, "children": [config_map("a", "")]});
    for (script, obeyed, broken, reason, words) in [
        (
            mischief("spin"),
            1000,
            1u64 << 60,
            "PluginTimeout",
            "more than 500ms of CPU time",
        ),
        (
            mischief("recurse"),
            100,
            1 << 40,
            "PluginFailed",
            "overflowed its stack",
        ),
        (
            mischief("grow"),
            40,
            70,
            "PluginOutOfMemory",
            "more than 64Mi",
        ),
        (
            flood("output"),
            100,
            2000,
            "InvalidOutput",
            "larger than 1Mi",
        ),
        (
            flood("events"),
            200,
            100_000,
            "InvalidOutput",
            "larger than 1Mi",
        ),
        (flood("handles"), 100, 1_000_000, "PluginFailed", "handle"),
    ] {
        world.plays("p", merged(script.clone(), json!({"amount": obeyed})));
        world.fails(
            "p",
            merged(script, json!({"amount": broken})),
            reason,
            words,
        );
    }
    world.plays("p", json!({"many": 20}));
    world.fails(
        "p",
        json!({"many": 21}),
        "InvalidOutput",
        "more than 20 children",
    );
    world.plays("p", json!({"mischief": "log", "amount": 5000}));

    world.reconcile_all(&host, "Puppet");
    let log = host.process.log();
    assert!(
        log.contains("flood 199")
            && !log.contains("flood 200")
            && log.contains("4800 more lines were dropped")
    );
    assert!(world.list("Event", "shop").len() < 100);
    assert!(host.is_ready() && host.process.memory("VmRSS") < before + 10.0);
}

#[test]
fn a_call_may_make_4096_different_reads_and_no_more() {
    let world = World::new();
    let _host = world.host();
    world.controller(json!({"reads": rules(&["ConfigMap"]), "limits": {"timeout": "30s"}}));
    let script = |count: usize| {
        let read = |index| merged(rule("ConfigMap"), json!({"name": format!("m{index}")}));
        json!({"reads": (0..count).map(read).collect::<Value>(), "status": {}})
    };
    world.plays("p", script(4096));
    world.fails(
        "p",
        script(4097),
        "PluginFailed",
        "more than 4096 different reads",
    );
}

#[test]
fn wasi_gives_no_files_environment_network_sleep_or_terminal() {
    let world = World::new();
    let host = world.host();
    world.controller(json!({}));
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    for (mischief, result) in [
        ("files", json!(0)),
        ("environment", json!([[], []])),
        ("network", json!("access-denied")),
        ("sleep", json!([0, true])),
        ("print", json!(true)),
    ] {
        let parent = world.plays(
            "p",
            json!({"mischief": mischief, "amount": listener.local_addr().unwrap().port()}),
        );
        assert_eq!(parent["status"]["found"][0], result, "{mischief}");
    }
    assert_eq!(
        listener.accept().unwrap_err().kind(),
        std::io::ErrorKind::WouldBlock
    );
    world.fails(
        "p",
        json!({"fail": "\u{1b}[2Jcleared"}),
        "Scripted",
        "\u{fffd}[2Jcleared",
    );
    assert!(
        host.process.log().contains("printed \u{fffd}[2J")
            && !host.process.log().contains('\u{1b}')
    );
}

/// Builds a core module whose `reconcile` grows each of eight memories by `pages`, and each of
/// eight tables by `slots`.
fn hoarder(pages: u32, slots: u32, imports: &str) -> Vec<u8> {
    let each = |pattern: &str| {
        (1..=8)
            .map(|index| pattern.replace('#', &index.to_string()))
            .collect::<String>()
    };
    let declared = each("(memory $m# 0) (table $t# 0 funcref)");
    let grown = each(&format!(
        "(drop (memory.grow $m# (i32.const {pages}))) (drop (table.grow $t# (ref.null func) (i32.const {slots})))"
    ));
    let mut module = wat::parse_str(format!(
        r#"(module {imports}
            (import "oarlock:plugin/reconciliation@1.2.0" "[resource-drop]request" (func $request (param i32)))
            (import "oarlock:plugin/reconciliation@1.2.0" "[resource-drop]response" (func $response (param i32)))
            (memory (export "memory") 1) {declared}
            (data (i32.const 0) "\08\00\00\00\0c\00\00\00{{\"name\":\"h\"}}")
            (func (export "cabi_realloc") (param i32 i32 i32 i32) (result i32) i32.const 1024)
            (func (export "oarlock:plugin/metadata@1.2.0#describe") (result i32) i32.const 0)
            (func (export "oarlock:plugin/reconciler@1.2.0#reconcile") (param i32 i32) (result i32)
                {grown} (call $request (local.get 0)) (call $response (local.get 1)) i32.const 64))"#
    ))
    .unwrap();
    let mut resolve = wit_parser::Resolve::default();
    let package = resolve.push_dir(in_repo("wit")).unwrap().0;
    let world = resolve
        .select_world(&[package], Some("reconcile-plugin"))
        .unwrap();
    wit_component::embed_component_metadata(
        &mut module,
        &resolve,
        world,
        wit_component::StringEncoding::UTF8,
        false,
    )
    .unwrap();
    module
}

#[test]
fn memory_is_counted_across_all_memories_and_tables() {
    let world = World::new();
    let _host = world.host();
    world.script("p", json!({}));
    for (pages, slots, reason) in [
        (10, 1000, "Reconciled"),
        (200, 0, "PluginOutOfMemory"),
        (0, 2_000_000, "PluginOutOfMemory"),
    ] {
        let path = format!("{pages}.wasm");
        world
            .scratch
            .write(&format!("plugins/{path}"), hoarder(pages, slots, ""));
        let name = format!("p{pages}");
        world.declare(&name, json!({"plugin": {"file": {"path": path}}, "limits": {"memory": "64Mi"}, "parent": {"selector": {"matchLabels": {"by": name}}}}));
        world.ready("WasmController", &name);
        world.apply(object(
            "Puppet",
            &format!("shop/{name}"),
            json!({"metadata": {"labels": {"by": name}}}),
        ));
        world.unready("Puppet", &format!("shop/{name}"), reason, "");
    }
    offline(&[
        "inspect",
        &world.scratch.write(
            "importer.wasm",
            hoarder(0, 0, r#"(import "env" "system" (func))"#),
        ),
    ])
    .exits(2, "env");
}

#[test]
fn a_thousand_spinning_parents_neither_time_out_nor_starve_another_controller() {
    let world = World::new();
    let host = world.host();
    world.controller(json!({}));
    world.declare(
        "neighbour",
        json!({"parent": rule("Giant"), "limits": {"timeout": "100ms"}}),
    );
    world.ready("WasmController", "neighbour");
    world.apply_all((0..1000).map(|index| {
        object(
            "Puppet",
            &format!("shop/p{index}"),
            json!({"spec": {"mischief": "spin"}}),
        )
    }));
    eventually("they are timing out", || {
        host.metric_or_zero("oarlock_reconcile_errors_total", "PluginTimeout") > 0.0
    });

    world.apply_all((0..100).map(|index| {
        object(
            "Giant",
            &format!("g{index}"),
            json!({"spec": {"mischief": "spin", "amount": 5_000_000}}),
        )
    }));
    world.wait("WasmController", "neighbour", |it| {
        it["status"]["parents"]["ready"] == 100
    });
    assert_eq!(
        host.metric_or_zero("oarlock_reconcile_errors_total", "neighbour"),
        0.0
    );
    assert!(
        host.metric("oarlock_queue_depth", "puppet") > 500.0,
        "the spinning ones were still at it"
    );
}

#[test]
fn a_plugin_whose_children_are_its_own_kind_cannot_multiply_without_bound() {
    let world = World::new();
    let host = world.host();
    let twins = json!({"all": {"children": [child("Puppet", "$name-a", json!({})), child("Puppet", "$name-b", json!({}))]}});
    world.controller(
        json!({"children": rules(&["Puppet"]), "config": twins, "limits": {"children": 30}}),
    );
    world.script("p", json!({}));
    world.unready(
        "Puppet",
        "shop/p-a-a-a-a",
        "InvalidOutput",
        "limits.children",
    );
    world.reconcile_all(&host, "Puppet");
    assert_eq!(world.list("Puppet", "shop").len(), 31);
}
