//! The objects of one kind, merged from two sources that can overtake each other: the watch, and
//! the replies to the host's own requests. The later resourceVersion wins.

use std::collections::{BTreeMap, HashMap, HashSet};

use oarlock_core::model::{GroupKind, Object, ObjectKey};

/// The object under a key before and after a change.
pub type Transition = (Option<Object>, Option<Object>);

/// The objects inside one cache, by key and by the parent that they name.
#[derive(Default)]
pub struct Store {
    pub objects: BTreeMap<ObjectKey, Object>,
    /// The kind of parent to index by, and whether it is namespaced.
    parent: Option<(GroupKind, bool)>,
    by_parent: HashMap<ObjectKey, Vec<ObjectKey>>,
    /// The UIDs of objects that a reply has shown to be deleted. Each is kept until the watch
    /// reports the deletion, so that a lagging watch cannot bring the object back.
    tombstones: HashMap<ObjectKey, Box<str>>,
}

impl Store {
    pub fn indexed_by(parent: Option<(GroupKind, bool)>) -> Self {
        Self {
            parent,
            ..Self::default()
        }
    }

    /// Returns the objects that name `parent` as their parent.
    pub fn claimants(&self, parent: &ObjectKey) -> impl Iterator<Item = &Object> {
        self.by_parent
            .get(parent)
            .into_iter()
            .flatten()
            .filter_map(|key| self.objects.get(key))
    }

    /// Whether the store already has this version or a later one, or knows that the object is
    /// deleted. Some aggregated API servers have no usable versions. Theirs are 0, which always
    /// counts as new.
    pub fn knows(&self, key: &ObjectKey, uid: &str, version: u64) -> bool {
        if self.has_tombstone(key, uid) {
            return true;
        }
        version > 0
            && self
                .objects
                .get(key)
                .is_some_and(|known| known.version >= version)
    }

    fn has_tombstone(&self, key: &ObjectKey, uid: &str) -> bool {
        self.tombstones
            .get(key)
            .is_some_and(|deleted| **deleted == *uid)
    }

    /// Stores the object if it is new to the store. An object that is not new causes no transition,
    /// but can still supply content or the result of an apply that the stored one lacks.
    pub fn put(&mut self, object: Object) -> Option<Transition> {
        if !self.knows(&object.key, &object.uid, object.version) {
            return Some(self.insert(object));
        }
        let known = self.objects.get_mut(&object.key)?;
        if known.version == object.version && !known.has_content() {
            *known = object;
        } else {
            known.learn_from(&object);
        }
        None
    }

    fn insert(&mut self, mut object: Object) -> Transition {
        if let Some(old) = self.objects.get(&object.key) {
            object.inherit_from(old);
        }
        let old = self.objects.insert(object.key.clone(), object.clone());
        self.reindex(old.as_ref(), Some(&object));
        (old, Some(object))
    }

    /// Handles a watch event which says that the object was deleted, or left the selector, at this
    /// version. A later version in the store is kept.
    pub fn saw_deletion(&mut self, key: &ObjectKey, uid: &str, version: u64) -> Option<Transition> {
        if self.has_tombstone(key, uid) {
            self.tombstones.remove(key);
        }

        let known = self.objects.get(key)?;
        if version != 0 && known.version > version {
            return None;
        }
        self.remove(key)
    }

    /// Removes an object that a reply has shown to be deleted, and leaves a tombstone for it.
    pub fn mark_deleted(&mut self, key: &ObjectKey, uid: &str) -> Option<Transition> {
        if *self.objects.get(key)?.uid != *uid {
            return None;
        }
        self.tombstones.insert(key.clone(), uid.into());
        self.remove(key)
    }

    /// Call this before a list, since a deleted object can be back after a restore of etcd.
    pub fn drop_tombstones(&mut self, covers: impl Fn(&ObjectKey) -> bool) {
        self.tombstones.retain(|key, _| !covers(key));
    }

