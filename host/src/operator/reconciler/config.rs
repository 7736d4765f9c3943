//! The settings for every reconcile of one controller.

use std::sync::Arc;

use oarlock_core::{
    api::Limits,
    model::{Grant, Object, View},
    plan::rollout::RolloutBucket,
};
use oarlock_engine::{DecisionInput, Policies, Revision};
use oarlock_kube::{Api, Cache, Caches, Resource};

/// The settings for every reconcile. Each step of the controller task replaces them as a whole, and
/// a running reconcile keeps the ones it began with.
pub struct ServingConfig {
    /// The WasmController.
    pub controller: Object,
    /// The client that impersonates the controller's service account.
    pub api: Api,
    pub grant: Arc<Grant>,
    pub limits: Limits,
    pub caches: Arc<Caches>,
    /// The cache of the parents.
    pub parents: Arc<Cache>,
    /// The API resource of the parent kind.
    pub resource: Arc<Resource>,
    pub policies: Policies,
    /// Whether every policy that covers the controller's children is ready to judge them.
    pub knows_policies: bool,
    /// Changes when such a policy may give other verdicts.
    pub policy_fingerprint: u64,
    /// This and `candidate` are `None` if there is no such revision, or its module is not loaded.
    pub current: Option<Revision>,
    pub candidate: Option<Revision>,
    /// The share of the parents that the candidate serves.
    pub percent: i64,
    /// The WasmController has the finalizer that makes it release its parents before it goes. Until
    /// it has, no parent may get the controller's finalizer.
    pub guarded: bool,
}

impl ServingConfig {
    /// The revision that serves this parent, or `None` if its module is not loaded.
    pub fn revision_for(&self, parent: &Object) -> Option<&Revision> {
        let is_moved = self.percent > 0 && RolloutBucket::of(&parent.uid).is_within(self.percent);
        if is_moved {
            self.candidate.as_ref()
        } else {
            self.current.as_ref()
        }
    }

    pub fn decision_input(
        &self,
        revision: &Revision,
        parent: Object,
        view: Arc<dyn View>,
        now: jiff::Timestamp,
    ) -> DecisionInput {
        DecisionInput {
            revision: revision.clone(),
            policies: self.policies.clone(),
            grant: self.grant.clone(),
            limits: self.limits,
            parent,
            view,
            now,
            seed: None,
            resync: false,
            memory: Default::default(),
        }
    }

    /// Whether any parent could get another decision, even from the same revision.
    pub(super) fn changes_every_decision_of(&self, old: &Self) -> bool {
        self.policy_fingerprint != old.policy_fingerprint
            || self.grant != old.grant
            || self.limits != old.limits
            || self.guarded != old.guarded
    }

    /// The parents that are served by a different revision than under the `old` config.
    pub(super) fn moved_since(&self, old: &Self) -> Vec<Object> {
        let id = |revision: Option<&Revision>| revision.map(|revision| revision.id.clone());
        let assignment = |config: &Self| {
            (
                id(config.current.as_ref()),
                id(config.candidate.as_ref()),
                config.percent,
            )
        };
        if assignment(self) == assignment(old) {
            return Vec::new();
        }
        let mut parents = self.parents.all();
        parents.retain(|parent| id(self.revision_for(parent)) != id(old.revision_for(parent)));
        parents
    }
}
