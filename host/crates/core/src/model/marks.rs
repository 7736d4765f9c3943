//! The labels, annotations and finalizers that the host stores on users' objects, called marks.
//! They outlive an upgrade, so every later release must be able to read them unchanged.

use std::fmt;

use serde_json::{Map, Value};

use super::{Digest, ObjectKey, nulls};

/// Label on a child: the name of its WasmController.
pub const CONTROLLER: &str = "oarlock.dev/controller";
/// Annotation on a child: the key of its parent.
pub const PARENT: &str = "oarlock.dev/parent";
/// Annotation on a child: the UID of its parent.
pub const PARENT_UID: &str = "oarlock.dev/parent-uid";
/// Annotation on a child: its own key. A mismatch shows that the marks were copied from another
/// object.
pub const IDENTITY: &str = "oarlock.dev/identity";
/// Annotation on a child: the [`ContentDigest`] of its manifest.
pub const DIGEST: &str = "oarlock.dev/digest";
/// Annotation on a child: a digest of what the plugin returned, before any policy changed it. See
/// `children::content`.
pub const SOURCE: &str = "oarlock.dev/source";
/// Annotation on a child with the option `renew-on`: the epoch for which its content was written.
pub const EPOCH: &str = "oarlock.dev/epoch";
/// Annotation on a child: the length of the longest chain of children that come before it. It is
/// left out when that is 0.
pub const ORDER: &str = "oarlock.dev/order";
/// Annotation on a child that is kept when its parent is deleted or an answer leaves it out.
pub const RETAIN: &str = "oarlock.dev/retain";
/// Annotation on a child that has no ownerReference because it must last until `finalize` is done.
pub const NEEDED_BY_FINALIZE: &str = "oarlock.dev/needed-by-finalize";
/// Annotation on a Namespace that existed before its parent took it over. It is retained, whatever the
/// plugin says, since it may hold what is not the parent's.
pub const TAKEN_OVER: &str = "oarlock.dev/taken-over";
/// Annotation that users set on a parent: the UIDs of the children whose deletion they confirm, separated
/// by commas.
pub const PRUNE: &str = "oarlock.dev/prune";
/// Annotation on a child of a recursive kind (see `Grant::recursive_kinds`): how many descendants
/// of such kinds it may have.
pub const BUDGET: &str = "oarlock.dev/budget";
/// Annotation that releases the held rollout of a WasmController or WasmPolicy.
pub const APPROVE: &str = "oarlock.dev/approve";
/// Annotation on a WasmController, a WasmPolicy or a WasmRollout: the `spec.plugin` that followed a tag until `rollout undo`
/// pinned it, as JSON.
pub const UNFOLLOWED: &str = "oarlock.dev/unfollowed";
/// Annotation on a WasmController or WasmPolicy: what its plugin asked for at the last `load`.
pub const REQUESTED: &str = "oarlock.dev/requested";
/// Annotation on a WasmController or WasmPolicy: the requests that earlier loads granted and later
/// ones took back. `rollout undo` may grant these again without asking.
pub const WITHDRAWN: &str = "oarlock.dev/withdrawn";
/// Annotation on a WasmController: the rules that `oarlock grant` has added.
pub const GRANTED: &str = "oarlock.dev/granted";
/// Annotation on a WasmController: "true" if `load` lets the built-in roles use its parent kind.
pub const AGGREGATE: &str = "oarlock.dev/aggregate";
/// Annotation that users set on a parent, to keep it on one revision of its controller's history.
pub const PIN: &str = "oarlock.dev/revision";
/// Annotation that users set on a parent: the version of the plugin that its spec is written for. See
/// [`crate::rollout::versions`].
pub const VERSION: &str = "oarlock.dev/version";
/// Label: the shard that serves a WasmController.
pub const SHARD: &str = "oarlock.dev/shard";
/// Annotation that users set to "true" on a parent, to stop the host from reconciling it.
pub const PAUSED: &str = "oarlock.dev/paused";
/// Annotation on a parent whose conditions have other writers too. It lists the condition types
/// that belong to the plugin.
pub const CONDITIONS: &str = "oarlock.dev/conditions";
/// Annotation on a CRD that a plugin brings for its children: the controller, the plugin and the version whose schema
/// it has, as JSON.
pub const BROUGHT_BY: &str = "oarlock.dev/brought-by";
/// Finalizer on a WasmController whose parents may carry its finalizer.
pub const RELEASE_PARENTS: &str = "oarlock.dev/release-parents";

