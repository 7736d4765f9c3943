//! Starts and restarts the hosts of a [`World`].

use super::*;

impl World {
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

    pub fn host_behind(&self, proxy: &Proxy) -> Host {
        let host = Host::start(&mut self.host_command("host", &proxy.url), &self.scratch);
        proxy.aim_at(host.process.id());
        host
    }

    /// Deletes the lease, so that the next host need not wait for a dead leader's to expire.
    pub fn forget_leader(&self) {
        if self.has("Lease", "oarlock-system/oarlock") {
            self.delete("Lease", "oarlock-system/oarlock");
        }
    }

    /// Kills the host, and starts another.
    pub fn restart(&self, host: Host) -> Host {
        drop(host);
        self.forget_leader();
        self.host()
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
}
