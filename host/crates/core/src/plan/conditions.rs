//! The conditions that other controllers put on a parent, which stay when the host writes its status.
//!
//! A condition that the plugin no longer sets is dropped, so the host must know which are the plugin's.
//! All are, until someone else writes to the list. From then on an annotation names the plugin's, since
//! managedFields cannot where the CRD makes the list atomic.

use std::collections::BTreeSet;

use serde_json::Value;

use super::status::{HOST_CONDITIONS, PluginStatus};
use crate::model::{Object, fields::items, marks};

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
    /// `old` is the parent's status.
    pub fn of(parent: &Object, old: &Value, plugin_status: &PluginStatus) -> Self {
        let record = parent.annotation(marks::CONDITIONS);
        if record.is_none() && !parent.shares_conditions {
            return Self {
                others: Vec::new(),
                new_record: None,
            };
        }
        let old = || items(&old["conditions"]);
        let recorded = record
            .iter()
            .flat_map(|record| record.split_terminator(','));
        let still_there =
            recorded.filter(|name| old().any(|condition| type_of(condition) == *name));
        let plugins: BTreeSet<_> = plugin_status
            .condition_types()
            .chain(still_there)
            .filter(|name| !HOST_CONDITIONS.contains(name))
            .collect();
        let is_others = |condition: &&Value| {
            !HOST_CONDITIONS.contains(&type_of(condition)) && !plugins.contains(type_of(condition))
        };
        let others: Vec<_> = old().filter(is_others).cloned().collect();
        let wanted = Vec::from_iter(plugins).join(",");
        let is_needed = record.is_some() || !others.is_empty();
        Self {
            new_record: (is_needed && record.as_ref() != Some(&wanted)).then_some(wanted),
            others,
        }
    }

    /// Adds the others' conditions to the `status` that follows `old`.
    pub fn add_to(&self, status: &mut Value, old: &Value) {
        let Some(conditions) = status["conditions"]
            .as_array_mut()
            .filter(|_| !self.others.is_empty())
        else {
            return;
        };
        for other in &self.others {
            if !conditions.contains(other) {
                conditions.push(other.clone());
            }
        }
        // The other controller may keep the list in an order of its own.
        conditions.sort_by_key(|new| {
            items(&old["conditions"])
                .position(|old| type_of(old) == type_of(new))
                .unwrap_or(usize::MAX)
        });
    }
}
