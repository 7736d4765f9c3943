//! A fresh control plane with the WebApp kind, and the means to measure what happens on it.

use std::{
    collections::HashMap,
    path::PathBuf,
    process::Command,
    sync::mpsc,
    time::{Duration, Instant},
};

use futures::StreamExt;
use http_body_util::BodyExt;
use oarlock_testkit::{Client, Cluster, HOST_USER, Host, RUNTIME, plugin, target_dir};
use serde_json::{Value, json};

use crate::workload;

/// This many parents go in the namespace `probe`, where edits are timed.
const PROBES: usize = 10;

pub struct Stage(pub Cluster);

pub struct Edit {
    /// When the change of the spec was sent.
    pub at: jiff::Timestamp,
    /// The milliseconds from then until a watch showed the changed Deployment.
    pub until_seen: f64,
}

/// The cache folder that all runs share, so that each module is compiled once.
pub fn shared_cache() -> PathBuf {
    target_dir().join("bench-cache")
}

pub fn built(name: &str) -> Command {
    let mut command = Command::new(target_dir().join("release").join(name));
    command.env("OARLOCK_CACHE_DIR", shared_cache());
    command
}

/// Runs a command that must succeed, and returns its output.
pub fn run(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    output.stdout
}

/// Sends the cheapest possible write: no field validation, and a reply of protobuf metadata only.
pub async fn bare_write(client: &Client, method: &str, path: &str, format: &str, body: &Value) {
    let request = http::Request::builder()
        .method(method)
        .uri(format!("{path}?fieldManager=floor&fieldValidation=Ignore"))
        .header("content-type", format!("application/{format}"))
        .header(
            "accept",
            "application/vnd.kubernetes.protobuf;as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
        )
        .body(body.to_string().into_bytes().into());
    let reply = client.0.send(request.unwrap()).await.unwrap();
    assert!(
        reply.status().is_success(),
        "{method} {path}: {}",
        reply.status()
    );
    reply.into_body().collect_bytes().await.unwrap();
}

/// One TLS connection to a host's webhook.
pub struct Webhook(Client);

impl Webhook {
    /// How many milliseconds a policy takes to refuse a new Pod.
    pub fn time_refusal(&self, policy: &str, pod: &Value) -> f64 {
        let kind = json!({"group": "", "version": "v1", "kind": "Pod"});
        let resource = json!({"group": "", "version": "v1", "resource": "pods"});
        let request = json!({"uid": "u", "kind": kind, "resource": resource, "operation": "CREATE", "namespace": "shop", "object": pod});
        let review = json!({"request": request});
        let path = format!("/validate/{policy}");
        timed(|| {
            let reply = self.0.call("POST", &path, Some(("json", &review)));
            assert_eq!(reply.unwrap()["response"]["allowed"], false);
        })
    }
}

pub fn percentile(values: &[f64], percent: usize) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() * percent).div_ceil(100).max(1) - 1]
}

/// The seconds from `started` until the last of these requests was answered.
pub fn until_last(requests: &[oarlock_testkit::Entry], started: jiff::Timestamp) -> f64 {
    let last = requests.iter().map(|entry| entry.at).max().unwrap();
    last.duration_since(started).as_secs_f64()
}

/// Runs `work` and returns how long it took, in milliseconds.
pub fn timed(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64() * 1000.0
}

impl Stage {
    /// Every contender is the same ordinary user, with a binding that allows everything.
    pub fn new() -> Self {
        let stage = Self(Cluster::start());
        let role = json!({"kind": "ClusterRole", "name": "cluster-admin"});
        let user = json!({"kind": "User", "name": HOST_USER});
        stage.0.apply(json!({"kind": "ClusterRoleBinding", "metadata": {"name": "contender"}, "roleRef": role, "subjects": [user]}));
        stage.0.scratch.write("plugins/.keep", "");
        let mut host = stage.start("oarlock", &[]);
        stage.load(&plugin("webapp"), &[]);
        host.process.stop();
        stage
    }

    pub fn load(&self, module: &str, flags: &[&str]) {
        let loaded = built("oarlock")
            .args(["load", module, "--yes", "--kubeconfig", &self.0.kubeconfig])
            .args(flags)
            .output()
            .unwrap();
        assert!(loaded.status.success(), "{loaded:?}");
    }

    pub fn kubeconfig(&self) -> String {
        self.0.kubeconfig_for("host", &self.0.url)
    }

    pub fn start(&self, program: &str, flags: &[&str]) -> Host {
        let mut command = built(program);
        if program == "oarlock" {
            command.args(["run", "--plugin-dir", &self.0.scratch.path("plugins")]);
        }
        Host::start(
            command.args(flags).env("KUBECONFIG", self.kubeconfig()),
            &self.0.scratch,
        )
    }

    pub fn start_with_webhook(&self) -> (Host, Webhook) {
        let address = format!("127.0.0.1:{}", oarlock_testkit::free_port());
        let url = format!("https://{address}");
        let host = self.start(
            "oarlock",
            &["--webhook-listen", &address, "--webhook-url", &url],
        );
        oarlock_testkit::eventually("it serves", || host.is_ready());
        let secret = self.0.get("Secret", "oarlock-system/oarlock-webhook");
        let cluster =
            json!({"server": url, "certificate-authority-data": secret["data"]["ca.crt"]});
        let config = json!({"current-context": "a", "clusters": [{"name": "a", "cluster": cluster}], "contexts": [{"name": "a", "context": {"cluster": "a"}}]});
        let client = Client::new(&self.0.scratch.write("webhook", config.to_string()));
        (host, Webhook(client))
    }

