//! OCI sources, against a real registry and the real oras and cosign.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    process::Command,
    sync::mpsc,
    time::Instant,
};

use super::registry::Registry;
use crate::support::*;

const P521_KEY: &str = "-----BEGIN PUBLIC KEY-----
MIGbMBAGByqGSM49AgEGBSuBBAAjA4GGAAQAVg8jW3hCROg2oJXwpGYHyKx/FUO6
FXuXlZb3U8Gno4vhNxMuPrngYE7JfW1N8UKtAYHHeFNp68XoidDu0wzYpjAApzY1
OuREHcKONIpdPUppwoxsX0DJEW3nGeLmwdhkgkp24Gx3nUQHciKYGZxH+8+6cfj8
t4vqNto1Ji9SF3mJHJc=
-----END PUBLIC KEY-----";
const ED25519_KEY: &str = "-----BEGIN PUBLIC KEY-----
MCowBQYDK2VwAyEANp/ZpXIvsNM8IltmvxzK1VeUk0Qtbed35i2PFDZBj4k=
-----END PUBLIC KEY-----";

fn wait_serving(world: &World, tag: u8) {
    let digest = sha256(&variant(&plugin("puppet"), tag));
    world.wait("WasmController", "puppet", |it| {
        it["status"]["current"]["sha256"] == digest && condition(it, "Ready")["status"] == "True"
    });
}

#[test]
fn a_team_with_only_push_rights_ships_through_a_private_registry_and_a_restart_outlasts_its_outage()
{
    let world = World::new();
    let mut registry = Registry::start(true);
    let image = format!("{}/team/puppet:stable", registry.host);
    offline(&["push", &plugin("puppet"), &image]).exits(2, "--registry-ca");
    offline(&[
        "push",
        &plugin("puppet"),
        &image,
        "--registry-ca",
        &registry.authority,
    ])
    .exits(2, "docker login");
    registry.push(1, &image, &[]);

    let cache = world.scratch.path("cache");
    let authority = registry.authority.clone();
    let start = || world.host_with(&["--registry-ca", &authority, "--cache-dir", &cache]);
    let mut host = start();
    let source = |more: Value| json!({"plugin": {"file": null, "oci": merged(json!({"image": image, "pollInterval": "1s"}), more)}});
    world.declare("puppet", source(json!({})));
    world.unready("WasmController", "puppet", "SourceFailed", "pullSecretRef");
    let credentials = std::fs::read_to_string(registry.scratch.path("docker/config.json")).unwrap();
    world.apply(object(
        "Secret",
        "oarlock-system/pull",
        json!({"type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": credentials}}),
    ));
    world.declare("puppet", source(json!({"pullSecretRef": {"name": "pull"}})));
    wait_serving(&world, 1);

    registry.push(2, &image, &[]);
    wait_serving(&world, 2);

    // After a push of a module that does not load, an undo keeps the revision that is serving.
    registry
        .run(binary(), &["push", &plugin("pod-security"), &image])
        .ok();
    world.unready(
        "WasmController",
        "puppet",
        "InvalidPlugin",
        "it is a policy",
    );
    world
        .oarlock(&["rollout", "undo", "puppet"])
        .exits(0, "no longer follows its tag");
    wait_serving(&world, 2);
    registry.push(2, &image, &[]);
    world.patch(
        "WasmController",
        "puppet",
        json!({"spec": {"plugin": {"sha256": null}}}),
    );
    world.declare("puppet", source(json!({"pullSecretRef": {"name": "pull"}})));
    wait_serving(&world, 2);

    host.process.stop();
    registry.process = None;
    let _host = start();
    world.plays("p", json!({"children": [config_map("a", "one")]}));
    world.unready(
        "WasmController",
        "puppet",
        "SourceFailed",
        "the registry cannot be reached",
    );
}

