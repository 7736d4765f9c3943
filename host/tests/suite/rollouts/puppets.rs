//! A fleet of Puppets with one ConfigMap each, for the tests in this folder.

use crate::support::*;

pub const CONTROLLER: (&str, &str) = ("WasmController", "puppet");

pub fn create_parents(world: &World, size: usize) {
    world.apply_all(
        (0..size).map(|index| object("Puppet", &format!("shop/p{index}"), json!({"spec": {}}))),
    );
}

/// A config under which each parent has one ConfigMap with this value.
pub fn logic(value: &str) -> Value {
    json!({"all": {"children": [config_map("$name", value)]}})
}

pub fn wait_phase(world: &World, phase: &str) -> Value {
    let status = |it: &Value| {
        it["status"]["observedGeneration"] == it["metadata"]["generation"]
            && it["status"]["rollout"]["phase"] == phase
    };
    world.wait(CONTROLLER.0, CONTROLLER.1, status)["status"]["rollout"].take()
}

pub fn wait_all_ready(world: &World, size: usize) {
    world.wait(CONTROLLER.0, CONTROLLER.1, |it| {
        it["status"]["parents"]["ready"] == size
    });
}

pub fn count(world: &World, value: &str) -> usize {
    world
        .list("ConfigMap", "shop")
        .iter()
        .filter(|map| map["data"]["key"] == value)
        .count()
}
