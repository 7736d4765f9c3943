//! A cluster with Oarlock's manifest applied, so that a host has only its production rights.

use std::{
    ops::{Deref, DerefMut},
    process::Command,
};

use super::*;

pub struct World(pub Cluster);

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
        &self.0
    }
}

impl DerefMut for World {
    fn deref_mut(&mut self) -> &mut Cluster {
        &mut self.0
    }
}

impl World {
    /// Starts a cluster with Oarlock installed, the namespace `shop`, and two parent kinds: the
    /// namespaced Puppet and the cluster-scoped Giant.
    pub fn new() -> Self {
        Self::installed_from(&in_repo("deploy"))
    }

    /// Like [`Self::new`], with the manifest in this folder.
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

    pub fn bare() -> Self {
        let world = Self(Cluster::start());
        world.namespace("shop");
        for name in ["puppet", "puppet-finalizing"] {
            world.scratch.write(
                &format!("plugins/{name}.wasm"),
                std::fs::read(plugin(name)).unwrap(),
            );
        }
        world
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
            .current_dir(self.scratch.root());
        command
    }

    pub fn oarlock(&self, arguments: &[&str]) -> Ran {
        run(self.command().args(arguments))
    }

    pub fn kubectl(&self, arguments: &[&str]) -> Ran {
        run(self.0.kubectl().args(arguments))
    }

    /// Asks `kubectl auth can-i`, with these arguments.
    pub fn allows(&self, arguments: &str) -> bool {
        self.kubectl(
            &["auth", "can-i"]
                .into_iter()
                .chain(arguments.split(' '))
                .collect::<Vec<_>>(),
        )
        .code
            == 0
    }

    #[track_caller]
    pub fn load(&self, name: &str) {
        self.oarlock(&["load", &plugin(name), "--yes"])
            .exits(0, "is Ready");
    }

    pub fn host_command(&self, user: &str, url: &str) -> Command {
        let mut command = self.command();
        command
            .args(["run", "--plugin-dir", &self.scratch.path("plugins")])
            .env("KUBECONFIG", self.kubeconfig_for(user, url));
        command
    }

    pub fn host(&self) -> Host {
        self.host_with(&[])
    }

    pub fn host_with(&self, arguments: &[&str]) -> Host {
        Host::start(
            self.host_command("host", &self.url).args(arguments),
            &self.scratch,
        )
    }

    /// Gives the host the RBAC that the chart grants when the webhook is on.
    pub fn allow_webhook(&self) {
        let rbac = run(Command::new("helm")
            .args([
                "template",
                "oarlock",
                &in_repo("deploy/chart"),
                "-n",
                "oarlock-system",
            ])
            .args(["--set", "webhook.enabled=true", "-s", "templates/rbac.yaml"]));
        let file = self.scratch.write("rbac.yaml", rbac.ok());
        self.kubectl(&["apply", "--server-side", "-f", &file]).ok();
    }

    /// Starts a host whose webhook listens on one port, while the API server is told to call another.
    pub fn host_with_webhook(&self, listen: u16, called: u16) -> Host {
        Host::start(
            &mut self.webhook_host_command(&self.url, listen, called),
            &self.scratch,
        )
    }

    /// The command of [`Self::host_with_webhook`], for a host that reaches the API server at `url`.
    pub fn webhook_host_command(&self, url: &str, listen: u16, called: u16) -> Command {
        let mut command = self.host_command("host", url);
        command.args(["--webhook-listen", &format!("127.0.0.1:{listen}")]);
        command.args(["--webhook-url", &format!("https://127.0.0.1:{called}")]);
        command
    }

