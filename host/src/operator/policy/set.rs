//! A snapshot of the policies, which reconciles and the webhook evaluate.

use std::{collections::BTreeMap, sync::Arc};

use oarlock_core::{
    api::Target,
    model::{Grant, View, quick_hash},
};
use oarlock_engine::{Policies, Policy};
use tokio::sync::Semaphore;

#[derive(Clone)]
pub struct PolicySet {
    pub policies: Policies,
    /// For each policy, a hash of all that its verdicts depend on, or `None` while it is first
    /// loading.
    pub(super) fingerprints: Vec<Option<u64>>,
    /// For each policy, whether it reads from a cache that has lost its watch.
    pub(super) stale_inputs: Vec<bool>,
    /// The watch on the WasmPolicies is lost, so this set may be out of date.
    pub(super) is_stale: bool,
    /// See [`Self::plugin_threads_of`].
    pub(super) plugin_threads: BTreeMap<Arc<str>, Arc<Semaphore>>,
}

impl PolicySet {
    pub(super) fn differs_from(&self, other: &Self) -> bool {
        self.fingerprints != other.fingerprints
            || self.stale_inputs != other.stale_inputs
            || self.is_stale != other.is_stale
    }

    /// The indexes of the policies that may judge children under this grant.
    fn covering(&self, grant: &Grant, view: &dyn View) -> Vec<usize> {
        let kinds: Vec<_> = grant
            .children
            .iter()
            .map(|rule| (view.plural(&rule.group_kind()), rule.group_kind().group))
            .collect();
        let covers = |policy: &Policy| {
            let matches = &policy.spec.matches;
            policy.spec.applies_to.contains(&Target::Children)
                && kinds
                    .iter()
                    .any(|(plural, group)| matches.may_cover(group, plural))
        };
        (0..self.policies.all.len())
            .filter(|index| covers(&self.policies.all[*index]))
            .collect()
    }

    /// Changes when the parents under this grant must be decided again.
    pub fn fingerprint_for(&self, grant: &Grant, view: &dyn View) -> u64 {
        let fingerprints: Vec<_> = self
            .covering(grant, view)
            .into_iter()
            .map(|index| self.fingerprints[index])
            .collect();
        quick_hash(fingerprints)
    }

    /// Whether the parents under this grant must wait, since a policy cannot judge their children
    /// yet.
    pub fn is_pending_for(&self, grant: &Grant, view: &dyn View) -> bool {
        self.is_stale
            || self
                .covering(grant, view)
                .into_iter()
                .any(|index| self.cannot_judge_yet(index))
    }

    fn cannot_judge_yet(&self, index: usize) -> bool {
        self.fingerprints[index].is_none() || self.stale_inputs[index]
    }

    /// Whether every policy can judge.
    pub(super) fn all_can_judge(&self) -> bool {
        !self.is_stale && !(0..self.fingerprints.len()).any(|index| self.cannot_judge_yet(index))
    }

    /// The policies that are past their first load, whether or not it succeeded.
    pub fn past_first_load(&self) -> impl Iterator<Item = &Arc<Policy>> {
        self.policies
            .all
            .iter()
            .zip(&self.fingerprints)
            .filter_map(|(policy, fingerprint)| fingerprint.and(Some(policy)))
    }

    /// Limits the threads on which one policy answers the webhook, so that a slow policy delays no
    /// other.
    pub fn plugin_threads_of(&self, name: &str) -> Arc<Semaphore> {
        self.plugin_threads
            .get(name)
            .cloned()
            .unwrap_or_else(|| Arc::new(Semaphore::new(1)))
    }

    pub fn is_pending(&self, name: &str) -> bool {
        self.index_of(name)
            .is_some_and(|index| self.cannot_judge_yet(index))
    }

    pub fn is_stale(&self) -> bool {
        self.is_stale
    }

    pub fn has_stale_input(&self, name: &str) -> bool {
        self.index_of(name)
            .is_some_and(|index| self.stale_inputs[index])
    }

    fn index_of(&self, name: &str) -> Option<usize> {
        self.policies
            .all
            .iter()
            .position(|policy| policy.name == name)
    }
}
