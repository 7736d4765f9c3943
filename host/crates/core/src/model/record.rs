//! The keys and the contents of [records](crate::api::ExternalRecord).
//!
//! A record's name is made of two digests. For an external they are of the system's URL and of the external's name, so
//! the API server lets only one parent have that name at that URL. For a patch they are of the patched object and of the
//! parent, so the records of all parents that patch one object are next to each other.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Digest, Grant, GroupKind, Object, ObjectKey, Problem, reason};
use crate::api::{API_VERSION, Endpoint, ExternalSpec, GROUP, PatchSpec};

/// Label on the record of a patch: the first part of its name, by which the API server can list the records of one object.
pub const TARGET_LABEL: &str = "oarlock.dev/target";
/// The field manager of every record, whichever controller writes it.
pub const MANAGER: &str = "oarlock";

impl GroupKind {
    pub fn of_externals() -> Self {
        Self::new(API_VERSION, "External")
    }

    pub fn of_patches() -> Self {
        Self::new(API_VERSION, "Patch")
    }

    pub fn is_external(&self) -> bool {
        self.is(GROUP, "External")
    }

    pub fn is_patch(&self) -> bool {
        self.is(GROUP, "Patch")
    }

    pub fn is_record(&self) -> bool {
        self.is_external() || self.is_patch()
    }
}

fn digest(text: &str) -> String {
    hex::encode(&Digest::of(text).0[..10])
}

/// The first part of a record's name.
pub fn prefix_of(key: &ObjectKey) -> &str {
    key.name.split('-').next().unwrap_or_default()
}

/// How a record is called in messages, or `None` if the kind is no record's.
pub(super) fn title(kind: &GroupKind, spec: impl FnOnce() -> Value) -> Option<String> {
    if kind.is_external() {
        let spec: ExternalSpec = serde_json::from_value(spec()).ok()?;
        Some(title_of_external(&spec.endpoint, &spec.name))
    } else if kind.is_patch() {
        let spec: PatchSpec = serde_json::from_value(spec()).ok()?;
        Some(format!("of {}", spec.target()))
    } else {
        None
    }
}

fn title_of_external(endpoint: &str, name: &str) -> String {
    format!("{endpoint}:{}", super::text::printable(name))
}

/// The spec of a record. Fails if someone has damaged it.
pub fn spec_of<T: DeserializeOwned>(record: &Object) -> Result<T, Problem> {
    serde_json::from_value(record.field("/spec")).map_err(|error| {
        let message = format!("the record {} cannot be read: {error}", record.key.name);
        Problem::stalled(reason::READ_FAILED, message)
    })
}

/// False for the record of a patch, and for that of an external which has no delete. True for any other object.
pub fn is_lost_if_deleted(object: &Object) -> bool {
    let kind = &object.key.kind;
    !kind.is_record() || (kind.is_external() && !object.field("/spec/delete").is_null())
}

/// The command that makes the host forget a record.
pub fn command_to_forget(key: &ObjectKey) -> String {
    let (plural, namespace, name) = (key.kind.usual_plural(), &key.namespace, &key.name);
    format!("kubectl delete {plural}.{GROUP} -n {namespace} {name}")
}

impl PatchSpec {
    pub fn target(&self) -> ObjectKey {
        let kind = GroupKind::new(&self.api_version, &self.kind);
        ObjectKey::new(kind, &self.namespace, &self.name)
    }
}

impl Grant {
    pub fn key_of_external(&self, endpoint: &Endpoint, name: &str) -> ObjectKey {
        let digests = format!("{}-{}", digest(&endpoint.identity()), digest(name));
        let title = title_of_external(&endpoint.name, name);
        ObjectKey::titled(
            GroupKind::of_externals(),
            &self.host_namespace,
            &digests,
            title,
        )
    }

    pub fn key_of_patch(&self, parent: &ObjectKey, target: &ObjectKey) -> ObjectKey {
        // A decorator shares its parents with other controllers.
        let owner = match self.decorates() {
            true => format!("{}\n{}", parent.to_mark(), self.controller),
            false => parent.to_mark(),
        };
        let digests = format!("{}-{}", digest(&target.to_mark()), digest(&owner));
        let title = format!("of {target}");
        ObjectKey::titled(
            GroupKind::of_patches(),
            &self.host_namespace,
            &digests,
            title,
        )
    }

    /// The endpoints of the system that has the external with this record.
    pub fn endpoints_of(&self, record: &ObjectKey) -> impl Iterator<Item = &Endpoint> {
        let is_at = move |it: &&Endpoint| digest(&it.identity()) == prefix_of(record);
        self.endpoints.iter().filter(is_at)
    }

    /// The kinds of record that this controller keeps.
    pub fn record_kinds(&self) -> impl Iterator<Item = GroupKind> {
        let externals = (!self.endpoints.is_empty()).then(GroupKind::of_externals);
        let patches = (!self.patches.is_empty()).then(GroupKind::of_patches);
        (externals.into_iter().chain(patches)).chain(self.retired_records.clone())
    }
}
