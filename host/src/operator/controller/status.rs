//! Writes a WasmController's status, and keeps the metrics that mirror it.

use std::{sync::Arc, time::Duration};

use oarlock_core::{
    api::{ControllerStatus, ParentCounts, Phase, RevisionRecord, TeamRequest},
    guest::PluginType,
    model::{ObjectKey, Problem, StoredController, reason},
    rollout::history,
};
use oarlock_kube::{Api, ApiError, Cache, Resource};
use tokio::time::Instant;

use crate::operator::{
    HostContext, driver::NextSync, report::Reporter, team::Team, telemetry::Series,
};

/// The least time between two writes that change only the counts.
const COUNT_EVERY: Duration = Duration::from_secs(1);

/// What a sync has worked out.
pub struct SyncOutcome {
    /// The next status, with the old conditions.
    pub status: ControllerStatus,
    /// What keeps the spec's revision from serving.
    pub obstacle: Option<Problem>,
    /// Why the latest load of that revision has failed. It may serve even so.
    pub load_fault: Option<Problem>,
}

/// Writes the status of one WasmController for its task, and remembers when it last did.
pub struct StatusWriter {
    api: Api,
    pub reporter: Reporter,
    last_write: Option<Instant>,
}

impl StatusWriter {
    pub fn new(host: &HostContext, controllers: &Arc<Cache>) -> Self {
        Self {
            api: host.api.clone(),
            reporter: Reporter::new(host, PluginType::Reconciler, controllers),
            last_write: None,
        }
    }

    /// Gives the status its conditions, and writes it if it has changed. If the write is put off, `next` is changed to
    /// ask for an earlier sync.
    pub async fn write(
        &mut self,
        stored: &StoredController,
        outcome: SyncOutcome,
        team: Option<&Team>,
        series: &Series,
        next: &mut NextSync,
    ) -> Result<(), ApiError> {
        let SyncOutcome {
            mut status,
            obstacle,
            load_fault,
        } = outcome;
        let (object, old) = (&stored.object, &stored.status);
        let serving = status
            .current
            .as_ref()
            .map_or("", |current| &current.revision);
        let mut ready = match &load_fault {
            Some(fault) => format!("the revision {serving} serves, though {}", fault.message),
            None => format!("the revision {serving} serves"),
        };
        ready.extend(stored.unfollowed().map(|it| format!("; {it}")));
        let is_short_load = self
            .reporter
            .is_short_load(object, &old.conditions, obstacle.as_ref());
        // During a short load the old conditions are kept. But they describe the old phase of the rollout, so they must
        // not be stored beside a new phase.
        let phase = |status: &ControllerStatus| status.rollout.as_ref().map(|it| it.phase);
        if is_short_load && phase(&status) == phase(old) {
            next.poll();
        } else {
            status.conditions =
                Reporter::conditions(object, &old.conditions, obstacle.as_ref(), &ready);
            status.observed_generation = object.generation;
        }

        update_metrics(series, &status);
        if status == *old {
            return Ok(());
        }

        let changes_only_counts = ControllerStatus {
            parents: old.parents,
            externals: old.externals,
            patches: old.patches,
            left_behind: old.left_behind.clone(),
            unready: old.unready.clone(),
            ..status.clone()
        } == *old;
        let next_count_in = self.last_write.map_or(Duration::ZERO, |at| {
            COUNT_EVERY.saturating_sub(at.elapsed())
        });
        if changes_only_counts && !next_count_in.is_zero() {
            next.within(next_count_in);
            return Ok(());
        }

        self.last_write = Some(Instant::now());
        self.record_requester(&object.key, team, old, &mut status)
            .await?;
        let warning = obstacle.or(load_fault);
        self.reporter
            .write(object, &status, warning.as_ref())
            .await?;
        if let Some(current) = status.current
            && old
                .current
                .as_ref()
                .is_none_or(|before| before.revision != current.revision)
        {
            self.reporter.announce(object, &current.revision);
        }
        Ok(())
    }

    /// Stores a team's new request, which takes effect in the next sync. If its spec has changed, the old conditions no
    /// longer hold.
    pub async fn write_request(
        &mut self,
        stored: &StoredController,
        request: TeamRequest,
    ) -> Result<(), ApiError> {
        let mut status = stored.status.clone();
        if status
            .delegated
            .as_ref()
            .is_none_or(|it| it.changes != request.changes)
        {
            let loading = Problem::waiting(reason::LOADING, "the plugin is being loaded");
            status.conditions =
                Reporter::conditions(&stored.object, &status.conditions, Some(&loading), "");
        }
        status.delegated = Some(request);
        self.reporter.write(&stored.object, &status, None).await
    }

    /// If the status has a new candidate, records in the history who has put it in the spec. The cache
    /// drops managedFields, so this takes a request.
    async fn record_requester(
        &self,
        key: &ObjectKey,
        team: Option<&Team>,
        stored: &ControllerStatus,
        status: &mut ControllerStatus,
    ) -> Result<(), ApiError> {
        let before = stored.candidate.as_ref().or(stored.current.as_ref());
        let is_new = |new: &&RevisionRecord| before.is_none_or(|it| it.revision != new.revision);
        let Some(new) = status.candidate.as_ref().filter(is_new) else {
            return Ok(());
        };
        let mut changed = Vec::new();
        if before.is_none_or(|it| it.plugin != new.plugin) {
            changed.push("plugin");
        }
        if before.is_none_or(|it| it.config != new.config) {
            changed.push("config");
        }

        let live = match team {
            Some(team) => team.read_rollout().await,
            None => {
                self.api
                    .get(&Resource::own(PluginType::Reconciler), key)
                    .await?
            }
        };
        if let Some((entry, live)) = status.history.last_mut().zip(live) {
            entry.requested_by =
                history::last_manager_of(&live["metadata"]["managedFields"], &changed);
        }
        Ok(())
    }
}

fn update_metrics(series: &Series, status: &ControllerStatus) {
    let ParentCounts {
        total,
        ready,
        stalled,
    } = status.parents.unwrap_or_default();
    for (state, count) in [
        ("ready", ready),
        ("stalled", stalled),
        ("progressing", total - ready - stalled),
    ] {
        series.set_parents(state, count);
    }

    for (kind, count) in [("external", status.externals), ("patch", status.patches)] {
        if let Some(count) = count {
            series.set_records(kind, count);
        }
    }
    for phase in [
        Phase::Rehearsing,
        Phase::Held,
        Phase::Progressing,
        Phase::Complete,
        Phase::RolledBack,
    ] {
        let is_active = status
            .rollout
            .as_ref()
            .is_some_and(|rollout| rollout.phase == phase);
        series.set_phase(&format!("{phase:?}"), is_active);
    }

    series.set_ready(
        status
            .conditions
            .iter()
            .any(|condition| condition.name == "Ready" && condition.is_true()),
    );
}
