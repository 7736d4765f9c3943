//! The conditions that a decorator sets on its parents, whose status is otherwise someone else's.
//!
//! The types in `spec.parent.allowConditions` are the decorator's on each parent that it selects. No
//! other condition, and no other part of the status, is ever changed.

use serde_json::{Value, json};

use super::status::{HOST_CONDITIONS, PluginStatus, stamp, stored_conditions};
use crate::{
    api::Condition,
    model::{Event, Grant, Mask, Object, fields::items, marks, text},
};

fn is_allowed(condition: &Value, grant: &Grant) -> bool {
    grant.may_set_condition(condition["type"].as_str().unwrap_or_default())
}

/// Whether the parent has conditions that this decorator has written.
pub fn has_conditions(parent: &Object, grant: &Grant) -> bool {
    !grant.parent.allow_conditions.is_empty()
        && parent.has_manager(&marks::decorator_manager(&grant.controller))
        && items(&parent.status()["conditions"]).any(|it| is_allowed(it, grant))
}

/// The whole list of conditions that the parent should have, or `None` if it needs no change.
pub fn conditions(
    parent: &Object,
    grant: &Grant,
    plugin_status: &PluginStatus,
    mask: &Mask,
    now: jiff::Timestamp,
) -> Option<Vec<Value>> {
    if grant.parent.allow_conditions.is_empty() || parent.paused {
        return None;
    }
    let mut wanted = match plugin_status.conditions() {
        Some(conditions) => conditions.to_vec(),
        None if !grant.selects(parent) && has_conditions(parent, grant) => Vec::new(),
        // Without an answer from the plugin, its stored conditions are kept.
        None => return None,
    };
    wanted.retain(|condition| grant.may_set_condition(&condition.name));
    for condition in &mut wanted {
        mask.text(&mut condition.reason);
        mask.text(&mut condition.message);
    }
    let old = parent.status();
    stamp(
        &mut wanted,
        &stored_conditions(&old),
        parent.generation,
        now,
    );

    // Keep the stored order, since the kind's own controller may depend on it.
    let mut all = Vec::new();
    for stored in items(&old["conditions"]) {
        let position = wanted.iter().position(|it| stored["type"] == it.name);
        // Matches are taken out of `wanted`, which leaves only the conditions that are not stored yet.
        let replacement = position.map(|index| wanted.remove(index));
        match replacement {
            Some(new) if !says_the_same(stored, &new) => all.push(json!(new)),
            // The decorator owns this type and no longer sets it, so the condition is dropped.
            None if is_allowed(stored, grant) => {}
            _ => all.push(stored.clone()),
        }
    }
    all.extend(wanted.iter().map(|condition| json!(condition)));
    let is_unchanged = all.iter().eq(items(&old["conditions"]));
    (!is_unchanged).then_some(all)
}

/// Whether a stored condition needs no update. Many kinds store no `observedGeneration` in a
/// condition and leave out an empty message, so neither counts as a difference.
fn says_the_same(stored: &Value, new: &Condition) -> bool {
    let generation = stored["observedGeneration"].as_i64();
    stored["status"] == new.status
        && stored["reason"] == new.reason
        && stored["message"].as_str().unwrap_or_default() == new.message
        && (generation.is_none() || generation == new.observed_generation)
}

/// A warning that names the conditions and status fields that the decorator returned and that the host does not
/// write. [`HOST_CONDITIONS`] are left out of the warning, since they still decide which event the parent gets.
pub fn dropped_status_warning(plugin_status: &PluginStatus, grant: &Grant) -> Option<Event> {
    let types = plugin_status
        .condition_types()
        .filter(|name| !grant.may_set_condition(name) && !HOST_CONDITIONS.contains(name));
    let types = text::some_of(types);
    let fields = plugin_status.fields.iter().flatten();
    let fields = text::some_of(fields.map(|(name, _)| format!("status.{name}")));

    let mut causes = Vec::new();
    if !types.is_empty() {
        causes.push(format!(
            "the condition {types} is not written, since spec.parent.allowConditions does not list it"
        ));
    }
    if !fields.is_empty() {
        causes.push(format!(
            "{fields} is not written, since a decorator can set only conditions"
        ));
    }
    (!causes.is_empty()).then(|| Event {
        warning: true,
        reason: "StatusDropped".into(),
        message: causes.join("; "),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::{ParentSpec, Role};

    fn grant() -> Grant {
        Grant {
            controller: "scan".into(),
            parent: ParentSpec {
                role: Role::Decorate,
                allow_conditions: vec!["Scanned".into(), "Signed".into()],
                ..ParentSpec::default()
            },
            ..Grant::default()
        }
    }

    fn answer(types: &[&str]) -> PluginStatus {
        let conditions = types.iter().map(|it| Condition::new(it, true, "Done", ""));
        PluginStatus::check(None, conditions.collect()).unwrap()
    }

    fn next(stored: Value, plugin_status: &PluginStatus) -> Option<Vec<Value>> {
        let metadata = json!({"name": "a", "generation": 2});
        let status = json!({"conditions": stored});
        let parent =
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "status": status});
        let parent = Object::parse(parent).unwrap();
        let now = jiff::Timestamp::UNIX_EPOCH;
        conditions(&parent, &grant(), plugin_status, &Mask::default(), now)
    }

    #[test]
    fn only_the_allowed_types_are_added_and_removed() {
        let theirs = json!({"type": "Ready", "status": "False", "lastProbeTime": null});
        let stored = json!([{"type": "Signed", "status": "True"}, theirs]);
        let all = next(stored, &answer(&["Ready", "Scanned", "Other"])).unwrap();
        assert_eq!((all.len(), &all[0]), (2, &theirs));
        assert_eq!(all[1]["type"], "Scanned");
    }

    #[test]
    fn a_condition_is_not_written_again_for_a_field_that_the_kind_does_not_store() {
        let mut stored = json!([{"type": "Scanned", "status": "True", "reason": "Done"}]);
        assert_eq!(next(stored.clone(), &answer(&["Scanned"])), None);
        stored[0]["observedGeneration"] = 1.into();
        let all = next(stored, &answer(&["Scanned"])).unwrap();
        assert_eq!(all[0]["observedGeneration"], 2);
    }

    #[test]
    fn a_failed_call_changes_no_condition() {
        let stored = json!([{"type": "Scanned", "status": "True"}]);
        assert_eq!(next(stored, &PluginStatus::default()), None);
    }
}
