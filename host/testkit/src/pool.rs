//! Control planes that serve one test after another, since starting one costs more than most tests do.
//!
//! When a test ends, everything that it has changed is reverted in etcd. Before the next test gets the control plane,
//! etcd must equal its snapshot, and the API server must answer from memory as it did at first. A control plane that
//! fails either check is killed. Those that are idle when the program ends are killed then.

use std::{
    collections::{BTreeSet, VecDeque},
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::{Client, Cluster, control_plane::ControlPlane, etcd::Snapshot, text};

/// How long a control plane is idle between two tests, so that the API server's admission and authorization, whose
/// caches cannot be read, hear of the reset too.
const REST: Duration = Duration::from_millis(500);
const CRD_KEYS: &str = "/registry/apiextensions.k8s.io/customresourcedefinitions/";
/// The kinds whose objects change how the API server treats a request.
const SETTINGS: [&str; 9] = [
    "APIService",
    "ClusterRole",
    "ClusterRoleBinding",
    "CustomResourceDefinition",
    "MutatingWebhookConfiguration",
    "Namespace",
    "Role",
    "RoleBinding",
    "ValidatingWebhookConfiguration",
];

/// Control planes that were all set up in the same way.
pub struct Pool {
    start: fn() -> Cluster,
    idle: Mutex<VecDeque<Idle>>,
}

struct Idle {
    plane: ControlPlane,
    loan: Loan,
    since: Instant,
}

/// The pool that a control plane belongs to, and the state in which each test gets that control plane.
pub(crate) struct Loan {
    pool: &'static Pool,
    snapshot: Snapshot,
    served: BTreeSet<String>,
}

impl Pool {
    /// `start` starts a cluster and sets it up. Files in that cluster's scratch folder reach no later test.
    pub const fn new(start: fn() -> Cluster) -> Self {
        Self {
            start,
            idle: Mutex::new(VecDeque::new()),
        }
    }

    /// Returns a cluster that is as `start` leaves one, and that only the caller uses.
    pub fn take(&'static self) -> Cluster {
        while let Some(Idle { plane, loan, since }) = self.longest_idle() {
            std::thread::sleep(REST.saturating_sub(since.elapsed()));
            let leftovers = loan.leftovers(&plane);
            if leftovers.is_empty() {
                let mut cluster = Cluster::on(plane);
                cluster.loan = Some(loan);
                return cluster;
            }
            eprintln!("a control plane is not reused, because of {leftovers:?}");
        }
        let mut cluster = (self.start)();
        cluster.loan = Some(Loan {
            pool: self,
            snapshot: cluster.plane().etcd.snapshot(),
            served: served(&cluster),
        });
        cluster
    }

    /// One control plane always stays, so that the next test seldom has to wait for one to rest.
    fn longest_idle(&self) -> Option<Idle> {
        let mut idle = self.idle.lock();
        (idle.len() > 1).then(|| idle.pop_front())?
    }
}

impl Loan {
    /// Reverts what the test has changed, and puts the control plane into the pool.
    pub fn give_back(mut self, plane: ControlPlane) {
        let changes = plane.etcd.changes_since(&self.snapshot);
        // No check shows when the API server has gone back to a CRD's earlier schema.
        let is_own_crd = |key: &String| key.starts_with(CRD_KEYS) && self.snapshot.has(key);
        if changes.iter().any(is_own_crd) {
            return;
        }
        plane.etcd.revert(&changes, &mut self.snapshot);
        self.pool.idle.lock().push_back(Idle {
            plane,
            loan: self,
            since: Instant::now(),
        });
    }

    /// Names whatever differs from the state in which the first test got the control plane.
    fn leftovers(&self, plane: &ControlPlane) -> Vec<String> {
        let mut leftovers = plane.etcd.changes_since(&self.snapshot);
        leftovers.extend(
            served(&plane.client)
                .symmetric_difference(&self.served)
                .cloned(),
        );
        leftovers
    }
}

/// The API versions in the API server's discovery, and the [`SETTINGS`] in its watch caches.
fn served(client: &Client) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    let discovery = client.call("GET", "/apis", None).unwrap();
    for group in discovery["groups"].as_array().unwrap() {
        let versions = group["versions"].as_array().unwrap().iter();
        names.extend(versions.map(|it| text(&it["groupVersion"]).to_owned()));
    }
    for kind in SETTINGS {
        let cached = client.cached_names(kind).into_iter();
        names.extend(cached.map(|name| format!("{kind} {name}")));
    }
    names
}
