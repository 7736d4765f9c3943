//! An observed Kubernetes object: its compressed JSON, and the few parsed fields that planning
//! needs.

mod managed_fields;
mod parse;

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
    ops::Deref,
    sync::Arc,
};

use serde_json::Value;

use super::{
    Grace, GroupKind, Health, ObjectKey, Selector, compact::CompressedJson, fields, marks::Marks,
    quick_hash,
};

/// One version of an object, with what the host remembers from earlier versions. It is cheap to
/// clone, and dereferences to [`Data`].
#[derive(Clone, Debug)]
pub struct Object {
    data: Arc<Data>,
    /// Whether the baseline comes from the reply to an apply by this process. If not, it comes from
    /// the first version that was seen, which may already have drifted. The *baseline* is the
    /// fingerprint of the applied fields that the object is expected to have.
    is_baseline_applied: bool,
    /// A hash of the JSON Pointers of the fields that were left to others in the apply that gave the baseline.
    ignored: u32,
    /// The baseline, if this version's fingerprint differs from it. `None` means that they match.
    lost_baseline: Option<u64>,
    /// Whether the object was seen being deleted with the `orphan` finalizer. The garbage collector
    /// removes that finalizer within milliseconds, so the flag is carried over to later versions.
    pub orphaning: bool,
}

/// The part of an [`Object`] that is parsed from its JSON.
#[derive(Clone, Debug)]
pub struct Data {
    pub key: ObjectKey,
    pub api_version: Arc<str>,
    pub uid: Box<str>,
    /// The resourceVersion, which grows with each change to objects of one kind.
    pub version: u64,
    pub generation: Option<i64>,
    pub deleting: bool,
    /// Whether the annotation [`super::marks::PAUSED`] is "true".
    pub paused: bool,
    /// The value of the annotation [`super::marks::PIN`].
    pub pin: Option<Box<str>>,
    /// The value of the annotation [`super::marks::VERSION`].
    pub plugin_version: Option<Arc<str>>,
    pub finalizers: Box<[Box<str>]>,
    /// The ownerReference that has `controller: true`.
    pub owner: Option<Arc<Owner>>,
    pub marks: Option<Marks>,
    /// The object's health after any grace period has ended.
    pub health: Health,
    pub grace: Option<Box<Grace>>,
    /// Whether the object is ready and, if it is a Pod, is in the phase `Succeeded`.
    pub has_succeeded: bool,
    /// Whether a field manager other than Oarlock has written to `status.conditions`.
    pub shares_conditions: bool,
    /// For a WasmController: no field manager has written `spec.rollout.steps`, so any steps there are the default of
    /// an earlier CRD. See [`crate::migration::resources`].
    pub has_unchosen_steps: bool,
    /// The field manager that last changed anything but the status, not counting the object's own
    /// WasmController.
    pub last_editor: Option<Arc<str>>,
    /// Its field managers, except each that is a [`super::marks::field_manager`].
    pub managers: Arc<[Manager]>,
    labels: Arc<[Label]>,
    /// The field set that the object's WasmController applied, as JSON. The ownerReferences are
    /// left out, so that many objects have the same text and can share one copy.
    applied: Arc<str>,
    hashes: Hashes,
    /// The whole object except its managedFields.
    json: CompressedJson,
    /// Whether `json` already has its keys sorted, as [`Self::json`] returns them.
    is_canonical: bool,
}

type Label = (Arc<str>, Box<str>);

/// The object that an ownerReference names.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Owner {
    pub api_version: Arc<str>,
    pub kind: GroupKind,
    pub name: Box<str>,
    pub uid: Box<str>,
}

/// A field manager that has written to an object.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Manager {
    pub name: Arc<str>,
    /// Whether it has written through the status subresource, and not to the object itself.
    pub is_status: bool,
}

#[derive(Clone, Copy, Debug)]
struct Hashes {
    /// Of the applied field set, and of the JSON without the status and the resourceVersion.
    without_status: u64,
    status: u64,
    /// Of the ownerReferences in the applied field set.
    applied_owners: u64,
}

impl Deref for Object {
    type Target = Data;

    fn deref(&self) -> &Data {
        &self.data
    }
}

/// Tells the versions of objects apart. The content counts too, because resourceVersions are reused
/// after a restore of etcd.
impl Hash for Object {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (self.hash_without_status(), self.version, self.hashes.status).hash(hasher);
    }
}

impl Object {
    /// Records that this version is the API server's reply to an apply. Its fields are therefore
    /// correct, and later versions are compared with it.
    pub fn into_applied(self) -> Self {
        self.into_applied_without(&[])
    }

    /// Like [`Self::into_applied`], for an apply that has left the fields at these JSON Pointers to others.
    pub fn into_applied_without(mut self, ignored: &[String]) -> Self {
        self.ignored = quick_hash(ignored) as u32;
        self.is_baseline_applied = true;
        self.lost_baseline = None;
        self
    }

