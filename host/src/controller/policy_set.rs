//! The policies at one moment, as passes and the webhook judge by them.

use std::{collections::BTreeMap, sync::Arc};

use tokio::sync::Semaphore;

use crate::{
    api::Target,
    engine::{Policies, Policy},
    model::{Grant, View, quick_hash},
};

#[derive(Clone)]
pub struct PolicySet {
    pub policies: Policies,
    /// For each policy, a hash of all that its verdicts depend on, or `None` while it is first loading.
    pub(super) states: Vec<Option<u64>>,
    pub(super) lanes: BTreeMap<Arc<str>, Arc<Semaphore>>,
}

impl PolicySet {
    fn covering(&self, grant: &Grant, view: &dyn View) -> Vec<Option<u64>> {
        let kinds: Vec<_> = grant
            .children
            .iter()
            .map(|rule| (view.plural(&rule.group_kind()), rule.group_kind().group))
            .collect();
        let listed = |list: &[String], name: &str| {
            list.iter().any(|it| [Some("*"), Some(name)].contains(&it.split('/').next()))
        };
        let covers = |policy: &Policy| {
            let mut rules = policy.spec.matches.rules.iter();
            policy.spec.applies_to.contains(&Target::Children)
                && rules.any(|rule| {
                    kinds.iter().any(|(plural, group)| {
                        listed(&rule.api_groups, group) && listed(&rule.resources, plural)
                    })
                })
        };
        self.policies
            .all
            .iter()
            .zip(&self.states)
            .filter(|(policy, _)| covers(policy))
            .map(|(_, state)| *state)
            .collect()
    }

    /// Changes when the parents under this grant must be decided again.
    pub(super) fn fingerprint_for(&self, grant: &Grant, view: &dyn View) -> u64 {
        quick_hash(self.covering(grant, view))
    }

    pub(super) fn is_pending_for(&self, grant: &Grant, view: &dyn View) -> bool {
        self.covering(grant, view).contains(&None)
    }

    /// The policies that are past their first load, whether or not it succeeded.
    pub fn settled(&self) -> impl Iterator<Item = &Arc<Policy>> {
        self.policies.all.iter().zip(&self.states).filter_map(|(policy, state)| state.and(Some(policy)))
    }

    /// The threads on which a policy answers the webhook, so that a slow one holds up no other.
    pub fn lane(&self, name: &str) -> Arc<Semaphore> {
        self.lanes.get(name).cloned().unwrap_or_else(|| Arc::new(Semaphore::new(1)))
    }

    pub fn is_pending(&self, name: &str) -> bool {
        self.policies
            .all
            .iter()
            .zip(&self.states)
            .any(|(policy, state)| policy.name == name && state.is_none())
    }
}
