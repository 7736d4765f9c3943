//! The commands that a plugin's author uses.

use std::process::{Command, Stdio};

use crate::support::*;

const RUST_EXAMPLES: [&str; 14] = [
    "webapp",
    "certificate",
    "scheduled-route",
    "scheduled-route-v2",
    "secret-mirror",
    "service-per-pod",
    "test-environment",
    "postgres-cluster",
    "pod-security",
    "default-resources",
    "rabbitmq-queue",
    "gitea-repository",
    "reloader",
    "downtime",
];

#[test]
fn every_rust_example_passes_its_cases() {
    for name in RUST_EXAMPLES {
        offline(&[
            "test",
            &plugin(name),
            &in_repo(&format!("plugins/{name}/cases")),
        ])
        .exits(0, " 0 failed");
    }
    let crates = std::fs::read_dir(in_repo("plugins"))
        .unwrap()
        .filter(|entry| entry.as_ref().unwrap().path().join("Cargo.toml").exists());
    assert_eq!(crates.count(), RUST_EXAMPLES.len());
}

fn puppet_case(scratch: &Scratch, script: Value) -> String {
    scratch.write(
        "case/input.yaml",
        object("Puppet", "p", json!({"spec": script})).to_string(),
    );
    scratch.write(
        "case/options.yaml",
        json!({"grant": {"parent": rule("Puppet"), "children": rules(&["ConfigMap"])}}).to_string(),
    );
    scratch.path("case")
}

#[test]
fn test_shows_a_difference_updates_it_and_fails_an_answer_that_is_random_or_never_settles() {
    let scratch = Scratch::default();
    let test = |script: Value, flags: &[&str]| {
        offline(
            &[
                &["test", &plugin("puppet"), &puppet_case(&scratch, script)],
                flags,
            ]
            .concat(),
        )
    };
    let one = |value: &str| json!({"children": [config_map("a", value)]});
    test(one("$now"), &[]).exits(1, "it has no expected.yaml");
    test(one("$now"), &["--update"]).exits(0, "updated");
    test(one("$now"), &[]).ok();
    test(one("other"), &[]).exits(1, "-  key: \"1767225600000\"\n    +  key: other");

    test(one("$random"), &["--update"]).exits(1, "two runs give different answers");
    test(
        json!({"children": [merged(config_map("a", "$random"), json!({"createOnly": true}))]}),
        &["--update"],
    )
    .ok();
    test(json!({"toggle": true}), &["--update"])
        .exits(1, "does not settle when it is fed its own children");
    scratch.write("case/options.yaml", "nwo: 1");
    offline(&["test", &plugin("puppet"), &scratch.path("case")]).exits(2, "unknown field `nwo`");
}

#[test]
fn render_gives_the_same_children_as_the_live_host_for_each_rust_example() {
    let mut world = World::new();
    define_snapshots(&world);
    world.start_controllers();
    let _host = world.host();
    let _kubelet = Kubelet::start(&world);
    world.namespace("shared-secrets");
    world
        .kubectl(&[
            "apply",
            "-f",
            &in_repo("plugins/secret-mirror/cases/copies/reads.yaml"),
        ])
        .ok();
    for (name, case) in [
        ("webapp", "new"),
        ("scheduled-route", "active"),
        ("secret-mirror", "copies"),
        ("test-environment", "new"),
        ("postgres-cluster", "new"),
    ] {
        world.load(name);
        assert_renders_as_live(&world, &plugin(name), name, case);
    }
}

#[test]
fn why_explains_a_parent_and_its_captured_failure_reproduces_with_no_cluster() {
    let world = World::new();
    let _host = world.host();
    world.controller(json!({"children": rules(&["ConfigMap", "Pod"]), "reads": rules(&["Secret"]), "config": {"all": {"log": ["thinking"]}}}));
    world.apply(object(
        "Secret",
        "shop/login",
        json!({"stringData": {"password": "very-secret"}}),
    ));
    let script = json!({"children": [child("Pod", "db", pod_spec("a")), merged(config_map("app", ""), json!({"after": [0]}))], "reads": [merged(rule("Secret"), json!({"name": "login"}))]});
    world.fails("p", script.clone(), "Progressing", "");
    let told = world
        .oarlock(&["why", "puppet/p", "-n", "shop"])
        .exits(1, "")
        .out;
    let expected = "Puppet shop/p  Reconciling  controller/puppet\n├─ Pod shop/db         not ready\n└─ ConfigMap shop/app  waits for Pod shop/db\n\n\
        Blocked by:\n  Progressing: waiting for Pod shop/db to become ready\n\nRead:\n  Secret shop/login\n\nLog:\n  info: thinking\n";
    assert_eq!(told, expected);
    world
        .oarlock(&["why", "puppets.test.example/absent", "-n", "shop"])
        .exits(2, "there is no Puppet shop/absent");

    world.fails(
        "p",
        merged(script, json!({"fail": "it saw"})),
        "Scripted",
        "it saw",
    );
    let case = world.scratch.path("captured");
    world
        .oarlock(&["why", "Puppet/p", "-n", "shop", "--capture", &case])
        .ok();
    let saved: String = std::fs::read_dir(&case)
        .unwrap()
        .map(|entry| std::fs::read_to_string(entry.unwrap().path()).unwrap())
        .collect();
    assert!(
        saved.contains("name: login")
            && !saved.contains("very-secret")
            && !saved.contains("dmVyeS1zZWNyZXQ")
    );
    offline(&["test", &plugin("puppet"), &case])
        .exits(1, r#"Scripted: it saw [[{"password":"***"}]]"#);
}

#[test]
fn load_watch_follows_each_build() {
    let world = World::new();
    let _host = world.host();
    let module = world
        .scratch
        .write("webapp.wasm", variant(&plugin("webapp"), 1));
    let config = world.scratch.write("config.yaml", "{}");
    let watcher = Process::start(
        world
            .command()
            .args(["load", &module, "--config", &config, "--watch", "--yes"]),
        world.scratch.path("watch.log").into(),
    );
    let first = world.ready("WasmController", "webapp");
    world.apply(webapp("web", "shop:1"));
    world.scratch.write("webapp.wasm", "a failed build");
    eventually("it has said so", || {
        watcher.log().contains("not WebAssembly")
    });
    world
        .scratch
        .write("webapp.wasm", variant(&plugin("webapp"), 2));
    world.wait("WasmController", "webapp", |it| {
        it["status"]["previous"]["sha256"] == first["status"]["current"]["sha256"]
    });
    world.scratch.write("config.yaml", "registry: mirror");
    world.wait("Deployment", "shop/web", |it| {
        image_of(it) == "mirror/shop:1"
    });
}

#[test]
fn output_has_no_colour_in_a_pipe_and_a_closed_pipe_is_no_panic() {
    let mut forced = binary();
    assert!(
        run(forced
            .args(["inspect", &plugin("webapp")])
            .env("CLICOLOR_FORCE", "1")
            .env_remove("NO_COLOR"))
        .ok()
        .contains('\u{1b}')
    );
    assert!(!run(forced.env("NO_COLOR", "1")).ok().contains('\u{1b}'));
    assert!(
        !offline(&["inspect", &plugin("webapp")])
            .ok()
            .contains('\u{1b}')
    );
    for arguments in [&["crds"][..], &["completions", "zsh"], &["--help"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert_eq!(
            run(binary().args(arguments).stdout(Stdio::from(writer)))
                .exits(0, "")
                .err,
            ""
        );
    }
    run(Command::new("bash").args(["-n", "-c", &offline(&["completions", "bash"]).ok()])).ok();
}
