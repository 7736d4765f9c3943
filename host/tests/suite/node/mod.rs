//! The release's image, installed by its chart, and real containers under a real kubelet. `make test-node` runs these,
//! one at a time, and each starts a node of its own.

mod bad_revisions;
mod examples;
mod postgres;
mod upgrades;

use std::{ops::Deref, process::Command};

use crate::support::*;

const HOSTS: &str = "oarlock-system";

/// A node with the namespace `shop`, and with the images that the tests use.
struct Site(Node);

impl Deref for Site {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.0
    }
}

impl Site {
    /// Installs the chart with these values, each as for `--set`.
    fn with_oarlock(values: &[&str]) -> Self {
        let site = Self(Node::start());
        let built = target_dir().join("oarlock-image.tar").display().to_string();
        let image = std::env::var("OARLOCK_TEST_IMAGE").unwrap_or(built);
        site.import(
            &image,
            &["registry.example/oarlock:1", "registry.example/oarlock:2"],
        );
        site.import_built(
            "shop",
            &[
                "docker.io/library/shop:1",
                "registry.example/shop:1",
                "registry.example/occupancy-report:1",
            ],
        );
        site.namespace("shop");
        site.install(values).ok();
        site
    }

    fn install(&self, values: &[&str]) -> Ran {
        let first = [
            "--create-namespace",
            "--set=image=registry.example/oarlock:1",
        ];
        self.helm_with_chart("install", &first, values)
    }

    fn upgrade(&self, values: &[&str]) -> Ran {
        self.helm_with_chart("upgrade", &["--reuse-values"], values)
    }

    fn helm_with_chart(&self, action: &str, flags: &[&str], values: &[&str]) -> Ran {
        let values = values.iter().map(|value| format!("--set={value}"));
        run(self
            .helm(action)
            .arg(in_repo("deploy/chart"))
            .args(flags)
            .args(values))
    }

    /// A Helm command for Oarlock's release, which waits for its Pods.
    fn helm(&self, action: &str) -> Command {
        let mut command = Command::new("helm");
        command.args([
            action,
            "oarlock",
            "-n",
            HOSTS,
            "--wait",
            "--timeout=2m",
            "--kubeconfig",
            &self.kubeconfig,
        ]);
        command
    }

    fn oarlock(&self, arguments: &[&str]) -> Ran {
        run(binary().env("KUBECONFIG", &self.kubeconfig).args(arguments))
    }

    fn kubectl(&self, arguments: &[&str]) -> Ran {
        let cache = self.scratch.path("kubectl-cache");
        run(Command::new("kubectl")
            .args(["--kubeconfig", &self.kubeconfig, "--cache-dir", &cache])
            .args(arguments))
    }

    #[track_caller]
    fn load(&self, module: &str, flags: &[&str]) {
        self.oarlock(&[&["load", module, "--yes"], flags].concat())
            .exits(0, "is Ready");
    }

    /// What a Service answers over HTTP. `service` is `namespace/name:port`.
    #[track_caller]
    fn page_of(&self, service: &str) -> String {
        let path = Client::path("Service", service) + "/proxy/";
        text(&until("the Service answers", || {
            self.call("GET", &path, None)
        }))
        .trim()
        .into()
    }

    /// The hosts' Pods, once there are two and both are ready. None may have been restarted.
    #[track_caller]
    fn hosts(&self) -> Vec<Value> {
        let pods = until("two hosts are ready", || {
            let pods = self.list("Pod", HOSTS);
            let is_done = pods.len() == 2 && pods.iter().all(|pod| ready_at(pod).is_some());
            is_done.then_some(pods).ok_or("they are not")
        });
        for pod in &pods {
            assert_eq!(
                pod["status"]["containerStatuses"][0]["restartCount"], 0,
                "{}",
                pod["status"]
            );
        }
        pods
    }

    /// The test chart, packed, with hooks that end.
    fn chart(&self, folder: &str, edits: &[(&str, &str, &str)]) -> String {
        let hooks_end = (
            "templates/_helpers.tpl",
            "{name: main,",
            "{name: main, args: [--route, hook],",
        );
        pack(&chart(
            &self.scratch,
            folder,
            &[&[hooks_end], edits].concat(),
        ))
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let pods = self.kubectl(&["get", "pods", "--all-namespaces"]);
            let logs = self.kubectl(&[
                "logs",
                "-n",
                HOSTS,
                "-l",
                "app.kubernetes.io/name=oarlock",
                "--prefix",
                "--tail=15",
            ]);
            eprintln!("{}{}", pods.out, logs.out);
        }
    }
}

fn time(value: &Value) -> jiff::Timestamp {
    text(value).parse().unwrap()
}

/// Since when a Pod has been ready, if it is.
fn ready_at(pod: &Value) -> Option<jiff::Timestamp> {
    let mut conditions = pod["status"]["conditions"].as_array()?.iter();
    let ready = conditions.find(|it| it["type"] == "Ready" && it["status"] == "True")?;
    Some(time(&ready["lastTransitionTime"]))
}
