//! Collects what each policy's task has in force, and publishes all of it as one [`PolicySet`].
//!
//! A set is published only when every policy that exists has posted. So nothing is ever judged without a policy merely
//! because its task has yet to run.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use oarlock_core::{api::Match, model::Object};
use oarlock_engine::Policies;
use oarlock_kube::{Cache, CacheEvent, Caches};
use oarlock_live::namespaces_scope;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{InForce, PolicyReadiness, PolicySet};
use crate::operator::{HostContext, fitness::LackReporter};

/// What one policy's task has worked out.
#[derive(Clone, Default)]
pub struct Posting {
    pub in_force: Option<InForce>,
    /// The `match` of a policy whose first revision is about to come into force. The children that it matches wait for
    /// it, so that a policy that is applied together with a controller misses none of them.
    pub awaited: Option<Match>,
    pub is_audited: bool,
}

/// Where each policy's task posts what it has in force. A host has one.
pub struct Board {
    host: Arc<HostContext>,
    /// Wakes the supervisor, which then calls [`Self::set_policies`].
    wake: Arc<Notify>,
    /// Keeps a new host unready until every policy has settled for the first time.
    startup: LackReporter,
    /// Counts the changes to the labels of Namespaces.
    label_changes: Arc<AtomicU64>,
    state: Mutex<BoardState>,
}

#[derive(Default)]
struct BoardState {
    entries: Entries,
    /// Namespaces are watched only once a policy has a namespace selector.
    namespaces: Option<Arc<Cache>>,
}

/// The postings of all policies, by name.
#[derive(Default)]
struct Entries {
    by_name: BTreeMap<Arc<str>, BoardEntry>,
    /// The WasmPolicies have been listed, and are being watched.
    is_listed: bool,
}

struct BoardEntry {
    uid: Box<str>,
    /// The latest posting, and the resourceVersion that it was worked out from.
    posted: Option<(Posting, u64)>,
}

impl Entries {
    /// Keeps an entry for each of these policies, and no other. Returns those that must post before a set is published.
    fn set_policies<'a>(&mut self, policies: &'a [Object]) -> Vec<&'a Object> {
        let was_listed = std::mem::replace(&mut self.is_listed, true);
        let mut old = std::mem::take(&mut self.by_name);
        let mut unposted = Vec::new();
        for policy in policies {
            let old = old
                .remove(&policy.key.name)
                .filter(|it| it.uid == policy.uid);
            // If the watch was lost, a posting is kept only if its policy is unchanged. A policy that has changed
            // unseen may have become stricter long ago.
            let is_usable =
                |(_, version): &(Posting, u64)| was_listed || *version == policy.version;
            let posted = old.and_then(|it| it.posted).filter(is_usable);
            if posted.is_none() {
                unposted.push(policy);
            }
            self.by_name.insert(
                policy.key.name.clone(),
                BoardEntry {
                    uid: policy.uid.clone(),
                    posted,
                },
            );
        }
        unposted
    }

    /// Stores the posting, and returns the one that it replaces. A posting for a policy that is gone is ignored.
    fn post(&mut self, policy: &Object, posting: Posting) -> Option<Posting> {
        let entry = self
            .by_name
            .get_mut(&policy.key.name)
            .filter(|it| it.uid == policy.uid)?;
        entry
            .posted
            .replace((posting, policy.version))
            .map(|(old, _)| old)
    }

    /// The postings of all policies, or `None` unless all are known.
    fn all(&self) -> Option<Vec<&Posting>> {
        let postings = self
            .by_name
            .values()
            .map(|entry| entry.posted.as_ref().map(|(posting, _)| posting));
        self.is_listed.then(|| postings.collect())?
    }
}

impl Board {
    pub fn new(host: Arc<HostContext>, wake: Arc<Notify>, startup: LackReporter) -> Self {
        Self {
            host,
            wake,
            startup,
            label_changes: Arc::default(),
            state: Mutex::default(),
        }
    }

