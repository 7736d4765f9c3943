//! What an endpoint can cost, and what the host asks of it.

use std::{
    sync::{Arc, mpsc::channel},
    time::{Duration, Instant},
};

use parking_lot::{Mutex, RwLock};

use super::*;

#[test]
fn parents_share_one_conditional_poll_which_calls_no_plugin() {
    let (world, host, api) = stage(World::new(), json!({}));
    api.set("/things/shop/shared", Some(json!({"size": 1})));
    for index in 0..8 {
        world.plays(
            &format!("p{index}"),
            json!({"gets": ["/things/shop/shared"]}),
        );
    }
    host.settle(8);
    let calls = host.metric("oarlock_plugin_cpu_seconds_count", "");
    let (audit, started, mut polls) = (world.audit(), Instant::now(), Vec::new());
    api.take_requests();
    eventually("it has been polled", || {
        polls.extend(api.take_requests());
        polls.len() >= 3
    });
    assert!(
        polls.len() as u64 <= started.elapsed().as_secs() + 2 && polls.iter().all(|it| it.1 == 304),
        "{polls:?}"
    );
    assert_eq!(host.metric("oarlock_plugin_cpu_seconds_count", ""), calls);
    assert_eq!(brief(&audit.writes()), NONE);

    api.set("/things/shop/shared", Some(json!({"size": 2})));
    world.wait("Puppet", "shop/p7", |it| {
        mentions(&it["status"]["found"][0][2], "2")
    });
}

#[test]
fn retry_after_is_honoured() {
    let (world, _host, api) = stage(World::new(), json!({}));
    let (sender, times) = channel();
    let is_first = Mutex::new(true);
    api.treat(move |_| {
        sender.send(Instant::now()).unwrap();
        match std::mem::take(&mut *is_first.lock()) {
            true => Treatment::Answer(429, "retry-after: 2\r\n".into(), String::new()),
            false => Treatment::Serve,
        }
    });
    world.plays("p", children(&[thing("a", 1)]));
    let times = Vec::from_iter(times.try_iter());
    api.mend();
    assert!(times[1] - times[0] >= Duration::from_secs(2));
}

#[test]
fn a_reply_that_is_too_large_too_slow_or_a_redirect_is_named() {
    let (world, _host, api) = stage(World::new().with_timers("reply=2s"), json!({}));
    let elsewhere = OutsideApi::start(None);
    let location = format!("location: {}/things/shop/a\r\n", elsewhere.url);
    api.treat(move |request| match request.path.rsplit('/').next() {
        Some("large") => Treatment::Answer(200, String::new(), "x".repeat((8 << 20) + 1)),
        Some("moved") => Treatment::Answer(307, location.clone(), String::new()),
        Some("slow") => {
            Treatment::LoseReply(Box::new(|| std::thread::sleep(Duration::from_secs(60))))
        }
        _ => Treatment::Serve,
    });
    for (name, words) in [
        ("large", "larger than 8 MiB"),
        ("moved", "none is followed"),
        ("slow", "no reply within 2s"),
    ] {
        let failed = world.fails(name, children(&[thing(name, 1)]), "ReadFailed", words);
        assert!(mentions(
            &condition(&failed, "Ready")["message"],
            "at the endpoint api"
        ));
    }
    assert_eq!(
        (api.take_writes(), elsewhere.take_requests()),
        (vec![], vec![])
    );
}

#[test]
fn an_endpoint_that_hangs_delays_only_its_own_parents() {
    let world = World::new();
    let (api, other) = (world.outside_api(), world.outside_api());
    let _host = world.host_with(&["--workers", "2"]);
    world.controller(json!({"endpoints": [endpoint(&api, json!({})), endpoint(&other, json!({"name": "other"}))]}));
    let gate = Arc::new(RwLock::new(()));
    let (closed, awaited) = (gate.write(), gate.clone());
    let (sender, hanging) = channel();
    api.treat(move |request| {
        if request.method != "GET" || request.path.ends_with('0') {
            sender.send(()).ok();
            drop(awaited.read());
        }
        Treatment::Serve
    });
    for index in 0..50 {
        world.script(&format!("p{index}"), children(&[thing("$name", 1)]));
    }
    assert_eq!(hanging.iter().take(20).count(), 20);

    let elsewhere = merged(thing("a", 1), json!({"external": {"endpoint": "other"}}));
    world.plays("free", children(&[elsewhere, config_map("map", "1")]));
    assert_eq!(api.paths(), NONE);
    drop(closed);
    world.wait("WasmController", "puppet", |it| {
        it["status"]["parents"]["ready"] == 51
    });
    assert_eq!(api.take_writes().len(), 50);
}
