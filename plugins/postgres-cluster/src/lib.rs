//! Runs each PostgresCluster as one primary and its streaming replicas, with automatic failover.
//!
//! A plugin has no memory between calls, so the state of a failover is kept in the parent's status
//! and in the Pods' labels. Each reconcile takes one step:
//!
//! 1. The primary has failed. A successor is written to the status, and no Pod changes.
//! 2. The status names the successor. The old primary's Pod is deleted.
//! 3. That Pod is gone. The successor is labelled as the primary, and then the `-rw` Service is pointed
//!    at it. The label makes `instance.sh` catch up with the other instances, and promote it.

mod children;

use std::time::{Duration, SystemTime};

use children::{Cluster, INSTANCE, PRIMARY, REPLICA, ROLE};
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim, Pod, Secret, Service};
use kube::ResourceExt;
use oarlock_sdk::{Observed, Reconcile, Request, Response, Result, plugin};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How long the primary may be unready before it counts as failed.
const FAILOVER_DELAY: Duration = Duration::from_secs(30);

#[derive(kube::CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "examples.oarlock.dev",
    version = "v1",
    kind = "PostgresCluster",
    namespaced,
    status = "Status"
)]
#[kube(printcolumn = r#"{"name":"Primary","type":"string","jsonPath":".status.primary"}"#)]
pub struct Spec {
    /// The primary and the replicas together.
    #[schemars(range(min = 1, max = 9))]
    instances: u8,
    /// An image of PostgreSQL 14 or later. Change it only within one major version.
    image: String,
    /// The size of each instance's claim.
    storage: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Status {
    /// The instance that is, or is about to be, the primary.
    primary: Option<String>,
}

plugin!(Clusters {
    parent: PostgresCluster,
    children: [Secret, ConfigMap, PersistentVolumeClaim, Pod, Service]
});

/// One existing PostgreSQL Pod.
struct Instance<'a> {
    observed: Observed<'a, Pod>,
    pod: Pod,
}

impl Instance<'_> {
    fn is_primary(&self) -> bool {
        self.pod
            .labels()
            .get(ROLE)
            .is_some_and(|role| role == PRIMARY)
    }

    /// Whether the Pod is in the phase Failed, from which no kubelet will start it again.
    fn has_ended(&self) -> bool {
        self.pod
            .status
            .as_ref()
            .is_some_and(|status| status.phase.as_deref() == Some("Failed"))
    }

    /// The time from which this instance counts as failed, or `None` while it is ready. The Unix
    /// epoch stands for "already".
    fn fails_at(&self) -> Option<SystemTime> {
        if self.observed.failed() || self.observed.deleting() {
            return Some(SystemTime::UNIX_EPOCH);
        }
        if self.observed.ready() {
            return None;
        }

        let mut conditions = self
            .pod
            .status
            .iter()
            .flat_map(|status| status.conditions.iter().flatten());
        let last_transition = conditions
            .find(|condition| condition.type_ == "Ready")
            .and_then(|ready| ready.last_transition_time.clone());
        let unready_since = last_transition.or(self.pod.creation_timestamp())?;
        Some(SystemTime::from(unready_since.0) + FAILOVER_DELAY)
    }

    /// Whether this Pod has to be deleted before the instance named `primary` may serve.
    fn must_be_deleted(&self, primary: &str) -> bool {
        self.has_ended() || (self.is_primary() && self.observed.name() != primary)
    }

    fn image(&self) -> Option<&str> {
        self.pod.spec.as_ref()?.containers.first()?.image.as_deref()
    }
}

