//! The ways in which a command reaches a cluster.

use std::{
    io::{self, Read, Write},
    net::{TcpListener, TcpStream},
    sync::mpsc,
};

use crate::support::*;

/// Serves one SOCKS5 client that asks for an IPv4 address, and connects it to that port on loopback.
fn relay_socks(mut client: TcpStream, ports: mpsc::Sender<u16>) -> io::Result<u64> {
    let mut greeting = [0; 2];
    client.read_exact(&mut greeting)?;
    client.read_exact(&mut vec![0; greeting[1].into()])?;
    client.write_all(&[5, 0])?;

    let mut request = [0; 10];
    client.read_exact(&mut request)?;
    let port = u16::from_be_bytes([request[8], request[9]]);
    let mut server = TcpStream::connect(("127.0.0.1", port))?;
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
    ports.send(port).ok();

    let mut from_server = server.try_clone()?;
    let mut to_client = client.try_clone()?;
    std::thread::spawn(move || io::copy(&mut from_server, &mut to_client));
    io::copy(&mut client, &mut server)
}

#[test]
fn a_command_works_through_a_socks_proxy_with_an_oidc_token_and_when_it_is_throttled() {
    let world = World::new();
    let status_with = |edit: &dyn Fn(&mut Value)| {
        let config = std::fs::read(&world.kubeconfig).unwrap();
        let mut config = serde_json::from_slice(&config).unwrap();
        edit(&mut config);
        let file = world.scratch.write("edited", config.to_string());
        run(binary()
            .env_remove("NO_PROXY")
            .args(["status", "--kubeconfig", &file]))
        .ok();
    };

    let socks = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("socks5://{}", socks.local_addr().unwrap());
    let (sender, ports) = mpsc::channel();
    std::thread::spawn(move || {
        for client in socks.incoming().flatten() {
            let sender = sender.clone();
            std::thread::spawn(move || relay_socks(client, sender));
        }
    });
    status_with(&|config| config["clusters"][0]["cluster"]["proxy-url"] = url.clone().into());
    assert!(
        world
            .url
            .ends_with(&format!(":{}", ports.try_recv().unwrap()))
    );

    // A service account's token is a JWT too, so it can stand in for a provider's.
    for group in ["oarlock.dev", "coordination.k8s.io"] {
        world.allow_group("person", group, &[]);
    }
    world.apply(object("ServiceAccount", "oarlock-system/person", json!({})));
    let token = world
        .kubectl(&["create", "token", "person", "-n", "oarlock-system"])
        .ok();
    let provider = json!({"auth-provider": {"name": "oidc", "config": {"id-token": token.trim()}}});
    status_with(&|config| config["users"][0]["user"] = provider.clone());

    let proxy = Proxy::start(&world, "admin");
    proxy.strike(Some((Fault::Refuse(429), 4)));
    let throttled = world.kubeconfig_for("admin", &proxy.url);
    world
        .oarlock_without_host(&[
            "load",
            &plugin("webapp"),
            "--yes",
            "--kubeconfig",
            &throttled,
        ])
        .exits(1, "no host is running");
    assert!(proxy.struck() > 0 && world.has("WasmController", "webapp"));
}