    /// Replaces the objects whose keys the list `covers` with the list, which was made at
    /// `version`.
    ///
    /// `replies` holds the keys for which a reply has arrived since the list was requested. Only
    /// those can be newer than the list. Any other stored version may date from before a restore of
    /// etcd, so it is not compared.
    pub fn replace(
        &mut self,
        listed: Vec<Object>,
        version: u64,
        covers: impl Fn(&ObjectKey) -> bool,
        replies: &HashSet<ObjectKey>,
    ) -> Vec<Transition> {
        let uids: HashMap<_, _> = listed
            .iter()
            .map(|object| (&object.key, &object.uid))
            .collect();
        // A tombstone is still needed only if the list has the deleted object, and so would bring it back.
        self.tombstones
            .retain(|key, uid| !covers(key) || uids.get(key) == Some(&&*uid));

        let is_gone = |known: &&Object| {
            let is_newer = replies.contains(&known.key) && known.version > version;
            covers(&known.key) && !is_newer && !uids.contains_key(&known.key)
        };
        let gone: Vec<_> = self
            .objects
            .values()
            .filter(is_gone)
            .map(|known| known.key.clone())
            .collect();
        let mut transitions: Vec<_> = gone.iter().filter_map(|key| self.remove(key)).collect();

        for object in listed {
            // `put` respects later versions and tombstones, whereas `insert` overwrites whatever is stored.
            if replies.contains(&object.key) || self.tombstones.contains_key(&object.key) {
                transitions.extend(self.put(object));
            } else if self
                .objects
                .get(&object.key)
                .is_none_or(|known| !known.is_same_as(&object))
            {
                transitions.push(self.insert(object));
            }
        }
        transitions
    }

    pub fn clear(&mut self, covers: impl Fn(&ObjectKey) -> bool) -> Vec<Transition> {
        self.replace(Vec::new(), 0, covers, &HashSet::new())
    }

    fn remove(&mut self, key: &ObjectKey) -> Option<Transition> {
        let old = self.objects.remove(key)?;
        self.reindex(Some(&old), None);
        Some((Some(old), None))
    }

    /// Updates `by_parent` after an object has changed from `old` to `new`.
    fn reindex(&mut self, old: Option<&Object>, new: Option<&Object>) {
        let Some((kind, namespaced)) = &self.parent else {
            return;
        };
        let [before, after] =
            [old, new].map(|child| child.and_then(|child| child.claimed_parent(kind, *namespaced)));
        if before == after {
            return;
        }

        if let Some((parent, child)) = before.zip(old)
            && let Some(keys) = self.by_parent.get_mut(&parent)
        {
            keys.retain(|key| *key != child.key);
            if keys.is_empty() {
                self.by_parent.remove(&parent);
            }
        }
        if let Some((parent, child)) = after.zip(new) {
            self.by_parent
                .entry(parent)
                .or_insert_with(|| Vec::with_capacity(1))
                .push(child.key.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn object(name: &str, uid: &str, version: u64) -> Object {
        let metadata = json!({"name": name, "uid": uid, "resourceVersion": version.to_string()});
        Object::parse(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}))
            .unwrap()
    }

    fn versions(store: &Store) -> Vec<u64> {
        store
            .objects
            .values()
            .map(|object| object.version)
            .collect()
    }

    #[test]
    fn a_lagging_watch_undoes_neither_a_write_nor_a_delete() {
        let mut store = Store::default();
        let key = ObjectKey::of_namespace("a");
        store.put(object("a", "first", 5));
        assert!(store.put(object("a", "first", 4)).is_none());
        store.mark_deleted(&key, "first");
        assert!(store.put(object("a", "first", 6)).is_none());
        store.put(object("a", "second", 9));
        assert!(store.saw_deletion(&key, "first", 7).is_none());
        assert_eq!(versions(&store), [9]);
    }

    #[test]
    fn a_relist_reports_what_went_and_keeps_what_was_written_meanwhile() {
        let mut store = Store::default();
        for (name, version) in [("a", 1), ("b", 2), ("c", 11)] {
            store.put(object(name, name, version));
        }
        let replies = [ObjectKey::of_namespace("c")].into();
        assert_eq!(
            store
                .replace(vec![object("b", "b", 2)], 10, |_| true, &replies)
                .len(),
            1
        );
        assert_eq!(versions(&store), [2, 11]);
    }

    #[test]
    fn a_list_after_a_restore_replaces_all_whether_its_version_is_earlier_or_later() {
        for list_version in [5, 500] {
            let mut store = Store::default();
            for (name, version) in [("changed", 50), ("deleted", 2), ("made", 51)] {
                store.put(object(name, name, version));
            }
            store.mark_deleted(&ObjectKey::of_namespace("deleted"), "deleted");
            store.drop_tombstones(|_| true);
            let restored = vec![
                object("changed", "changed", 1),
                object("deleted", "deleted", 2),
            ];
            assert_eq!(
                store
                    .replace(restored, list_version, |_| true, &HashSet::new())
                    .len(),
                3
            );
            assert_eq!(versions(&store), [1, 2]);
        }
    }
}
