//! One observed object: compact JSON, and the few parsed fields that planning needs.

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

/// Cheap to clone.
#[derive(Clone, Debug)]
pub struct Object {
    data: Arc<Data>,
    baseline: Baseline,
    /// The `orphan` finalizer was seen on it. It is there for milliseconds, so this outlasts it.
    pub orphaning: bool,
}

#[derive(Clone, Debug)]
pub struct Data {
    pub key: ObjectKey,
    pub api_version: Arc<str>,
    pub uid: Box<str>,
    /// The resourceVersion, which grows with each change to objects of one kind.
    pub version: u64,
    pub generation: Option<i64>,
    pub deleting: bool,
    pub paused: bool,
    pub finalizers: Box<[Box<str>]>,
    /// Its controller ownerReference.
    pub owner: Option<Owner>,
    pub marks: Option<Marks>,
    /// Once any `grace` is over; see [`Object::during_grace`].
    pub health: Health,
    pub grace: Option<Box<Grace>>,
    /// It is ready and, if it is a Pod, has run to its end.
    pub has_succeeded: bool,
    /// Someone other than Oarlock has written to the conditions in its status.
    pub shares_conditions: bool,
    /// The field manager, other than Oarlock's, that last changed more than its status.
    pub last_editor: Option<Arc<str>>,
    labels: Box<[(Arc<str>, Box<str>)]>,
    /// The field set that its controller applied, as JSON. Less its owner, it is the same for many.
    applied: Arc<str>,
    fingerprint: u64,
    /// Without managedFields.
    json: Packed,
}

#[derive(Clone, Debug)]
pub struct Owner {
    pub kind: GroupKind,
    pub name: Box<str>,
    pub uid: Box<str>,
}

/// The fingerprint that the applied fields are expected to have.
#[derive(Clone, Copy, Debug)]
enum Baseline {
    FirstSeen(u64),
    Applied(u64),
}

impl Deref for Object {
    type Target = Data;

    fn deref(&self) -> &Data {
        &self.data
    }
}

impl Object {
    pub fn parse(mut value: Value) -> Result<Self> {
        let managers = value
            .get_mut("metadata")
            .and_then(Value::as_object_mut)
            .and_then(|m| m.remove("managedFields"));
        let mut managers = managers.unwrap_or_default();
        let metadata = &value["metadata"];
        let api_version = value["apiVersion"]
            .as_str()
            .context("it has no apiVersion")?;
        let kind = GroupKind::new(
            api_version,
            value["kind"].as_str().context("it has no kind")?,
        );
        let name = metadata["name"]
            .as_str()
            .context("it has no metadata.name")?;
        let key = ObjectKey::new(kind, text(&metadata["namespace"]), name);

        let manager = marks::field_manager(text(&metadata["labels"][marks::CONTROLLER]));
        let mut entries = managers.as_array_mut().into_iter().flatten();
        let applied =
            entries.find(|entry| entry["manager"] == *manager && entry["operation"] == "Apply");
        let mut applied = applied
            .map(|entry| entry["fieldsV1"].take())
            .unwrap_or_default();
        let mut hasher = DefaultHasher::new();
        fields::fingerprint(
            &applied,
            if applied.is_null() { &applied } else { &value },
            &mut hasher,
        );
        applied
            .get_mut("f:metadata")
            .and_then(Value::as_object_mut)
            .map(|set| set.remove("f:ownerReferences"));
        let editors = items(&managers)
            .filter(|entry| entry["manager"] != *manager && entry["subresource"] != "status");
        let labels = metadata["labels"].as_object().into_iter().flatten();

        let health = Health::of(&key.kind, &value);
        let shares_conditions = items(&managers).any(|entry| {
            !text(&entry["manager"]).starts_with("oarlock/")
                && !entry["fieldsV1"]["f:status"]["f:conditions"].is_null()
        });
        let data = Data {
            api_version: shared(api_version),
            uid: text(&metadata["uid"]).into(),
            version: text(&metadata["resourceVersion"]).parse().unwrap_or(0),
            generation: metadata["generation"].as_i64(),
            deleting: !metadata["deletionTimestamp"].is_null(),
            paused: metadata["annotations"][marks::PAUSED] == "true",
            finalizers: items(&metadata["finalizers"])
                .map(|name| text(name).into())
                .collect(),
            owner: items(&metadata["ownerReferences"])
                .find(|owner| owner["controller"] == true)
                .map(|owner| Owner {
                    kind: GroupKind::new(text(&owner["apiVersion"]), text(&owner["kind"])),
                    name: text(&owner["name"]).into(),
                    uid: text(&owner["uid"]).into(),
                }),
            marks: Marks::read(&key, &metadata["annotations"]),
            has_succeeded: health == Health::Ready
                && (!key.kind.is_pod() || value["status"]["phase"] == "Succeeded"),
            health,
            grace: Grace::of(&key.kind, &value).map(Box::new),
            shares_conditions,
            // An edit through the scale subresource is recorded without a time.
            last_editor: editors
                .max_by_key(|entry| (entry["subresource"] == "scale", text(&entry["time"])))
                .map(|entry| shared(text(&entry["manager"]))),
            labels: labels
                .map(|(name, value)| (shared(name), text(value).into()))
                .collect(),
            applied: shared(&applied.to_string()),
            fingerprint: hasher.finish(),
            json: Packed::new(&key.kind, !applied.is_null(), &value.to_string()),
            key,
        };
        let orphaning = data.deleting && data.has_finalizer("orphan");
        Ok(Self {
            baseline: Baseline::FirstSeen(data.fingerprint),
            orphaning,
            data: Arc::new(data),
        })
    }

