//! Tells whether a plugin's child CRD is newer than the live one.
//!
//! A CRD has no version of its own. So the annotation [`marks::BROUGHT_BY`] records the plugin whose schema it has, and
//! two versions of one plugin are compared as semantic versions. Any other two CRDs are compared by what they define.

use std::cmp::Ordering;

use kube::core::Version as ApiVersion;
use oarlock_core::{
    api::{Description, schema_of},
    model::{Digest, fields::items, marks},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{CrdUpgrade, changes::has_same_versions};
use crate::crd::missing_fields;

/// How far a plugin's CRD may change the live one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Treatment {
    /// The plugin's CRD is the newer one. It replaces the live one, apart from what it has dropped.
    Replace,
    /// The live CRD comes to accept what either of them accepts. This is for a controller's own earlier revision, and
    /// for a CRD that someone else has installed and that is neither clearly newer nor older.
    Widen,
    /// The live CRD is newer, or is another plugin's. It gets only the fields and the enums' values that it lacks.
    Add,
}

/// The plugin that has brought a CRD. It is stored in an annotation, so every later release must be able to read it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Origin {
    controller: String,
    plugin: String,
    version: String,
}

/// The value of [`marks::BROUGHT_BY`].
#[derive(Serialize, Deserialize)]
struct Record {
    #[serde(flatten)]
    origin: Origin,
    /// The [`digest`] of the CRD before the write that made this record. That write may have left the versions, and so
    /// their field manager, as they were.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    over: String,
}

impl Origin {
    pub fn of(description: &Description, controller: &str) -> Self {
        Self {
            controller: controller.into(),
            plugin: description.name.clone(),
            version: description.version.clone(),
        }
    }

    /// The origin that the CRD records, unless someone else has changed its versions since.
    fn recorded_in(live: &Value) -> Option<Self> {
        let text = live["metadata"]["annotations"][marks::BROUGHT_BY].as_str()?;
        let record: Record = serde_json::from_str(text).ok()?;
        (!is_installed_by_others(live) || record.over == digest(live)).then_some(record.origin)
    }

    /// Records this origin in `crd`, which is to replace `live`. That is null for a new CRD.
    pub fn record_in(&self, crd: &mut Value, live: &Value) {
        if Self::recorded_in(live).as_ref() == Some(self) {
            return;
        }
        let over = is_installed_by_others(live).then(|| digest(live));
        let record = Record {
            origin: self.clone(),
            over: over.unwrap_or_default(),
        };
        crd["metadata"]["annotations"][marks::BROUGHT_BY] = json!(record).to_string().into();
    }

    /// `None` unless both are semantic versions of one plugin.
    fn compare(&self, other: &Self) -> Option<Ordering> {
        let parse = |it: &Self| semver::Version::parse(it.version.trim_start_matches('v')).ok();
        let (this, that) = parse(self).zip(parse(other))?;
        (self.plugin == other.plugin).then(|| this.cmp_precedence(&that))
    }

    pub fn is_older_than(&self, other: &Self) -> bool {
        self.compare(other) == Some(Ordering::Less)
    }
}

fn digest(crd: &Value) -> String {
    let mut bytes = Vec::new();
    marks::canonical(&crd["spec"]["versions"], &mut bytes);
    Digest::of(bytes).short()
}

/// Removes from `crd` a record that no longer holds for `live`. It would seem to hold again once the host has written
/// the versions.
pub(super) fn drop_outdated_record(crd: &mut Value, live: &Value) {
    if Origin::recorded_in(live).is_none()
        && let Some(Value::Object(annotations)) = crd.pointer_mut("/metadata/annotations")
    {
        annotations.remove(marks::BROUGHT_BY);
    }
}

/// The field managers that own the field at this JSON Pointer into a set of `managedFields`.
pub(super) fn managers_of<'a>(live: &'a Value, pointer: &str) -> Vec<&'a str> {
    items(&live["metadata"]["managedFields"])
        .filter(|entry| entry["fieldsV1"].pointer(pointer).is_some())
        .filter_map(|entry| entry["manager"].as_str())
        .collect()
}

pub(super) fn is_oarlock(manager: &str) -> bool {
    manager == marks::COMMAND_MANAGER || marks::is_field_manager(manager)
}

/// Whether the versions of this live CRD were last written by something other than Oarlock.
pub fn is_installed_by_others(live: &Value) -> bool {
    let managers = managers_of(live, "/f:spec/f:versions");
    !live.is_null() && !managers.into_iter().any(is_oarlock)
}

pub(super) fn treatment(upgrade: &CrdUpgrade, own: &Value, live: &Value) -> Treatment {
    let this = &upgrade.own.origin;
    let name = own["metadata"]["name"].as_str().unwrap_or_default();
    let recorded = Origin::recorded_in(live);
    // Whoever has installed the live CRD, it is the current revision's if it equals that.
    let replaced = || {
        let replaced = upgrade.replaced.as_ref()?;
        has_same_versions(&replaced.get(name)?, live).then(|| replaced.origin.clone())
    };
    let of_same_plugin = recorded.clone().filter(|it| it.plugin == this.plugin);

    if let Some(known) = of_same_plugin.or_else(replaced) {
        let is_own = known.controller == this.controller;
        match this.compare(&known) {
            Some(Ordering::Greater) => return Treatment::Replace,
            Some(Ordering::Less) if is_own || upgrade.is_downgrade() => return Treatment::Widen,
            Some(Ordering::Less) => return Treatment::Add,
            _ if is_own => return Treatment::Replace,
            _ => {}
        }
    }
    match compare_contents(own, live) {
        Some(Ordering::Greater) => Treatment::Replace,
        None if recorded.is_none() => Treatment::Widen,
        _ => Treatment::Add,
    }
}

/// Takes a CRD to be the newer one if it has a later API version, or else all of the other's fields and more.
fn compare_contents(own: &Value, live: &Value) -> Option<Ordering> {
    fn names(crd: &Value) -> impl Iterator<Item = &str> {
        items(&crd["spec"]["versions"]).filter_map(|it| it["name"].as_str())
    }
    let latest = |crd| {
        names(crd)
            .map(|it| ApiVersion::parse(it).generation())
            .max()
    };
    let by_version = latest(own).cmp(&latest(live));
    if by_version.is_ne() {
        return Some(by_version);
    }
    let has_more = |one, other| {
        let mut shared = names(one).filter(|name| names(other).any(|it| it == *name));
        shared.any(|name| !missing_fields(schema_of(one, name), schema_of(other, name)).is_empty())
    };
    match (has_more(own, live), has_more(live, own)) {
        (true, false) => Some(Ordering::Greater),
        (false, true) => Some(Ordering::Less),
        _ => None,
    }
}