    /// Takes note of the policies that exist. Returns those whose tasks must post before a set is published.
    pub fn set_policies<'a>(&self, policies: &'a [Object]) -> Vec<&'a Object> {
        let mut state = self.state.lock();
        let unposted = state.entries.set_policies(policies);
        self.publish(&mut state);
        unposted
    }

    /// Marks the published set as out of date, since the WasmPolicies are not being watched.
    pub fn mark_stale(&self) {
        let mut state = self.state.lock();
        state.entries.is_listed = false;
        let mark = |set: &mut PolicySet| !std::mem::replace(&mut set.is_stale, true);
        self.host
            .policies
            .send_if_modified(|set| set.as_mut().is_some_and(mark));
    }

    /// `policy` is the version of the WasmPolicy that the posting was worked out from.
    pub fn post(&self, policy: &Object, posting: Posting) {
        let mut state = self.state.lock();
        let is_audited = posting.is_audited;
        let old = state.entries.post(policy, posting);
        self.publish(&mut state);
        if old.is_none_or(|old| old.is_audited != is_audited) {
            self.wake.notify_one();
        }
    }

    /// The names of the policies that apply to Audit, or `None` unless all policies have posted.
    pub fn audited(&self) -> Option<Vec<String>> {
        let state = self.state.lock();
        let postings = state.entries.by_name.keys().zip(state.entries.all()?);
        let audited = postings.filter(|(_, posting)| posting.is_audited);
        Some(audited.map(|(name, _)| name.to_string()).collect())
    }

    fn publish(
        &self,
        BoardState {
            entries,
            namespaces,
        }: &mut BoardState,
    ) {
        let Some(postings) = entries.all() else {
            return;
        };
        let posted = || postings.iter().filter_map(|it| it.in_force.as_ref());
        if namespaces.is_none() && posted().any(InForce::selects_namespaces) {
            *namespaces = Some(self.watch_namespaces());
        }
        let loaded_namespaces = namespaces.as_ref().filter(|cache| cache.is_up_to_date());
        let label_change_count =
            loaded_namespaces.map(|_| self.label_changes.load(Ordering::Relaxed));
        let in_force: Vec<_> = posted()
            .map(|it| it.with_namespace_labels(label_change_count))
            .collect();
        let is_settled = in_force
            .iter()
            .all(|it| it.readiness == PolicyReadiness::Settled);

        let set = PolicySet {
            policies: Policies {
                all: in_force.iter().map(|it| it.policy.clone()).collect(),
                namespaces: Arc::new(namespaces.clone().map(Caches::reading).unwrap_or_default()),
            },
            in_force,
            awaited: postings
                .iter()
                .filter_map(|it| it.awaited.clone())
                .collect(),
            is_stale: false,
        };
        self.host.policies.send_if_modified(|old| {
            let has_changed = old.as_ref().is_none_or(|old| old.differs_from(&set));
            *old = Some(set);
            has_changed
        });
        if is_settled {
            self.startup.report(Vec::new());
        }
    }

    /// Starts a cache that counts new Namespaces and changes to their labels.
    fn watch_namespaces(&self) -> Arc<Cache> {
        let (changes, wake) = (self.label_changes.clone(), self.wake.clone());
        let listen = move |event: CacheEvent<'_>| {
            if let CacheEvent::Changed { old, new, .. } = event {
                let labels = |object: &Object| object.field("/metadata/labels");
                if new.is_none_or(|new| old.is_some_and(|old| labels(old) == labels(new))) {
                    return;
                }
                changes.fetch_add(1, Ordering::Relaxed);
            }
            wake.notify_one();
        };
        Cache::start(&self.host.api, namespaces_scope(), Arc::new(listen))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn policy(name: &str, uid: &str, version: u64) -> Object {
        let metadata = json!({"name": name, "uid": uid, "resourceVersion": version.to_string()});
        Object::parse(json!({"apiVersion": "oarlock.dev/v1alpha1", "kind": "WasmPolicy", "metadata": metadata})).unwrap()
    }

    fn posted(policies: &[Object]) -> Entries {
        let mut entries = Entries::default();
        entries.set_policies(policies);
        for policy in policies {
            assert!(entries.all().is_none());
            entries.post(policy, Posting::default());
        }
        assert_eq!(entries.all().unwrap().len(), policies.len());
        entries
    }

    #[test]
    fn a_policy_whose_task_lags_behind_an_edit_holds_up_no_other() {
        let mut entries = posted(&[policy("a", "1", 2), policy("b", "2", 2)]);
        assert!(
            entries
                .set_policies(&[policy("a", "1", 3), policy("b", "2", 2)])
                .is_empty()
        );
        assert!(entries.all().is_some());
    }

    #[test]
    fn a_policy_that_is_made_again_is_awaited_whatever_its_old_task_posts() {
        let (old, new) = ([policy("a", "1", 2)], [policy("a", "2", 3)]);
        let mut entries = posted(&old);
        assert_eq!(entries.set_policies(&new).len(), 1);
        entries.post(&old[0], Posting::default());
        assert!(entries.all().is_none());
        entries.post(&new[0], Posting::default());
        assert!(entries.all().is_some());
    }

    #[test]
    fn after_a_lost_watch_only_the_policies_that_have_changed_are_awaited() {
        let mut entries = posted(&[policy("a", "1", 2), policy("b", "2", 2)]);
        entries.is_listed = false;
        assert!(entries.all().is_none());

        let listed = [policy("a", "1", 2), policy("b", "2", 9)];
        let unposted: Vec<_> = entries
            .set_policies(&listed)
            .iter()
            .map(|it| &*it.key.name)
            .collect();
        assert_eq!(unposted, ["b"]);
        assert!(entries.all().is_none());
        entries.post(&listed[1], Posting::default());
        assert!(entries.all().is_some());
    }
}
