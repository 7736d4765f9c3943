//! A TestEnvironment gives a team its own Namespace for a while, with a database restored from a
//! snapshot and the application on top of it.

mod children;

use std::time::{Duration, SystemTime};

use children::{Environment, VolumeSnapshot, VolumeSnapshotContent};
use jiff::Timestamp;
use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    batch::v1::Job,
    core::v1::{Namespace, PersistentVolumeClaim, Secret, Service},
    rbac::v1::RoleBinding,
};
use oarlock_sdk::{Error, Finalize, Progress, Reconcile, Request, Response, Result, json, plugin};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(kube::CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "examples.oarlock.dev",
    version = "v1",
    kind = "TestEnvironment",
    namespaced,
    status = "Status"
)]
#[kube(printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#)]
#[kube(printcolumn = r#"{"name":"Expires","type":"string","jsonPath":".status.expiresAt"}"#)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    /// The group that may use the environment.
    team: String,
    /// The application's image. Run with the argument `clean-up`, it undoes its work elsewhere.
    image: String,
    /// The name of the database snapshot to start from: one of those in the plugin's config.
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self == oldSelf", "message": "the snapshot is immutable"}]))]
    snapshot: String,
    /// How long the environment lives, such as 90m or 48h.
    #[serde(default = "week")]
    time_to_live: String,
}

fn week() -> String {
    "168h".into()
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    /// Provisioning, Ready, CleaningUp or CleanUpFailed.
    phase: Option<String>,
    /// Where the application is served.
    url: Option<String>,
    /// When the environment deletes itself.
    expires_at: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The CSI driver that holds the snapshots.
    driver: String,
    /// The storage system's handle of each snapshot, by the name that requests use.
    snapshots: std::collections::BTreeMap<String, String>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            driver: "hostpath.csi.k8s.io".into(),
            snapshots: [("nightly".into(), "nightly".into())].into(),
        }
    }
}

plugin!(Environments {
    parent: TestEnvironment { allow_delete: true },
    children: [
        Namespace { names: ["env-*"] },
        VolumeSnapshotContent { names: ["env-*"] },
        RoleBinding,
        Secret,
        VolumeSnapshot,
        PersistentVolumeClaim,
        StatefulSet,
        Deployment,
        Service,
        Job,
    ],
    config: Config,
    finalizer: true,
    rbac_rules: json!([{"apiGroups": ["rbac.authorization.k8s.io"], "resources": ["clusterroles"], "resourceNames": ["edit"], "verbs": ["bind"]}]),
});

impl Reconcile for Environments {
    fn reconcile(request: &Request<Self>, response: &mut Response<Self>) -> Result<()> {
        let parent = request.parent();
        let config = request.config();
        let now = Timestamp::try_from(request.now())?;

        let lifetime: jiff::SignedDuration = parent.spec.time_to_live.parse().map_err(|_| {
            Error::stalled(
                "InvalidSpec",
                "spec.timeToLive is not a duration such as 48h",
            )
        })?;
        let expiry = parent
            .metadata
            .creation_timestamp
            .as_ref()
            .map_or(now, |created| created.0)
            .checked_add(lifetime)?;
        if expiry <= now {
            response.delete_parent();
            return Ok(());
        }
        response.requeue_after(expiry.duration_since(now).unsigned_abs());

        let unknown_snapshot = || {
            Error::stalled(
                "InvalidSpec",
                format!("spec.snapshot must be one of {:?}", config.snapshots.keys()),
            )
        };
        let handle = config
            .snapshots
            .get(&parent.spec.snapshot)
            .ok_or_else(unknown_snapshot)?;

        // The host creates the Namespace before the children in it, so they need no `after`.
        let env = Environment::new(request.namespace(), request.name())?;
        response.add(env.namespace());
        response.add(env.access(&parent.spec.team));
        let credentials = response
            .add(env.credentials(&request.password("database", "password")))
            .create_only()
            .id();

        let content = response
            .add(env.snapshot_content(&config.driver, handle))
            .create_only()
            .set_ready(true)
            .id();
        let snapshot = response
            .add(env.snapshot())
            .after(content)
            .set_ready(true)
            .id();
        // A claim may stay Pending until a Pod uses it. It is declared ready as soon as it exists,
        // or the database would wait for it forever.
        let claim = response
            .add(env.claim())
            .after(snapshot)
            .set_ready(true)
            .id();

        response.add(env.service("database", 5432));
        let database = response
            .add(env.database())
            .after(credentials)
            .after(claim)
            .id();
        response
            .add(env.application(&parent.spec.image))
            .after(database);
        response.add(env.service("app", 8080));

        let is_up = request
            .child::<Deployment>("app")
            .is_some_and(|app| app.ready());
        let phase = if is_up { "Ready" } else { "Provisioning" };
        response.set_status(Status {
            phase: Some(phase.into()),
            url: Some(env.url()),
            expires_at: Some(expiry.to_string()),
        });
        Ok(())
    }
}

