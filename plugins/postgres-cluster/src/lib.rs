//! A PostgresCluster gives one primary and its streaming replicas, and fails over between them.
//!
//! Each call makes one move, and what it knows is in the status and on the Pods:
//!
//! 1. The primary fails. The new choice goes into the status, and no Pod changes.
//! 2. The status names the new choice. The old primary's Pod is deleted.
//! 3. That Pod is gone. The choice is labelled primary, which promotes it, and `-rw` follows.

mod children;

use std::time::{Duration, SystemTime};

use children::{Cluster, PRIMARY, REPLICA, ROLE};
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim, Pod, Secret, Service};
use kube::ResourceExt;
use oarlock_sdk::{Observed, Reconcile, Request, Response, Result, plugin};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How long the primary may be unready before it counts as failed.
const PATIENCE: Duration = Duration::from_secs(30);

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
    /// A PostgreSQL image. Change it only within one major version.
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

    /// No kubelet will start it again.
    fn has_ended(&self) -> bool {
        self.pod
            .status
            .as_ref()
            .is_some_and(|status| status.phase.as_deref() == Some("Failed"))
    }

    /// `None` while it is ready.
    fn fails_at(&self) -> Option<SystemTime> {
        if self.observed.failed() || self.observed.deleting() {
            return Some(SystemTime::UNIX_EPOCH);
        }
        let mut conditions = self
            .pod
            .status
            .iter()
            .flat_map(|status| status.conditions.iter().flatten());
        let since = conditions
            .find(|condition| condition.type_ == "Ready")
            .and_then(|ready| ready.last_transition_time.clone());
        Some(SystemTime::from(since.or(self.pod.creation_timestamp())?.0) + PATIENCE)
            .filter(|_| !self.observed.ready())
    }
}

impl Reconcile for Clusters {
    fn reconcile(request: &Request<Self>, response: &mut Response<Self>) -> Result<()> {
        let (spec, cluster) = (&request.parent().spec, Cluster(request.name()));
        let pods = request.children::<Pod>().into_iter().map(|observed| {
            Ok(Instance {
                pod: observed.object()?,
                observed,
            })
        });
        let pods = pods.collect::<Result<Vec<_>>>()?;
        let find = |name: &str| {
            pods.iter()
                .find(|instance| instance.observed.name() == name)
        };
        let mut names: Vec<_> = (1..=spec.instances)
            .map(|number| format!("{}-{number}", request.name()))
            .collect();

        let recorded = request
            .parent()
            .status
            .as_ref()
            .and_then(|status| status.primary.clone());
        let mut primary = recorded
            .clone()
            .or(last_primary(request)?)
            .unwrap_or(names[0].clone());
        let fails_at = find(&primary)
            .filter(|_| names.contains(&primary))
            .map_or(Some(SystemTime::UNIX_EPOCH), Instance::fails_at);
        let is_fit = |name: &&String| {
            find(name).is_some_and(|instance| instance.observed.ready() && !instance.is_primary())
        };
        match (
            fails_at.map(|time| time.duration_since(request.now())),
            names.iter().find(is_fit),
        ) {
            (Some(Ok(left)), _) => response.requeue_after(left + Duration::from_secs(1)),
            (Some(Err(_)), Some(successor)) => {
                response.warn(
                    "FailingOver",
                    format!("{successor} takes over from {primary}"),
                );
                primary = successor.clone();
            }
            _ => {}
        }
        response.set_status(Status {
            primary: Some(primary.clone()),
        });

        response
            .add(cluster.credentials(&request.password(request.name(), "password")))
            .create_only()
            .retain();
        response.add(cluster.script());
        response.add(cluster.service("r", None));
        response.add(cluster.service("ro", Some((ROLE, REPLICA))));

        let must_go = |instance: &Instance| {
            instance.has_ended() || (instance.is_primary() && instance.observed.name() != primary)
        };
        let is_recorded = recorded.as_ref() == Some(&primary);
        if !is_recorded || pods.iter().any(must_go) {
            for instance in &pods {
                match is_recorded && must_go(instance) {
                    true => response.delete(&instance.observed),
                    false => _ = response.keep(&instance.observed).set_ready(true),
                }
            }
            request
                .child::<Service>(&format!("{}-rw", request.name()))
                .inspect(|service| _ = response.keep(service));
            response.set_condition(
                "Ready",
                false,
                "Recovering",
                format!("{primary} is chosen as the primary; no other may be left"),
            );
            return Ok(());
        }

        // A chain of `update_after` is the upgrade: replicas first, one at a time.
        names.retain(|name| *name != primary);
        let mut previous = None;
        for name in names.iter().chain([&primary]) {
            let role = if *name == primary { PRIMARY } else { REPLICA };
            let claim = response
                .add(cluster.claim(name, role, &spec.storage))
                .retain()
                .set_ready(true)
                .id();
            // A promotion changes one label, and waits for nothing.
            let promoted = find(name).filter(|instance| role == PRIMARY && !instance.is_primary());
            let image = promoted
                .and_then(|instance| {
                    instance
                        .pod
                        .spec
                        .as_ref()?
                        .containers
                        .first()?
                        .image
                        .as_ref()
                })
                .unwrap_or(&spec.image);
            let pod = response
                .add(cluster.pod(name, role, image))
                .recreate()
                .after(claim);
            if let Some(previous) = previous.filter(|_| promoted.is_none()) {
                pod.update_after(previous);
            }
            previous = Some(pod.id());
        }
        let rw = response.add(cluster.service("rw", Some((children::INSTANCE, &primary))));
        previous.inspect(|primary| _ = rw.update_after(*primary));
        Ok(())
    }
}

/// The claims outlive the parent, and so remember its primary when the status does not.
fn last_primary(request: &Request<Clusters>) -> Result<Option<String>> {
    for claim in request.children::<PersistentVolumeClaim>() {
        if claim
            .object()?
            .labels()
            .get(ROLE)
            .is_some_and(|role| role == PRIMARY)
        {
            return Ok(Some(claim.name().into()));
        }
    }
    Ok(None)
}
