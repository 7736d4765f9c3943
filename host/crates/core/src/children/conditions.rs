//! Preserves the conditions that other controllers put on a parent when the host writes its status.
//!
//! The host drops a condition that the plugin no longer sets, so it must know which conditions are
//! the plugin's. Until someone else writes to the list, all of them are. From then on an annotation
//! lists the plugin's types, because managedFields cannot tell them apart if the CRD makes the list
//! atomic.

use std::collections::BTreeSet;

use serde_json::Value;

use super::status::{HOST_CONDITIONS, PluginStatus};
use crate::model::{Object, fields::items, marks};

/// The conditions that others have put on a parent, which a write of its status must keep.
pub struct SharedConditions {
    /// The conditions that are neither the host's nor the plugin's, as they were written.
    others: Vec<Value>,
    /// What the annotation [`marks::CONDITIONS`] must be changed to before the status is written.
    pub new_record: Option<String>,
}

fn type_of(condition: &Value) -> &str {
    condition["type"].as_str().unwrap_or_default()
}

impl SharedConditions {
    /// Finds the other controllers' conditions in `old`, the parent's stored status.
    pub fn of(parent: &Object, old: &Value, plugin_status: &PluginStatus) -> Self {
        let record = parent.annotation(marks::CONDITIONS);
        if record.is_none() && !parent.shares_conditions {
            return Self {
                others: Vec::new(),
                new_record: None,
            };
        }

        let stored_conditions = || items(&old["conditions"]);
        let recorded = record
            .iter()
            .flat_map(|record| record.split_terminator(','));
        let still_there = recorded
            .filter(|name| stored_conditions().any(|condition| type_of(condition) == *name));
        let plugin_types: BTreeSet<_> = plugin_status
            .condition_types()
            .chain(still_there)
            .filter(|name| !HOST_CONDITIONS.contains(name))
            .collect();

        let is_others = |condition: &&Value| {
            !HOST_CONDITIONS.contains(&type_of(condition))
                && !plugin_types.contains(type_of(condition))
        };
        let others: Vec<_> = stored_conditions().filter(is_others).cloned().collect();

        let wanted_record = Vec::from_iter(plugin_types).join(",");
        let is_needed = record.is_some() || !others.is_empty();
        Self {
            new_record: (is_needed && record.as_ref() != Some(&wanted_record))
                .then_some(wanted_record),
            others,
        }
    }

    /// Adds the other controllers' conditions to the new `status`. `old` is the stored status.
    pub fn add_to(&self, status: &mut Value, old: &Value) {
        let Some(conditions) = status["conditions"].as_array_mut() else {
            return;
        };
        if self.others.is_empty() {
            return;
        }

        for other in &self.others {
            if !conditions.contains(other) {
                conditions.push(other.clone());
            }
        }

        // Keep the stored order, since another controller may sort the list in its own way.
        conditions.sort_by_key(|new| {
            items(&old["conditions"])
                .position(|old| type_of(old) == type_of(new))
                .unwrap_or(usize::MAX)
        });
    }
}