impl Finalize for Environments {
    fn finalize(request: &Request<Self>, response: &mut Response<Self>) -> Result<Progress> {
        let set_phase = |response: &mut Response<Self>, phase: &str| {
            response.set_status(Status {
                phase: Some(phase.into()),
                ..Status::default()
            })
        };
        set_phase(response, "CleaningUp");

        // Revoke the team's access before the clean-up starts.
        if let Some(access) = request.child::<RoleBinding>("team") {
            response.delete(&access);
            return Ok(Progress::Pending);
        }

        // The clean-up is done when a Job has succeeded. It is not needed if there is no
        // application that could have left anything outside the Namespace.
        let jobs = request.children::<Job>();
        if jobs.iter().any(|job| job.ready()) || request.child::<Deployment>("app").is_none() {
            return Ok(Progress::Done);
        }

        let attempt = current_attempt(request, response)?;
        let env = Environment::new(request.namespace(), request.name())?;
        response
            .add(env.clean_up(attempt, &request.parent().spec.image))
            .create_only()
            .set_ready(false);
        if let Some(failed) = jobs.iter().rfind(|job| job.failed()) {
            set_phase(response, "CleanUpFailed");
            response.set_condition(
                "CleanedUp",
                false,
                "JobFailed",
                format!(
                    "the Job {}/{} failed, and is tried again",
                    failed.namespace(),
                    failed.name()
                ),
            );
        }

        // Delete older Jobs. The previous attempt stays, so that its logs can be read.
        let kept = [attempt, attempt - 1].map(|number| format!("clean-up-{number}"));
        for job in &jobs {
            if !kept.iter().any(|name| name == job.name()) {
                response.delete(job);
            }
        }
        Ok(Progress::Pending)
    }
}

/// Returns the number of the clean-up Job that should exist. Each attempt is a Job of its own, so
/// the count is read from their names. After a failure the number goes up once an exponential
/// backoff has passed; until then, this requeues the parent.
fn current_attempt(
    request: &Request<Environments>,
    response: &mut Response<Environments>,
) -> Result<u32> {
    let latest: u32 = request
        .children::<Job>()
        .iter()
        .filter_map(|job| job.name().strip_prefix("clean-up-")?.parse().ok())
        .max()
        .unwrap_or(1);
    let job = request.child::<Job>(&format!("clean-up-{latest}"));
    let Some(failed) = job.filter(|job| job.failed()) else {
        return Ok(latest);
    };

    let created = failed.object()?.metadata.creation_timestamp;
    let started = created.map_or(Timestamp::UNIX_EPOCH, |time| time.0);
    let backoff = Duration::from_secs(1 << latest.min(10));
    let retry_at = SystemTime::from(started) + backoff;
    match retry_at.duration_since(request.now()) {
        Ok(wait) if !wait.is_zero() => {
            response.requeue_after(wait);
            Ok(latest)
        }
        _ => Ok(latest + 1),
    }
}
