//! Runs the one case that needs a cluster. Its expected.json lists parts of objects that must exist.

use super::modules::conformance;
use crate::support::*;

/// A cluster on which a conformance plugin is loaded.
pub struct Served {
    _host: Host,
    _api: OutsideApi,
    world: World,
}

pub fn input() -> String {
    std::fs::read_to_string(conformance("cases/cluster/input.yaml")).unwrap()
}

impl Served {
    pub fn by(module: &str) -> Self {
        let world = World::new();
        // The plugin has a converter.
        world.allow_webhook();
        world.namespace("other");
        let port = free_port();
        let host = world.host_with_webhook(port, port);
        let plugins = world.scratch.path("plugins");
        let api = world.outside_api();
        world
            .oarlock(&[
                "load",
                module,
                "--plugin-dir",
                &plugins,
                "--endpoint",
                &endpoint_flag(&api),
                "--yes",
            ])
            .exits(0, "is Ready");
        Self {
            _host: host,
            _api: api,
            world,
        }
    }

    pub fn assert_passes(&self) {
        self.play("shop", &input());
        until("the expected objects exist", || {
            let missing = self.missing("shop");
            match missing.is_empty() {
                true => Ok(()),
                false => Err(json!(missing)),
            }
        });
    }

    /// Whether the case fails with this input, in a new namespace.
    pub fn fails_with(&self, namespace: &str, input: &str) -> bool {
        self.world.namespace(namespace);
        self.play(namespace, input);
        // An event may come after the parent is ready, so its absence proves nothing.
        let missing = self.missing(namespace);
        missing.iter().any(|part| part["kind"] != "Event")
    }

    /// Creates the parent, and waits until it is ready.
    fn play(&self, namespace: &str, input: &str) {
        let file = self.world.scratch.write("input.yaml", input);
        let apply = ["apply", "--namespace", namespace, "--filename", &file];
        self.world.kubectl(&apply).ok();
        until("the parent is ready", || {
            let objects = self.objects(namespace);
            let is_ready = |it: &Value| condition(it, "Ready")["status"] == "True";
            match objects.iter().any(is_ready) {
                true => Ok(()),
                false => Err(json!(objects)),
            }
        });
    }

    fn objects(&self, namespace: &str) -> Vec<Value> {
        let get = [
            "get",
            "scripts,configmaps,events",
            "-n",
            namespace,
            "-o",
            "json",
        ];
        serde_json::from_value(self.world.kubectl(&get).json()["items"].take()).unwrap()
    }

    /// The expected parts that no object has.
    fn missing(&self, namespace: &str) -> Vec<Value> {
        let expected = std::fs::read(conformance("cases/cluster/expected.json")).unwrap();
        let mut parts: Vec<Value> = serde_json::from_slice(&expected).unwrap();
        let objects = self.objects(namespace);
        let has = |object: &Value, part: &Value| merged(object.clone(), part.clone()) == *object;
        parts.retain(|part| !objects.iter().any(|object| has(object, part)));
        parts
    }
}
