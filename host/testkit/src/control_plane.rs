//! etcd and kube-apiserver on loopback, with RBAC on.

use std::process::Command;

use serde_json::json;

use crate::{Client, Pki, Process, Scratch, etcd::Etcd, free_port, until};

/// The user that a host runs as. It has only the rights that a manifest gives it. Pass `host` to
/// [`crate::Cluster::kubeconfig_for`] to act as this user.
pub const HOST_USER: &str = "system:serviceaccount:oarlock-system:oarlock";

pub(crate) struct ControlPlane {
    /// A client with administrator rights.
    pub client: Client,
    pub url: String,
    api_server: Option<Process>,
    pub etcd: Etcd,
    arguments: Vec<String>,
    pki: Pki,
    secret: String,
    scratch: Scratch,
}

impl ControlPlane {
    pub fn start() -> Self {
        let scratch = Scratch::default();
        let etcd = Etcd::start();
        let port = free_port();
        let pki = Pki::new(&scratch);

        // Other users of this machine can reach loopback too, so the tokens are not guessable.
        let signer = rcgen::KeyPair::generate().unwrap();
        let secret: String = rcgen::KeyPair::generate()
            .unwrap()
            .public_key_raw()
            .iter()
            .take(16)
            .map(|byte| format!("{byte:02x}"))
            .collect();
        let users = [
            ("admin", "admin", "system:masters"),
            (
                "controllers",
                "system:kube-controller-manager",
                "system:masters",
            ),
            ("host", HOST_USER, "system:serviceaccounts"),
            ("root-host", HOST_USER, "system:masters"),
        ];
        let tokens = users
            .map(|(token, user, group)| format!("{token}-{secret},{user},{token},{group}\n"))
            .concat();
        let rules = json!([{"level": "Metadata", "users": [HOST_USER]}, {"level": "None"}]);
        let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": rules});
        let arguments = [
            format!("--etcd-servers={}", etcd.url()),
            format!("--secure-port={port}"),
            format!("--tls-cert-file={}", pki.certificate),
            format!("--tls-private-key-file={}", pki.key),
            format!("--token-auth-file={}", scratch.write("tokens.csv", tokens)),
            format!(
                "--service-account-signing-key-file={}",
                scratch.write("signer.key", signer.serialize_pem())
            ),
            format!(
                "--service-account-key-file={}",
                scratch.write("signer.pub", signer.public_key_pem())
            ),
            format!(
                "--audit-policy-file={}",
                scratch.write("audit-policy.json", policy.to_string())
            ),
            format!("--audit-log-path={}", scratch.path("audit.log")),
        ];
        let fixed = "--bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --authorization-mode=RBAC \
                     --service-account-issuer=https://kubernetes.default.svc --service-cluster-ip-range=10.96.0.0/16 --allow-privileged \
                     --audit-log-maxsize=4096";
        let arguments = arguments
            .into_iter()
            .chain(fixed.split_whitespace().map(Into::into))
            .collect();

        let url = format!("https://127.0.0.1:{port}");
        let admin = kubeconfig(&url, &pki, &format!("admin-{secret}"));
        let mut plane = Self {
            client: Client::new(&scratch.write("admin", admin)),
            url,
            api_server: None,
            etcd,
            arguments,
            pki,
            secret,
            scratch,
        };
        plane.restart_api_server();
        plane
    }

    /// Kills the API server if it is running, and returns once a new one is ready.
    pub fn restart_api_server(&mut self) {
        self.api_server = None;
        let log = self.scratch.path("kube-apiserver.log");
        let server = self.api_server.insert(Process::start(
            Command::new("kube-apiserver").args(&self.arguments),
            log.into(),
        ));
        for path in ["/readyz", "/api/v1/namespaces/default"] {
            until("the API server is ready", || {
                assert!(
                    server.exit_status().is_none(),
                    "kube-apiserver has ended:\n{}",
                    server.log()
                );
                self.client.call("GET", path, None).map(drop)
            });
        }
    }

    pub fn kill_api_server(&mut self) {
        self.api_server = None;
    }

    /// Returns the text of a kubeconfig; see [`crate::Cluster::kubeconfig_for`].
    pub fn kubeconfig_for(&self, user: &str, url: &str) -> String {
        let token = if user.contains('.') {
            user.into()
        } else {
            format!("{user}-{}", self.secret)
        };
        kubeconfig(url, &self.pki, &token)
    }

    pub fn audit_log(&self) -> String {
        self.scratch.path("audit.log")
    }

    /// The CPU time that etcd and the API server have used, in milliseconds.
    pub fn cpu_time(&self) -> f64 {
        self.api_server
            .iter()
            .chain([self.etcd.process()])
            .map(Process::cpu_time)
            .sum()
    }
}

fn kubeconfig(url: &str, pki: &Pki, token: &str) -> String {
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "local",
        "clusters": [{"name": "local", "cluster": {"server": url, "certificate-authority": pki.authority}}],
        "users": [{"name": "local", "user": {"token": token}}],
        "contexts": [{"name": "local", "context": {"cluster": "local", "user": "local"}}],
    });
    config.to_string()
}
