//! Runs a local control plane until it is interrupted. Its kubeconfig is copied to the path given.

use oarlock_testkit::{Cluster, Kubelet};

fn main() -> anyhow::Result<()> {
    let path = std::env::args()
        .nth(1)
        .ok_or_else(|| anyhow::anyhow!("usage: oarlock-testkit KUBECONFIG"))?;
    let mut cluster = Cluster::start();
    cluster.start_controllers();
    let _kubelet = Kubelet::start(&cluster);
    // Whoever waits for the file must never see half of it.
    std::fs::copy(&cluster.kubeconfig, format!("{path}.new"))?;
    std::fs::rename(format!("{path}.new"), path)?;
    loop {
        std::thread::park();
    }
}
