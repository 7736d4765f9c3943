//! Objects that a plugin reads, and the parents that a change of them wakes.

use crate::support::*;

#[test]
fn a_read_wakes_exactly_the_parents_that_made_it() {
    let world = World::new();
    let host = world.host();
    world.controller(json!({"reads": rules(&["ConfigMap"])}));
    world.plays(
        "getter",
        json!({"reads": [merged(rule("ConfigMap"), json!({"name": "wanted"}))]}),
    );
    world.plays(
        "selector",
        json!({"reads": [merged(rule("ConfigMap"), json!({"selector": "tier=web"}))]}),
    );
    for index in 0..10 {
        world.plays(&format!("bystander-{index}"), json!({}));
    }
    let sees = |name: &str, found: Value| {
        _ = world.wait("Puppet", name, |it| it["status"]["found"] == json!([found]))
    };
    let put = |name: &str, labels: Value| {
        _ = world.apply(object(
            "ConfigMap",
            name,
            json!({"metadata": {"labels": labels}, "data": {"key": name}}),
        ))
    };

    // Both ConfigMaps reach the host through one watch. So when it has acted on the second, it has
    // seen the first, which nobody reads.
    host.settle(0);
    let before = host.reconciles();
    put("shop/other", json!({}));
    put("shop/wanted", json!({}));
    sees("shop/getter", json!([{"key": "shop/wanted"}]));
    host.settle(0);
    // One reconcile follows the change to the object that was read, and one follows the resulting
    // status write.
    assert_eq!(host.reconciles() - before, 2.0);

    put("shop/other", json!({"tier": "web"}));
    sees("shop/selector", json!([{"key": "shop/other"}]));
    host.settle(0);
    assert_eq!(host.reconciles() - before, 4.0);
    put("shop/other", json!({}));
    sees("shop/selector", json!([]));
}
