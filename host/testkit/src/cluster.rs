//! One test's cluster: a control plane that no other test is using, and a folder for the test's files.

use std::{
    ops::Deref,
    process::Command,
    sync::{Arc, Weak},
};

use serde_json::json;

use crate::{
    Audit, Client, Process, Scratch, Signal, control_plane::ControlPlane, free_port, pool::Loan,
};

pub struct Cluster {
    /// A client with administrator rights.
    client: Client,
    controllers: Option<Process>,
    /// It is `None` only while this is dropped.
    plane: Option<ControlPlane>,
    /// It is there if the control plane goes back to a pool afterwards.
    pub(crate) loan: Option<Loan>,
    /// See [`Self::lifetime`].
    lifetime: Option<Arc<()>>,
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
    /// Starts a new control plane, which ends with this cluster. [`crate::Pool::take`] is quicker.
    pub fn start() -> Self {
        Self::on(ControlPlane::start())
    }

    pub(crate) fn on(plane: ControlPlane) -> Self {
        let scratch = Scratch::default();
        let kubeconfig = scratch.write("admin", plane.kubeconfig_for("admin", &plane.url));
        Self {
            client: Client::new(&kubeconfig),
            controllers: None,
            url: plane.url.clone(),
            plane: Some(plane),
            loan: None,
            lifetime: Some(Arc::default()),
            kubeconfig,
            scratch,
        }
    }

    pub(crate) fn plane(&self) -> &ControlPlane {
        self.plane.as_ref().unwrap()
    }

    /// The control plane, for a caller that stops a part of it. It then serves no further test.
    fn disturb(&mut self) -> &mut ControlPlane {
        self.loan = None;
        self.plane.as_mut().unwrap()
    }

    /// A reference that is dead once this cluster has been dropped. A background task checks it, so that it sends
    /// nothing to a control plane that has gone on to another test.
    pub(crate) fn lifetime(&self) -> Weak<()> {
        Arc::downgrade(self.lifetime.as_ref().unwrap())
    }

    /// Kills the API server if it is running, and returns once a new one is ready.
    pub fn restart_api_server(&mut self) {
        self.disturb().restart_api_server();
    }

    /// Saves etcd's data for [`Self::restore_etcd`]. The control plane is down meanwhile.
    pub fn save_etcd(&mut self) {
        let plane = self.disturb();
        plane.kill_api_server();
        plane.etcd.save_folder();
        plane.restart_api_server();
    }

    /// Restores the data from [`Self::save_etcd`], and leaves the API server stopped.
    pub fn restore_etcd(&mut self) {
        let plane = self.disturb();
        plane.kill_api_server();
        plane.etcd.restore_folder();
    }

    /// Starts kube-controller-manager, in place of one that is running. Its garbage collector takes up to 30 s to
    /// notice a CRD that comes later, so call this after the CRD is there, or again then.
    pub fn start_controllers(&mut self) {
        self.start_some_controllers("garbagecollector,namespace,serviceaccount,deployment,replicaset,statefulset,job,pvc-protection,clusterrole-aggregation,ttl-after-finished");
    }

    /// Like [`Self::start_controllers`], with only the controllers in this list. It must name `garbagecollector`.
    pub fn start_some_controllers(&mut self, names: &str) {
        self.controllers = None;
        let mut command = Command::new("kube-controller-manager");
        command.args([
            "--kubeconfig",
            &self.kubeconfig_for("controllers", &self.url),
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=500",
            "--kube-api-burst=500",
        ]);
        command.arg(format!("--controllers={names}"));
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

    /// Freezes kube-controller-manager while `action` runs.
    pub fn without_controllers(&self, action: impl FnOnce()) {
        let controllers = self.controllers.as_ref().unwrap();
        controllers.signal(Signal::STOP);
        action();
        controllers.signal(Signal::CONT);
    }

    /// Writes a kubeconfig and returns its path. `user` is `admin`, `host`, or `root-host`, which
    /// is the host with every right. A name that contains a dot is used as the token itself.
    pub fn kubeconfig_for(&self, user: &str, url: &str) -> String {
        let name = format!("kubeconfig-{}", free_port());
        self.scratch
            .write(&name, self.plane().kubeconfig_for(user, url))
    }

    /// The host's requests from now on, as the API server records them.
    pub fn audit(&self) -> Audit {
        Audit::from_now(self.plane().audit_log().into())
    }

    /// The CPU time that etcd and the API server have used, in milliseconds.
    pub fn cpu_time(&self) -> f64 {
        self.plane().cpu_time()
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

impl Drop for Cluster {
    fn drop(&mut self) {
        self.controllers = None;
        self.lifetime = None;
        // A test that has failed may have left its control plane in any state.
        if !std::thread::panicking()
            && let Some((loan, plane)) = self.loan.take().zip(self.plane.take())
        {
            loan.give_back(plane);
        }
    }
}
