//! A host that is still listing the parents.

use crate::support::*;

#[test]
fn parents_are_served_before_their_list_ends_and_never_by_what_it_showed_earlier() {
    let world = World::new();
    let mut host = world.host();
    world.controller(json!({}));
    // The first page of the list of parents will hold these three and 497 others.
    for name in ["a", "b", "c"] {
        world.plays(name, json!({"children": [config_map(name, "wanted")]}));
    }
    host.process.stop();
    let proxy = world.stall_the_list_of_parents();
    let host = world.host_behind(&proxy);
    host.settle(500);

    let paused = json!({"metadata": {"annotations": {"oarlock.dev/paused": "true"}}});
    world.patch("Puppet", "shop/a", paused);
    world.delete("Puppet", "shop/b");
    let audit = world.audit();
    for name in ["shop/a", "shop/b", "shop/c"] {
        world.patch("ConfigMap", name, json!({"data": {"key": "edited"}}));
    }
    world.holds("shop/c", "wanted");
    host.settle(0);
    let counted = world.get("WasmController", "puppet")["status"]["parents"]["total"].as_i64();
    assert!(counted <= Some(3), "a part of the list is not counted");
    proxy.hold_pages(false);
    world.wait("WasmController", "puppet", |it| {
        it["status"]["parents"]["total"] == 512
    });
    assert_eq!(child_writes(&audit), ["patch configmaps shop/c"]);
}
