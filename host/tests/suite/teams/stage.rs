//! The controller `puppet`, delegated to the namespace `payments`, with three parents in `shop`.

use crate::support::*;

pub const ROLLOUT: (&str, &str) = ("WasmRollout", "payments/puppet");

pub struct Stage {
    pub world: World,
    pub host: Host,
    /// The kubeconfig of a member of the team.
    pub member: String,
}

/// A module with this version, whose description also has `more`.
pub fn module(world: &World, version: &str, more: Value) -> String {
    let description = json!({"name": "puppet", "version": version, "parent": rule("Puppet"), "children": rules(&["ConfigMap"])});
    world.scratch.write(
        &format!("{version}.wasm"),
        described("puppet", &merged(description, more)),
    )
}

/// A config file under which each parent has these children.
pub fn config(world: &World, children: &[Value]) -> String {
    world.scratch.write(
        "config.json",
        json!({"all": {"children": children}}).to_string(),
    )
}

impl Stage {
    pub fn new() -> Self {
        Self::with(json!({}), &[])
    }

    /// The first module's description also has `more`, and the host gets these flags.
    pub fn with(more: Value, flags: &[&str]) -> Self {
        let world = World::new();
        let host = world.host_with(flags);
        world.namespace("payments");
        world.apply_all(
            (0..3).map(|index| object("Puppet", &format!("shop/p{index}"), json!({"spec": {}}))),
        );
        let first = config(&world, &[config_map("$name", "one")]);
        world
            .oarlock(&[
                "load",
                &module(&world, "1", more),
                "--config",
                &first,
                "--delegate",
                "payments",
                "--yes",
            ])
            .exits(0, "is Ready");
        world.ready(ROLLOUT.0, ROLLOUT.1);
        let member = world.user_with("payments", "member", &["oarlock-team"]);
        Self {
            world,
            host,
            member,
        }
    }

    /// Runs a command as the team, with `-n payments`.
    pub fn team(&self, arguments: &[&str]) -> Ran {
        self.world
            .oarlock_as(&self.member, &[arguments, &["-n", "payments"]].concat())
    }

    /// Replaces the WasmRollout's spec, as the team could with kubectl.
    pub fn ask(&self, spec: Value) {
        self.world.edit(ROLLOUT.0, ROLLOUT.1, &[("/spec", spec)]);
    }

    pub fn version(&self) -> Value {
        self.world.get("WasmController", "puppet")["status"]["current"]["version"].take()
    }
}
