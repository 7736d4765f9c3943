//! The secret-mirror example.

use crate::support::*;

#[test]
fn the_mirror_follows_its_source_and_leaves_a_namespace_that_loses_the_label() {
    let world = World::new();
    let _host = world.host();
    world
        .oarlock(&["load", &plugin("secret-mirror"), "--yes"])
        .exits(2, "kubectl create namespace shared-secrets");
    world.namespace("shared-secrets");
    world.load("secret-mirror");
    let label = |value: Value| {
        world.patch(
            "Namespace",
            "shop",
            json!({"metadata": {"labels": {"examples.oarlock.dev/mirror": value}}}),
        )
    };
    label("true".into());
    world.event("SourceMissing", "registry-credentials");

    for (kind, data) in [
        ("Opaque", "b25l"),
        ("Opaque", "dHdv"),
        ("example.com/other", "dHdv"),
    ] {
        if kind != "Opaque" {
            world.delete("Secret", "shared-secrets/registry-credentials");
        }
        world.apply(object(
            "Secret",
            "shared-secrets/registry-credentials",
            json!({"type": kind, "data": {"token": data}}),
        ));
        world.wait("Secret", "shop/registry-credentials", |copy| {
            copy["data"]["token"] == data && copy["type"] == kind
        });
    }
    assert!(
        !world.has("Secret", "default/registry-credentials")
            && world.get("Namespace", "shop")["status"]["conditions"].is_null()
    );
    label(Value::Null);
    world.wait_gone("Secret", "shop/registry-credentials");
}
