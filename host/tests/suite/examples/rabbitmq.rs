//! The rabbitmq-queue example, against a real RabbitMQ.

use crate::support::*;

#[test]
fn a_queue_and_its_users_are_made_mended_and_removed() {
    let (broker, world) = (Server::rabbitmq(), World::new());
    let host = world.host();
    let load = [
        "load",
        &plugin("rabbitmq-queue"),
        "--endpoint",
        &broker.flag(&world, "broker"),
        "--yes",
    ];
    world
        .oarlock(&load)
        .exits(0, "it can delete data outside the cluster");
    let get = |path: &str| broker.call("GET", path, Value::Null);
    let queue = |name: &str, spec: Value| {
        world.apply(object(
            "Queue",
            &format!("shop/{name}"),
            json!({"spec": spec}),
        ));
    };

    queue(
        "orders",
        json!({"maxLength": 10, "users": {"checkout": "Write", "billing": "Read"}}),
    );
    world.ready("Queue", "shop/orders");
    assert_eq!(
        get("/policies/%2F/shop.orders").1["definition"]["max-length"],
        10
    );
    assert_eq!(get("/permissions/%2F/shop.orders.billing").1["write"], "");
    let message = json!({"properties": {}, "routing_key": "", "payload": "one", "payload_encoding": "string"});
    assert_eq!(
        broker
            .call("POST", "/exchanges/%2F/shop.orders/publish", message)
            .1["routed"],
        true
    );
    // The broker knows this login, though it does not let it manage anything.
    let password = secret_value(&world.get("Secret", "shop/orders-checkout"), "password");
    let refusal = |password: &str| {
        broker
            .call_as(
                ("shop.orders.checkout", password),
                "GET",
                "/whoami",
                Value::Null,
            )
            .1
    };
    assert_eq!(refusal(&password)["reason"], "Not management user");
    assert_ne!(refusal("wrong")["reason"], "Not management user");

    // A poll of what has not changed calls no plugin, though a message has passed.
    host.settle(1);
    let count = |name: &str| host.metric(name, "rabbitmq-queue");
    let (calls, requests) = (
        count("oarlock_plugin_cpu_seconds_count"),
        count("oarlock_endpoint_requests_total"),
    );
    eventually("all is polled again", || {
        count("oarlock_endpoint_requests_total") > requests + 24.0
    });
    assert_eq!(count("oarlock_plugin_cpu_seconds_count"), calls);

    broker.call("DELETE", "/users/shop.orders.billing", Value::Null);
    eventually("the user is back", || {
        get("/permissions/%2F/shop.orders.billing").0 == 200
    });

    broker.call("PUT", "/queues/%2F/shop.theirs", json!({"durable": true}));
    queue("theirs", json!({}));
    world.unready(
        "Queue",
        "shop/theirs",
        "NameTaken",
        "exists and is not this Queue's",
    );
    for name in ["shop/theirs", "shop/orders"] {
        world.delete("Queue", name);
        world.wait_gone("Queue", name);
    }
    let names = |path: &str| {
        Vec::from_iter(
            get(path)
                .1
                .as_array()
                .unwrap()
                .iter()
                .map(|it| text(&it["name"]).to_owned()),
        )
    };
    assert_eq!(names("/queues?disable_stats=true"), ["shop.theirs"]);
    assert_eq!(
        (names("/users"), names("/policies")),
        (vec!["guest".into()], vec![])
    );
}
