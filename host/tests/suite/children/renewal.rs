//! Children with the option `renew-on`, whose content changes only with their epoch.

use crate::support::*;

fn password(value: &str, options: Value) -> Value {
    json!({"children": [merged(config_map("password", value), options)]})
}

#[test]
fn a_child_changes_only_with_its_epoch_and_keeps_its_content_when_it_gains_or_loses_one() {
    let world = World::new();
    let host = world.host();
    world.controller(json!({"children": rules(&["ConfigMap"])}));
    let play = |value: &str, options: Value, expected: &str| {
        let epoch = options["renewOn"].clone();
        world.plays("p", password(value, options));
        let child = world.holds("shop/password", expected);
        assert_eq!(child["metadata"]["annotations"]["oarlock.dev/epoch"], epoch);
        uid(&child)
    };
    let first = play("a", json!({"createOnly": true}), "a");
    play("b", json!({"renewOn": "1"}), "a");

    let _host = world.restart(host);
    let audit = world.audit();
    play("c", json!({"renewOn": "1"}), "a");
    assert_eq!(child_writes(&audit), Vec::<String>::new());

    assert_eq!(play("d", json!({"renewOn": "2"}), "d"), first);
    let recreated = play("e", json!({"renewOn": "3", "recreate": true}), "e");
    assert_ne!(recreated, first);
    play("f", json!({"createOnly": true}), "e");

    for (options, words) in [
        (json!({"renewOn": "x".repeat(257)}), "at most 256"),
        (json!({"renewOn": "4", "once": true}), "both once and"),
    ] {
        world.fails("p", password("g", options), "InvalidOutput", words);
    }
    world.holds("shop/password", "e");
}