#[test]
fn oras_pulls_what_push_pushed_and_the_host_runs_what_oras_pushed() {
    let world = World::new();
    let registry = Registry::start(false);
    let image = |name: &str| format!("{}/{name}", registry.host);
    let insecure = ["--insecure-registry", &registry.host];
    let pinned = registry.push(1, &image("ours:1"), &insecure);
    registry
        .run(
            Command::new("oras"),
            &["pull", "--plain-http", &pinned, "-o", "pulled"],
        )
        .ok();
    assert_eq!(
        std::fs::read(registry.scratch.path("pulled/puppet.wasm")).unwrap(),
        variant(&plugin("puppet"), 1)
    );

    registry
        .scratch
        .write("theirs.wasm", variant(&plugin("puppet"), 2));
    registry.scratch.write("config.json", "{}");
    let config = "config.json:application/vnd.wasm.config.v0+json";
    registry
        .run(
            Command::new("oras"),
            &[
                "push",
                "--plain-http",
                &image("theirs:1"),
                "--config",
                config,
                "theirs.wasm:application/wasm",
            ],
        )
        .ok();
    registry
        .run(
            Command::new("oras"),
            &["push", "--plain-http", &image("other:1"), "config.json"],
        )
        .ok();
    offline(
        &[
            &["inspect", &format!("oci://{}", image("other:1"))],
            &insecure[..],
        ]
        .concat(),
    )
    .exits(2, "not a Wasm artifact");

    let _host = world.host_with(&insecure);
    for (image, tag) in [(image("theirs:1"), 2), (pinned, 1)] {
        world.declare(
            "puppet",
            json!({"plugin": {"file": null, "oci": {"image": image}}}),
        );
        wait_serving(&world, tag);
    }
    world.oarlock(&["rollout", "undo", "puppet"]).ok();
    wait_serving(&world, 2);

    registry
        .run(
            binary(),
            &[
                &["push", &plugin("pod-security"), &image("policy:1")],
                &insecure[..],
            ]
            .concat(),
        )
        .ok();
    world
        .oarlock(
            &[
                &["load", &format!("oci://{}", image("policy:1")), "--yes"],
                &insecure[..],
            ]
            .concat(),
        )
        .exits(0, "policy/pod-security is Ready");
}

#[test]
fn a_restored_status_does_not_stand_in_for_another_source_of_the_same_generation() {
    let world = World::new();
    let mut registry = Registry::start(false);
    let cache = world.scratch.path("cache");
    let insecure = ["--insecure-registry", &registry.host];
    let start = || world.host_with(&[&insecure[..], &["--cache-dir", &cache]].concat());
    let declare = |tag: u8| {
        let image = format!("{}/puppet:{tag}", registry.host);
        registry.push(tag, &image, &insecure);
        world.declare(
            "puppet",
            json!({"plugin": {"file": null, "oci": {"image": image}}}),
        );
    };
    let mut host = start();
    declare(1);
    wait_serving(&world, 1);
    host.process.stop();

    // A controller that is created again counts its generations from 1, so a status from a backup
    // can name the generation of a different spec.
    declare(2);
    let generation = &world.get("WasmController", "puppet")["metadata"]["generation"];
    let restored = json!({"status": {"current": {"resolvedFor": generation}}});
    world.patch_controller_status("puppet", restored);

    let mut host = start();
    wait_serving(&world, 2);
    host.process.stop();

    // For the spec that it was made for, the record does stand in: the registry is not asked.
    registry.process = None;
    let host = start();
    world.plays("p", json!({"children": [config_map("a", "one")]}));
    host.settle(1);
    let controller = world.get("WasmController", "puppet");
    assert_eq!(condition(&controller, "Ready")["status"], "True");
}

#[test]
fn only_a_module_that_is_signed_by_a_listed_key_is_run_in_either_layout() {
    let world = World::new();
    let registry = Registry::start(false);
    let insecure = ["--insecure-registry", &registry.host];
    let _host = world.host_with(&insecure);
    for key in ["trusted", "stranger"] {
        registry
            .run(
                Command::new("cosign-2"),
                &["generate-key-pair", "--output-key-prefix", key],
            )
            .ok();
    }
    let trusted = std::fs::read_to_string(registry.scratch.path("trusted.pub")).unwrap();
    // Neither signing nor verifying may turn to a public service.
    let unlogged = ["--tlog-upload=false", "--allow-http-registry", "--yes"];
    for (tag, cosign, flags) in [
        (1, "cosign-2", &[][..]),
        (2, "cosign-3", &["--use-signing-config=false"]),
    ] {
        let image = registry.push(tag, &format!("{}/signed:{tag}", registry.host), &insecure);
        let sign = |key: &str| {
            registry
                .run(
                    Command::new(cosign),
                    &[&["sign", "--key", key, &image], &unlogged[..], flags].concat(),
                )
                .ok()
        };
        world.declare("puppet", json!({"plugin": {"file": null, "oci": {"image": image, "pollInterval": "1s", "publicKeys": [trusted]}}}));
        world.unready(
            "WasmController",
            "puppet",
            "SourceFailed",
            "it has no cosign signature",
        );
        sign("stranger.key");
        let refused = world.unready(
            "WasmController",
            "puppet",
            "SourceFailed",
            "by none of the publicKeys",
        );
        assert_ne!(
            refused["status"]["current"]["sha256"],
            sha256(&variant(&plugin("puppet"), tag))
        );
        sign("trusted.key");
        wait_serving(&world, tag);
    }

    for (key, name) in [(P521_KEY, "curve P-521"), (ED25519_KEY, "Ed25519")] {
        let source = json!({"oci": {"publicKeys": [key]}});
        world.patch(
            "WasmController",
            "puppet",
            json!({"spec": {"plugin": source}}),
        );
        world.unready("WasmController", "puppet", "SourceFailed", name);
    }
}

