//! Each kind of login, and that none is ever shown.

use std::process::Command;

use base64::prelude::*;
use rustls::{RootCertStore, ServerConfig, pki_types::PrivateKeyDer, server::WebPkiClientVerifier};

use super::*;

fn load(world: &World, flag: &str) -> Ran {
    world.oarlock(&["load", &loadable(world), "--endpoint", flag, "--yes"])
}

#[test]
fn load_shows_what_is_asked_for_and_stores_nothing_unless_the_login_works() {
    let world = World::new();
    let (api, _host) = (world.outside_api(), world.host());
    let (module, url) = (loadable(&world), &api.url);
    world.set_login("wrong", json!({"token": "wrong"}));

    offline(&["inspect", &module]).exits(
        0,
        "GET, PUT, POST, DELETE /things/{namespace}/* at the endpoint api",
    );
    world
        .oarlock(&["load", &module, "--yes"])
        .exits(2, "the plugin needs the endpoint api");
    for (flag, words) in [
        (format!("api={url},bearer=wrong"), "the login is refused"),
        (
            format!("api={url},bearer=absent"),
            "oarlock-system/absent does not exist",
        ),
        (
            format!("api={url}/v2,bearer=api"),
            "it answers 404; check the URL",
        ),
        (format!("other={url}"), "it asks for [api]"),
        ("api=http://api.example".into(), "is not encrypted"),
        (
            "api=https://me:hunter2@api.example".into(),
            "has a login in it",
        ),
    ] {
        assert!(!load(&world, &flag).exits(2, words).err.contains("hunter2"));
    }
    assert!(!world.has("WasmController", "puppet"));

    // Only the host can tell that an endpoint is unreachable.
    load(&world, &format!("api=http://127.0.0.1:{}", free_port()))
        .exits(1, "there is no connection");
    assert!(world.get("WasmController", "puppet")["status"]["current"].is_null());
    load(&world, &endpoint_flag(&api)).exits(0, "is Ready");
    world.plays("p", children(&[thing("a", 1)]));
}

#[test]
fn a_changed_secret_takes_effect_with_no_restart() {
    let (world, _host, api) = stage(World::new(), json!({}));
    world.plays("p", children(&[thing("a", 1)]));
    api.require("authorization", "Bearer the-next-login");
    world.unready(
        "Puppet",
        "shop/p",
        "ReadFailed",
        "at the endpoint api failed: the login is refused",
    );
    // As `kubectl create secret --from-file` leaves it.
    world.set_login("api", json!({"token": "the-next-login\r\n"}));
    world.plays("p", children(&[thing("a", 2)]));
}

#[test]
fn a_system_that_moves_keeps_its_externals_and_another_gets_no_delete() {
    let world = World::new();
    let (api, other, _host) = (world.outside_api(), world.outside_api(), world.host());
    load(&world, &endpoint_flag(&api)).ok();
    world.plays("p", children(&[thing("a", 1)]));
    other.set("/things/shop/a", Some(json!({"size": 1})));

    load(&world, &endpoint_flag(&other)).exits(2, &format!("add same-as={}", api.url));
    let set_url = |url: &str| {
        world.edit(
            "WasmController",
            "puppet",
            &[("/spec/endpoints/0/url", url.into())],
        )
    };
    set_url(&other.url);
    world.unready("Puppet", "shop/p", "NameTaken", "set the endpoint's sameAs");
    world.delete("Puppet", "shop/p");
    world.unready(
        "Puppet",
        "shop/p",
        "NotGranted",
        "no endpoint has that as its url",
    );
    assert_eq!(other.take_writes(), NONE);

    load(
        &world,
        &format!("{},same-as={}", endpoint_flag(&other), api.url),
    )
    .ok();
    world.wait_gone("Puppet", "shop/p");
    assert_eq!(other.take_writes(), ["DELETE /things/shop/a"]);
}

#[test]
fn basic_header_and_oauth_logins_work() {
    let world = World::new();
    let (api, issuer, _host) = (
        OutsideApi::start(None),
        OutsideApi::start(None),
        world.host(),
    );
    world.set_login("all", json!({"username": "me", "password": "pass:word", "key": "some-key", "client-id": "me", "client-secret": "some-secret"}));
    let issue = |token: &'static str| {
        issuer.treat(move |request| {
            let basic = format!("Basic {}", BASE64_STANDARD.encode("me:some-secret"));
            let is_valid = request.headers.get("authorization") == Some(&basic)
                && request.body.contains("scope=things");
            let body = json!({"access_token": token, "token_type": "Bearer", "expires_in": 3600});
            Treatment::Answer(
                if is_valid { 200 } else { 401 },
                "content-type: application/json\r\n".into(),
                body.to_string(),
            )
        });
    };
    issue("first-token");

    let oauth = format!("oauth2=all,token-url={}/token,scope=things", issuer.url);
    let basic = format!("Basic {}", BASE64_STANDARD.encode("me:pass:word"));
    let logins = [
        ("basic=all", "authorization", &*basic),
        ("header=X-Key:all/key", "x-key", "some-key"),
        (&oauth, "authorization", "Bearer first-token"),
    ];
    for (size, (login, header, value)) in (1..).zip(logins) {
        api.require(header, value);
        load(&world, &format!("api={},{login}", api.url)).ok();
        world.plays("p", children(&[thing("a", size)]));
    }

    // The token is revoked before its time.
    issue("second-token");
    api.require("authorization", "Bearer second-token");
    world.plays("p", children(&[thing("a", 9)]));
}

