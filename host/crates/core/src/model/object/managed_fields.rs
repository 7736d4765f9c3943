//! What the host needs of an object's `managedFields`. The field sets are not parsed into trees,
//! since they make up most of a small object.

use std::{borrow::Cow, sync::Arc};

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{
    Value,
    value::{RawValue, to_raw_value},
};

use super::{Manager, parse::Fields};
use crate::model::{
    compact::{Interner, shared},
    marks,
};

#[derive(Default, Deserialize)]
#[serde(default)]
struct ManagedFieldsEntry<'a> {
    #[serde(borrow)]
    manager: Cow<'a, str>,
    #[serde(borrow)]
    operation: Cow<'a, str>,
    #[serde(borrow)]
    subresource: Cow<'a, str>,
    time: Option<String>,
    #[serde(rename = "fieldsV1")]
    fields: Option<&'a RawValue>,
}

/// The entries of one object's `managedFields`, which say who has written which fields. They borrow from its JSON.
pub struct ManagedFields<'a>(Vec<ManagedFieldsEntry<'a>>);

/// The field set that one manager has applied, as JSON.
pub struct AppliedFields<'a> {
    /// The ownerReferences are left out, so that many objects have the same text.
    pub without_owners: String,
    pub owners: Option<&'a str>,
}

impl<'a> ManagedFields<'a> {
    /// The result has no entries if the JSON is absent or malformed.
    pub fn parse(json: Option<&'a RawValue>) -> Self {
        let entries = json.and_then(|json| serde_json::from_str(json.get()).ok());
        Self(entries.unwrap_or_default())
    }

    pub fn applied_by(&self, manager: &str) -> Option<AppliedFields<'a>> {
        let is_its_apply =
            |it: &&ManagedFieldsEntry<'_>| it.manager == manager && it.operation == "Apply";
        let entry = self.0.iter().find(is_its_apply)?;
        let set: Fields<'a> = serde_json::from_str(entry.fields?.get()).ok()?;
        let Some(metadata) = set.get("f:metadata").copied() else {
            return Some(AppliedFields {
                without_owners: entry.fields?.get().into(),
                owners: None,
            });
        };

        let mut metadata: Fields<'a> = serde_json::from_str(metadata.get()).ok()?;
        let owners = metadata.remove("f:ownerReferences").map(RawValue::get);
        let metadata = to_raw_value(&metadata).ok()?;
        let mut set: Fields<'_> = set;
        set.insert("f:metadata".into(), &metadata);
        Some(AppliedFields {
            without_owners: serde_json::to_string(&set).ok()?,
            owners,
        })
    }

    /// The entries of every manager that is not a [`marks::field_manager`].
    fn foreign(&self) -> impl Iterator<Item = &ManagedFieldsEntry<'a>> {
        let entries = self.0.iter();
        entries.filter(|entry| !marks::is_field_manager(&entry.manager))
    }

    pub fn others_write_conditions(&self) -> bool {
        // A field set parses as `Set` only if it has `f:status` with `f:conditions` inside it.
        #[derive(Deserialize)]
        struct Set {
            #[serde(rename = "f:status")]
            _status: Status,
        }
        #[derive(Deserialize)]
        struct Status {
            #[serde(rename = "f:conditions")]
            _conditions: IgnoredAny,
        }
        let mut sets = self.foreign().filter_map(|entry| entry.fields);
        sets.any(|set| {
            set.get().contains("f:conditions") && serde_json::from_str::<Set>(set.get()).is_ok()
        })
    }

    /// Whether someone has written a WasmController's `spec.rollout.steps`, which the API server has not merely
    /// filled in.
    pub fn has_chosen_steps(&self) -> bool {
        self.0.iter().any(|entry| {
            let set = entry
                .fields
                .and_then(|it| serde_json::from_str::<Value>(it.get()).ok());
            crate::migration::resources::chooses_steps(&entry.operation, &set.unwrap_or_default())
        })
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn foreign_managers(&self) -> Arc<[Manager]> {
        static LISTS: Interner<[Manager]> = Interner::new();
        let entries = self
            .foreign()
            .filter(|entry| matches!(&*entry.subresource, "" | "status"));
        let managers = entries.map(|entry| Manager {
            name: shared(&entry.manager),
            is_status: entry.subresource == "status",
        });
        LISTS.share(Vec::from_iter(managers))
    }

    pub fn last_editor(&self, own_manager: &str) -> Option<Arc<str>> {
        let entries = self.0.iter();
        let edits = entries.filter(|it| it.manager != own_manager && it.subresource != "status");
        // An edit through the scale subresource is recorded without a time, so it counts as the latest.
        let latest = edits.max_by_key(|entry| (entry.subresource == "scale", &entry.time))?;
        Some(shared(&latest.manager))
    }
}
