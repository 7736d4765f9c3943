//! Leader election on a Lease.
//!
//! Clocks are never compared between hosts. A standby takes a lease that it has seen unchanged for
//! [`DURATION`]. The leader writes only within [`TRUSTED`] of the start of its last renewal.

use std::{sync::Arc, time::Duration};

use oarlock_core::model::ObjectKey;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{sync::watch, time::Instant};

use crate::{Api, ApiError, Patch, Resource};

const DURATION: Duration = Duration::from_secs(15);
const TRUSTED: Duration = Duration::from_secs(10);
const RENEW_EVERY: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_millis(500);

/// Open while this host is sure that it leads.
#[derive(Clone, Default)]
pub struct Fence(Arc<Mutex<Option<Instant>>>);

impl Fence {
    pub fn is_open(&self) -> bool {
        self.0.lock().is_some_and(|until| Instant::now() < until)
    }
}

pub fn lease_of(namespace: &str, shard: Option<&str>) -> (Resource, ObjectKey) {
    let leases = Resource::known("coordination.k8s.io/v1", "Lease", true);
    let key = leases.key(
        namespace,
        &shard.map_or("oarlock".into(), |shard| format!("oarlock-{shard}")),
    );
    (leases, key)
}

#[derive(Clone, Copy, PartialEq)]
pub enum LeaseState {
    Leading,
    Standby,
    /// This host can neither lead nor see who does.
    Unreachable,
}

pub struct Election {
    api: Api,
    leases: Resource,
    key: ObjectKey,
    identity: String,
    pub fence: Fence,
    /// Stays true through an outage, until another host is seen to hold the lease.
    pub leading: watch::Sender<bool>,
    /// The lease as last seen, and since when it has been so.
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
            seen: None,
        }
    }

    /// Never returns. `report` is called after each attempt to take, renew or read the lease.
    pub async fn run(&mut self, mut report: impl FnMut(LeaseState)) {
        let mut last_error = None;
        loop {
            let started = Instant::now();
            let pool = self.api.connections.pool();
            let attempt = tokio::time::timeout(TRUSTED / 2, self.contend()).await;
            if attempt.is_err() {
                self.api.connections.replace(&pool);
            }
            let attempt = attempt.unwrap_or_else(|elapsed| Err(ApiError::no_reply(elapsed)));
            match &attempt {
                Ok(leads) => {
                    *self.fence.0.lock() = leads.then_some(started + TRUSTED);
                    if self
                        .leading
                        .send_if_modified(|leading| std::mem::replace(leading, *leads) != *leads)
                    {
                        tracing::info!(
                            "{} {}",
                            if *leads {
                                "leading under"
                            } else {
                                "another host has taken"
                            },
                            self.key
                        );
                    }
                }
                Err(error) if error.is_conflict() || last_error.as_ref() == Some(error) => {}
                Err(error) if error.is_not_found() => {
                    tracing::info!("waiting for the namespace {}", self.key.namespace)
                }
                Err(error) => tracing::warn!("{} cannot be held: {error}", self.key),
            }
            let has_failed = attempt
                .as_ref()
                .is_err_and(|error| !error.is_conflict() && !error.is_not_found());
            report(match () {
                () if self.fence.is_open() => LeaseState::Leading,
                () if has_failed => LeaseState::Unreachable,
                () => LeaseState::Standby,
            });
            tokio::time::sleep(if attempt == Ok(true) {
                RENEW_EVERY
            } else {
                LOOK_EVERY
            })
            .await;
            last_error = attempt.err();
        }
    }

    async fn contend(&mut self) -> Result<bool, ApiError> {
        let lease = self.api.get(&self.leases, &self.key).await?;
        if let Some(lease) = lease
            .as_ref()
            .filter(|lease| self.seen.as_ref().is_none_or(|(seen, _)| seen != *lease))
        {
            self.seen = Some((lease.clone(), Instant::now()));
        }
        // A lease that was deleted still binds those who saw it.
        let (last, since) = self.seen.clone().unwrap_or((Value::Null, Instant::now()));
        let holder = last["spec"]["holderIdentity"].as_str().unwrap_or_default();
        if !holder.is_empty() && holder != self.identity && since.elapsed() < DURATION {
            return Ok(false);
        }
        let now = format!("{:.6}", jiff::Timestamp::now());
        let mut spec = json!({"holderIdentity": self.identity, "leaseDurationSeconds": DURATION.as_secs(), "renewTime": now});
        if holder != self.identity {
            spec["acquireTime"] = now.into();
            spec["leaseTransitions"] = last["spec"]["leaseTransitions"]
                .as_i64()
                .map_or(0, |count| count + 1)
                .into();
        }
        let written = match lease {
            Some(lease) => self.update(&lease, spec).await?,
            None => {
                let metadata = json!({"name": *self.key.name, "namespace": *self.key.namespace});
                self.api
                    .create(
                        &self.leases,
                        &json!({"metadata": metadata, "spec": spec}),
                        false,
                    )
                    .await?
            }
        };
        self.seen = Some((written, Instant::now()));
        Ok(true)
    }

    async fn update(&self, lease: &Value, spec: Value) -> Result<Value, ApiError> {
        let patch = json!({"metadata": {"resourceVersion": lease["metadata"]["resourceVersion"]}, "spec": spec});
        self.api
            .patch(&self.leases, &self.key, "oarlock", Patch::Merge(&patch))
            .await
    }

    /// Lets a standby take over at once.
    pub async fn resign(self) {
        *self.fence.0.lock() = None;
        let release = async {
            let lease = self.api.get(&self.leases, &self.key).await.ok()??;
            (lease["spec"]["holderIdentity"] == *self.identity).then_some(())?;
            self.update(&lease, json!({"holderIdentity": null}))
                .await
                .ok()
        };
        tokio::time::timeout(Duration::from_secs(2), release)
            .await
            .ok();
    }
}