#[test]
fn a_private_authority_and_a_client_certificate_work() {
    let [server, client] = ["127.0.0.1", "client"]
        .map(|it| rcgen::generate_simple_self_signed([it.to_owned()]).unwrap());

    #[expect(deprecated, reason = "the host uses ring too")]
    let provider = std::sync::Arc::new(rustls::crypto::ring::default_provider());
    let mut clients = RootCertStore::empty();
    clients.add(client.cert.der().clone()).unwrap();
    let verifier = WebPkiClientVerifier::builder_with_provider(clients.into(), provider.clone());
    let key = PrivateKeyDer::Pkcs8(server.signing_key.serialize_der().into());
    let tls = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap();
    let tls = tls.with_client_cert_verifier(verifier.build().unwrap());
    let api = OutsideApi::start(Some(
        tls.with_single_cert(vec![server.cert.der().clone()], key)
            .unwrap(),
    ));

    let world = World::new();
    let _host = world.host();
    world.set_login(
        "client",
        json!({"tls.crt": client.cert.pem(), "tls.key": client.signing_key.serialize_pem()}),
    );
    let authority = world.scratch.write("ca.pem", server.cert.pem());
    load(&world, &format!("api={},tls=client", api.url)).exits(1, "certificate");
    load(
        &world,
        &format!("api={},tls=client,ca={authority}", api.url),
    )
    .exits(0, "is Ready");
    world.plays("p", children(&[thing("a", 1)]));
}

#[test]
fn no_login_is_found_anywhere_though_the_server_repeats_it() {
    let world = World::new();
    let api = world.outside_api();
    let cache = world.scratch.path("cache");
    let mut command = world.host_command("host", &world.url);
    let mut host = Host::start(
        command
            .env("OARLOCK_CACHE_DIR", &cache)
            .env("RUST_LOG", "trace"),
        &world.scratch,
    );
    api.treat(|request| {
        let login = &request.headers["authorization"];
        let headers = format!("set-cookie: session={LOGIN}\r\nx-seen: {login}\r\n");
        let body = json!({"seen": login, "encoded": BASE64_STANDARD.encode(LOGIN), "mark": "only-in-the-reply"}).to_string();
        match (&*request.method, request.path.rsplit('/').next()) {
            ("GET", Some("echo")) => Treatment::Answer(200, headers, body),
            ("GET", Some("broken")) => Treatment::Answer(500, headers, body),
            ("PUT", Some("refused")) => Treatment::Answer(400, headers, body),
            _ => Treatment::Serve,
        }
    });
    let mut shown = Vec::new();
    let mut oarlock = |arguments: &[&str]| {
        let ran = run(world
            .command()
            .env("OARLOCK_CACHE_DIR", &cache)
            .args(arguments));
        shown.push(ran.out + &ran.err);
    };
    oarlock(&[
        "load",
        &loadable(&world),
        "--endpoint",
        &endpoint_flag(&api),
        "--yes",
    ]);

    // The mark shows that the search of the plugin's memory would find the login.
    let sought = [LOGIN, "only-in-the-reply"].map(|it| String::from_iter(it.chars().rev()));
    let parent = world.plays(
        "echo",
        json!({"gets": ["/things/shop/echo"], "findReversed": sought, "children": [thing("a", 1)]}),
    );
    assert_eq!(
        [&parent["status"]["found"][1], &parent["status"]["found"][2]],
        [false, true]
    );
    world.fails(
        "broken",
        children(&[thing("broken", 1)]),
        "ReadFailed",
        "only-in-the-reply",
    );
    world.fails(
        "refused",
        children(&[thing("refused", 1)]),
        "ApplyFailed",
        "only-in-the-reply",
    );
    for name in ["echo", "broken", "refused"] {
        oarlock(&[
            "why",
            &format!("puppet/{name}"),
            "-n",
            "shop",
            "--capture",
            &format!("{cache}/cases/{name}"),
        ]);
    }
    let config = world.scratch.write(
        "config.json",
        json!({"all": children(&[thing("echo", 2)])}).to_string(),
    );
    oarlock(&["diff", "puppet", "--config", &config]);
    oarlock(&["status", "puppet"]);
    host.process.stop();

    shown.push(host.process.log());
    shown.extend(
        ["Puppet", "Event", "External", "WasmController"]
            .map(|kind| json!(world.list(kind, "")).to_string()),
    );
    for secret in [LOGIN, &BASE64_STANDARD.encode(LOGIN)] {
        assert_eq!(shown.iter().find(|it| it.contains(secret)), None);
        run(Command::new("grep").args(["-rlF", secret, &cache])).exits(1, "");
    }
    run(Command::new("grep").args(["-rlF", "/things/shop/echo", &cache])).exits(0, "replies.yaml");
}
