//! Creation, update, repair, pruning and deletion, and whose an external is.

use super::*;

#[test]
fn externals_are_written_in_order_mended_and_deleted_in_reverse() {
    let (world, host, api) = stage(World::new(), json!({}));
    let script = |size| {
        children(&[
            thing("a", size),
            merged(item("b", size), json!({"after": [0]})),
        ])
    };

    world.plays("p", script(1));
    assert_eq!(
        api.take_writes(),
        ["PUT /things/shop/a", "POST /lists/shop/all"]
    );
    world.plays("p", script(2));
    assert_eq!(
        api.take_writes(),
        ["PUT /things/shop/a", "PUT /lists/shop/all/2"]
    );
    world.wait("WasmController", "puppet", |it| {
        it["status"]["externals"] == 2
    });
    world.oarlock(&["status", "puppet"]).exits(0, "2 externals");
    let why = world.oarlock(&["why", "puppet/p", "-n", "shop"]);
    why.exits(0, "External api:/things/shop/a")
        .exits(0, "GET /lists/shop/all at the endpoint api (200)");
    assert_eq!(host.metric("oarlock_records", "external"), 2.0);

    api.set("/things/shop/a", None);
    eventually("it is back", || api.paths().len() == 2);
    world.ready("Puppet", "shop/p");
    assert_eq!(api.take_writes(), ["PUT /things/shop/a"]);

    delete_parent(&world, "p");
    assert_eq!(
        api.take_writes(),
        ["DELETE /lists/shop/all/2", "DELETE /things/shop/a"]
    );
    assert!(world.list("External", "").is_empty());
}

#[test]
fn a_prune_waits_for_a_person_and_a_retained_external_stays() {
    let (world, _host, api) = stage(World::new(), json!({}));
    let kept = with_option(thing("kept", 1), "retain");
    world.plays("p", children(&[thing("a", 1), kept.clone()]));

    world.fails(
        "p",
        children(&[]),
        "PruneHeld",
        "External api:/things/shop/a",
    );
    assert_eq!(api.paths().len(), 2);
    world
        .oarlock(&["prune", "puppet/p", "-n", "shop"])
        .exits(0, "External api:/things/shop/a would be deleted");
    world.ready("Puppet", "shop/p");
    delete_parent(&world, "p");
    assert_eq!(api.paths(), ["/things/shop/kept"]);

    // A parent of the same name gets it back.
    world.plays("p", children(&[thing("kept", 2)]));
    assert_eq!(api.documents()["/things/shop/kept"]["size"], 2);
}

#[test]
fn what_is_someone_elses_is_neither_written_nor_deleted() {
    let (world, _host, api) = stage(World::new(), json!({}));
    api.set("/things/shop/theirs", Some(json!({"size": 9})));
    world.plays("first", children(&[thing("a", 1)]));
    api.take_writes();

    let blind = merged(thing("theirs", 1), json!({"external": {"blind": true}}));
    for (name, child, words) in [
        (
            "careful",
            thing("theirs", 1),
            "exists and is not this Puppet's",
        ),
        ("blind", blind, "exists and is not this Puppet's"),
        ("second", thing("a", 2), "belongs to Puppet shop/first"),
    ] {
        world.fails(name, children(&[child]), "NameTaken", words);
        delete_parent(&world, name);
    }
    assert_eq!(api.take_writes(), NONE);

    world.controller(json!({"endpoints": [endpoint(&api, json!({"adoption": "Uncontrolled"}))]}));
    world.plays("heir", children(&[thing("theirs", 1)]));
    delete_parent(&world, "heir");
    assert_eq!(
        api.take_writes(),
        ["PUT /things/shop/theirs", "DELETE /things/shop/theirs"]
    );
}

#[test]
fn a_parent_that_is_deleted_as_an_orphan_or_unloaded_leaves_its_externals() {
    let mut world = World::new();
    world.start_controllers();
    let (world, _host, api) = stage(world, json!({}));
    world.plays("orphaned", children(&[thing("a", 1)]));
    world.plays("unloaded", children(&[thing("b", 1)]));

    world.delete_with("Puppet", "shop/orphaned", "Orphan");
    world.wait_gone("Puppet", "shop/orphaned");
    world
        .oarlock(&["unload", "puppet"])
        .exits(0, "its parents have 2 externals");
    delete_parent(&world, "unloaded");
    assert_eq!(api.paths(), ["/things/shop/a", "/things/shop/b"]);
}

