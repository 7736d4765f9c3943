//! Paused parents, suspended controllers and the resync.

use crate::support::*;

#[test]
fn nothing_is_written_for_a_paused_parent_or_a_suspended_controller_and_the_resync_applies_all() {
    let world = World::new();
    let host = world.host();
    world.controller(json!({}));
    let script = |value| json!({"children": [config_map("a", value)]});
    world.plays("p", script("one"));
    let pause = |value: Value| {
        _ = world.patch(
            "Puppet",
            "shop/p",
            json!({"metadata": {"annotations": {"oarlock.dev/paused": value}}}),
        )
    };
    pause("true".into());
    world.reconcile_all(&host, "Puppet");
    let audit = world.audit();
    world.script("p", script("two"));
    world.reconcile_all(&host, "Puppet");
    assert_eq!(brief(&audit.writes()), NONE);
    pause(Value::Null);
    world.holds("shop/a", "two");

    // A suspended controller never empties its queue, so it must be empty beforehand.
    world.reconcile_all(&host, "Puppet");
    world.controller(json!({"suspend": true}));
    let audit = world.audit();
    world.script("p", script("three"));
    eventually("the edit waits in the queue", || {
        host.metric_or_zero("oarlock_queue_depth", "puppet") == 1.0
    });
    assert_eq!(brief(&audit.writes()), NONE);
    world.controller(json!({"suspend": false}));
    world.holds("shop/a", "three");
    host.settle(0);
    let audit = world.audit();
    world.controller(json!({"resyncPeriod": "1s"}));
    eventually("the child is applied again", || {
        child_writes(&audit).len() >= 2
    });
}
