//! Externals: what a plugin keeps in a system outside the cluster.

mod faults;
mod lifecycle;
mod limits;
mod logins;
mod ownership;
mod rollouts;

use crate::support::*;

/// A cluster whose controller `puppet` has the endpoint `api`, with `more` in its settings.
fn stage(world: World, more: Value) -> (World, Host, OutsideApi) {
    let api = world.outside_api();
    let host = world.host();
    world.controller(
        json!({"endpoints": [endpoint(&api, more)], "children": rules(&["ConfigMap", "Secret"])}),
    );
    (world, host, api)
}

fn children(children: &[Value]) -> Value {
    json!({"children": children})
}

fn delete_parent(world: &World, name: &str) {
    world.delete("Puppet", &format!("shop/{name}"));
    world.wait_gone("Puppet", &format!("shop/{name}"));
}

/// The puppet as a plugin that `load` can install, for Puppets and with the endpoint `api`.
fn loadable(world: &World) -> String {
    let description = json!({"name": "puppet", "parent": rule("Puppet"), "children": rules(&["Secret"]), "endpoints": [endpoint_request()]});
    world
        .scratch
        .write("loadable.wasm", described("puppet", &description))
}
