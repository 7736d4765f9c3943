//! Finds the WasmController or WasmPolicy that a command names, changes it, and waits for the host.

use std::{fmt, ops::Deref, time::Duration};

use anyhow::{Result, bail, ensure};
use oarlock_core::{
    api::{ControllerStatus, Period},
    children::status::reported_obstacle,
    guest::PluginType,
    model::{ObjectKey, marks, text},
    timers::timers,
};
use oarlock_kube::{Api, Patch, Resource, lease_of};
use oarlock_manifests::install::ResourceName;
use serde_json::Value;
use tokio::time::Instant;

use super::output::{GREEN, PLAIN, RED, paint, serves, spinner};

/// The pause between requests while a command waits for the cluster.
pub const POLL: Duration = Duration::from_millis(100);
/// How long to put up with an error that may be temporary. New RBAC and new CRDs take a moment to
/// come into effect, and the host takes a moment to retry.
const GRACE_PERIOD: Duration = Duration::from_secs(4);
/// The field manager of everything that the commands write.
pub const MANAGER: &str = "oarlock-cli";

/// The WasmController or WasmPolicy that a command acts on. It need not exist.
pub struct Target(ResourceName);

impl Deref for Target {
    type Target = ResourceName;

    fn deref(&self) -> &ResourceName {
        &self.0
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Target {
    pub fn new(plugin_type: PluginType, name: &str) -> Result<Self> {
        ResourceName::new(plugin_type, name).map(Self)
    }

    /// Resolves a NAME argument, and fetches the object. A missing object is an error for a bare
    /// name, and `None` for `controller/x` or `policy/x`.
    pub async fn find(api: &Api, argument: &str) -> Result<(Self, Option<Value>)> {
        let (plugin_types, name) = match argument.split_once('/') {
            None => (vec![PluginType::Reconciler, PluginType::Policy], argument),
            Some(("controller" | "wasmcontroller", name)) => (vec![PluginType::Reconciler], name),
            Some(("policy" | "wasmpolicy", name)) => (vec![PluginType::Policy], name),
            Some(_) => bail!("{argument} is not controller/NAME, policy/NAME or NAME"),
        };
        let mut found = Vec::new();
        for plugin_type in &plugin_types {
            let target = Self::new(*plugin_type, name)?;
            let object = target.get(api).await?;
            if object.is_some() || plugin_types.len() == 1 {
                found.push((target, object));
            }
        }
        ensure!(
            found.len() < 2,
            "both a controller and a policy are named {name}; say controller/{name} or policy/{name}"
        );
        found.pop().ok_or_else(|| {
            anyhow::anyhow!("no controller or policy is named {name}; `oarlock status` lists them")
        })
    }

    pub fn address(&self) -> (Resource, ObjectKey) {
        let resource = Resource::own(self.kind());
        let key = resource.key("", &self.name);
        (resource, key)
    }

    pub async fn get(&self, api: &Api) -> Result<Option<Value>> {
        let (resource, key) = self.address();
        Ok(api.get(&resource, &key).await?)
    }

    /// Stores the change from `old` to `new`, unless someone else has changed the spec meanwhile. Returns the
    /// resource as it is stored.
    pub async fn store(&self, api: &Api, old: &Value, new: &Value) -> Result<Value> {
        if old == new {
            return Ok(old.clone());
        }
        let (resource, key) = self.address();
        let mut patch = merge_patch(old, new);
        let mut live = old.clone();
        loop {
            patch["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
            match api
                .patch(&resource, &key, MANAGER, Patch::Merge(&patch))
                .await
            {
                // The conflict is usually with a status write by the host, so read and try again.
                Err(error) if error.code == 409 => live = self.get(api).await?.unwrap_or_default(),
                other => return Ok(other?),
            }
            self.check_unchanged(old, &live)?;
        }
    }

    /// Fails unless `live` is the same object as `old`, with the same spec. Null stands for none.
    pub fn check_unchanged(&self, old: &Value, live: &Value) -> Result<()> {
        let same = |pointer| old.pointer(pointer) == live.pointer(pointer);
        ensure!(
            same("/spec") && same("/metadata/uid") && same("/metadata/deletionTimestamp"),
            self.lost_race()
        );
        Ok(())
    }

    pub fn lost_race(&self) -> anyhow::Error {
        anyhow::anyhow!(
            "someone else has just changed {self}, so this command has changed nothing; try again"
        )
    }

    /// Whether what a command has `stored` is what is `serving`. If not, it says so.
    pub fn confirm_serves(&self, stored: &Value, serving: &Value) -> bool {
        let revision = |resource: &Value| {
            let spec = &resource["spec"];
            let config = spec["config"].as_object().cloned().unwrap_or_default();
            (
                spec["plugin"].clone(),
                config,
                spec["mode"].as_str().unwrap_or("Enforce").to_owned(),
            )
        };
        let is_same = revision(stored) == revision(serving);
        if !is_same {
            say!("that is not what was given: someone else has changed {self} since");
        }
        is_same
    }

    /// Waits until the host has polled an OCI tag and found the module `sha256`, or until it should
    /// have. The spec does not change when a tag moves, so until then the status looks up to date
    /// while it describes the old module. Returns at once if the spec polls no tag.
    pub async fn wait_for_poll(&self, api: &Api, sha256: &str) -> Result<()> {
        let mut waiting = None;
        let started = Instant::now();
        while let Some(object) = self.get(api).await? {
            let interval = serde_json::from_value::<Period>(
                object["spec"]["plugin"]["oci"]["pollInterval"].clone(),
            );
            let is_seen = ["current", "candidate"]
                .iter()
                .any(|it| object["status"][it]["sha256"] == sha256);
            let is_new_spec =
                object["status"]["observedGeneration"] != object["metadata"]["generation"];
            let is_poll_expected =
                interval.is_ok_and(|interval| started.elapsed() < interval.0 + timers().lease * 2);
            if is_seen || is_new_spec || !is_poll_expected {
                break;
            }
            waiting.get_or_insert_with(|| spinner("waiting for the host to poll the tag"));
            tokio::time::sleep(POLL * 5).await;
        }
        Ok(())
    }

    /// Prints the rollout's progress until it ends. Returns the object if it became Ready, or
    /// `None` if it has stalled or no host is running.
    pub async fn follow(&self, api: &Api, host_namespace: &str) -> Result<Option<Value>> {
        let spinner = spinner("waiting for the host");
        let mut liveness = HostLiveness::default();
        let mut last_obstacle = None;
        let mut since = Instant::now();
        loop {
            let Some(object) = self.get(api).await? else {
                bail!("{self} is gone")
            };
            let status: ControllerStatus =
                serde_json::from_value(object["status"].clone()).unwrap_or_default();
            if status.observed_generation == object["metadata"]["generation"].as_i64() {
                let Some(obstacle) = reported_obstacle(&object["status"]) else {
                    // The status is then what the last host has left, or the host of another shard.
                    if is_unserved(api, host_namespace, shard(&object)).await {
                        if !liveness.has_stopped(api, host_namespace, &object).await {
                            tokio::time::sleep(POLL).await;
                            continue;
                        }
                        drop(spinner);
                        return Ok(self.report_no_host(&object));
                    }
                    drop(spinner);
                    let (revision, version) = status
                        .current
                        .map(|it| (it.revision, it.version))
                        .unwrap_or_default();
                    say!(
                        "{self} is {}: {}",
                        paint(GREEN, "Ready"),
                        paint(PLAIN, serves(&revision, &version))
                    );
                    return Ok(Some(object));
                };

                if last_obstacle.as_ref() != Some(&obstacle) {
                    last_obstacle = Some(obstacle.clone());
                    since = Instant::now();
                    spinner.set_message(text::printable(&obstacle.message));
                    if obstacle.reason == "Progressing" {
                        spinner.suspend(|| note!("{}", paint(PLAIN, &obstacle.message)));
                    }
                }

                let may_be_temporary = ["Forbidden", "InvalidParent", "SourceFailed"]
                    .contains(&&*obstacle.reason)
                    && since.elapsed() < GRACE_PERIOD;
                if obstacle.stalled && !may_be_temporary && !is_approved(&object, &status) {
                    drop(spinner);
                    say!(
                        "{self} is {}: {}",
                        paint(RED, "not Ready"),
                        paint(PLAIN, &obstacle)
                    );
                    if obstacle.reason == "Held"
                        && let Some(rollout) = &status.rollout
                    {
                        for sample in &rollout.samples {
                            say!("  {}", paint(PLAIN, sample));
                        }
                    }
                    return Ok(None);
                }
            }

            if liveness.has_stopped(api, host_namespace, &object).await {
                drop(spinner);
                return Ok(self.report_no_host(&object));
            }
            tokio::time::sleep(POLL).await;
        }
    }

    fn report_no_host(&self, object: &Value) -> Option<Value> {
        say!(
            "{self} is stored, but no host is running; start one with `{}`",
            host_command(object)
        );
        None
    }
}

/// Whether the rollout is held but already approved, so that the host is about to continue it.
fn is_approved(object: &Value, status: &ControllerStatus) -> bool {
    let approval = object["metadata"]["annotations"][marks::APPROVE].as_str();
    object["spec"]["suspend"] != true
        && status
            .conditions
            .first()
            .is_some_and(|ready| ready.reason == "Held")
        && approval.is_some()
        && approval == status.holds.approval.as_deref()
}

/// The shard that a WasmController is labelled with. A WasmPolicy has none.
pub fn shard(object: &Value) -> Option<&str> {
    object["metadata"]["labels"][marks::SHARD]
        .as_str()
        .filter(|_| object["kind"] == "WasmController")
}

/// The command that starts a host for this WasmController or WasmPolicy.
pub fn host_command(object: &Value) -> String {
    shard(object).map_or("oarlock run".into(), |shard| {
        format!("oarlock run --shard {shard}")
    })
}

/// Whether the lease of this shard has no live holder. False if it cannot be read, as when the user lacks the
/// right.
pub async fn is_unserved(api: &Api, host_namespace: &str, shard: Option<&str>) -> bool {
    let (leases, key) = lease_of(host_namespace, shard);
    let Ok(lease) = api.get(&leases, &key).await else {
        return false;
    };
    let spec = &lease.unwrap_or_default()["spec"];
    let renewed = spec["renewTime"]
        .as_str()
        .and_then(|time| time.parse().ok());
    let is_recent = |time: jiff::Timestamp| time + timers().lease * 3 > oarlock_kube::clock::now();
    !spec["holderIdentity"].is_string() || !renewed.is_some_and(is_recent)
}

/// Tells whether a host is running from whether its lease keeps changing.
#[derive(Default)]
pub struct HostLiveness {
    /// The lease's spec, and when it was first seen with that value.
    last: Option<(Value, Instant)>,
    /// Set if a holder was seen to renew the lease, or if the lease cannot be read.
    pub is_alive: bool,
}

impl HostLiveness {
    /// Reads the lease, and returns whether it has gone unchanged for too long. Call it in a loop.
    pub async fn has_stopped(&mut self, api: &Api, host_namespace: &str, object: &Value) -> bool {
        let (leases, key) = lease_of(host_namespace, shard(object));
        // If the lease cannot be read, as when the user lacks the right, assume that a host runs.
        let Ok(lease) = api.get(&leases, &key).await else {
            self.is_alive = true;
            return false;
        };
        let spec = lease
            .map(|mut lease| lease["spec"].take())
            .unwrap_or_default();
        let is_held = spec["holderIdentity"].is_string();
        if self.last.as_ref().is_none_or(|(last, _)| *last != spec) {
            self.is_alive = self.last.is_some() && is_held;
            self.last = Some((spec, Instant::now()));
        }

        // If the lease has a holder that has died, allow time for a standby to replace it.
        let limit = if is_held {
            timers().lease * 4 / 3
        } else {
            timers().lease / 3
        };
        self.last
            .as_ref()
            .is_some_and(|(_, since)| since.elapsed() > limit)
    }
}

/// Returns the JSON merge patch that turns `old` into `new`.
fn merge_patch(old: &Value, new: &Value) -> Value {
    let (Value::Object(old), Value::Object(new)) = (old, new) else {
        return new.clone();
    };
    let mut patch = serde_json::Map::new();
    for (key, value) in new {
        let before = old.get(key);
        if before != Some(value) {
            patch.insert(
                key.clone(),
                merge_patch(before.unwrap_or(&Value::Null), value),
            );
        }
    }
    for key in old.keys() {
        if !new.contains_key(key) {
            patch.insert(key.clone(), Value::Null);
        }
    }
    patch.into()
}
