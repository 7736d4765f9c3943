//! Rehearsals read an endpoint, and never write to it.

use super::*;

fn with_config(world: &World, command: &[&str], script: Value) -> Ran {
    let config = world
        .scratch
        .write("config.json", json!({"all": script}).to_string());
    world.oarlock(&[command, &["--config", &config]].concat())
}

#[test]
fn a_revision_that_would_delete_a_thousand_queues_is_held_with_no_write() {
    let world = World::new();
    let (api, _host) = (world.outside_api(), world.host());
    let module = loadable(&world);
    world
        .oarlock(&[
            "load",
            &module,
            "--endpoint",
            &format!("{},poll=1h,prune=Auto", endpoint_flag(&api)),
            "--yes",
        ])
        .ok();
    for index in 0..20 {
        world.script(
            &format!("p{index}"),
            json!({"manyExternals": {"prefix": "/things/shop/$name-", "count": 50}}),
        );
    }
    world.wait("WasmController", "puppet", |it| {
        it["status"]["parents"]["ready"] == 20
    });
    assert_eq!(api.take_writes().len(), 1000);

    let none = json!({"manyExternals": {}});
    let diff = with_config(&world, &["diff", "puppet"], none.clone());
    diff.exits(1, "by DELETE /things/shop/p0-")
        .exits(1, "1,000");
    with_config(&world, &["load", &module], none).exits(1, "Held");
    assert_eq!(
        world.get("WasmController", "puppet")["status"]["rollout"]["delete"],
        1000
    );
    world.oarlock(&["rollout", "undo", "puppet"]).ok();
    assert_eq!((api.take_writes(), api.paths().len()), (vec![], 1000));
}

#[test]
fn a_diff_hides_what_an_endpoint_has_in_the_place_of_a_secret() {
    let world = World::new();
    let (api, _host) = (world.outside_api(), world.host());
    let flag = endpoint_flag(&api);
    world
        .oarlock(&["load", &loadable(&world), "--endpoint", &flag, "--yes"])
        .ok();
    let storing = |dsn: &str| merged(thing("a", 1), json!({"external": {"body": {"dsn": dsn}}}));
    world.plays("p", children(&[storing("the-old-value-4711")]));

    let new = "the-new-value-4711";
    let secret = child("Secret", "dsn", json!({"stringData": {"dsn": new}}));
    let diff = with_config(
        &world,
        &["diff", "puppet"],
        children(&[storing(new), secret]),
    );
    let diff = diff.exits(1, "body.dsn");
    assert!(!diff.out.contains("value-4711"), "{}", diff.out);
}

#[test]
fn a_diff_shows_the_request_and_a_rollout_waits_out_an_outage() {
    let world = World::new().with_timers("patience=3s");
    let (api, _host) = (world.outside_api(), world.host());
    let module = loadable(&world);
    world
        .oarlock(&["load", &module, "--endpoint", &endpoint_flag(&api), "--yes"])
        .ok();
    world.set_rollout("puppet", json!({"minReady": "0s"}));
    world.plays("p", children(&[thing("a", 1)]));
    api.take_writes();

    let listed = children(&[thing("a", 1), item("new", 1)]);
    let diff = with_config(&world, &["diff", "puppet", "-o", "json"], listed).json();
    let fields = diff["groups"][0]["fields"].as_array().unwrap();
    assert!(fields.iter().all(|it| it["old"].is_null()), "{diff}");

    let next = children(&[thing("a", 2), thing("b", 1)]);
    let diff = with_config(&world, &["diff", "puppet", "-o", "json"], next.clone()).json();
    let update = &diff["groups"][1];
    assert_eq!(
        update["example"],
        "External api:/things/shop/a, by PUT /things/shop/a"
    );
    assert_eq!(
        update["fields"],
        json!([{"path": "body.size", "old": 1, "new": 2}])
    );

    api.treat(|request| match request.path.ends_with("/b") {
        true => Treatment::Drop,
        false => Treatment::Serve,
    });
    with_config(&world, &["diff", "puppet"], next.clone()).exits(1, "the changes are not known");
    api.treat(|request| match request.path.ends_with("/b") {
        true => Treatment::Answer(401, String::new(), String::new()),
        false => Treatment::Serve,
    });
    with_config(&world, &["load", &module], next)
        .exits(1, "GET /things/shop/b at the endpoint api failed");
    assert_eq!(api.take_writes(), NONE);
    api.mend();
    world.ready("WasmController", "puppet");
    assert_eq!(api.documents()["/things/shop/a"]["size"], 2);
}