#[test]
fn a_chart_that_helm_has_pushed_is_packed_from_the_registry() {
    let registry = Registry::start(false);
    let scratch = &registry.scratch;
    scratch.write(
        "site/Chart.yaml",
        "{apiVersion: v2, name: site, version: 1.0.0+build}",
    );
    let repository = format!("oci://{}/charts", registry.host);
    let archive = scratch.path("site-1.0.0+build.tgz");
    registry
        .run(Command::new("helm"), &["package", "site"])
        .ok();
    registry
        .run(
            Command::new("helm"),
            &["push", &archive, &repository, "--plain-http"],
        )
        .ok();

    let pack = |source: &str, output: &str| {
        let flags = ["-o", output, "--insecure-registry", &registry.host];
        registry.run(
            binary(),
            &[&["pack", &plugin("puppet"), source], &flags[..]].concat(),
        )
    };
    pack(&format!("{repository}/site:1.0.0+build"), "pulled.wasm").exits(0, "with 1 file");
    pack(&archive, "local.wasm").ok();
    let [pulled, local] =
        ["pulled.wasm", "local.wasm"].map(|name| std::fs::read(scratch.path(name)).unwrap());
    assert!(pulled == local);

    let image = format!("{}/team/puppet:stable", registry.host);
    registry.push(1, &image, &["--insecure-registry", &registry.host]);
    pack(&format!("oci://{image}"), "wrong.wasm").exits(2, "chart");
}

/// Stands before a registry as a cloud's does. It throttles its first request, gives a token for the refresh
/// token `refresh`, and redirects the requests that have that token. It sends on the time of each request.
fn start_token_gate(registry: &Registry, wait: &'static str) -> (String, mpsc::Receiver<Instant>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let host = listener.local_addr().unwrap().to_string();
    let challenge = format!(r#"Bearer realm="http://{host}/token",service="gate""#);
    let behind = registry.host.clone();
    let (sender, times) = mpsc::channel();
    std::thread::spawn(move || {
        for (index, client) in listener.incoming().flatten().enumerate() {
            let mut reader = BufReader::new(&client);
            let lines = (&mut reader).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let length = head
                .iter()
                .find_map(|it| it.strip_prefix("content-length: "));
            let mut form = vec![0; length.map_or(0, |it| it.parse().unwrap())];
            reader.read_exact(&mut form).unwrap();
            let form: BTreeMap<_, _> = form_urlencoded::parse(&form).into_owned().collect();
            let has = |name: &str, value: &str| form.get(name).is_some_and(|it| it == value);
            let path = head[0].split(' ').nth(1).unwrap();

            let is_refresh = has("grant_type", "refresh_token")
                && has("refresh_token", "refresh")
                && has("service", "gate")
                && has("scope", "repository:team/puppet:pull");
            let reply = if index == 0 {
                format!("429 Slow\r\nretry-after: {wait}\r\n\r\n")
            } else if path == "/token" && is_refresh {
                "200 OK\r\n\r\n{\"access_token\":\"access\"}".into()
            } else if head.contains(&"authorization: Bearer access".into()) {
                format!("307 There\r\nlocation: http://{behind}{path}\r\n\r\n")
            } else {
                format!("401 No\r\nwww-authenticate: {challenge}\r\n\r\n")
            };
            sender.send(Instant::now()).ok();
            write!(&client, "HTTP/1.0 {reply}").unwrap();
        }
    });
    (host, times)
}

#[test]
fn an_identity_token_is_exchanged_and_a_retry_after_is_honoured() {
    let registry = Registry::start(false);
    let image = |host: &str| format!("oci://{host}/team/puppet:1");
    registry.push(
        1,
        &image(&registry.host),
        &["--insecure-registry", &registry.host],
    );
    let inspect = |gate: &str, token: &str| {
        let config = json!({"auths": {gate: {"identitytoken": token}}});
        registry
            .scratch
            .write("docker/config.json", config.to_string());
        registry.run(
            binary(),
            &["inspect", &image(gate), "--insecure-registry", gate],
        )
    };

    let (gate, times) = start_token_gate(&registry, "1");
    inspect(&gate, "refresh").exits(0, "puppet");
    let times: Vec<_> = times.try_iter().collect();
    assert!((times[1] - times[0]).as_secs() >= 1);
    inspect(&gate, "expired").exits(2, "refuses access");

    let (gate, times) = start_token_gate(&registry, "600");
    inspect(&gate, "refresh").exits(2, "has asked to wait");
    assert_eq!(times.try_iter().count(), 1);
}
