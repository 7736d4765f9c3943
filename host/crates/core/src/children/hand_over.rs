//! Rewrites the managedFields of an object that changes hands. An apply removes no field that another
//! manager shares, so the host must become the only manager of its fields.

use serde_json::{Value, json};

use super::OwnershipPatch;
use crate::{
    api::TakeOver,
    model::{fields, fields::items, marks},
};

/// The field managers of command-line tools. In an adoption the host takes over their fields, even if they share no
/// field with the plugin.
const TOOLS: [&str; 4] = [
    "kubectl",
    "kubectl-client-side-apply",
    "kubectl-create",
    "helm",
];

/// The managedFields that an object must have once the host has taken it over. The executor writes them as a patch.
pub struct HandOver {
    /// The host's entry. It has the fields that the plugin sets, and those of the earlier writers,
    /// which the next apply removes.
    pub ours: Value,
    pub others: Vec<Value>,
}

impl HandOver {
    /// `entries` are the live managedFields, and `ours` is the entry that the host's apply would make.
    pub fn new(
        entries: &Value,
        mut ours: Value,
        ownership_patch: OwnershipPatch,
        old_controller: &TakeOver,
    ) -> Self {
        let wanted = ours["fieldsV1"].clone();
        let mut others = Vec::new();
        let not_content =
            json!({"f:metadata": {"f:finalizers": {}, "f:ownerReferences": {}}, "f:status": {}});
        for mut entry in items(entries).cloned() {
            let manager = entry["manager"].as_str().unwrap_or_default();
            let is_whole_object = entry["subresource"].is_null();
            let is_ours = marks::is_field_manager(manager) && entry["operation"] == "Apply";
            // An earlier writer is a manager whose fields the host takes over, even those that the plugin does not
            // set.
            let is_earlier_writer = match ownership_patch {
                OwnershipPatch::Adopt => {
                    TOOLS.contains(&manager) || fields::overlaps(&entry["fieldsV1"], &wanted)
                }
                OwnershipPatch::TakeOver => {
                    is_whole_object && old_controller.lists_manager(manager)
                }
                OwnershipPatch::Mark | OwnershipPatch::Transfer => false,
            };
            let drops_entry = (entry["manager"] == ours["manager"] && is_ours)
                || (ownership_patch == OwnershipPatch::TakeOver && is_earlier_writer);

            // Fields can move to the host's entry only from an entry of the same API version that has no subresource.
            let is_comparable = entry["apiVersion"] == ours["apiVersion"] && is_whole_object;
            if is_comparable && (is_ours || is_earlier_writer) {
                let mut taken = entry["fieldsV1"].clone();
                if !is_ours {
                    drop_subtrees(&mut taken, &not_content);
                }
                fields::add(&mut ours["fieldsV1"], &taken);
                fields::subtract(&mut entry["fieldsV1"], &taken);
            }

            // No other entry keeps a field that the plugin sets. An entry that is left empty is dropped.
            fields::subtract(&mut entry["fieldsV1"], &wanted);
            if !drops_entry && !fields::is_leaf(&entry["fieldsV1"]) {
                others.push(entry);
            }
        }
        Self { ours, others }
    }

    /// The value of `managedFields` in a merge patch.
    pub fn into_patch(mut self) -> Value {
        if !fields::is_leaf(&self.ours["fieldsV1"]) {
            self.others.push(self.ours);
        }
        to_patch(self.others)
    }
}

/// The entries as the value of `managedFields` in a merge patch. The API server ignores an empty
/// list, so a list of one empty entry is sent to remove them all.
pub(super) fn to_patch(entries: Vec<Value>) -> Value {
    if entries.is_empty() {
        json!([{}])
    } else {
        entries.into()
    }
}

/// Returns the managedFields `entries` for a merge patch, with each entry's `apiVersion` set to `api_version`.
/// Entries that differed only in their version would become duplicates, so they are merged.
pub fn in_version(entries: &Value, api_version: &str) -> Value {
    let mut moved = Vec::<Value>::new();
    for entry in items(entries) {
        let identity = ["manager", "operation", "subresource"];
        match moved
            .iter_mut()
            .find(|it| identity.iter().all(|part| it[part] == entry[part]))
        {
            Some(alike) => fields::add(&mut alike["fieldsV1"], &entry["fieldsV1"]),
            None => moved.push(entry.clone()),
        }
    }
    for entry in &mut moved {
        entry["apiVersion"] = api_version.into();
    }
    to_patch(moved)
}

/// Removes from a managedFields set each subtree at which `paths` has an empty object.
fn drop_subtrees(set: &mut Value, paths: &Value) {
    let Some(set) = set.as_object_mut() else {
        return;
    };
    for (name, below) in paths.as_object().into_iter().flatten() {
        let is_leaf = below.as_object().is_some_and(|below| below.is_empty());
        if is_leaf {
            set.remove(name);
        } else if let Some(subtree) = set.get_mut(name) {
            drop_subtrees(subtree, below);
        }
    }
}
