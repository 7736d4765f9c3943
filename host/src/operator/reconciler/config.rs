//! The settings for every reconcile of one controller.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use oarlock_core::{
    api::RolloutStep,
    model::{Object, ObjectKey, strong_hash},
    rollout::assignment::Assigned,
};
use oarlock_engine::{Baseline, DeleteGate, Revision, hash_settings};
use oarlock_kube::{Api, Cache, Caches, Resource};
use oarlock_live::Fleet;

use super::settled::BUILD;

/// The settings for every reconcile. Each sync of the controller replaces them as a whole, and
/// a running reconcile keeps the ones it began with.
pub struct ServingConfig {
    /// The WasmController.
    pub controller: Object,
    /// The generation of its spec, which for a delegated controller counts the team's changes too.
    pub generation: Option<i64>,
    /// The client that impersonates the controller's service account.
    pub api: Api,
    pub fleet: Fleet,
    /// The spec's `rollout.minReady`.
    pub min_ready: Duration,
    pub caches: Arc<Caches>,
    /// The cache of the parents.
    pub parents: Arc<Cache>,
    /// The API resource of the parent kind.
    pub resource: Arc<Resource>,
    /// Whether every policy that covers the controller's children is ready to judge them.
    pub knows_policies: bool,
    /// Changes when such a policy may give other verdicts.
    pub policy_fingerprint: u64,
    /// How many of the grant's reads are down.
    pub down_reads: usize,
    /// Whether a revision that some parents were last served by is still being loaded.
    pub is_loading_baseline: bool,
    /// The cache of the Namespaces, while a rollout selects by their labels.
    pub namespaces: Option<Arc<Cache>>,
    /// The WasmController has the finalizer that makes it release its parents before it goes. Until
    /// it has, no parent may get the controller's finalizer.
    pub has_release_parents_finalizer: bool,
    /// See [`Self::settings_hash`].
    pub settings_hash: OnceLock<u128>,
}

impl ServingConfig {
    /// The revision that serves this parent, or `None` if its module is not loaded.
    pub fn revision_for(&self, parent: &Object) -> Option<&Revision> {
        let namespace = self.namespace_of(parent);
        let id = self.fleet.revision_id_for(parent, namespace.as_ref())?;
        self.fleet.revision(id).or_else(|| {
            // A parent that waits for a version must go even if the revision that last served it is lost.
            let waits = self.fleet.assignment.of(parent, namespace.as_ref()) == Assigned::Waiting;
            self.fleet
                .current()
                .filter(|_| waits && !self.is_loading_baseline)
        })
    }

    /// What the parent's deletes are checked against. Returns `None` if that needs an earlier revision, the baseline,
    /// which may still be loading. `met` is the last revision that this host saw plan for the parent with no delete
    /// held.
    pub(super) fn gate_for(
        &self,
        parent: &Object,
        revision: &Revision,
        met: Option<&str>,
    ) -> Option<DeleteGate> {
        let gate = self.fleet.gate_for(parent, revision, met);
        let is_unknown = matches!(gate.baseline, Some(Baseline::Unknown));
        (!is_unknown || !self.is_loading_baseline).then_some(gate)
    }

    /// Whether a rollout step's selectors match the parent with this key.
    pub fn selects(&self, step: &RolloutStep, key: &ObjectKey) -> bool {
        self.parents
            .get(key)
            .is_some_and(|parent| step.selects(&parent, self.namespace_of(&parent).as_ref()))
    }

    fn namespace_of(&self, parent: &Object) -> Option<Object> {
        let namespaces = self.namespaces.as_ref()?;
        namespaces.get(&ObjectKey::of_namespace(&parent.key.namespace))
    }

    /// The value for [`oarlock_engine::Reuse::settings`].
    pub(super) fn settings_hash(&self) -> u128 {
        *self.settings_hash.get_or_init(|| {
            let Fleet {
                grant,
                limits,
                policies,
                converter,
                ..
            } = &self.fleet;
            let settings = hash_settings(grant, *limits, policies, converter);
            strong_hash((settings, *BUILD))
        })
    }

    /// Whether any parent could get another decision, even from the same revision.
    pub(super) fn changes_every_decision_of(&self, old: &Self) -> bool {
        self.policy_fingerprint != old.policy_fingerprint
            || self.down_reads != old.down_reads
            || self.fleet.grant != old.fleet.grant
            || self.fleet.limits != old.fleet.limits
            || self.min_ready != old.min_ready
            || self.has_release_parents_finalizer != old.has_release_parents_finalizer
    }

    /// The parents that another revision serves than under the `old` config, and all parents with a pin or a
    /// version. Returns none
    /// if both configs assign revisions alike.
    pub(super) fn moved_since(&self, old: &Self) -> Vec<Object> {
        let id = |revision: Option<&Revision>| revision.map(|revision| revision.id.clone());
        if self.fleet.assigns_like(&old.fleet)
            && self.is_loading_baseline == old.is_loading_baseline
        {
            return Vec::new();
        }
        let mut parents = self.parents.all();
        parents.retain(|parent| {
            id(self.revision_for(parent)) != id(old.revision_for(parent))
                || parent.pin.is_some()
                || parent.plugin_version.is_some()
        });
        parents
    }
}
