//! Registries that page, fail, ask for tokens in their own way, or are slow.

use std::{
    process::Command,
    sync::{Arc, Mutex},
    time::Duration,
};

use super::{
    registry::Registry,
    server::{gate, serve},
};
use crate::support::*;

#[test]
fn a_signature_is_found_behind_pages_of_attestations_and_an_error_is_named() {
    let world = World::new();
    let registry = Registry::start(false);
    let pinned = registry.push(
        1,
        &format!("{}/signed:1", registry.host),
        &["--insecure-registry", &registry.host],
    );
    let cosign = |arguments: &[&str]| registry.run(Command::new("cosign-3"), arguments).ok();
    cosign(&["generate-key-pair"]);
    cosign(&[
        "sign",
        "--key",
        "cosign.key",
        &pinned,
        "--tlog-upload=false",
        "--allow-http-registry",
        "--yes",
        "--use-signing-config=false",
    ]);
    let index = registry
        .run(
            Command::new("oras"),
            &[
                "manifest",
                "fetch",
                "--plain-http",
                &pinned.replace("@sha256:", ":sha256-"),
            ],
        )
        .ok();

    // The signature is on the second page, and 40 others stand on either side of it.
    let others =
        Vec::from_iter((0..40).map(|number| json!({"digest": format!("sha256:{number:064}")})));
    let mut second: Value = serde_json::from_str(&index).unwrap();
    second["manifests"]
        .as_array_mut()
        .unwrap()
        .extend(others.clone());
    let is_down = Arc::new(Mutex::new(true));
    let down = is_down.clone();
    let gate = gate(&registry, move |head| match head {
        _ if head.contains("/manifests/sha256-") => Some("404 No\r\n\r\n".into()),
        _ if !head.contains("/referrers/") => None,
        _ if *down.lock().unwrap() => Some("503 Down\r\n\r\n".into()),
        _ if head.contains("page=2") => Some(format!("200 OK\r\n\r\n{second}")),
        _ => Some(format!(
            "200 OK\r\nlink: <?page=2>; rel=\"next\"\r\n\r\n{}",
            json!({"manifests": others})
        )),
    });

    let _host = world.host_with(&["--insecure-registry", &gate]);
    let key = std::fs::read_to_string(registry.scratch.path("cosign.pub")).unwrap();
    let oci =
        json!({"image": format!("{gate}/signed:1"), "pollInterval": "1s", "publicKeys": [key]});
    world.declare("puppet", json!({"plugin": {"file": null, "oci": oci}}));
    world.unready("WasmController", "puppet", "SourceFailed", "503");
    *is_down.lock().unwrap() = false;
    world.ready("WasmController", "puppet");
}

#[test]
fn a_module_that_a_pin_has_refused_is_not_pulled_again() {
    let world = World::new();
    let registry = Registry::start(false);
    let push = |tag| {
        registry.push(
            tag,
            &format!("{}/puppet:stable", registry.host),
            &["--insecure-registry", &registry.host],
        )
    };
    push(101);
    let requests = Arc::new(Mutex::new(Vec::<String>::new()));
    let seen = requests.clone();
    let gate = gate(&registry, move |head| {
        seen.lock().unwrap().push(head.into());
        None
    });
    let count = |start: &str| {
        requests
            .lock()
            .unwrap()
            .iter()
            .filter(|it| it.starts_with(start))
            .count()
    };

    let _host = world.host_with(&[
        "--insecure-registry",
        &gate,
        "--cache-dir",
        &world.scratch.path("cache"),
    ]);
    let source = json!({"file": null, "oci": {"image": format!("{gate}/puppet:stable"), "pollInterval": "1s"}, "sha256": sha256(&variant(&plugin("puppet"), 102))});
    world.declare("puppet", json!({"plugin": source}));
    world.unready(
        "WasmController",
        "puppet",
        "SourceFailed",
        "spec.plugin.sha256 demands",
    );
    eventually("it has asked again", || count("") >= 6);
    assert_eq!(count("GET"), 2, "one manifest and one blob");

    push(102);
    world.ready("WasmController", "puppet");
}

/// Pushes to a registry whose challenge ends in `scope`, and which takes this long over a module.
fn push_with_token(scope: &'static str, delay: Duration) {
    let address = Arc::new(Mutex::new(String::new()));
    let own = address.clone();
    let is_first_upload = Mutex::new(true);
    let registry = serve(move |head| {
        if head.starts_with("GET /token") {
            let token = if head.contains("pull%2Cpush") {
                "writer"
            } else {
                "reader"
            };
            return format!("200 OK\r\n\r\n{}", json!({"token": token}));
        }
        if !head.contains("Bearer writer") {
            return format!(
                "401 No\r\nwww-authenticate: Bearer realm=\"http://{}/token\"{scope}\r\n\r\n",
                own.lock().unwrap()
            );
        }
        if head.starts_with("PUT") && std::mem::take(&mut *is_first_upload.lock().unwrap()) {
            std::thread::sleep(delay);
        }
        "201 Stored\r\nlocation: /upload\r\n\r\n".into()
    });
    address.lock().unwrap().clone_from(&registry);
    offline(&[
        "push",
        &plugin("puppet"),
        &format!("{registry}/puppet:1"),
        "--insecure-registry",
        &registry,
    ])
    .exits(0, "@sha256:");
}

#[test]
fn a_push_asks_for_its_scope_if_the_challenge_names_none() {
    push_with_token("", Duration::ZERO);
}

#[test]
fn slow_an_upload_may_take_more_than_a_minute() {
    push_with_token(
        r#",scope="repository:puppet:pull,push""#,
        Duration::from_secs(65),
    );
}

#[test]
fn a_registrys_certificate_may_be_its_own_authority() {
    let scratch = Scratch::default();
    let self_signed = |name: &str, host: &str| {
        let mut params = rcgen::CertificateParams::new([host.to_owned()]).unwrap();
        params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        let key = rcgen::KeyPair::generate().unwrap();
        let certificate = scratch.write(
            &format!("{name}.crt"),
            params.self_signed(&key).unwrap().pem(),
        );
        Pki {
            authority: certificate.clone(),
            certificate,
            key: scratch.write(&format!("{name}.key"), key.serialize_pem()),
        }
    };
    let push = |registry: &Registry, flags: &[&str]| {
        registry.run(
            binary(),
            &[
                &[
                    "push",
                    &plugin("puppet"),
                    &format!("{}/puppet:1", registry.host),
                ],
                flags,
            ]
            .concat(),
        )
    };

    let registry = Registry::start_with(self_signed("own", "127.0.0.1"));
    push(&registry, &[]).exits(0, "@sha256:");
    let other = self_signed("other", "127.0.0.1").certificate;
    push(&registry, &["--registry-ca", &other]).exits(2, "certificate");
    push(
        &Registry::start_with(self_signed("misnamed", "elsewhere.example")),
        &[],
    )
    .exits(2, "not valid for name");
}
