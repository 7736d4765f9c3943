//! The settings for every reconcile of one controller.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use oarlock_core::{
    api::{Limits, RolloutStep},
    model::{Grant, Object, ObjectKey, View, strong_hash},
    rollout::{
        assignment::{Assigned, Assignment},
        delete_gate::DeleteGates,
    },
};
use oarlock_engine::{
    Baseline, Converter, DecisionInput, Gate, Policies, Revision, Trial, hash_settings,
};
use oarlock_kube::{Api, Cache, Caches, Resource};

use super::settled::BUILD;

/// The settings for every reconcile. Each step of the controller task replaces them as a whole, and
/// a running reconcile keeps the ones it began with.
pub struct ServingConfig {
    /// The WasmController.
    pub controller: Object,
    /// The client that impersonates the controller's service account.
    pub api: Api,
    pub grant: Arc<Grant>,
    pub limits: Limits,
    /// The spec's `rollout.minReady`.
    pub min_ready: Duration,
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
    /// How many of the grant's reads are down.
    pub down_reads: usize,
    /// This and `candidate` are `None` if there is no such revision, or its module is not loaded.
    pub current: Option<Revision>,
    pub candidate: Option<Revision>,
    /// The loaded revisions of the history that parents are pinned to, stay on or were last served by, by id.
    pub earlier: BTreeMap<String, Revision>,
    /// Whether one of those is still being loaded.
    pub is_loading_earlier: bool,
    pub gates: DeleteGates,
    pub assignment: Assignment,
    /// The cache of the Namespaces, while a rollout selects by their labels.
    pub namespaces: Option<Arc<Cache>>,
    pub converter: Converter,
    pub without_defaults: Arc<[String]>,
    /// The WasmController has the finalizer that makes it release its parents before it goes. Until
    /// it has, no parent may get the controller's finalizer.
    pub has_controller_finalizer: bool,
    /// See [`Self::settings_hash`].
    pub settings_hash: OnceLock<u128>,
}

impl ServingConfig {
    /// The revision that serves this parent, or `None` if its module is not loaded.
    pub fn revision_for(&self, parent: &Object) -> Option<&Revision> {
        match self
            .assignment
            .of(parent, self.namespace_of(parent).as_ref())
        {
            Assigned::Current => self.current.as_ref(),
            Assigned::Candidate => self.candidate.as_ref(),
            Assigned::Earlier(id) => self.earlier_revision(id),
        }
    }

    fn earlier_revision(&self, id: &str) -> Option<&Revision> {
        let current = self.current.as_ref().filter(|it| *it.id == *id);
        self.earlier.get(id).or(current)
    }

    /// What the parent's deletes are checked against, or `None` if its baseline may still be loading.
    /// `met` is the revision that it was last seen to meet.
    pub(super) fn gate_for(
        &self,
        parent: &Object,
        revision: &Revision,
        met: Option<&str>,
    ) -> Option<Gate> {
        let baseline = self.gates.baseline_of(parent, &revision.id, met);
        let baseline = match baseline.map(|id| self.earlier_revision(id)) {
            None => None,
            Some(Some(loaded)) => Some(Baseline::Loaded(loaded.clone())),
            Some(None) if self.is_loading_earlier => return None,
            Some(None) => Some(Baseline::Unknown),
        };
        Some(Gate {
            released: self.gates.released_for(&revision.id),
            baseline,
        })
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

    pub(super) fn is_candidate(&self, revision: &Revision) -> bool {
        self.candidate
            .as_ref()
            .is_some_and(|it| it.id == revision.id)
    }

    /// The checks that a parent must pass under this revision, if it is the candidate.
    fn trial_of(&self, revision: &Revision) -> Option<Trial> {
        self.is_candidate(revision).then(|| Trial {
            attempt: self.assignment.attempt().cloned(),
            current: self.current.clone(),
            // The API server has accepted the rules of a managed CRD, in a dry run.
            checks_rules: !matches!(self.converter, Converter::Unused),
            checks_conversion: self.assignment.cohort.is_empty()
                && self.assignment.attempt().is_none(),
        })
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
            converter: self.converter.clone(),
            without_defaults: self.without_defaults.clone(),
            trial: self.trial_of(revision),
            gate: Gate::default(),
            reuse: None,
        }
    }

    /// The value for [`oarlock_engine::Reuse::settings`].
    pub(super) fn settings_hash(&self) -> u128 {
        *self.settings_hash.get_or_init(|| {
            let settings = hash_settings(&self.grant, self.limits, &self.policies, &self.converter);
            strong_hash((settings, *BUILD))
        })
    }

    /// Whether any parent could get another decision, even from the same revision.
    pub(super) fn changes_every_decision_of(&self, old: &Self) -> bool {
        self.policy_fingerprint != old.policy_fingerprint
            || self.down_reads != old.down_reads
            || self.grant != old.grant
            || self.limits != old.limits
            || self.min_ready != old.min_ready
            || self.has_controller_finalizer != old.has_controller_finalizer
    }

    /// The parents that have a different revision or pin than under the `old` config.
    pub(super) fn moved_since(&self, old: &Self) -> Vec<Object> {
        let id = |revision: Option<&Revision>| revision.map(|revision| revision.id.clone());
        let assignment = |config: &Self| {
            (
                id(config.current.as_ref()),
                id(config.candidate.as_ref()),
                config.earlier.keys().cloned().collect::<Vec<_>>(),
                config.assignment.clone(),
            )
        };
        if assignment(self) == assignment(old) {
            return Vec::new();
        }
        let mut parents = self.parents.all();
        parents.retain(|parent| {
            id(self.revision_for(parent)) != id(old.revision_for(parent)) || parent.pin.is_some()
        });
        parents
    }
}