/// The field manager of everything that the commands write.
pub const COMMAND_MANAGER: &str = "oarlock-cli";

/// The field manager under which a controller's server-side applies are made.
pub fn field_manager(controller: &str) -> String {
    format!("oarlock/{controller}")
}

/// Whether this is the [`field_manager`] of some controller.
pub fn is_field_manager(name: &str) -> bool {
    name.starts_with("oarlock/")
}

/// The field manager under which a decorator's conditions are written. It is not [`field_manager`],
/// so that a WasmController that owns the parent takes them for someone else's, and keeps them.
pub fn decorator_manager(controller: &str) -> String {
    format!("oarlock-decorator/{controller}")
}

/// The start of every [`finalizer`]. The controller's name follows it.
pub const FINALIZER_PREFIX: &str = "controller.oarlock.dev/";

/// The finalizer on a parent. An annotation of the same name, holding the parent's UID, records
/// that `finalize` is done.
pub fn finalizer(controller: &str) -> String {
    format!("{FINALIZER_PREFIX}{controller}")
}

/// Annotation on a parent: the record of its `once` children that have succeeded.
pub fn once(controller: &str) -> String {
    format!("once.oarlock.dev/{controller}")
}

/// Annotation on a parent: the last rollout that has run a `once` child for it. See [`crate::rollout::attempt`].
pub fn attempt(controller: &str) -> String {
    format!("attempt.oarlock.dev/{controller}")
}

/// Annotation on a parent: its own UID, once it has an [`Anchor`](crate::api::Anchor).
pub fn anchor(controller: &str) -> String {
    format!("anchor.oarlock.dev/{controller}")
}

/// Whether the parent has the annotation [`anchor`] with its own UID as the value. A copy of the parent has the
/// annotation too, but has another UID and so no anchor.
pub fn has_anchor(parent: &super::Object, controller: &str) -> bool {
    parent.annotation(&anchor(controller)).as_deref() == Some(&parent.uid)
}

/// Whether the key is one of Oarlock's annotations that the host or a user puts on a parent while
/// it is served.
pub fn is_only_for_parents(key: &str) -> bool {
    [CONDITIONS, PIN, VERSION, PAUSED, PRUNE].contains(&key)
        || key.starts_with("once.oarlock.dev/")
        || key.starts_with("attempt.oarlock.dev/")
        || key.starts_with("anchor.oarlock.dev/")
}

/// Whether a label or annotation key belongs to Oarlock.
pub fn is_reserved(key: &str) -> bool {
    key.starts_with("oarlock.dev/")
        || key.starts_with("controller.oarlock.dev/")
        || is_only_for_parents(key)
}

/// The object without its status and without the metadata that the host and the API server add.
pub fn unmarked(object: &Value) -> Value {
    let mut object = object.clone();
    if let Some(fields) = object.as_object_mut() {
        fields.remove("status");
    }
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.retain(|field, value| match value {
            Value::Object(entries) => {
                entries.retain(|key, _| !is_reserved(key));
                !entries.is_empty()
            }
            _ => ["name", "namespace", "finalizers"].contains(&field.as_str()),
        });
    }
    object
}