    /// Whether the object exists, and is not being deleted.
    pub fn keeps(&self, kind: &str, name: &str) -> bool {
        let object = self.get(kind, name);
        !object.is_null() && object["metadata"]["deletionTimestamp"].is_null()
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

    /// Adds 510 Puppets, which is more than one page of a list, and returns a proxy that holds back
    /// every page but the first. They are paused, so that a test ends before the request for the
    /// next page times out.
    pub fn stall_the_list_of_parents(&self) -> Proxy {
        let paused = json!({"metadata": {"annotations": {"oarlock.dev/paused": "true"}}});
        let parent = |index| object("Puppet", &format!("shop/p{index}"), paused.clone());
        self.apply_all((0..510).map(parent));
        let proxy = Proxy::start(self, "host");
        proxy.hold_pages(true);
        proxy
    }

    pub fn host_behind(&self, proxy: &Proxy) -> Host {
        let host = Host::start(&mut self.host_command("host", &proxy.url), &self.scratch);
        proxy.aim_at(host.process.id());
        host
    }

    /// Deletes the lease, so that the next host need not wait for a dead leader's to expire.
    pub fn forget_leader(&self) {
        self.call(
            "DELETE",
            &Client::path("Lease", "oarlock-system/oarlock"),
            None,
        )
        .ok();
    }

    /// Sends a merge patch to a controller's status, which otherwise only a host writes.
    #[track_caller]
    pub fn patch_controller_status(&self, name: &str, patch: Value) {
        let path = Client::path("WasmController", name) + "/status";
        self.call("PATCH", &path, Some(("merge-patch+json", &patch)))
            .unwrap();
    }

    /// Kills the host, and starts another.
    pub fn restart(&self, host: Host) -> Host {
        drop(host);
        self.forget_leader();
        self.host()
    }

    /// Gives a service account every right, so that only the grant stands in the way.
    pub fn empower(&self, account: &str) {
        let subject =
            json!({"kind": "ServiceAccount", "name": account, "namespace": "oarlock-system"});
        self.apply(object(
            "ClusterRoleBinding",
            account,
            json!({"roleRef": {"kind": "ClusterRole", "name": "cluster-admin"}, "subjects": [subject]}),
        ));
    }

    /// Applies a WasmController for Puppets and their ConfigMaps. `spec` overrides those defaults.
    pub fn declare(&self, name: &str, spec: Value) {
        self.empower(&format!("controller-{name}"));
        let base = json!({"plugin": {"file": {"path": "puppet.wasm"}}, "parent": rule("Puppet"), "children": [rule("ConfigMap")]});
        self.apply(object(
            "WasmController",
            name,
            json!({"spec": merged(base, spec)}),
        ));
    }

    /// Declares the controller `puppet`, and waits until it serves.
    #[track_caller]
    pub fn controller(&self, spec: Value) {
        self.declare("puppet", spec);
        self.ready("WasmController", "puppet");
    }

    /// Applies a WasmPolicy that runs this puppet script on ConfigMaps. `spec` overrides that.
    pub fn policy(&self, name: &str, script: Value, spec: Value) {
        self.empower(&format!("policy-{name}"));
        let base = json!({"plugin": {"file": {"path": "puppet.wasm"}}, "config": script, "match": {"rules": [{"apiGroups": [""], "resources": ["configmaps"]}]}});
        self.apply(object(
            "WasmPolicy",
            name,
            json!({"spec": merged(base, spec)}),
        ));
    }

    /// Sets the script of a Puppet in `shop`.
    pub fn script(&self, name: &str, script: Value) -> Value {
        let mut parent = object("Puppet", &format!("shop/{name}"), json!({}));
        parent["spec"] = script;
        self.apply(parent)
    }

    /// Sets a Puppet's script and waits until the Puppet is ready.
    #[track_caller]
    pub fn plays(&self, name: &str, script: Value) -> Value {
        self.script(name, script);
        self.ready("Puppet", &format!("shop/{name}"))
    }

    /// Sets a Puppet's script and waits until it fails as [`Self::unready`] describes.
    #[track_caller]
    pub fn fails(&self, name: &str, script: Value, reason: &str, words: &str) -> Value {
        self.script(name, script);
        self.unready("Puppet", &format!("shop/{name}"), reason, words)
    }

    /// Waits until a ConfigMap's `key` has this value.
    #[track_caller]
    pub fn holds(&self, name: &str, value: &str) -> Value {
        self.wait("ConfigMap", name, |map| map["data"]["key"] == value)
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

    /// Edits an unused field of this Puppet and waits until the host has reconciled the edit. By
    /// then the host has handled all earlier events for the Puppet too.
    #[track_caller]
    pub fn reconciled_again(&self, name: &str) -> Value {
        let name = format!("shop/{name}");
        let generation = self.get("Puppet", &name)["metadata"]["generation"].clone();
        let edited = self.patch("Puppet", &name, json!({"spec": {"unused": generation}}));
        self.wait("Puppet", &name, |it| {
            it["status"]["observedGeneration"] == edited["metadata"]["generation"]
        })
    }

    /// Has the host reconcile every parent of this kind once more, and waits until it has. Whatever
    /// the host would do for them unasked, it has done by then.
    #[track_caller]
    pub fn reconcile_all(&self, host: &Host, kind: &str) {
        host.settle(0);
        let before = host.reconciles() as usize;
        let parents = self.list(kind, "");
        assert!(!parents.is_empty(), "there is no {kind}");
        for parent in &parents {
            let mark = json!({"test.example/reconcile": parent["metadata"]["resourceVersion"]});
            let patch = json!({"metadata": {"annotations": mark}});
            self.patch(kind, &Client::name_of(parent), patch);
        }
        host.settle(before + parents.len());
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

    /// Gives a service account of the host's namespace every right in one API group, in these
    /// namespaces or, if there are none, in all.
    pub fn allow_group(&self, account: &str, group: &str, namespaces: &[&str]) {
        let name = format!("{account}-{group}-all");
        self.apply(object(
            "ClusterRole",
            &name,
            json!({"rules": [{"apiGroups": [group], "resources": ["*"], "verbs": ["*"]}]}),
        ));
        let subject =
            json!({"kind": "ServiceAccount", "name": account, "namespace": "oarlock-system"});
        let binding =
            json!({"roleRef": {"kind": "ClusterRole", "name": name}, "subjects": [subject]});
        if namespaces.is_empty() {
            self.apply(object("ClusterRoleBinding", &name, binding.clone()));
        }
        for namespace in namespaces {
            self.apply(object(
                "RoleBinding",
                &format!("{namespace}/{name}"),
                binding.clone(),
            ));
        }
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
