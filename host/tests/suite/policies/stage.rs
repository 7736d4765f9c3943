//! A host with a webhook behind a proxy, for the tests in this folder.

use crate::support::*;

pub const POLICY: &str = "WasmPolicy";

/// A cluster whose host serves the webhook, and reaches the API server through a proxy.
pub struct Stage {
    pub host: Host,
    pub proxy: Proxy,
    pub port: u16,
    pub world: World,
}

impl Stage {
    pub fn new() -> Self {
        Self::on(World::new())
    }

    pub fn on(world: World) -> Self {
        world.allow_webhook();
        world.define(crd("Widget", "Namespaced", false));
        let (proxy, port) = (Proxy::start(&world, "host"), free_port());
        let host = Host::start(
            &mut world.webhook_host_command(&proxy.url, port, port),
            &world.scratch,
        );
        Self {
            host,
            proxy,
            port,
            world,
        }
    }

    pub fn restart_host(&mut self) {
        self.host.process.signal(Signal::KILL);
        eventually("it has ended", || self.host.process.exit_status().is_some());
        self.world.forget_leader();
        let mut command = self
            .world
            .webhook_host_command(&self.proxy.url, self.port, self.port);
        self.host = Host::start(&mut command, &self.world.scratch);
        eventually("the host is ready", || self.host.is_ready());
    }
}

pub fn map(name: &str) -> Value {
    object("ConfigMap", name, json!({}))
}

/// Denies what has `wicked` in it, after it has read the Widgets.
pub fn reading_script() -> Value {
    json!({"when": "wicked", "deny": ["not this"], "reads": [merged(rule("Widget"), json!({"selector": ""}))]})
}

#[track_caller]
pub fn until_denied(world: &World, object: &Value, words: &str) {
    until("it is denied", || match world.dry_run(object) {
        Err(refusal) if refusal.contains(words) => Ok(()),
        other => Err(format!("{other:?}")),
    });
}
