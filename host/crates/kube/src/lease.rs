//! Leader election on a Lease.
//!
//! Clocks are never compared between hosts. A standby takes over a lease that it has seen unchanged
//! for `Timers::lease`. The leader writes only within `Timers::renew_deadline` of the start of its last
//! renewal. That is shorter, so the leader stops writing before a standby can start.
//!
//! A host that is not *fit*, since it has yet to load something, lets the others go first.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use k8s_openapi::{
    api::coordination::v1::LeaseSpec,
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
};
use oarlock_core::{model::ObjectKey, timers::timers};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::{sync::watch, time::Instant};

use crate::{Api, ApiError, Patch, Resource};

const POLL_EVERY: Duration = Duration::from_millis(500);
/// The annotation on the Lease that lists its holder's [`Candidacy::lacks`].
const LACKS: &str = "oarlock.dev/lacks";

/// How long a host that is not fit leaves a free lease to the others.
fn unfit_host_delay() -> Duration {
    timers().lease / 5
}

/// What a host says of itself in the election.
#[derive(Clone, Default, PartialEq)]
pub struct Candidacy {
    pub is_fit: bool,
    /// The revisions that it has failed to load.
    pub lacks: BTreeSet<String>,
}

/// Guards writes: it is open only while this host is sure that it holds the lease. It stores the
/// time at which that certainty ends. See [`Api::fenced`].
#[derive(Clone, Default)]
pub struct Fence(Arc<Mutex<Option<Instant>>>);

impl Fence {
    pub fn is_open(&self) -> bool {
        self.0.lock().is_some_and(|until| Instant::now() < until)
    }
}

/// Returns the resource and the key of the Lease that the hosts of a shard compete for.
pub fn lease_of(namespace: &str, shard: Option<&str>) -> (Resource, ObjectKey) {
    let leases = Resource::known("coordination.k8s.io/v1", "Lease", true);
    let key = leases.key(
        namespace,
        &shard.map_or("oarlock".into(), |shard| format!("oarlock-{shard}")),
    );
    (leases, key)
}

/// Where this host stands in the election.
#[derive(Clone, Copy, PartialEq)]
pub enum LeaseState {
    Leading,
    Standby,
    /// This host can neither lead nor see who does.
    Unreachable,
}

/// The body of a create or a merge patch of the Lease. Unlike k8s-openapi's `Lease`, it sends no
/// `apiVersion` or `kind`, which the API server takes from the path.
#[derive(Serialize)]
struct LeaseBody<Spec> {
    metadata: ObjectMeta,
    spec: Spec,
}

/// This host's part in the election.
pub struct Election {
    api: Api,
    leases: Resource,
    key: ObjectKey,
    identity: String,
    pub fence: Fence,
    /// Whether this host is the leader. Unlike the fence, it stays true through an outage of the
    /// API server, until another host is seen to hold the lease.
    pub leading: watch::Sender<bool>,
    pub candidacy: watch::Sender<Candidacy>,
    /// The revisions that the holder of the lease has failed to load. `None` if the Lease lacks that
    /// annotation.
    pub leader_lacks: watch::Sender<Option<BTreeSet<String>>>,
    /// Since when every read has shown the lease to be free. A failed read resets this, because the other hosts
    /// probably could not take the lease during that outage either.
    free_since: Option<Instant>,
    /// The lease as last seen, and when it was first seen in that state.
    seen: Option<(Value, Instant)>,
}

impl Election {
    pub fn new(api: Api, namespace: &str, shard: Option<&str>) -> Self {
        let (leases, key) = lease_of(namespace, shard);
        let machine = std::env::var("HOSTNAME").unwrap_or_else(|_| "host".into());
        let identity = format!("{machine}_{:08x}", fastrand::u32(..));
        let leading = watch::Sender::new(false);
        Self {
            api,
            leases,
            key,
            identity,
            fence: Fence::default(),
            leading,
            candidacy: watch::Sender::default(),
            leader_lacks: watch::Sender::default(),
            free_since: None,
            seen: None,
        }
    }

    /// Takes part in the election and never returns. `report` is called after each attempt to take,
    /// renew or read the lease.
    pub async fn run(&mut self, mut report: impl FnMut(LeaseState)) {
        let mut last_error = None;
        let mut candidacy = self.candidacy.subscribe();
        loop {
            let started = Instant::now();
            let pool = self.api.connections.pool();
            let attempt =
                tokio::time::timeout(timers().renew_deadline() / 2, self.try_acquire_or_renew())
                    .await;
            if attempt.is_err() {
                self.api.connections.replace(&pool);
            }
            let attempt = attempt.unwrap_or_else(|elapsed| Err(ApiError::no_reply(elapsed)));

            match &attempt {
                Ok(leads) => {
                    // Open the fence until the deadline if this host leads, and close it otherwise.
                    *self.fence.0.lock() = leads.then_some(started + timers().renew_deadline());
                    let has_changed = self
                        .leading
                        .send_if_modified(|leading| std::mem::replace(leading, *leads) != *leads);
                    if has_changed && *leads {
                        tracing::info!("leading under {}", self.key);
                    } else if has_changed {
                        tracing::info!("another host has taken {}", self.key);
                    }
                }
                // A conflict is only a lost race, and a repeated error has been logged already.
                Err(error) if error.is_conflict() || last_error.as_ref() == Some(error) => {}
                Err(error) if error.is_not_found() => {
                    tracing::info!("waiting for the namespace {}", self.key.namespace)
                }
                Err(error) => tracing::warn!("{} cannot be held: {error}", self.key),
            }

            let has_failed = attempt
                .as_ref()
                .is_err_and(|error| !error.is_conflict() && !error.is_not_found());
            let state = if self.fence.is_open() {
                LeaseState::Leading
            } else if has_failed {
                LeaseState::Unreachable
            } else {
                LeaseState::Standby
            };
            report(state);

            let delay = if attempt == Ok(true) {
                timers().renew_period()
            } else {
                POLL_EVERY
            };
            tokio::time::timeout(delay, candidacy.changed()).await.ok();
            last_error = attempt.err();
        }
    }