impl Reconcile for Clusters {
    fn reconcile(request: &Request<Self>, response: &mut Response<Self>) -> Result<()> {
        let parent = request.parent();
        let cluster = Cluster(request.name());
        let mut names: Vec<_> = (1..=parent.spec.instances)
            .map(|number| format!("{}-{number}", request.name()))
            .collect();
        let mut instances = Vec::new();
        for observed in request.children::<Pod>() {
            let pod = observed.object()?;
            instances.push(Instance { observed, pod });
        }

        let recorded = parent
            .status
            .as_ref()
            .and_then(|status| status.primary.clone());
        let current = recorded
            .clone()
            .or(last_primary(request)?)
            .unwrap_or(names[0].clone());
        // Fewer instances never cost the primary, since those that are left may not have all its commits.
        if !names.contains(&current) {
            names.pop();
            names.push(current.clone());
        }
        let primary = choose_primary(current, &names, &instances, request.now(), response);
        response.set_status(Status {
            primary: Some(primary.clone()),
        });

        let password = request.password(request.name(), "password");
        response
            .add(cluster.credentials(&password))
            .create_only()
            .retain();
        response.add(cluster.script(&names));
        for name in &names {
            response.add(cluster.instance_service(name));
        }
        response.add(cluster.service("r", None));
        response.add(cluster.service("ro", Some((ROLE, REPLICA))));

        // Steps 1 and 2 of a failover. To rule out two primaries, no Pod is created or promoted
        // until the choice is stored in the status and any other primary's Pod is gone.
        let is_recorded = recorded.as_ref() == Some(&primary);
        let must_be_deleted = |instance: &Instance| instance.must_be_deleted(&primary);
        if !is_recorded || instances.iter().any(must_be_deleted) {
            for instance in &instances {
                if is_recorded && must_be_deleted(instance) {
                    response.delete(&instance.observed);
                } else {
                    response.keep(&instance.observed).set_ready(true);
                }
            }
            if let Some(service) = request.child::<Service>(&format!("{}-rw", request.name())) {
                response.keep(&service);
            }
            response.set_condition(
                "Ready",
                false,
                "Recovering",
                format!("{primary} is chosen as the primary; no other may be left"),
            );
            return Ok(());
        }

        // Each Pod is updated after the previous one, so an upgrade goes one Pod at a time, with
        // the replicas first and the primary last.
        let replicas = names.iter().filter(|name| **name != primary);
        let mut previous_pod = None;
        for name in replicas.chain([&primary]) {
            let role = if *name == primary { PRIMARY } else { REPLICA };
            let claim = response
                .add(cluster.claim(name, role, &parent.spec.storage))
                .retain()
                .set_ready(true)
                .id();

            // A replica that is being promoted keeps its image, so that only its label changes and
            // it is not recreated. It does not wait for the other Pods either.
            let promoted =
                find(&instances, name).filter(|instance| role == PRIMARY && !instance.is_primary());
            let image = promoted
                .and_then(Instance::image)
                .unwrap_or(&parent.spec.image);
            let pod = response
                .add(cluster.pod(name, role, image))
                .recreate()
                .after(claim);
            if promoted.is_none()
                && let Some(previous_pod) = previous_pod
            {
                pod.update_after(previous_pod);
            }
            previous_pod = Some(pod.id());
        }

        let read_write = response.add(cluster.service("rw", Some((INSTANCE, &primary))));
        if let Some(primary_pod) = previous_pod {
            read_write.update_after(primary_pod);
        }
        Ok(())
    }
}

fn find<'a>(instances: &'a [Instance<'a>], name: &str) -> Option<&'a Instance<'a>> {
    instances
        .iter()
        .find(|instance| instance.observed.name() == name)
}

/// Returns the instance that should be the primary. That is `current`, unless it has failed and a
/// ready replica can take over. `names` are the instances that the spec asks for.
fn choose_primary(
    current: String,
    names: &[String],
    instances: &[Instance],
    now: SystemTime,
    response: &mut Response<Clusters>,
) -> String {
    // A primary that has no Pod has already failed.
    let fails_at =
        find(instances, &current).map_or(Some(SystemTime::UNIX_EPOCH), Instance::fails_at);
    let Some(fails_at) = fails_at else {
        return current;
    };

    // The primary is unready but may still recover, so check again just after the deadline.
    if let Ok(remaining) = fails_at.duration_since(now) {
        response.requeue_after(remaining + Duration::from_secs(1));
        return current;
    }

    let is_ready_replica =
        |instance: &Instance| instance.observed.ready() && !instance.is_primary();
    let successor = names
        .iter()
        .find(|name| find(instances, name).is_some_and(is_ready_replica));
    let Some(successor) = successor else {
        return current;
    };
    response.warn(
        "FailingOver",
        format!("{successor} takes over from {current}"),
    );
    successor.clone()
}

/// Finds the last primary from the labels of the claims. They are retained when the parent is
/// deleted, so they still identify the primary when a new parent has no status yet.
fn last_primary(request: &Request<Clusters>) -> Result<Option<String>> {
    for observed in request.children::<PersistentVolumeClaim>() {
        let claim = observed.object()?;
        if claim.labels().get(ROLE).is_some_and(|role| role == PRIMARY) {
            return Ok(Some(observed.name().into()));
        }
    }
    Ok(None)
}