/// The annotations on a child, parsed. Anyone who can edit the object can forge them, so
/// `children::ownership` decides how far to trust them.
#[derive(Clone, Debug, PartialEq)]
pub struct Marks {
    pub parent: ObjectKey,
    pub parent_uid: Box<str>,
    pub digest: Option<ContentDigest>,
    pub source: Option<u64>,
    pub epoch: Option<Box<str>>,
    pub order: u32,
    pub retain: bool,
    pub needed_by_finalize: bool,
    pub is_taken_over: bool,
    pub budget: Option<u32>,
}

impl Marks {
    /// Parses an object's annotations. Returns `None` unless they name a parent, and their
    /// [`IDENTITY`] is `key`.
    pub fn read(key: &ObjectKey, annotations: &Value) -> Option<Self> {
        let text = |name: &str| annotations[name].as_str();
        if ObjectKey::from_mark(text(IDENTITY)?)? != *key {
            return None;
        }
        Some(Self {
            parent: ObjectKey::from_mark(text(PARENT)?)?.shared(),
            parent_uid: text(PARENT_UID).unwrap_or_default().into(),
            digest: text(DIGEST).and_then(ContentDigest::parse),
            source: text(SOURCE).and_then(|source| u64::from_str_radix(source, 16).ok()),
            epoch: text(EPOCH).map(Into::into),
            order: text(ORDER)
                .and_then(|order| order.parse().ok())
                .unwrap_or(0),
            retain: text(RETAIN) == Some("true"),
            needed_by_finalize: text(NEEDED_BY_FINALIZE) == Some("true"),
            is_taken_over: text(TAKEN_OVER) == Some("true"),
            budget: text(BUDGET).and_then(|budget| budget.parse().ok()),
        })
    }

    /// The marks as annotations. The value is null for each annotation that must be absent.
    pub fn annotations(&self, key: &ObjectKey) -> Map<String, Value> {
        let entries = [
            (PARENT, Some(self.parent.to_mark())),
            (PARENT_UID, Some(self.parent_uid.to_string())),
            (IDENTITY, Some(key.to_mark())),
            (DIGEST, self.digest.map(|digest| digest.to_string())),
            (SOURCE, self.source.map(source_to_text)),
            (EPOCH, self.epoch.as_deref().map(Into::into)),
            (ORDER, (self.order > 0).then(|| self.order.to_string())),
            (RETAIN, self.retain.then(|| "true".to_owned())),
            (
                NEEDED_BY_FINALIZE,
                self.needed_by_finalize.then(|| "true".to_owned()),
            ),
            (TAKEN_OVER, self.is_taken_over.then(|| "true".to_owned())),
            (BUDGET, self.budget.map(|budget| budget.to_string())),
        ];
        entries
            .into_iter()
            .map(|(name, value)| (name.to_owned(), value.into()))
            .collect()
    }
}

/// The value of the annotation [`SOURCE`].
pub fn source_to_text(source: u64) -> String {
    format!("{source:016x}")
}

/// A digest of a manifest. It has two parts, so that a change to the labels or annotations alone
/// can be told from a change to the rest.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct ContentDigest {
    pub body: u64,
    pub metadata: u64,
}

impl ContentDigest {
    /// The digest of a manifest, ignoring its null fields.
    pub fn of(manifest: &Value) -> Self {
        if nulls::has_any(manifest) {
            let mut manifest = manifest.clone();
            nulls::remove_all(&mut manifest);
            return Self::of(&manifest);
        }
        let mut metadata = Vec::new();
        canonical(&manifest["metadata"], &mut metadata);
        Self {
            body: Self::of_body(manifest),
            metadata: Digest::of(metadata).prefix(),
        }
    }

    /// The digest of everything but `metadata` and `apiVersion`, including null fields. For a
    /// manifest without null fields, it equals the `body` from [`Self::of`].
    pub fn of_body(manifest: &Value) -> u64 {
        let mut body = Vec::new();
        for (name, value) in manifest.as_object().into_iter().flatten() {
            if !matches!(name.as_str(), "metadata" | "apiVersion") {
                canonical(&name.as_str().into(), &mut body);
                canonical(value, &mut body);
            }
        }
        Digest::of(body).prefix()
    }

