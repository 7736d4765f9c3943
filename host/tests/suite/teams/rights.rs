//! Each command needs only the rights that its job does.

use super::stage::*;
use crate::support::*;

#[test]
fn anyone_who_can_read_a_parent_can_ask_why() {
    let stage = Stage::new();
    let world = &stage.world;
    let role = |name: &str, group: &str, resource: &str, verbs: &[&str]| {
        world.apply(object(
            "ClusterRole",
            name,
            json!({"rules": [{"apiGroups": [group], "resources": [resource], "verbs": verbs}]}),
        ));
    };
    role("get-puppets", "test.example", "puppets", &["get"]);
    role("read-maps", "", "configmaps", &["get", "list"]);
    world.apply(object("ConfigMap", "shop/taken", json!({})));
    world.unready(
        "Puppet",
        &Client::name_of(&world.script("taken", json!({}))),
        "NameTaken",
        "",
    );

    let tenant = world.user_with("shop", "tenant", &["get-puppets"]);
    let why = |user: &str, object: &str| world.oarlock_as(user, &["why", object, "-n", "shop"]);
    why(&tenant, "puppet/taken")
        .exits(1, "NameTaken")
        .exits(1, "Remedy")
        .exits(1, r#"cannot list resource "wasmcontrollers""#);
    why(&tenant, "configmap/p0").exits(2, r#"cannot get resource "configmaps""#);
    let tenant = world.user_with("shop", "curious", &["get-puppets", "read-maps"]);
    why(&tenant, "configmap/p0").exits(
        0,
        "Puppet shop/p0  Ready  controller/puppet\n└─ ConfigMap shop/p0  ready",
    );

    // The team cannot read `shop`, and still sees which parent is stalled.
    until("the team sees the cause", || {
        let ran = stage.team(&["status", "puppet"]);
        ran.out
            .contains("Puppet shop/taken")
            .then_some(())
            .ok_or(ran.out)
    });

    let reader = world.user_with("shop", "reader", &["get-puppets"]);
    let subject = json!({"kind": "ServiceAccount", "name": "reader", "namespace": "shop"});
    world.apply(object("ClusterRoleBinding", "reader", json!({"roleRef": {"kind": "ClusterRole", "name": "oarlock-reader"}, "subjects": [subject]})));
    eventually("the role has taken effect", || {
        world.allows("list wasmcontrollers --as=system:serviceaccount:shop:reader")
    });
    world
        .oarlock_as(&reader, &["status", "puppet"])
        .exits(1, "4 parents")
        .exits(1, r#"cannot list resource "puppets""#);
    world
        .oarlock_as(&reader, &["rollout", "history", "puppet"])
        .exits(0, "Complete");
    why(&reader, "puppet/taken").exits(1, "NameTaken");
}
