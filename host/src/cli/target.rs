//! A WasmController or WasmPolicy, as the commands name it, change it and wait for it.

use oarlock_manifests::install::ResourceName;
use std::{fmt, ops::Deref, time::Duration};

use anyhow::{Result, bail, ensure};
use oarlock_core::{
    api::{ControllerStatus, Period},
    guest::PluginType,
    model::{ObjectKey, marks, text},
    plan::status::reported_obstacle,
};
use oarlock_kube::{Api, Patch, Resource, lease_of};
use serde_json::Value;
use tokio::time::Instant;

use super::output::{GREEN, PLAIN, RED, paint, spinner};

pub const POLL: Duration = Duration::from_millis(100);
/// New RBAC and new CRDs take a moment to hold, and the host a moment to try again.
const SETTLING: Duration = Duration::from_secs(4);
/// A leader renews its lease at least twice in this time.
const SILENCE: Duration = Duration::from_secs(5);
pub const MANAGER: &str = "oarlock-cli";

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

    /// With the object, which may be missing only if NAME says which kind it is.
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
            found.extend((object.is_some() || plugin_types.len() == 1).then_some((target, object)));
        }
        ensure!(
            found.len() < 2,
            "both a controller and a policy are named {name}; say controller/{name} or policy/{name}"
        );
        found.pop().ok_or_else(|| {
            anyhow::anyhow!(
                "no controller or policy is named {name}; `kubectl get oarlock` lists them"
            )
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

    /// Stores the change from `old` to `new`, unless someone else has changed the spec meanwhile.
    pub async fn store(&self, api: &Api, old: &Value, new: &Value) -> Result<()> {
        if old == new {
            return Ok(());
        }
        let ((resource, key), mut patch) = (self.address(), merge_patch(old, new));
        let mut live = old.clone();
        loop {
            patch["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
            match api
                .patch(&resource, &key, MANAGER, Patch::Merge(&patch))
                .await
            {
                // The host has written its status.
                Err(error) if error.code == 409 => live = self.get(api).await?.unwrap_or_default(),
                other => return Ok(other.map(drop)?),
            }
            ensure!(
                live["spec"] == old["spec"],
                "someone else has just changed {self}; try again"
            );
        }
    }

    /// A spec that follows a tag does not change with it, so its status is of the last poll.
    pub async fn wait_for_poll(&self, api: &Api, sha256: &str) -> Result<()> {
        let (_spinner, started) = (
            spinner("waiting for the host to poll the tag"),
            Instant::now(),
        );
        while let Some(object) = self.get(api).await? {
            let interval = serde_json::from_value::<Period>(
                object["spec"]["plugin"]["oci"]["pollInterval"].clone(),
            );
            let is_seen = ["current", "candidate"]
                .iter()
                .any(|it| object["status"][it]["sha256"] == sha256);
            if is_seen
                || object["status"]["observedGeneration"] != object["metadata"]["generation"]
                || !interval.is_ok_and(|it| started.elapsed() < it.0 + SILENCE * 6)
            {
                break;
            }
            tokio::time::sleep(POLL * 5).await;
        }
        Ok(())
    }

    /// Tells how the rollout goes until it has ended. Returns the object, if its spec's revision serves.
    pub async fn follow(&self, api: &Api, host_namespace: &str) -> Result<Option<Value>> {
        let (spinner, mut liveness) = (spinner("waiting for the host"), HostLiveness::default());
        let (mut last, mut since) = (None, Instant::now());
        loop {
            let Some(object) = self.get(api).await? else {
                bail!("{self} is gone")
            };
            let status: ControllerStatus =
                serde_json::from_value(object["status"].clone()).unwrap_or_default();
            if status.observed_generation == object["metadata"]["generation"].as_i64() {
                let Some(obstacle) = reported_obstacle(&object["status"]) else {
                    drop(spinner);
                    let (revision, version) = status
                        .current
                        .map(|it| (it.revision, it.version))
                        .unwrap_or_default();
                    say!(
                        "{self} is {}: {}",
                        paint(GREEN, "Ready"),
                        paint(
                            PLAIN,
                            format!("the revision {revision} serves (version {version})")
                        )
                    );
                    return Ok(Some(object));
                };
                if last.replace(obstacle.clone()).as_ref() != Some(&obstacle) {
                    since = Instant::now();
                    spinner.set_message(text::printable(&obstacle.message));
                    if obstacle.reason == "Progressing" {
                        spinner.suspend(|| note!("{}", paint(PLAIN, &obstacle.message)));
                    }
                }
                let may_pass = ["Forbidden", "InvalidParent", "SourceFailed"]
                    .contains(&&*obstacle.reason)
                    && since.elapsed() < SETTLING;
                if obstacle.stalled && !may_pass && !is_released(&object, &status) {
                    drop(spinner);
                    say!(
                        "{self} is {}: {}",
                        paint(RED, "not Ready"),
                        paint(PLAIN, &obstacle)
                    );
                    let samples = status
                        .rollout
                        .filter(|_| obstacle.reason == "Held")
                        .map(|rollout| rollout.samples);
                    samples
                        .iter()
                        .flatten()
                        .for_each(|sample| say!("  {}", paint(PLAIN, sample)));
                    return Ok(None);
                }
            }
            if liveness.has_stopped(api, host_namespace, &object).await {
                drop(spinner);
                say!(
                    "{self} is stored, but no host is running; start one with `{}`",
                    host_command(&object)
                );
                return Ok(None);
            }
            tokio::time::sleep(POLL).await;
        }
    }
}

/// A hold that has been approved, which the host has yet to notice.
fn is_released(object: &Value, status: &ControllerStatus) -> bool {
    let Some((candidate, rollout)) = status.candidate.as_ref().zip(status.rollout.as_ref()) else {
        return false;
    };
    rollout.phase == oarlock_core::api::Phase::Held
        && object["spec"]["suspend"] != true
        && status
            .conditions
            .first()
            .is_some_and(|ready| ready.reason == "Held")
        && object["metadata"]["annotations"][marks::APPROVE]
            == oarlock_core::plan::rollout::approval_for(&candidate.revision, rollout)
}

fn shard(object: &Value) -> Option<&str> {
    object["metadata"]["labels"][marks::SHARD]
        .as_str()
        .filter(|_| object["kind"] == "WasmController")
}

fn host_command(object: &Value) -> String {
    shard(object).map_or("oarlock run".into(), |shard| {
        format!("oarlock run --shard {shard}")
    })
}

/// Tells whether a host is running from whether its lease keeps changing.
#[derive(Default)]
pub struct HostLiveness {
    last: Option<(Value, Instant)>,
    pub is_alive: bool,
}

impl HostLiveness {
    pub async fn has_stopped(&mut self, api: &Api, host_namespace: &str, object: &Value) -> bool {
        let (leases, key) = lease_of(host_namespace, shard(object));
        // A caller who may not see the lease can only wait.
        let Ok(lease) = api.get(&leases, &key).await else {
            self.is_alive = true;
            return false;
        };
        let spec = lease
            .map(|mut lease| lease["spec"].take())
            .unwrap_or_default();
        let is_held = spec["holderIdentity"].is_string();
        if self.last.as_ref().is_none_or(|(last, _)| *last != spec) {
            self.is_alive = self.last.replace((spec, Instant::now())).is_some() && is_held;
        }
        // A standby takes this long to replace a leader that has died.
        self.last
            .as_ref()
            .is_some_and(|(_, since)| since.elapsed() > if is_held { SILENCE * 4 } else { SILENCE })
    }
}

fn merge_patch(old: &Value, new: &Value) -> Value {
    let (Value::Object(old), Value::Object(new)) = (old, new) else {
        return new.clone();
    };
    let removed = old
        .keys()
        .filter(|key| !new.contains_key(*key))
        .map(|key| (key.clone(), Value::Null));
    let changed = new
        .iter()
        .filter(|(key, value)| old.get(*key) != Some(value));
    changed
        .map(|(key, value)| {
            (
                key.clone(),
                merge_patch(old.get(key).unwrap_or(&Value::Null), value),
            )
        })
        .chain(removed)
        .collect()
}
