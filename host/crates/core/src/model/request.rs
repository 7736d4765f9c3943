//! The parent and the children that a reconciler is asked about, and which parts of them it reads. The engine reuses a
//! plugin's last answer while the parts that it read are unchanged; see `reuse.rs` in `oarlock_engine`.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{GroupKind, Health, Object, ObjectKey, ObjectRef, strong_hash};
use crate::api::Private;

/// Something that a plugin can read of a [`Request`]. A child is given by its index.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Part {
    Parent,
    ParentWithoutStatus,
    /// Which children exist.
    Children,
    ChildObject(usize),
    /// Whether the child is ready, and whether it has failed.
    ChildHealth(usize),
    /// The value at a JSON Pointer, in a child that need not exist.
    ChildField(ObjectRef, String),
    /// Whether the parent has the record of an external that has this name.
    OwnsExternal(String),
    /// The reply in that record.
    LastReply(String),
}

/// The input of one call of `reconcile` or `finalize`.
pub struct Request {
    parent: Object,
    /// Sorted by key.
    children: Vec<Object>,
    /// The records of the parent's externals, sorted by name.
    externals: Vec<Object>,
    read: Mutex<BTreeSet<Part>>,
}

/// The methods for a plugin. Each records which [`Part`] it has read.
impl Request {
    pub fn parent(&self) -> String {
        self.record(Part::Parent);
        self.parent.json()
    }

    /// The parent's JSON without its status. The resourceVersion is left out too, since each write
    /// of the status changes it.
    pub fn parent_without_status(&self) -> String {
        self.record(Part::ParentWithoutStatus);
        self.parent.json_without_status()
    }

    pub fn child_count(&self) -> usize {
        self.record(Part::Children);
        self.children.len()
    }

    pub fn child_target(&self, index: usize) -> Option<ObjectRef> {
        self.record(Part::Children);
        let child = self.children.get(index)?;
        Some(ObjectRef {
            api_version: child.api_version.to_string(),
            kind: child.key.kind.kind.to_string(),
            namespace: Some(child.key.namespace.to_string()).filter(|it| !it.is_empty()),
            name: child.key.name.to_string(),
        })
    }

    pub fn child_object(&self, index: usize) -> Option<String> {
        self.record(Part::ChildObject(index));
        Some(self.children.get(index)?.json())
    }

    /// Whether the child is ready, and whether it has failed.
    pub fn child_health(&self, index: usize) -> Option<(bool, bool)> {
        self.record(Part::ChildHealth(index));
        self.health(index)
    }

    pub fn child_field(&self, target: ObjectRef, pointer: String) -> Option<String> {
        let field = self.field(&target, &pointer);
        self.record(Part::ChildField(target, pointer));
        field
    }

    pub fn owns_external(&self, record: &ObjectKey) -> bool {
        self.record(Part::OwnsExternal(record.name.to_string()));
        self.external(&record.name).is_some()
    }

    pub fn last_reply(&self, record: &ObjectKey) -> Option<Private> {
        self.record(Part::LastReply(record.name.to_string()));
        self.reply(&record.name)
    }
}

/// The methods for the host, and the private helpers. Only `record` adds to the parts that were read.
impl Request {
    /// `members` are the parent's children and records, sorted by key.
    pub fn new(parent: Object, members: Vec<Object>) -> Self {
        let (mut externals, children): (Vec<_>, _) =
            members.into_iter().partition(|it| it.key.kind.is_record());
        externals.retain(|it| it.key.kind.is_external());
        Self {
            parent,
            children,
            externals,
            read: Mutex::default(),
        }
    }

    /// The number of children, for the host's own limits. It does not count as a read.
    pub fn size(&self) -> usize {
        self.children.len()
    }

    pub fn parts_read(&self) -> Vec<Part> {
        self.read.lock().iter().cloned().collect()
    }

    /// Two requests have the same hash if a plugin that reads only these parts cannot tell them apart.
    pub fn hash_of(&self, parts: &[Part]) -> u128 {
        let hash_of_part = |part: &Part| match part {
            Part::Parent => strong_hash(&self.parent),
            Part::ParentWithoutStatus => strong_hash(self.parent.hash_without_status()),
            Part::Children => {
                let targets = self.children.iter().map(|it| (&it.key, &it.api_version));
                strong_hash(Vec::from_iter(targets))
            }
            Part::ChildObject(index) => strong_hash(self.children.get(*index)),
            Part::ChildHealth(index) => strong_hash(self.health(*index)),
            Part::ChildField(target, pointer) => strong_hash(self.field(target, pointer)),
            Part::OwnsExternal(name) => strong_hash(self.external(name).is_some()),
            Part::LastReply(name) => strong_hash(self.reply(name)),
        };
        strong_hash(Vec::from_iter(parts.iter().map(hash_of_part)))
    }

    fn record(&self, part: Part) {
        self.read.lock().insert(part);
    }

    fn external(&self, name: &str) -> Option<&Object> {
        let index = self
            .externals
            .binary_search_by(|it| (*it.key.name).cmp(name));
        Some(&self.externals[index.ok()?])
    }

    fn reply(&self, name: &str) -> Option<Private> {
        serde_json::from_value(self.external(name)?.field("/spec/reply")).ok()
    }

    fn health(&self, index: usize) -> Option<(bool, bool)> {
        let health = &self.children.get(index)?.health;
        Some((
            *health == Health::Ready,
            matches!(health, Health::Failed(_)),
        ))
    }

    fn field(&self, target: &ObjectRef, pointer: &str) -> Option<String> {
        let find_in = |namespace: &str| {
            let kind = GroupKind::new(&target.api_version, &target.kind);
            let key = ObjectKey::new(kind, namespace, &target.name);
            let index = self.children.binary_search_by(|child| child.key.cmp(&key));
            Some(&self.children[index.ok()?])
        };
        let given = target.namespace.as_deref().filter(|it| !it.is_empty());
        let namespace = given.unwrap_or(self.parent.key.default_namespace());
        // A cluster-scoped child has no namespace, whichever is given.
        let child = find_in(namespace).or_else(|| find_in(""))?;
        let field = child.field(pointer);
        (!field.is_null()).then(|| field.to_string())
    }
}
