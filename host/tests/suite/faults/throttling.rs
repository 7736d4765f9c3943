//! An API server that is busy.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use crate::support::*;

fn lists_of_parents(audit: &Audit) -> usize {
    let entries = audit.entries().into_iter();
    entries
        .filter(|it| it.verb == "list" && it.resource == "puppets" && it.uri.contains("limit=500"))
        .count()
}

/// Starts a host whose watches of parents go through `hinder`, which is given how many there have been.
fn edits_arrive_after_one_list(hinder: fn(usize) -> Option<(u16, u32)>) {
    let world = World::new();
    let proxy = Proxy::start(&world, "host");
    let _host = world.host_behind(&proxy);
    world.controller(json!({}));
    world.plays("p", json!({"children": [config_map("a", "one")]}));

    let watches = Arc::new(AtomicUsize::new(0));
    let count = watches.clone();
    proxy.intercept(move |request| {
        let is_hindered = request.is_watch() && request.uri.contains("/puppets");
        is_hindered.then(|| hinder(count.fetch_add(1, Ordering::Relaxed)))?
    });
    let audit = world.audit();
    proxy.expire_watches();
    eventually("the watch is hindered", || {
        watches.load(Ordering::Relaxed) > 0
    });
    world.plays("p", json!({"children": [config_map("a", "two")]}));
    assert_eq!(lists_of_parents(&audit), 1);
}

#[test]
fn a_throttled_watch_waits_and_resumes_without_a_list() {
    edits_arrive_after_one_list(|count| (count < 2).then_some((429, 3)));
}

#[test]
fn a_watch_may_wait_ten_seconds_in_a_queue() {
    edits_arrive_after_one_list(|_| {
        std::thread::sleep(Duration::from_secs(10));
        None
    });
}