    /// Carries over what the host remembers from `earlier`, the version that this one replaces in
    /// the cache. Does nothing if the object was deleted and created again in between.
    pub fn inherit_from(&mut self, earlier: &Self) {
        if self.uid != earlier.uid {
            return;
        }
        self.orphaning |= earlier.orphaning && self.deleting;
        // Indexes keep the key of the first version that they met.
        if self.key.title() == earlier.key.title() {
            Arc::make_mut(&mut self.data).key = earlier.key.clone();
        }

        // If the marks have changed, the host applied this version and the reply was lost. The
        // earlier baseline is then out of date.
        if !self.is_baseline_applied && self.marks == earlier.marks {
            self.take_baseline_of(earlier);
        }
    }

    /// Takes the baseline from the reply to an apply, when the watch has already delivered that
    /// version or a later one, and the reply itself is therefore not cached.
    pub fn learn_from(&mut self, reply: &Self) {
        if self.uid == reply.uid && reply.is_baseline_applied {
            self.take_baseline_of(reply);
        }
    }

    fn take_baseline_of(&mut self, other: &Self) {
        self.is_baseline_applied = other.is_baseline_applied;
        self.ignored = other.ignored;
        // Most new versions change only the status, and a fingerprint takes long to work out.
        if self.hashes.without_status == other.hashes.without_status {
            self.lost_baseline = other.lost_baseline;
            return;
        }
        let baseline = other.lost_baseline.unwrap_or_else(|| other.fingerprint());
        self.lost_baseline = Some(baseline).filter(|it| *it != self.fingerprint());
    }

    /// Whether the fields that the host applied have been seen to change.
    pub fn was_edited(&self) -> bool {
        self.lost_baseline.is_some()
    }

    /// Whether the object is still as this process last applied it, and that apply left the same `ignored` fields to
    /// others.
    pub fn is_as_applied(&self, ignored: &[String]) -> bool {
        self.is_baseline_applied && !self.was_edited() && self.ignored == quick_hash(ignored) as u32
    }

    /// A copy with another health. `health` must not be `Ready`, since the copy never counts as having succeeded.
    pub fn with_health(&self, health: Health) -> Self {
        let data = Data {
            health,
            has_succeeded: false,
            ..Data::clone(&self.data)
        };
        Self {
            data: Arc::new(data),
            ..self.clone()
        }
    }

    /// The object after a write of its status, which gives it this resourceVersion. Its field managers stay as they are.
    pub fn with_status(&self, status: Value, version: u64) -> anyhow::Result<Self> {
        let mut value = self.value();
        value["status"] = status;
        value["metadata"]["resourceVersion"] = version.to_string().into();
        let written = Self::parse(value)?;
        let data = Data {
            version,
            health: written.health.clone(),
            grace: written.grace.clone(),
            has_succeeded: written.has_succeeded,
            hashes: Hashes {
                status: written.hashes.status,
                ..self.hashes
            },
            json: written.json.clone(),
            is_canonical: written.is_canonical,
            ..Data::clone(&self.data)
        };
        Ok(Self {
            data: Arc::new(data),
            ..self.clone()
        })
    }

    /// A copy that keeps the parsed fields and drops the JSON, to save memory.
    pub fn without_content(&self) -> Self {
        Self {
            data: Arc::new(Data {
                json: self.json.emptied(),
                ..Data::clone(&self.data)
            }),
            ..self.clone()
        }
    }
}

impl Data {
    /// The object's JSON, without its managedFields. The keys are sorted, so a plugin sees the same
    /// text wherever the object has come from.
    pub fn json(&self) -> String {
        if self.is_canonical {
            self.json.unpack()
        } else {
            self.value().to_string()
        }
    }

    /// The JSON without the status and the resourceVersion.
    pub fn json_without_status(&self) -> String {
        parse::without_status(&self.json()).unwrap_or_default()
    }

    /// Differs whenever the result of [`Self::json_without_status`] does.
    pub fn hash_without_status(&self) -> impl Hash {
        (&self.uid, self.generation, self.hashes.without_status)
    }

    /// The value at a JSON Pointer, or null.
    pub fn field(&self, pointer: &str) -> Value {
        let in_status = pointer.strip_prefix("/status");
        let (mut part, pointer) = match in_status.filter(|rest| rest.starts_with('/')) {
            Some(rest) => (self.status(), rest),
            None => (self.value(), pointer),
        };
        part.pointer_mut(pointer)
            .map(Value::take)
            .unwrap_or_default()
    }

    /// A hash of the applied fields and their values. See [`fields::fingerprint`].
    fn fingerprint(&self) -> u64 {
        let applied = self.applied_fields();
        // All objects without applied fields get the same fingerprint, whatever their content.
        if applied.is_null() {
            return 0;
        }
        let mut hasher = DefaultHasher::new();
        self.hashes.applied_owners.hash(&mut hasher);
        fields::fingerprint(&applied, &self.value(), &mut hasher);
        hasher.finish()
    }