    pub fn populate(&self, parents: usize) {
        let namespace = |index: usize| {
            if index < PROBES {
                "probe".into()
            } else {
                format!("team-{}", index % 20)
            }
        };
        for index in 0..PROBES + 20 {
            self.0.namespace(&namespace(index));
        }
        self.0.apply_all((0..parents).map(|index| {
            let spec = json!({"image": format!("shop:{index}"), "headless": true, "settings": {"MODE": "production", "SHARD": index.to_string()}});
            json!({"kind": "WebApp", "metadata": {"namespace": namespace(index), "name": format!("app-{index}")}, "spec": spec})
        }));
    }

    /// Waits until the contender has made almost no requests for two seconds. It checks only the
    /// size of the audit log, so it puts no load on the API server.
    pub fn wait_for_quiet(&self) {
        loop {
            let audit = self.0.audit();
            std::thread::sleep(Duration::from_secs(2));
            if audit.bytes() < 8000 {
                return;
            }
        }
    }

    pub fn assert_converged(&self) {
        let all = |kind: &str| {
            self.0
                .list(kind, "")
                .into_iter()
                .map(|object| (Client::name_of(&object), object))
                .collect::<HashMap<_, _>>()
        };
        let children = ["ConfigMap", "Deployment", "Service"].map(all);
        for (name, app) in all("WebApp") {
            assert_eq!(
                json!([
                    app["status"]["observedGeneration"],
                    app["status"]["readyReplicas"]
                ]),
                json!([1, 0]),
                "{name}"
            );
            for (mut wanted, live) in workload::children(&app).into_iter().zip(&children) {
                wanted
                    .as_object_mut()
                    .unwrap()
                    .retain(|field, _| field != "kind" && field != "apiVersion");
                assert!(
                    workload::contains(&live[&name], &wanted),
                    "{name} differs: {}",
                    live[&name]
                );
            }
        }
    }

    /// Changes up to `most` specs, one at a time.
    pub fn edits(&self, most: usize, mut goes_on: impl FnMut() -> bool) -> Vec<Edit> {
        let client = self.0.0.clone();
        let (sender, events) = mpsc::channel();
        let watch = RUNTIME.spawn(async move {
            let request = http::Request::get(
                "/apis/apps/v1/namespaces/probe/deployments?watch=true&resourceVersion=0",
            )
            .body(Vec::new().into());
            let mut chunks = client
                .send(request.unwrap())
                .await
                .unwrap()
                .into_body()
                .into_data_stream();
            while let Some(Ok(chunk)) = chunks.next().await {
                sender
                    .send(String::from_utf8_lossy(&chunk).into_owned())
                    .ok();
            }
        });
        events.recv().unwrap();
        let edit = |index: usize| {
            // Lets the last edit's status be written first.
            std::thread::sleep(Duration::from_millis(25));
            let at = jiff::Timestamp::now();
            let image = format!("edited:{}", at.as_microsecond());
            let until_seen = timed(|| {
                self.0.patch(
                    "WebApp",
                    &format!("probe/app-{}", index % PROBES),
                    json!({"spec": {"image": image}}),
                );
                while !events
                    .recv_timeout(Duration::from_secs(300))
                    .unwrap()
                    .contains(&image)
                {}
            });
            Edit { at, until_seen }
        };
        let times = (0..most)
            .take_while(|index| *index == 0 || index % 20 != 0 || goes_on())
            .map(edit)
            .collect();
        watch.abort();
        times
    }

    /// Writes the statuses that a real Deployment with one Pod goes through, each for all of them in turn.
    pub fn roll_out_deployments(&self) {
        let condition = |name: &str, status: &str, reason: &str| json!({"type": name, "status": status, "reason": reason});
        let unavailable = condition("Available", "False", "MinimumReplicasUnavailable");
        let available = condition("Available", "True", "MinimumReplicasAvailable");
        let progressing = |reason| condition("Progressing", "True", reason);
        let statuses = [
            json!({"observedGeneration": 1, "unavailableReplicas": 1, "conditions": [unavailable, progressing("NewReplicaSetCreated")]}),
            json!({"replicas": 1, "updatedReplicas": 1, "conditions": [unavailable, progressing("ReplicaSetUpdated")]}),
            json!({"readyReplicas": 1, "availableReplicas": 1, "unavailableReplicas": null, "conditions": [available, progressing("NewReplicaSetAvailable")]}),
        ];
        let names: Vec<_> = self
            .0
            .list("WebApp", "")
            .iter()
            .map(Client::name_of)
            .collect();
        for status in statuses {
            let patch = json!({"status": status});
            let write = async |name: &String| {
                let path = Client::path("Deployment", &format!("{name}/status"));
                bare_write(&self.0, "PATCH", &path, "merge-patch+json", &patch).await;
            };
            RUNTIME.block_on(futures::stream::iter(&names).for_each_concurrent(16, write));
        }
    }

    pub fn controller(&self, name: &str) -> Value {
        self.0.get("WasmController", name)
    }
}