    /// Takes or renews the lease unless another host holds it. Returns whether this host holds it.
    async fn try_acquire_or_renew(&mut self) -> Result<bool, ApiError> {
        // This clears the field. It is set again below only if this read also finds the lease free.
        let free_since = self.free_since.take();
        let lease = self.api.get(&self.leases, &self.key).await?;
        if let Some(lease) = &lease
            && self.seen.as_ref().is_none_or(|(seen, _)| seen != lease)
        {
            self.seen = Some((lease.clone(), Instant::now()));
        }

        // If the lease has been deleted, its last holder may still be writing. So the lease as last
        // seen counts until it runs out.
        let (last, since) = self.seen.clone().unwrap_or((Value::Null, Instant::now()));
        let holder = last["spec"]["holderIdentity"].as_str().unwrap_or_default();
        let lacks = last["metadata"]["annotations"][LACKS].as_str();
        let lacks = lacks.map(|all| all.split_whitespace().map(str::to_owned).collect());
        self.leader_lacks
            .send_if_modified(|old| std::mem::replace(old, lacks.clone()) != lacks);

        if holder != self.identity {
            if !holder.is_empty() && since.elapsed() < timers().lease {
                return Ok(false);
            }
            // The lease is free: it has no holder, or it has run out.
            let free_since = *self
                .free_since
                .insert(free_since.unwrap_or_else(Instant::now));
            // A host that is not fit gives the other hosts time to take the lease first. If this host has never
            // seen a lease, it assumes that no other host is waiting.
            if !self.candidacy.borrow().is_fit
                && !last.is_null()
                && free_since.elapsed() < unfit_host_delay()
            {
                return Ok(false);
            }
        }

        let now = MicroTime(jiff::Timestamp::now());
        let mut spec = LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(timers().lease.as_secs() as i32),
            renew_time: Some(now.clone()),
            ..LeaseSpec::default()
        };
        // A renewal leaves these two fields out, so the merge patch keeps their values.
        if holder != self.identity {
            let transitions = last["spec"]["leaseTransitions"].as_i64();
            spec.acquire_time = Some(now);
            spec.lease_transitions =
                Some(transitions.map_or(0, |count| (count as i32).saturating_add(1)));
        }

        let written = match lease {
            Some(lease) => self.update(&lease, spec).await?,
            None => self.create(spec).await?,
        };
        self.seen = Some((written, Instant::now()));
        Ok(true)
    }

    fn metadata(&self) -> ObjectMeta {
        let lacks = Vec::from_iter(self.candidacy.borrow().lacks.iter().cloned());
        ObjectMeta {
            annotations: Some([(LACKS.into(), lacks.join(" "))].into()),
            ..ObjectMeta::default()
        }
    }

    async fn create(&self, spec: LeaseSpec) -> Result<Value, ApiError> {
        let metadata = ObjectMeta {
            name: Some(self.key.name.to_string()),
            namespace: Some(self.key.namespace.to_string()),
            ..self.metadata()
        };
        let manifest = json!(LeaseBody { metadata, spec });
        self.api.create(&self.leases, &manifest).await
    }

    /// Merges `spec` into the lease. Fails with a conflict if it has changed since `lease` was
    /// read.
    async fn update(&self, lease: &Value, spec: impl Serialize) -> Result<Value, ApiError> {
        let version = lease["metadata"]["resourceVersion"].as_str();
        let metadata = ObjectMeta {
            resource_version: version.map(String::from),
            ..self.metadata()
        };
        let patch = json!(LeaseBody { metadata, spec });
        self.api
            .patch(&self.leases, &self.key, "oarlock", Patch::Merge(&patch))
            .await
    }

    /// Closes the fence and releases the lease, so that a standby need not wait for it to run out.
    pub async fn resign(self) {
        *self.fence.0.lock() = None;
        let release = async {
            let lease = self.api.get(&self.leases, &self.key).await.ok()??;
            if lease["spec"]["holderIdentity"] != *self.identity {
                return None;
            }
            // A merge patch removes a field only if it is null, and `LeaseSpec` would leave it out.
            self.update(&lease, json!({"holderIdentity": null}))
                .await
                .ok()
        };
        tokio::time::timeout(Duration::from_secs(2), release)
            .await
            .ok();
    }
}