    /// Records that this is the API server's reply to an apply, so its fields are as they should be.
    pub fn into_applied(mut self) -> Self {
        self.baseline = Baseline::Applied(self.fingerprint);
        self
    }

    /// Carries over what was known of the object before this sighting.
    pub fn succeed(&mut self, earlier: &Self) {
        if self.uid == earlier.uid {
            self.orphaning |= earlier.orphaning && self.deleting;
            // New marks are the work of an apply whose reply was lost.
            if matches!(self.baseline, Baseline::FirstSeen(_)) && self.marks == earlier.marks {
                self.baseline = earlier.baseline;
            }
        }
    }

    /// Learns from a reply that the watch has overtaken.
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

    /// Whether this host has applied it, and its fields are still as the reply showed them.
    pub fn is_as_applied(&self) -> bool {
        matches!(self.baseline, Baseline::Applied(_)) && !self.was_edited()
    }

    /// The same object as it counts while its grace lasts.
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

    /// The same object without its content, for one that only needs to be known by name.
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

    /// The field set that its controller applied. Null if it has none.
    pub fn applied_fields(&self) -> Value {
        serde_json::from_str(&self.applied).unwrap_or_default()
    }

    pub fn has_content(&self) -> bool {
        self.json.packed_length() > 0
    }

    /// Whether its content takes much more memory than the rest of it, or has been dropped.
    pub fn is_large(&self) -> bool {
        !self.has_content() || self.json.packed_length() > 2048
    }

    /// Compares the content too, since a restore of etcd makes resourceVersions come round again.
    pub fn is_same_as(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
            || (self.version == other.version
                && self.uid == other.uid
                && self.has_content()
                && self.json() == other.json())
    }

    /// The length of its JSON.
    pub fn size(&self) -> usize {
        self.json.length
    }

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
        // Searching the text first spares the parse in the usual case, where it is absent.
        let present = name.contains(['"', '\\']) || self.json().contains(&format!("\"{name}\":"));
        present.then(|| {
            self.value()["metadata"]["annotations"][name]
                .as_str()
                .map(str::to_owned)
        })?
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

    /// The parent, of this kind and scope, that it says it belongs to.
    pub fn claimed_parent(&self, kind: &GroupKind, namespaced: bool) -> Option<ObjectKey> {
        let marked = self
            .marks
            .as_ref()
            .map(|marks| &marks.parent)
            .filter(|parent| parent.kind == *kind);
        let Some(owner) = &self.owner else {
            return marked.cloned();
        };
        let namespace = if namespaced { &self.key.namespace } else { "" };
        // The marks nearly always agree with the owner, and then their key is shared.
        let agreed =
            marked.filter(|parent| *parent.namespace == *namespace && *parent.name == *owner.name);
        (owner.kind == *kind).then(|| {
            agreed
                .cloned()
                .unwrap_or_else(|| ObjectKey::new(kind.clone(), namespace, &owner.name))
        })
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
