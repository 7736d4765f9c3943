//! etcd, kube-apiserver and kube-controller-manager on loopback, with RBAC on.

use std::{ops::Deref, process::Command};

use serde_json::json;

use crate::{Audit, Client, Process, Scratch, free_port, until};

/// The user that a host runs as. It has only the rights that a manifest gives it. Pass `host` to
/// [`Cluster::kubeconfig_for`] to act as this user.
pub const HOST_USER: &str = "system:serviceaccount:oarlock-system:oarlock";

/// The paths of PEM files: a certificate authority, and a certificate and key for 127.0.0.1.
pub struct Pki {
    pub authority: String,
    pub certificate: String,
    pub key: String,
}

impl Pki {
    pub fn new(scratch: &Scratch) -> Self {
        let mut params = rcgen::CertificateParams::default();
        params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        params
            .distinguished_name
            .push(rcgen::DnType::CommonName, "test authority");
        let authority =
            rcgen::CertifiedIssuer::self_signed(params, rcgen::KeyPair::generate().unwrap())
                .unwrap();
        let key = rcgen::KeyPair::generate().unwrap();
        let certificate = rcgen::CertificateParams::new(["127.0.0.1".to_owned()])
            .unwrap()
            .signed_by(&key, &authority)
            .unwrap();
        Self {
            authority: scratch.write("ca.crt", authority.pem()),
            certificate: scratch.write("tls.crt", certificate.pem()),
            key: scratch.write("tls.key", key.serialize_pem()),
        }
    }
}

pub struct Cluster {
    /// A client with administrator rights.
    client: Client,
    controllers: Option<Process>,
    api_server: Option<Process>,
    etcd: Process,
    etcd_command: Command,
    arguments: Vec<String>,
    pki: Pki,
    secret: String,
    pub url: String,
    /// The path of an administrator's kubeconfig.
    pub kubeconfig: String,
    pub scratch: Scratch,
}

impl Deref for Cluster {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Cluster {
    pub fn start() -> Self {
        let scratch = Scratch::default();
        let [port, etcd, peer] = [(); 3].map(|()| free_port());
        let pki = Pki::new(&scratch);

        let [etcd, peer] = [etcd, peer].map(|port| format!("http://127.0.0.1:{port}"));
        let mut command = Command::new("etcd");
        command.args([
            "--data-dir",
            &scratch.path("etcd"),
            "--unsafe-no-fsync",
            "--listen-client-urls",
            &etcd,
            "--advertise-client-urls",
            &etcd,
        ]);
        command.args([
            "--listen-peer-urls",
            &peer,
            "--initial-advertise-peer-urls",
            &peer,
            "--initial-cluster",
            &format!("default={peer}"),
        ]);
        let store = Process::start(
            command.args(["--heartbeat-interval=10", "--election-timeout=100"]),
            scratch.path("etcd.log").into(),
        );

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
            ("host", HOST_USER, "system:serviceaccounts"),
            ("root-host", HOST_USER, "system:masters"),
        ];
        let tokens = users
            .map(|(token, user, group)| format!("{token}-{secret},{user},{token},{group}\n"))
            .concat();
        let rules = json!([{"level": "Metadata", "users": [HOST_USER]}, {"level": "None"}]);
        let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": rules});
        let arguments = [
            format!("--etcd-servers={etcd}"),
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
        let kubeconfig =
            write_kubeconfig(&scratch, "admin", &url, &pki, &format!("admin-{secret}"));
        let client = Client::new(&kubeconfig);
        let mut cluster = Self {
            client,
            controllers: None,
            api_server: None,
            etcd: store,
            etcd_command: command,
            arguments,
            pki,
            secret,
            url,
            kubeconfig,
            scratch,
        };
        cluster.restart_api_server();
        cluster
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

    /// Saves etcd's data for [`Self::restore_etcd`]. The control plane is down meanwhile.
    pub fn save_etcd(&mut self) {
        self.copy_etcd("etcd", "etcd-saved");
        self.restart_api_server();
    }

    /// Restores the data from [`Self::save_etcd`], and leaves the API server stopped.
    pub fn restore_etcd(&mut self) {
        self.copy_etcd("etcd-saved", "etcd");
    }

    fn copy_etcd(&mut self, from: &str, to: &str) {
        self.api_server = None;
        self.etcd.stop();
        std::fs::remove_dir_all(self.scratch.path(to)).ok();
        let copied = Command::new("cp")
            .args(["-R", &self.scratch.path(from), &self.scratch.path(to)])
            .status();
        assert!(copied.unwrap().success());
        self.etcd = Process::start(&mut self.etcd_command, self.scratch.path("etcd.log").into());
    }

    /// Starts kube-controller-manager. Its garbage collector takes up to 30 s to notice a CRD that
    /// comes later.
    pub fn start_controllers(&mut self) {
        let mut command = Command::new("kube-controller-manager");
        command.args([
            "--kubeconfig",
            &self.kubeconfig,
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=500",
            "--kube-api-burst=500",
        ]);
        command.arg("--controllers=garbagecollector,namespace,serviceaccount,deployment,replicaset,statefulset,job,pvc-protection,clusterrole-aggregation,ttl-after-finished");
        self.controllers = Some(Process::start(
            &mut command,
            self.scratch.path("kube-controller-manager.log").into(),
        ));

        // The garbage collector is running once it has deleted this object, whose owner is missing.
        let canary = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "canary", "namespace": "default", "ownerReferences": [
            {"apiVersion": "v1", "kind": "ConfigMap", "name": "absent", "uid": "00000000-0000-0000-0000-000000000000"},
        ]}});
        self.apply(canary);
        self.wait_gone("ConfigMap", "default/canary");
    }

    /// Writes a kubeconfig and returns its path. `user` is `admin`, `host`, or `root-host`, which
    /// is the host with every right. A name that contains a dot is used as the token itself.
    pub fn kubeconfig_for(&self, user: &str, url: &str) -> String {
        let token = if user.contains('.') {
            user.into()
        } else {
            format!("{user}-{}", self.secret)
        };
        write_kubeconfig(
            &self.scratch,
            &format!("kubeconfig-{}", free_port()),
            url,
            &self.pki,
            &token,
        )
    }

    /// The host's requests from now on, as the API server records them.
    pub fn audit(&self) -> Audit {
        Audit::from_now(self.scratch.path("audit.log").into())
    }

    /// The CPU time that etcd and the API server have used, in milliseconds.
    pub fn cpu_time(&self) -> f64 {
        self.api_server
            .iter()
            .chain([&self.etcd])
            .map(Process::cpu_time)
            .sum()
    }

    pub fn kubectl(&self) -> Command {
        let mut command = Command::new("kubectl");
        command.args([
            "--kubeconfig",
            &self.kubeconfig,
            "--cache-dir",
            &self.scratch.path("kubectl-cache"),
        ]);
        command
    }
}

fn write_kubeconfig(scratch: &Scratch, name: &str, url: &str, pki: &Pki, token: &str) -> String {
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "local",
        "clusters": [{"name": "local", "cluster": {"server": url, "certificate-authority": pki.authority}}],
        "users": [{"name": "local", "user": {"token": token}}],
        "contexts": [{"name": "local", "context": {"cluster": "local", "user": "local"}}],
    });
    scratch.write(name, config.to_string())
}
