//! A cluster with Oarlock's manifest applied, so that a host has only its production rights.

use std::{
    ops::{Deref, DerefMut},
    process::Command,
};

use super::*;

const TIMERS: &str = "OARLOCK_TEST_TIMERS";

pub struct World {
    cluster: Cluster,
    /// See [`Self::with_timers`].
    timers: Option<&'static str>,
}

/// See [`World::dry_run`].
pub fn dry_run(client: &Client, object: &Value) -> Result<(), String> {
    let collection = object["metadata"]["namespace"]
        .as_str()
        .map(|it| format!("{it}/"));
    let path = Client::path(text(&object["kind"]), &collection.unwrap_or_default()) + "?dryRun=All";
    let reply = client.call("POST", &path, Some(("json", object)));
    reply.map(drop).map_err(|error| error.to_string())
}

impl Deref for World {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl DerefMut for World {
    fn deref_mut(&mut self) -> &mut Cluster {
        &mut self.cluster
    }
}

impl World {
    /// A cluster with Oarlock installed, the namespace `shop`, and two parent kinds: the namespaced
    /// Puppet and the cluster-scoped Giant. Its control plane may have served other tests.
    pub fn new() -> Self {
        static POOL: Pool = Pool::new(|| World::installed_from(&in_repo("deploy")).cluster);
        Self::on(POOL.take())
    }

    /// Like [`Self::new`], on a new control plane and with the manifest in this folder.
    pub fn installed_from(deploy: &str) -> Self {
        let world = Self::bare();
        world.install(deploy);
        world.define(crd("Puppet", "Namespaced", true));
        world.define(crd("Giant", "Cluster", true));
        world
    }

    /// Applies the manifest in this folder, without its Pods: tests start their own hosts.
    pub fn install(&self, deploy: &str) {
        self.kubectl(&["apply", "--server-side", "-k", deploy]).ok();
        self.delete("Deployment", "oarlock-system/oarlock");
    }

    /// A new control plane with only the namespace `shop`.
    pub fn bare() -> Self {
        let world = Self::on(Cluster::start());
        world.namespace("shop");
        world
    }

    fn on(cluster: Cluster) -> Self {
        let world = Self {
            cluster,
            timers: None,
        };
        for name in ["puppet", "puppet-finalizing"] {
            world.scratch.write(
                &format!("plugins/{name}.wasm"),
                std::fs::read(plugin(name)).unwrap(),
            );
        }
        world
    }

    /// Shortens these timers, such as `lease=6s,patience=5s`, in every host and command from here on. Use it only
    /// in a test that waits for them.
    pub fn with_timers(mut self, timers: &'static str) -> Self {
        self.timers = Some(timers);
        self
    }

    /// The 34 of Kubernetes 1.34.
    pub fn minor_version(&self) -> u32 {
        let version = self.call("GET", "/version", None).unwrap();
        text(&version["minor"]).parse().unwrap()
    }

    pub fn command(&self) -> Command {
        let mut command = binary();
        command
            .env("KUBECONFIG", &self.kubeconfig)
            .envs(self.timers.map(|timers| (TIMERS, timers)))
            .current_dir(self.scratch.root());
        command
    }

    pub fn oarlock(&self, arguments: &[&str]) -> Ran {
        run(self.command().args(arguments))
    }

    /// Like [`Self::oarlock`], for a command that will find no host. It concludes that sooner.
    pub fn oarlock_without_host(&self, arguments: &[&str]) -> Ran {
        run(self.command().env(TIMERS, "lease=3s").args(arguments))
    }

    pub fn helm(&self, arguments: &[&str]) -> Ran {
        let mut command = Command::new("helm");
        command
            .args(["--kubeconfig", &self.kubeconfig])
            .env("HELM_CACHE_HOME", self.scratch.path("helm"))
            .env("KUBECACHEDIR", self.scratch.path("kubectl-cache"));
        run(command.args(arguments))
    }

    pub fn kubectl(&self, arguments: &[&str]) -> Ran {
        run(self.cluster.kubectl().args(arguments))
    }

    #[track_caller]
    pub fn load(&self, name: &str) {
        self.oarlock(&["load", &plugin(name), "--yes"])
            .exits(0, "is Ready");
    }

    /// Whether the object exists, and is not being deleted.
    pub fn keeps(&self, kind: &str, name: &str) -> bool {
        self.find(kind, name)
            .is_some_and(|object| object["metadata"]["deletionTimestamp"].is_null())
    }

    /// Tries to create the object in a dry run. Returns the API server's refusal.
    pub fn dry_run(&self, object: &Value) -> Result<(), String> {
        dry_run(self, object)
    }

    /// The ConfigMaps that hold the host's own copies of modules.
    pub fn module_copies(&self) -> Vec<Value> {
        let mut all = self.list("ConfigMap", "oarlock-system");
        all.retain(|it| it["metadata"]["labels"]["oarlock.dev/module-parts"].is_string());
        all
    }

    /// Sends a merge patch to a controller's status, which otherwise only a host writes.
    #[track_caller]
    pub fn patch_controller_status(&self, name: &str, patch: Value) {
        let path = Client::path("WasmController", name) + "/status";
        self.call("PATCH", &path, Some(("merge-patch+json", &patch)))
            .unwrap();
    }

    #[track_caller]
    pub fn event(&self, reason: &str, words: &str) -> Value {
        until(&format!("there is an event {reason}"), || {
            self.list("Event", "")
                .into_iter()
                .find(|event| event["reason"] == reason && text(&event["message"]).contains(words))
                .ok_or("there is none")
        })
    }

    /// Edits an object as the field manager `someone`. Each change is a JSON pointer and its new
    /// value, or null to remove it.
    #[track_caller]
    pub fn edit(&self, kind: &str, name: &str, changes: &[(&str, Value)]) {
        let operation = |(path, value): &(&str, Value)| match value {
            Value::Null => json!({"op": "remove", "path": path}),
            _ if path.ends_with(|last: char| last.is_ascii_digit()) => {
                json!({"op": "replace", "path": path, "value": value})
            }
            _ => json!({"op": "add", "path": path, "value": value}),
        };
        let patch: Value = changes.iter().map(operation).collect();
        let path = format!("{}?fieldManager=someone", Client::path(kind, name));
        self.call("PATCH", &path, Some(("json-patch+json", &patch)))
            .unwrap();
    }

    /// Reports a Job as the Job controller would once its Pod has succeeded.
    pub fn complete_job(&self, name: &str) {
        let now = format!("{:.0}", jiff::Timestamp::now());
        let conditions =
            ["SuccessCriteriaMet", "Complete"].map(|name| json!({"type": name, "status": "True"}));
        let status = json!({"conditions": conditions, "succeeded": 1, "startTime": now, "completionTime": now});
        self.patch("Job", &format!("{name}/status"), json!({"status": status}));
    }

    pub fn set_pod_ready(&self, name: &str) {
        self.patch(
            "Pod",
            &format!("{name}/status"),
            json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}),
        );
    }
}