    fn parse(text: &str) -> Option<Self> {
        let (body, metadata) = text.split_once('.')?;
        Some(Self {
            body: u64::from_str_radix(body, 16).ok()?,
            metadata: u64::from_str_radix(metadata, 16).ok()?,
        })
    }
}

impl fmt::Display for ContentDigest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}.{:016x}", self.body, self.metadata)
    }
}

/// Appends an encoding of `value` for hashing. It depends on no library's formatting or map order,
/// because if a digest changed between releases, an upgrade would recreate every `recreate` child.
pub fn canonical(value: &Value, out: &mut Vec<u8>) {
    fn write_header(tag: u8, length: usize, out: &mut Vec<u8>) {
        out.push(tag);
        out.extend((length as u64).to_be_bytes());
    }

    fn write_string(text: &str, out: &mut Vec<u8>) {
        write_header(b's', text.len(), out);
        out.extend(text.as_bytes());
    }

    match value {
        Value::Null => out.push(b'n'),
        Value::Bool(flag) => out.push(if *flag { b't' } else { b'f' }),
        Value::Number(number) => {
            let (tag, bits) = match number.as_i64() {
                Some(whole) => (b'i', whole.to_be_bytes()),
                None => (b'd', number.as_f64().unwrap_or_default().to_be_bytes()),
            };
            out.push(tag);
            out.extend(bits);
        }
        Value::String(text) => write_string(text, out),
        Value::Array(items) => {
            write_header(b'a', items.len(), out);
            for item in items {
                canonical(item, out);
            }
        }
        Value::Object(map) => {
            write_header(b'o', map.len(), out);
            let mut entries: Vec<_> = map.iter().collect();
            entries.sort_by_key(|(name, _)| *name);
            for (name, value) in entries {
                write_string(name, out);
                canonical(value, out);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_digest_of_a_manifest_is_the_same_in_every_release() {
        let manifest = json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"},
            "spec": {"list": [1, 0.5, true, "x"]},
        });
        assert_eq!(
            ContentDigest::of(&manifest).to_string(),
            "59aa572b29a6206b.e518d589ea68d786"
        );
    }

    #[test]
    fn marks_are_spelt_the_same_in_every_release() {
        let stored = json!({
            "oarlock.dev/identity": "Namespace//env", "oarlock.dev/parent": "WebApp.example.com/shop/web",
            "oarlock.dev/parent-uid": "u", "oarlock.dev/digest": "0000000000000001.00000000000000ff",
            "oarlock.dev/order": "2", "oarlock.dev/retain": "true", "oarlock.dev/budget": "3",
            "oarlock.dev/source": "00000000000000ab", "oarlock.dev/taken-over": "true",
            "oarlock.dev/needed-by-finalize": "true", "oarlock.dev/epoch": "2027-01",
        });
        let key = ObjectKey::of_namespace("env");
        assert_eq!(
            Value::Object(Marks::read(&key, &stored).unwrap().annotations(&key)),
            stored
        );
    }

    #[test]
    fn marks_that_were_copied_to_another_object_are_not_read() {
        let key = ObjectKey::of_namespace("a");
        let digest = Some(ContentDigest {
            body: 1,
            metadata: 2,
        });
        let marks = Marks {
            parent: ObjectKey::of_namespace("p"),
            parent_uid: "u".into(),
            digest,
            source: Some(4),
            epoch: Some("2027-01".into()),
            order: 2,
            retain: true,
            needed_by_finalize: true,
            is_taken_over: true,
            budget: Some(3),
        };
        let annotations = Value::Object(marks.annotations(&key));
        assert_eq!(Marks::read(&key, &annotations), Some(marks));
        assert_eq!(
            Marks::read(&ObjectKey::of_namespace("b"), &annotations),
            None
        );
    }
}
