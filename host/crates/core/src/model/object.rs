//! An observed Kubernetes object: its compressed JSON, and the few parsed fields that planning
//! needs.

use std::{
    hash::{DefaultHasher, Hasher},
    ops::Deref,
    sync::Arc,
};

use anyhow::{Context, Result};
use serde_json::Value;

use super::{
    Grace, GroupKind, Health, ObjectKey, Selector,
    compact::{Packed, shared},
    fields::{self, items},
    marks::{self, Marks},
};

/// One version of an object, with what the host remembers from earlier versions. It is cheap to
/// clone, and dereferences to [`Data`].
#[derive(Clone, Debug)]
pub struct Object {
    data: Arc<Data>,
    baseline: Baseline,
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
    /// Whether the annotation [`marks::PAUSED`] is "true".
    pub paused: bool,
    /// The value of the annotation [`marks::PIN`].
    pub pin: Option<Box<str>>,
    pub finalizers: Box<[Box<str>]>,
    /// The ownerReference that has `controller: true`.
    pub owner: Option<Owner>,
    pub marks: Option<Marks>,
    /// The object's health after any grace period has ended. See [`Object::during_grace`].
    pub health: Health,
    pub grace: Option<Box<Grace>>,
    /// Whether the object is ready and, if it is a Pod, is in the phase `Succeeded`.
    pub has_succeeded: bool,
    /// Whether a field manager other than Oarlock has written to `status.conditions`.
    pub shares_conditions: bool,
    /// The field manager that last changed anything but the status, not counting the object's own
    /// WasmController.
    pub last_editor: Option<Arc<str>>,
    labels: Box<[(Arc<str>, Box<str>)]>,
    /// The field set that the object's WasmController applied, as JSON. The ownerReferences are
    /// left out, so that many objects have the same text and can share one copy.
    applied: Arc<str>,
    /// A hash of the applied fields and their values. See [`fields::fingerprint`].
    fingerprint: u64,
    /// The whole object except its managedFields.
    json: Packed,
}

#[derive(Clone, Debug)]
pub struct Owner {
    pub api_version: Arc<str>,
    pub kind: GroupKind,
    pub name: Box<str>,
    pub uid: Box<str>,
}

/// The fingerprint that the object is expected to have. Any other means that it was edited.
#[derive(Clone, Copy, Debug)]
enum Baseline {
    /// Taken from the first version that this process saw, which may already have drifted.
    FirstSeen(u64),
    /// Taken from the API server's reply to an apply by this process.
    Applied(u64),
}

impl Deref for Object {
    type Target = Data;

    fn deref(&self) -> &Data {
        &self.data
    }
}

impl Object {
    /// Fails if the object lacks an apiVersion, a kind or a name.
    pub fn parse(mut value: Value) -> Result<Self> {
        let mut managed_fields = value
            .get_mut("metadata")
            .and_then(Value::as_object_mut)
            .and_then(|metadata| metadata.remove("managedFields"))
            .unwrap_or_default();

        let metadata = &value["metadata"];
        let api_version = value["apiVersion"]
            .as_str()
            .context("it has no apiVersion")?;
        let kind = value["kind"].as_str().context("it has no kind")?;
        let name = metadata["name"]
            .as_str()
            .context("it has no metadata.name")?;
        let kind = GroupKind::new(api_version, kind);
        let key = ObjectKey::new(kind, text(&metadata["namespace"]), name);

        let manager = marks::field_manager(text(&metadata["labels"][marks::CONTROLLER]));
        let mut applied = take_applied_fields(&mut managed_fields, &manager);
        let fingerprint = fingerprint_of(&applied, &value);
        // The fingerprint includes the ownerReferences, but the stored field set does not.
        if let Some(set) = applied.get_mut("f:metadata").and_then(Value::as_object_mut) {
            set.remove("f:ownerReferences");
        }

        let health = Health::of(&key.kind, &value);
        let has_succeeded = health == Health::Ready
            && (!key.kind.is_pod() || value["status"]["phase"] == "Succeeded");
        let labels = metadata["labels"].as_object().into_iter().flatten();
        let data = Data {
            api_version: shared(api_version),
            uid: text(&metadata["uid"]).into(),
            version: text(&metadata["resourceVersion"]).parse().unwrap_or(0),
            generation: metadata["generation"].as_i64(),
            deleting: !metadata["deletionTimestamp"].is_null(),
            paused: metadata["annotations"][marks::PAUSED] == "true",
            pin: metadata["annotations"][marks::PIN].as_str().map(Box::from),
            finalizers: items(&metadata["finalizers"])
                .map(|name| text(name).into())
                .collect(),
            owner: controller_owner(metadata),
            marks: Marks::read(&key, &metadata["annotations"]),
            has_succeeded,
            health,
            grace: Grace::of(&key.kind, &value).map(Box::new),
            shares_conditions: others_write_conditions(&managed_fields),
            last_editor: last_editor(&managed_fields, &manager),
            labels: labels
                .map(|(name, value)| (shared(name), text(value).into()))
                .collect(),
            applied: shared(&applied.to_string()),
            fingerprint,
            json: Packed::new(&key.kind, !applied.is_null(), &value.to_string()),
            key,
        };

        Ok(Self {
            baseline: Baseline::FirstSeen(fingerprint),
            orphaning: data.deleting && data.has_finalizer("orphan"),
            data: Arc::new(data),
        })
    }

