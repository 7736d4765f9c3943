//! Looks at the Pods of a parent's workloads when that is due, and tells a rollout how they are doing.

use std::time::Duration;

use futures::StreamExt;
use oarlock_core::{
    children::{
        Plan,
        workloads::{Circumstances, NewPods},
    },
    model::{Object, pods::PodReport},
};
use oarlock_engine::{Decision, Revision};
use oarlock_kube::clock;

use super::Reconcile;

/// How many lists of Pods one parent has under way.
const CONCURRENT_LISTS: usize = 4;

impl Reconcile<'_> {
    /// Lists the Pods of each workload among `children` that is due for a look, and records how they are doing.
    /// `was_left_unready` means that the parent is new to this host, and its stored status is not ready.
    pub(super) async fn look_at_pods(
        &mut self,
        children: &[Object],
        revision: &Revision,
        was_left_unready: bool,
    ) {
        let at = Circumstances {
            is_on_candidate: self.config.fleet.is_candidate(revision),
            was_left_unready,
            min_ready: self.config.min_ready,
            now: clock::now(),
        };
        let api = &self.reconciler.host_api;
        let list = async |workload: Object| (api.pods_of(&workload).await, workload);
        self.state.workloads.note_revision(&revision.id);
        let due = self.state.workloads.observe(children, at);
        let mut lists = futures::stream::iter(due)
            .map(list)
            .buffer_unordered(CONCURRENT_LISTS);
        while let Some((pods, workload)) = lists.next().await {
            let pods = match pods {
                Ok(pods) => Some(pods),
                // If the host may not list Pods, the workload's own status is all that there is to go by.
                Err(error) if error.code == 403 => {
                    tracing::warn!(
                        "crashes of Pods go unseen; is the host's RBAC that of this release? {error}"
                    );
                    Some(Vec::new())
                }
                Err(error) => {
                    tracing::warn!("the Pods of {} cannot be listed: {error}", workload.key);
                    None
                }
            };
            let report = pods.map(|pods| PodReport::of(&workload, &pods, at.min_ready, at.now));
            self.state.workloads.record(&workload, report, at);
        }
    }

    pub(super) fn next_look_in(&self) -> Option<Duration> {
        let next = self.state.workloads.next_look(self.config.min_ready)?;
        let remaining = Duration::try_from(next.duration_since(clock::now()));
        Some(remaining.unwrap_or_default())
    }

    /// Records in the parent's progress how its new Pods are doing, and since when a rollout has waited for it. Call
    /// this after `set_progress`, since it reads the obstacle that is set there.
    pub(super) fn note_new_pods(&mut self, revision: &Revision, decision: &Decision) {
        let Some(progress) = &mut self.state.progress else {
            return;
        };
        let is_on_candidate = self.config.fleet.is_candidate(revision);
        let plan = decision.plan.iter().filter(|_| is_on_candidate);
        let changes = || plan.clone().flat_map(Plan::workload_changes);
        progress.new_pods = match self.state.workloads.new_pods() {
            // The next reconcile sees the workloads that this one has written.
            NewPods::StayedUp | NewPods::Unready if changes().any(|step| step.due().is_some()) => {
                NewPods::Starting
            }
            NewPods::StayedUp if changes().next().is_some() => NewPods::Unready,
            NewPods::Failed(mut cause) => {
                decision.mask.text(&mut cause);
                NewPods::Failed(cause)
            }
            other => other,
        };
        progress.last_pod_failure = self.state.workloads.last_failure;
        let is_awaited = progress.obstacle.is_some() || progress.new_pods == NewPods::Starting;
        progress.awaited_since =
            (is_on_candidate && is_awaited).then(|| progress.awaited_since.unwrap_or(decision.now));
    }
}
