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

/// The kinds that make Pods.
pub const WORKLOADS: [&str; 7] = [
    "CronJob",
    "DaemonSet",
    "Deployment",
    "Job",
    "ReplicaSet",
    "ReplicationController",
    "StatefulSet",
];

/// A workload of this kind whose Pods are like `pod`, and have the label `app` with the workload's name.
pub fn workload(kind: &str, name: &str, pod: Value) -> Value {
    let labels = json!({"app": name.rsplit('/').next()});
    let template = merged(json!({"metadata": {"labels": labels}}), pod);
    let job =
        json!({"template": merged(template.clone(), json!({"spec": {"restartPolicy": "Never"}}))});
    let spec = match kind {
        "Job" => job,
        "CronJob" => json!({"schedule": "* * * * *", "jobTemplate": {"spec": job}}),
        "ReplicationController" => json!({"selector": labels, "template": template}),
        _ => json!({"selector": {"matchLabels": labels}, "template": template}),
    };
    object(kind, name, json!({"spec": spec}))
}

/// A Pod's fields that break the rule `no-host-pid` of pod-security.
pub fn sharing_pids(image: &str) -> Value {
    merged(pod_spec(image), json!({"spec": {"hostPID": true}}))
}

/// Loads pod-security for children, admission and audits, with these exceptions.
pub fn load_pod_security(world: &World, exceptions: Value) -> Ran {
    let file = world
        .scratch
        .write("exceptions.json", exceptions.to_string());
    let targets = "--applies-to=children,admission,audit";
    world.oarlock(&[
        "load",
        &plugin("pod-security"),
        "--yes",
        targets,
        "--exceptions",
        &file,
    ])
}