    /// Records that this version is the API server's reply to an apply. Its fields are therefore
    /// correct, and later versions are compared with it.
    pub fn into_applied(mut self) -> Self {
        self.baseline = Baseline::Applied(self.fingerprint);
        self
    }

    /// Carries over what the host remembers from `earlier`, the version that this one replaces in
    /// the cache. Does nothing if the object was deleted and created again in between.
    pub fn inherit_from(&mut self, earlier: &Self) {
        if self.uid != earlier.uid {
            return;
        }
        self.orphaning |= earlier.orphaning && self.deleting;

        // If the marks have changed, the host applied this version and the reply was lost. The
        // earlier baseline is then out of date.
        if matches!(self.baseline, Baseline::FirstSeen(_)) && self.marks == earlier.marks {
            self.baseline = earlier.baseline;
        }
    }

    /// Takes the baseline from the reply to an apply, when the watch has already delivered that
    /// version or a later one, and the reply itself is therefore not cached.
    pub fn learn_from(&mut self, reply: &Self) {
        if self.uid == reply.uid && matches!(reply.baseline, Baseline::Applied(_)) {
            self.baseline = reply.baseline;
        }
    }

    /// Whether the fields that the host applied have been seen to change.
    pub fn was_edited(&self) -> bool {
        let (Baseline::Applied(expected) | Baseline::FirstSeen(expected)) = self.baseline;
        expected != self.fingerprint
    }

    /// Whether this process applied the object, and the applied fields still match that reply.
    pub fn is_as_applied(&self) -> bool {
        matches!(self.baseline, Baseline::Applied(_)) && !self.was_edited()
    }

    /// A copy whose health is `Waiting`, for use until the grace period ends.
    pub fn during_grace(&self, grace: &Grace) -> Self {
        let data = Data {
            health: Health::Waiting(grace.cause.clone()),
            has_succeeded: false,
            ..Data::clone(&self.data)
        };
        Self {
            data: Arc::new(data),
            ..self.clone()
        }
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
    pub fn json(&self) -> String {
        self.json.unpack()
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
                && self.json() == other.json())
    }

    /// The length of the uncompressed JSON, even if that has been dropped.
    pub fn size(&self) -> usize {
        self.json.length
    }

    /// Decompresses and parses the whole object. The result is not cached.
    pub fn value(&self) -> Value {
        serde_json::from_str(&self.json()).unwrap_or_default()
    }

    pub fn status(&self) -> Value {
        #[derive(serde::Deserialize)]
        struct Parts {
            status: Value,
        }
        serde_json::from_str(&self.json()).map_or(Value::Null, |parts: Parts| parts.status)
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
            name.contains(['"', '\\']) || self.json().contains(&format!("\"{name}\":"));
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

    pub fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers.iter().any(|finalizer| **finalizer == *name)
    }

    pub fn is_retained(&self) -> bool {
        self.marks.as_ref().is_some_and(|marks| marks.retain)
    }

    pub fn order(&self) -> u32 {
        self.marks.as_ref().map_or(0, |marks| marks.order)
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

/// Moves the field set that `manager` applied out of `managed_fields`. Null if there is none.
fn take_applied_fields(managed_fields: &mut Value, manager: &str) -> Value {
    let mut entries = managed_fields.as_array_mut().into_iter().flatten();
    match entries.find(|entry| entry["manager"] == manager && entry["operation"] == "Apply") {
        Some(entry) => entry["fieldsV1"].take(),
        None => Value::Null,
    }
}

/// All objects without applied fields get the same fingerprint, whatever their content.
fn fingerprint_of(applied: &Value, object: &Value) -> u64 {
    let live = if applied.is_null() {
        &Value::Null
    } else {
        object
    };
    let mut hasher = DefaultHasher::new();
    fields::fingerprint(applied, live, &mut hasher);
    hasher.finish()
}

fn controller_owner(metadata: &Value) -> Option<Owner> {
    let owner = items(&metadata["ownerReferences"]).find(|owner| owner["controller"] == true)?;
    Some(Owner {
        api_version: shared(text(&owner["apiVersion"])),
        kind: GroupKind::new(text(&owner["apiVersion"]), text(&owner["kind"])),
        name: text(&owner["name"]).into(),
        uid: text(&owner["uid"]).into(),
    })
}

fn others_write_conditions(managed_fields: &Value) -> bool {
    items(managed_fields).any(|entry| {
        !text(&entry["manager"]).starts_with("oarlock/")
            && !entry["fieldsV1"]["f:status"]["f:conditions"].is_null()
    })
}

fn last_editor(managed_fields: &Value, own_manager: &str) -> Option<Arc<str>> {
    let edits = items(managed_fields)
        .filter(|entry| entry["manager"] != own_manager && entry["subresource"] != "status");
    // An edit through the scale subresource is recorded without a time, so it counts as the latest.
    let latest =
        edits.max_by_key(|entry| (entry["subresource"] == "scale", text(&entry["time"])))?;
    Some(shared(text(&latest["manager"])))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
