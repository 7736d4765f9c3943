//! Waits for the host to act on a WasmController or WasmPolicy that a command has changed, and prints how that goes.

use std::time::Duration;

use anyhow::{Result, bail};
use oarlock_core::{
    model::{Managed, Problem, marks, text},
    timers::timers,
};
use oarlock_kube::Api;
use oarlock_live::{HostWatch, Liveness};
use oarlock_manifests::install::{Draft, DraftSpec};
use tokio::time::Instant;

use crate::{
    cli::target::Target,
    output::{GREEN, PLAIN, RED, paint, serves, spinner},
};

/// The pause between requests while a command waits for the cluster.
pub const POLL: Duration = Duration::from_millis(100);
/// How long to put up with an error that may be temporary. New RBAC and new CRDs take a moment to
/// come into effect, and the host takes a moment to retry.
const GRACE_PERIOD: Duration = Duration::from_secs(4);

impl Target {
    /// Whether the resource that is `serving` has the plugin, config and mode that this command has `stored`. If not,
    /// it prints that someone else has changed the resource.
    pub fn confirm_serves(&self, stored: &Draft, serving: &Managed) -> Result<bool> {
        let revision = |spec: &DraftSpec| {
            (
                spec.plugin.clone(),
                spec.config.clone(),
                spec.mode.unwrap_or_default(),
            )
        };
        let is_same = revision(&stored.spec) == revision(&Draft::of(serving)?.spec);
        if !is_same {
            say!("that is not what was given: someone else has changed {self} since");
        }
        Ok(is_same)
    }

    /// Waits until the host has polled an OCI tag and found the module `sha256`, or until it should
    /// have. The spec does not change when a tag moves, so until then the status looks up to date
    /// while it describes the old module. Returns at once if the spec polls no tag.
    pub async fn wait_for_poll(&self, api: &Api, sha256: &str) -> Result<()> {
        let mut waiting = None;
        let started = Instant::now();
        while let Some(resource) = self.get(api).await? {
            let source = resource.plugin().unwrap_or_default();
            let intervals = source.artifacts().filter_map(|oci| oci.polled_every());
            let interval = intervals.max_by_key(|interval| interval.0);
            let is_seen = resource
                .current()
                .into_iter()
                .chain(resource.candidate())
                .any(|it| it.sha256 == sha256);
            // A standby may have to take over first.
            let is_poll_expected = interval
                .is_some_and(|interval| started.elapsed() < interval.0 + timers().lease * 2);
            let has_failed = resource
                .obstacle()
                .is_some_and(|it| it.reason == "SourceFailed");
            if is_seen || has_failed || !resource.is_observed() || !is_poll_expected {
                break;
            }
            waiting.get_or_insert_with(|| spinner("waiting for the host to poll the tag"));
            tokio::time::sleep(POLL * 5).await;
        }
        Ok(())
    }

    /// Prints the rollout's progress until it ends. Returns the resource if it became Ready, or
    /// `None` if it has stalled or no host is running.
    pub async fn follow(&self, api: &Api, host_namespace: &str) -> Result<Option<Managed>> {
        let spinner = spinner("waiting for the host");
        let mut host = None;
        let mut last_obstacle = None::<Problem>;
        let mut since = Instant::now();
        loop {
            let Some(resource) = self.get(api).await? else {
                bail!("{self} is gone")
            };
            let host =
                host.get_or_insert_with(|| HostWatch::new(api, host_namespace, resource.shard()));
            let mut liveness = host.look().await;
            // If a team may not read the lease, only silence tells it that no host runs.
            let is_silent = !resource.is_observed()
                || last_obstacle
                    .as_ref()
                    .is_some_and(|it| is_approved(&resource, it));
            if self.team.is_some() && is_silent && since.elapsed() > timers().lease * 4 / 3 {
                liveness = Liveness::Stopped;
            }
            match resource.obstacle() {
                _ if !resource.is_observed() => {}
                // Without a live host, Ready proves nothing: a host that has stopped, or one of another shard, wrote
                // it.
                None if !liveness.seems_alive() => {}
                None => {
                    drop(spinner);
                    self.report_ready(&resource);
                    return Ok(Some(resource));
                }
                Some(obstacle) => {
                    if last_obstacle.as_ref() != Some(&obstacle) {
                        last_obstacle = Some(obstacle.clone());
                        since = Instant::now();
                        spinner.set_message(text::printable(&obstacle.message));
                        if obstacle.reason == "Progressing" {
                            spinner.suspend(|| note!("{}", paint(PLAIN, &obstacle.message)));
                        }
                    }
                    let may_be_temporary =
                        ["Forbidden", "InvalidParent", "SourceFailed", "NotGranted"]
                            .contains(&&*obstacle.reason)
                            && since.elapsed() < GRACE_PERIOD;
                    if obstacle.stalled && !may_be_temporary && !is_approved(&resource, &obstacle) {
                        drop(spinner);
                        self.report_stalled(&resource, &obstacle);
                        return Ok(None);
                    }
                }
            }

            if liveness == Liveness::Stopped {
                drop(spinner);
                match self.team {
                    Some(_) => say!(
                        "{self} is stored, but no host has seen that; ask an administrator whether one is running"
                    ),
                    None => say!(
                        "{self} is stored, but no host is running; start one with `{}`",
                        host_command(&resource)
                    ),
                }
                return Ok(None);
            }
            tokio::time::sleep(POLL).await;
        }
    }

    fn report_ready(&self, resource: &Managed) {
        let (revision, version) = resource
            .current()
            .map_or(("", ""), |it| (&it.revision, &it.version));
        say!(
            "{self} is {}: {}",
            paint(GREEN, "Ready"),
            paint(PLAIN, serves(revision, version))
        );
    }

    fn report_stalled(&self, resource: &Managed, obstacle: &Problem) {
        say!(
            "{self} is {}: {}",
            paint(RED, "not Ready"),
            paint(PLAIN, obstacle)
        );
        let held = resource.rollout().filter(|_| obstacle.reason == "Held");
        for sample in held.iter().flat_map(|rollout| rollout.samples) {
            say!("  {}", paint(PLAIN, sample));
        }
    }
}

/// Whether the rollout is held but already approved, so that the host is about to continue it.
fn is_approved(resource: &Managed, obstacle: &Problem) -> bool {
    let approval = resource.object().annotation(marks::APPROVE);
    obstacle.reason == "Held"
        && !resource.is_suspended()
        && approval.is_some()
        && approval == resource.holds().approval
}

/// The command that starts a host for this WasmController or WasmPolicy.
pub fn host_command(resource: &Managed) -> String {
    resource.shard().map_or("oarlock run".into(), |shard| {
        format!("oarlock run --shard {shard}")
    })
}
