//! What the next reconcile of each parent must do besides deciding.

use std::collections::{HashMap, HashSet};

use oarlock_core::model::{Object, ObjectKey};
use parking_lot::Mutex;

use super::turns::Turn;

/// What has been noted for the next reconcile of one parent. The queue holds only keys, so it cannot carry this.
#[derive(Default)]
pub struct PendingWork {
    /// The objects that the caches may be wrong about, and that are therefore read from the API
    /// server. If there are any, so is the parent.
    pub stale_keys: HashSet<ObjectKey>,
    /// Those among the stale keys that someone else seems to have deleted.
    pub vanished: HashSet<ObjectKey>,
    /// The children must be applied again, even if they look up to date.
    pub resync: bool,
    /// See [`Memory::succeeded`](oarlock_core::children::Memory::succeeded).
    pub succeeded: HashMap<ObjectKey, u64>,
    /// The last known state of the parent, if it has been removed from the cache.
    pub departed: Option<Object>,
    /// The parent's turn to send requests. [`PendingWorkByParent::put_back`] gives it up.
    pub turn: Option<Turn>,
}

/// The [`PendingWork`] of each of a controller's parents. A reconcile takes out that of its own parent.
#[derive(Default)]
pub struct PendingWorkByParent(Mutex<HashMap<ObjectKey, PendingWork>>);

impl PendingWorkByParent {
    pub fn add(&self, parent: &ObjectKey, change: impl FnOnce(&mut PendingWork)) {
        change(self.0.lock().entry(parent.clone()).or_default());
    }

    pub fn add_stale_keys(&self, parent: &ObjectKey, keys: impl IntoIterator<Item = ObjectKey>) {
        for key in keys {
            self.add(parent, |pending| _ = pending.stale_keys.insert(key));
        }
    }

    /// If the child has been seen to succeed since the parent's work was last taken, returns the hash in the child's
    /// source mark at that time.
    pub fn success_of(&self, parent: &ObjectKey, child: &ObjectKey) -> Option<u64> {
        self.0.lock().get(parent)?.succeeded.get(child).copied()
    }

    pub fn take(&self, parent: &ObjectKey) -> PendingWork {
        self.0.lock().remove(parent).unwrap_or_default()
    }

    /// Puts back work that a reconcile took and did not finish. What has been added since is newer, and so it wins.
    pub fn put_back(&self, parent: &ObjectKey, unfinished: PendingWork) {
        self.add(parent, |pending| {
            pending.stale_keys.extend(unfinished.stale_keys);
            pending.vanished.extend(unfinished.vanished);
            pending.resync |= unfinished.resync;
            pending.departed = pending.departed.take().or(unfinished.departed);
            for (child, source) in unfinished.succeeded {
                pending.succeeded.entry(child).or_insert(source);
            }
        });
    }

    pub fn parents(&self) -> Vec<ObjectKey> {
        self.0.lock().keys().cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use oarlock_core::model::GroupKind;
    use serde_json::json;

    use super::*;

    fn key(name: &str) -> ObjectKey {
        ObjectKey::new(GroupKind::new("batch/v1", "Job"), "shop", name)
    }

    #[test]
    fn a_success_during_a_reconcile_outlasts_the_one_that_is_put_back() {
        let all = PendingWorkByParent::default();
        let parent = key("parent");
        all.add(&parent, |pending| {
            pending.succeeded.insert(key("migrate"), 1);
            pending.succeeded.insert(key("seed"), 1);
        });
        let taken = all.take(&parent);
        all.add(&parent, |pending| {
            pending.succeeded.insert(key("migrate"), 2);
        });
        all.put_back(&parent, taken);
        assert_eq!(all.success_of(&parent, &key("migrate")), Some(2));
        assert_eq!(all.success_of(&parent, &key("seed")), Some(1));
    }

    #[test]
    fn a_postponed_reconcile_leaves_all_of_its_work_for_the_next() {
        let all = PendingWorkByParent::default();
        let parent = key("parent");
        all.add(&parent, |pending| {
            pending.resync = true;
            pending.stale_keys.insert(key("child"));
            pending.vanished.insert(key("child"));
            let job =
                json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "parent"}});
            pending.departed = Some(Object::parse(job).unwrap());
        });
        all.put_back(&parent, all.take(&parent));
        let next = all.take(&parent);
        assert!(next.resync);
        assert!(next.departed.is_some());
        assert!(next.stale_keys.contains(&key("child")));
        assert!(next.vanished.contains(&key("child")));
    }
}
