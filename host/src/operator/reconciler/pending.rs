//! What the next reconcile of each parent must do besides deciding.

use std::collections::{HashMap, HashSet};

use oarlock_core::model::{Object, ObjectKey};
use parking_lot::Mutex;

#[derive(Default)]
pub struct PendingWork {
    /// The objects that the caches may be wrong about, and that are therefore read from the API
    /// server. If there are any, so is the parent.
    pub stale_keys: HashSet<ObjectKey>,
    /// Those among the stale keys that someone else seems to have deleted.
    pub vanished: HashSet<ObjectKey>,
    /// The children must be applied again, even if they look up to date.
    pub resync: bool,
    /// See [`Memory::succeeded`](oarlock_core::plan::Memory::succeeded).
    pub succeeded: HashMap<ObjectKey, u64>,
    /// The last known state of the parent, if it has been removed from the cache.
    pub departed: Option<Object>,
}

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

    /// The source with which a child has been seen to succeed since the parent's work was last taken.
    pub fn success_of(&self, parent: &ObjectKey, child: &ObjectKey) -> Option<u64> {
        self.0.lock().get(parent)?.succeeded.get(child).copied()
    }

    pub fn take(&self, parent: &ObjectKey) -> PendingWork {
        self.0.lock().remove(parent).unwrap_or_default()
    }

    pub fn parents(&self) -> Vec<ObjectKey> {
        self.0.lock().keys().cloned().collect()
    }
}
