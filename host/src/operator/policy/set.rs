//! A snapshot of the policies, which reconciles and the webhook evaluate.

use std::sync::Arc;

use oarlock_core::{
    api::{AppliesTo, Match, Mode},
    model::{Grant, View, quick_hash},
};
use oarlock_engine::{Policies, Policy};
use tokio::sync::Semaphore;

/// The policies that are in force on this host at one moment, as the board has published them.
#[derive(Clone)]
pub struct PolicySet {
    /// The policies of `in_force`.
    pub policies: Policies,
    pub in_force: Vec<InForce>,
    /// The `match` of each policy that will judge children, and is about to come into force for the first time.
    pub(super) awaited: Vec<Match>,
    /// The watch on the WasmPolicies is lost, so this set may be out of date.
    pub(super) is_stale: bool,
}

/// One policy that is in force.
#[derive(Clone)]
pub struct InForce {
    pub policy: Arc<Policy>,
    /// A hash of the spec in force.
    pub spec_hash: u64,
    /// A hash of all that its verdicts depend on.
    pub(super) fingerprint: u64,
    pub readiness: PolicyReadiness,
    /// No revision of it has served yet, on any host.
    pub is_new: bool,
    /// The webhook's threads for this policy: first for its enforced rules, then for its advisory rules. Each has its
    /// own limit, so that slow rules delay no others.
    pub(super) plugin_threads: [Arc<Semaphore>; 2],
}

/// Whether a policy can judge on this host, or is worth waiting for.
#[derive(Clone, Copy, PartialEq)]
pub enum PolicyReadiness {
    /// This host is loading it for the first time.
    Loading,
    /// A cache that it depends on is being listed.
    CatchingUp,
    /// It is as ready as it will be, which includes that it has failed to load.
    Settled,
}

impl InForce {
    pub fn plugin_threads(&self, advisory: bool) -> Arc<Semaphore> {
        self.plugin_threads[usize::from(advisory)].clone()
    }

    pub(super) fn selects_namespaces(&self) -> bool {
        !self.policy.spec.matches.namespace_selector.is_empty()
    }

    /// Returns a copy whose fingerprint and readiness also depend on the labels of Namespaces, if the policy selects by
    /// those. `changes` counts the changes to the labels, and is `None` while the Namespaces are not listed.
    pub(super) fn with_namespace_labels(&self, changes: Option<u64>) -> Self {
        let mut in_force = self.clone();
        if self.selects_namespaces() {
            in_force.fingerprint = quick_hash((self.fingerprint, changes));
            if changes.is_none() && self.readiness == PolicyReadiness::Settled {
                in_force.readiness = PolicyReadiness::CatchingUp;
            }
        }
        in_force
    }

    /// Whether the children that it covers must wait for it.
    fn is_awaited(&self) -> bool {
        match self.readiness {
            PolicyReadiness::Loading => true,
            PolicyReadiness::CatchingUp => self.policy.spec.mode == Mode::Enforce,
            PolicyReadiness::Settled => false,
        }
    }
}

/// Whether the match may cover children under this grant.
fn covers(matches: &Match, grant: &Grant, view: &dyn View) -> bool {
    let mut kinds = grant.children.iter().map(|rule| rule.group_kind());
    kinds.any(|kind| matches.may_cover(&kind.group, &view.plural(&kind)))
}

impl PolicySet {
    pub(super) fn differs_from(&self, other: &Self) -> bool {
        let summary = |it: &InForce| (it.fingerprint, it.readiness, it.is_new);
        !self
            .in_force
            .iter()
            .map(summary)
            .eq(other.in_force.iter().map(summary))
            || self.awaited != other.awaited
            || self.is_stale != other.is_stale
    }

    /// The policies that may judge children under this grant.
    fn covering(&self, grant: &Grant, view: &dyn View) -> impl Iterator<Item = &InForce> {
        self.in_force.iter().filter(move |it| {
            let spec = &it.policy.spec;
            spec.applies_to.contains(&AppliesTo::Children) && covers(&spec.matches, grant, view)
        })
    }

    /// Changes when the parents under this grant must be decided again.
    pub fn fingerprint_for(&self, grant: &Grant, view: &dyn View) -> u64 {
        let covering = self.covering(grant, view);
        quick_hash(Vec::from_iter(covering.map(|it| it.fingerprint)))
    }

    /// Whether the parents under this grant must wait, since a policy cannot judge their children yet.
    pub fn is_pending_for(&self, grant: &Grant, view: &dyn View) -> bool {
        self.is_stale
            || self.covering(grant, view).any(InForce::is_awaited)
            || self
                .awaited
                .iter()
                .any(|matches| covers(matches, grant, view))
    }

    /// Whether every policy that judges children can do so.
    pub fn can_judge_children(&self) -> bool {
        let judges_children =
            |it: &&InForce| it.policy.spec.applies_to.contains(&AppliesTo::Children);
        !self.is_stale
            && !self
                .in_force
                .iter()
                .filter(judges_children)
                .any(InForce::is_awaited)
    }

    pub fn is_stale(&self) -> bool {
        self.is_stale
    }

    pub fn get(&self, name: &str) -> Option<&InForce> {
        self.in_force.iter().find(|it| it.policy.name == name)
    }
}