#[test]
fn a_path_outside_the_grant_is_refused_in_any_spelling() {
    let (world, _host, api) = stage(World::new(), json!({"prune": "Auto"}));
    world.plays("p", children(&[thing("a", 1)]));
    for path in [
        "/things/other/a",
        "/things/shop/../other/a",
        "/things/shop/%2e%2e",
        "/things/shop/a%2F..%2F..%2Fother",
        "/things/shop/a%252F",
        "/things/shop/a?admin=1",
        "//things/shop/a",
        "@127.0.0.1/things/shop/a",
    ] {
        let outside = json!({"external": {"path": path, "body": {}}});
        world.fails(
            "p",
            children(&[outside]),
            "NotGranted",
            "is not granted at the endpoint api",
        );
    }
    let with_header = merged(
        thing("b", 1),
        json!({"external": {"headers": [["Authorization", "x"]]}}),
    );
    world.fails(
        "p",
        children(&[with_header]),
        "NotGranted",
        "only the host can set the header authorization",
    );

    let allowed = [
        "GET /whoami",
        "GET /things/shop/a",
        "PUT /things/shop/a",
        "GET /things/shop/b",
    ];
    let mut requests = api.take_requests();
    requests.retain(|it| !allowed.contains(&&*it.0));
    assert_eq!(requests, []);
}

#[test]
fn a_write_that_the_server_does_not_store_is_slowed_down() {
    let (world, _host, api) = stage(World::new().with_timers("patience=3s"), json!({}));
    // The server replaces this field with its own.
    let futile = json!({"external": {"path": "/things/shop/a", "body": {"serial": 0}}});
    world.fails(
        "p",
        children(&[futile]),
        "Contended",
        "though it has succeeded",
    );
    let writes = api.take_writes().len();
    assert!(writes <= 4, "{writes}");
    world.plays("p", children(&[thing("a", 1)]));
}

#[test]
fn a_capture_replays_with_no_endpoint() {
    let (world, _host, _api) = stage(World::new(), json!({}));
    world.plays("p", json!({"children": [thing("a", 1), item("b", 1)], "keepToken": ["/lists/shop/all/b", "token"]}));
    world
        .oarlock(&["why", "puppet/p", "-n", "shop", "--capture", "case"])
        .ok();

    let (module, case) = (plugin("puppet"), world.scratch.path("case"));
    offline(&["test", &module, &case, "--update"]).ok();
    let read = |name: &str| std::fs::read_to_string(format!("{case}/{name}.yaml")).unwrap();
    let expected = read("expected");
    assert!(
        expected.contains("external: /things/shop/a") && !expected.contains("write:"),
        "{expected}"
    );
    assert!(!(read("replies") + &read("children") + &expected).contains("once-only-token"));
}

#[test]
fn status_names_what_a_parent_has_left_behind_while_no_host_ran() {
    let (world, host, api) = stage(World::new(), json!({}));
    world.plays("gone", children(&[thing("a", 1)]));
    world.plays("here", children(&[thing("b", 1)]));
    drop(host);
    world.delete("Puppet", "shop/gone");
    world.patch(
        "Puppet",
        "shop/gone",
        json!({"metadata": {"finalizers": []}}),
    );
    world.forget_leader();

    let _host = world.host();
    world.wait("WasmController", "puppet", |it| {
        it["status"]["leftBehind"]["count"] == 1
    });
    let words = "External api:/things/shop/a, of Puppet shop/gone";
    world.oarlock(&["status", "puppet"]).exits(0, words);

    world.plays("gone", children(&[thing("a", 1)]));
    world.wait("WasmController", "puppet", |it| {
        it["status"]["leftBehind"].is_null()
    });
    delete_parent(&world, "gone");
    assert_eq!(api.paths(), ["/things/shop/b"]);
}