    /// The field set that the object's WasmController applied, without the ownerReferences. Null if
    /// there is none.
    pub fn applied_fields(&self) -> Value {
        serde_json::from_str(&self.applied).unwrap_or_default()
    }

    /// False for the result of [`Object::without_content`].
    pub fn has_content(&self) -> bool {
        self.json.packed_length() > 0
    }

    /// Whether the JSON takes much more memory than the parsed fields, or has already been dropped.
    pub fn is_large(&self) -> bool {
        !self.has_content() || self.json.packed_length() > 2048
    }

    /// Whether both are the same version of the same object. The content is compared too, because
    /// resourceVersions are reused after a restore of etcd.
    pub fn is_same_as(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
            || (self.version == other.version
                && self.uid == other.uid
                && self.has_content()
                && (self.json.unpack() == other.json.unpack() || self.json() == other.json()))
    }

    /// The length of the uncompressed JSON, even if that has been dropped.
    pub fn size(&self) -> usize {
        self.json.length
    }

    /// Decompresses and parses the whole object. The result is not cached.
    pub fn value(&self) -> Value {
        serde_json::from_str(&self.json.unpack()).unwrap_or_default()
    }

    pub fn status(&self) -> Value {
        #[derive(serde::Deserialize)]
        struct StatusOnly {
            status: Value,
        }
        serde_json::from_str(&self.json.unpack()).map_or(Value::Null, |it: StatusOnly| it.status)
    }

    pub fn label(&self, name: &str) -> Option<&str> {
        self.labels
            .iter()
            .find(|(key, _)| **key == *name)
            .map(|(_, value)| &**value)
    }

    pub fn annotation(&self, name: &str) -> Option<String> {
        // The annotation is usually absent, and searching the text is cheaper than parsing it. A
        // name that JSON would escape cannot be searched for in this way.
        let may_be_present =
            name.contains(['"', '\\']) || self.json.unpack().contains(&format!("\"{name}\":"));
        if !may_be_present {
            return None;
        }
        let value = self.value();
        value["metadata"]["annotations"][name]
            .as_str()
            .map(str::to_owned)
    }

    pub fn matches(&self, selector: &Selector) -> bool {
        selector.matches(|name| self.label(name))
    }

    /// Whether its annotations match. An object without its content matches only an empty selector.
    pub fn matches_annotations(&self, selector: &Selector) -> bool {
        #[derive(serde::Deserialize)]
        struct MetadataOnly {
            metadata: Metadata,
        }
        #[derive(serde::Deserialize)]
        struct Metadata {
            annotations: Option<HashMap<String, String>>,
        }

        if selector.is_empty() {
            return true;
        }
        let Ok(MetadataOnly { metadata }) = serde_json::from_str(&self.json.unpack()) else {
            return false;
        };
        let annotations = metadata.annotations.unwrap_or_default();
        selector.matches(|name| annotations.get(name).map(String::as_str))
    }

    pub fn has_manager(&self, name: &str) -> bool {
        self.managers.iter().any(|manager| *manager.name == *name)
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers.iter().any(|finalizer| **finalizer == *name)
    }

    pub fn is_retained(&self) -> bool {
        self.marks.as_ref().is_some_and(|marks| marks.retain)
    }

    pub fn is_needed_by_finalize(&self) -> bool {
        self.marks.as_ref().is_some_and(|it| it.needed_by_finalize)
    }

    /// Whether this child is meant to have an ownerReference to `parent`, unless it is retained. Otherwise the
    /// garbage collector leaves it, and the host must delete it.
    pub fn is_collected_with(&self, parent: &ObjectKey) -> bool {
        parent.can_own(&self.key) && !self.is_needed_by_finalize()
    }

    pub fn order(&self) -> u32 {
        self.marks.as_ref().map_or(0, |marks| marks.order)
    }

    /// Whether this object names `parent` as its parent. The claim is not verified here.
    pub fn claims(&self, parent: &ObjectKey) -> bool {
        let claimed = self.claimed_parent(&parent.kind, !parent.namespace.is_empty());
        claimed.as_ref() == Some(parent)
    }

    /// The parent of the given kind that this object claims to belong to. The controller
    /// ownerReference decides if there is one, and the marks otherwise. `namespaced` is the scope
    /// of the parent's kind. The claim is not verified here.
    pub fn claimed_parent(&self, kind: &GroupKind, namespaced: bool) -> Option<ObjectKey> {
        let marked = self
            .marks
            .as_ref()
            .map(|marks| &marks.parent)
            .filter(|parent| parent.kind == *kind);
        let Some(owner) = &self.owner else {
            return marked.cloned();
        };
        if owner.kind != *kind {
            return None;
        }

        let namespace = if namespaced { &self.key.namespace } else { "" };
        // The marks nearly always agree with the owner. Reusing their key saves an allocation.
        if let Some(parent) = marked
            && *parent.namespace == *namespace
            && *parent.name == *owner.name
        {
            return Some(parent.clone());
        }
        Some(ObjectKey::new(kind.clone(), namespace, &owner.name))
    }
}
