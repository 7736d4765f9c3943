//! What Oarlock's tests, demo and benchmark run on: a real control plane on loopback.
//!
//! A [`Cluster`] is etcd and kube-apiserver, and on request kube-controller-manager. A [`Pool`] lets one test after
//! another use the same ones. A [`Kubelet`] stands in for the nodes, and a [`Proxy`] or a [`Nat`] injects faults between
//! a host and the API server. A [`Node`] is a cluster in which Pods really run. An [`OutsideApi`] stands in for a system
//! outside the cluster, and a [`Browser`] opens the web view.
//!
//! Calls block, and panic on failure or on what they cannot find. No [`Process`] outlives the program that started it.

mod audit;
mod browser;
mod client;
mod cluster;
mod control_plane;
mod etcd;
mod host;
mod kubelet;
mod loopback;
mod metrics;
mod nat;
mod node;
mod outside_api;
mod pki;
mod pool;
mod process;
mod proxy;

use std::{
    path::{Path, PathBuf},
    sync::{
        LazyLock, Once,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

pub use audit::{Audit, Entry};
pub use browser::Browser;
pub use client::{Client, condition, mentions, text};
pub use cluster::Cluster;
pub use control_plane::HOST_USER;
pub use host::Host;
pub use kubelet::{Fate, Kubelet};
pub use loopback::http_get;
pub use metrics::Metrics;
pub use nat::Nat;
pub use node::Node;
pub use outside_api::{OutsideApi, Received, Treatment};
pub use pki::Pki;
pub use pool::Pool;
pub use process::{Process, Scratch, free_port};
pub use proxy::{Fault, Intercepted, Proxy};
pub use rustix::process::Signal;

/// How long [`until`] waits. Set `OARLOCK_TEST_DEADLINE`, in seconds, lower to see a failure sooner
/// or higher for a slow machine.
static DEADLINE: LazyLock<Duration> = LazyLock::new(|| {
    Duration::from_secs(
        std::env::var("OARLOCK_TEST_DEADLINE")
            .ok()
            .and_then(|it| it.parse().ok())
            .unwrap_or(240),
    )
});

pub static RUNTIME: LazyLock<tokio::runtime::Runtime> =
    LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());

static POLLS_CLOSELY: AtomicBool = AtomicBool::new(false);

/// Has [`until`] poll more often from here on, for a program that measures how long it waits. That costs CPU time.
pub fn poll_closely() {
    POLLS_CLOSELY.store(true, Ordering::Relaxed);
}

/// Polls `probe` until it returns `Ok`. At the deadline, panics with the last `Err`.
#[track_caller]
pub fn until<T, E: std::fmt::Display>(what: &str, mut probe: impl FnMut() -> Result<T, E>) -> T {
    let started = Instant::now();
    loop {
        match probe() {
            Ok(value) => return value,
            Err(last) => assert!(
                started.elapsed() < *DEADLINE,
                "timed out waiting until {what}: {last}"
            ),
        }
        let pause = if POLLS_CLOSELY.load(Ordering::Relaxed) {
            (started.elapsed() / 10).max(Duration::from_millis(10))
        } else {
            (started.elapsed() / 4).max(Duration::from_millis(25))
        };
        std::thread::sleep(pause.min(Duration::from_millis(250)));
    }
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    until(what, || holds().then_some(()).ok_or("it never held"));
}

/// The root of the checkout.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .ancestors()
        .nth(2)
        .unwrap()
}

pub fn target_dir() -> PathBuf {
    std::env::var_os("CARGO_TARGET_DIR").map_or(root().join("target"), PathBuf::from)
}

/// Returns the path of a Rust plugin's Wasm module. The first call builds all the plugins.
pub fn plugin(name: &str) -> String {
    static BUILT: Once = Once::new();
    BUILT.call_once(|| {
        let built = std::process::Command::new("cargo")
            .arg("plugins")
            .current_dir(root())
            .output()
            .unwrap();
        assert!(
            built.status.success(),
            "{}",
            String::from_utf8_lossy(&built.stderr)
        );
    });
    format!(
        "{}/wasm32-unknown-unknown/plugin/{}.wasm",
        target_dir().display(),
        name.replace('-', "_")
    )
}

/// Builds a plugin of any language as `make plugins` does, and returns the path of its module.
pub fn built_plugin(name: &str) -> String {
    let built = std::process::Command::new(root().join("scripts/plugins.sh"))
        .arg(name)
        // As with conda-forge's Go, whose default this is.
        .env("CGO_ENABLED", "1")
        .output()
        .unwrap();
    let complaint = String::from_utf8_lossy(&built.stderr);
    assert!(built.status.success(), "{complaint}");
    format!("{}/plugins/{name}.wasm", target_dir().display())
}

/// Returns the module of one of the puppets, changed so that it gives this description.
pub fn described(puppet: &str, description: &serde_json::Value) -> Vec<u8> {
    const ROOM: usize = 8192;
    let mut module = std::fs::read(plugin(puppet)).unwrap();
    let original = br#"{"name":"puppet","version":"1.0.0"}"#;
    let start = module
        .windows(original.len())
        .position(|it| it == original)
        .unwrap();
    let text = format!("{:ROOM$}", description.to_string());
    module[start..start + ROOM].copy_from_slice(text.as_bytes());
    module
}
