//! The input of one sync of a controller, and what follows from it alone.

use oarlock_core::{
    api::{ControllerStatus, RevisionRecord, WasmController},
    controller::crd::is_candidate_released,
    model::{Grant, Object, OtherControllers},
    rollout::{delete_gate, history},
};
use oarlock_kube::Api;

use super::crd::{Mover, Revisions};
use crate::operator::{HostContext, reconciler::ServingConfig, revisions::Load};

/// What the controller's task knows before the cluster has been looked at.
pub struct SyncInput<'a> {
    pub object: &'a Object,
    pub controller: &'a WasmController,
    pub stored: &'a ControllerStatus,
    /// The client that impersonates the controller's service account.
    pub api: Api,
    pub grant: Grant,
    pub others: &'a OtherControllers,
    /// The revision that the spec asks for. The others are those in the status.
    pub wanted: &'a Load,
    pub current: Option<Load>,
    pub candidate: Option<Load>,
    pub converter: Option<Load>,
    /// The earlier revisions that parents are pinned to, or stay on.
    pub pinned: Vec<Load>,
    /// The revisions that last served the parents which the current revision has yet to reconcile. The current
    /// revision's deletes for those parents are checked against these.
    pub baselines: Vec<Load>,
}

impl SyncInput<'_> {
    pub fn crd_revisions(&self) -> Revisions {
        let loaded = |load: &Option<Load>| load.as_ref().and_then(Load::revision);
        Revisions {
            current: loaded(&self.current),
            candidate: loaded(&self.candidate).filter(|_| is_candidate_released(self.stored)),
            converter: loaded(&self.converter),
        }
    }

    /// The earlier revisions whose children some parent still has.
    pub fn earlier(&self) -> impl Iterator<Item = &Load> {
        self.pinned.iter().chain(&self.baselines)
    }

    /// Whether a rollout is under way that selects parents by the labels of their namespaces.
    pub fn needs_namespaces(&self) -> bool {
        let begun = self.stored.rollout.iter().flat_map(|it| &it.selected);
        let listed = self.controller.spec.rollout.steps.iter().flatten();
        let mut steps = listed.chain(begun);
        self.candidate.is_some() && steps.any(|step| !step.namespace_selector.is_empty())
    }

    /// Everything that a move on the CRD needs.
    pub fn mover(&self, host: &HostContext, config: &ServingConfig) -> Mover {
        let this = self.controller;
        Mover {
            api: self.api.clone(),
            controller: this.name().into(),
            parents: config.resource.clone(),
            sample: config
                .parents
                .all()
                .first()
                .map(|parent| parent.key.clone()),
            revisions: self.crd_revisions(),
            client_config: host.conversion_client(this.name()),
            limits: config.fleet.limits,
            allows_pins: this.spec.rollout.allow_pins,
            other_manager: self.others.other_crd_manager.clone(),
        }
    }
}

/// The revisions of the history that some parents still need.
#[derive(Default)]
pub struct EarlierRevisions {
    pub pinned: Vec<RevisionRecord>,
    pub baselines: Vec<RevisionRecord>,
}

impl EarlierRevisions {
    pub fn of(controller: &WasmController, status: &ControllerStatus) -> Self {
        let allows_pins = controller.spec.rollout.allow_pins;
        let baselines = delete_gate::baselines(&controller.spec, status);
        let mut earlier = Self::default();
        if !allows_pins && baselines.is_empty() && status.attempts.is_empty() {
            return earlier;
        }
        for entry in history::entries(status) {
            // This revision's rollout began and was abandoned. Parents for which it has run a `once` child stay on it.
            let is_given_up = status.is_attempted(&entry.record.revision)
                && status
                    .candidate
                    .as_ref()
                    .is_none_or(|it| it.revision != entry.record.revision);
            if is_given_up || (allows_pins && entry.pinned_parents > 0) {
                earlier.pinned.push(entry.record.clone());
            }
            if baselines.contains(&&*entry.record.revision) {
                earlier.baselines.push(entry.record);
            }
        }
        earlier
    }
}
