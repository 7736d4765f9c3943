//! Migrates a WasmController or a WasmPolicy.

use serde_json::Value;

use super::FORMAT;
use crate::{
    api::{
        ControllerSpec, ControllerStatus, HistoryEntry, Holds, Outcome, Phase, PolicyStatus,
        RolloutStatus, RolloutStep,
    },
    rollout::{assignment::Cohort, history},
};

/// Brings a controller's status into today's format.
pub fn of_controller(status: &mut ControllerStatus) {
    let was_earlier_format = set_current_format(&mut status.format);
    if !was_earlier_format {
        return;
    }
    add_history(status);
    list_revisions_without_defaults(status);
    let Some(rollout) = &mut status.rollout else {
        return;
    };
    let ended = status
        .history
        .iter()
        .filter(|it| it.outcome != Outcome::Underway);
    let earlier = ended.map(|entry| &*entry.record.revision);
    note_used_approval(&mut status.holds, rollout.spent_approval.take(), earlier);
    permit_unlisted_deletes(rollout);
    // Format 2 did not record that it had widened the CRD.
    status.crd.widened |= rollout.phase == Phase::RolledBack;
}

/// Brings a policy's status into today's format.
pub fn of_policy(status: &mut PolicyStatus) {
    let was_earlier_format = set_current_format(&mut status.format);
    if !was_earlier_format {
        return;
    }
    if let Some(rollout) = &mut status.rollout {
        let current = status.current.iter().map(|record| &*record.revision);
        note_used_approval(&mut status.holds, rollout.spent_approval.take(), current);
    }
}

/// `refusal` is the API server's error for a write of `status`. If it shows that Oarlock's CRDs are still those of
/// format 1 or 2, returns the status without the fields that those CRDs lack. The next reading of the status works
/// those fields out again. So a host that is upgraded before its CRDs keeps working.
pub fn for_earlier_crd(status: &Value, refusal: &str) -> Option<Value> {
    refusal.contains("\"status.format\"").then(|| {
        let mut status = status.clone();
        if let Some(Value::Object(crd)) = status.get_mut("crd") {
            crd.remove("withoutDefaults");
        }
        if let Value::Object(fields) = &mut status {
            fields.remove("format");
            // Only a policy's status has terms.
            if fields.contains_key("terms") || fields.contains_key("audit") {
                fields.remove("history");
            }
            if let Some(Value::Object(audit)) = fields.get_mut("audit") {
                audit.remove("rules");
            }
            // Format 1 has no `crd` at all.
            if fields.get("crd") == Some(&serde_json::json!({})) {
                fields.remove("crd");
            }
        }
        status
    })
}

/// Sets a status's format to today's, and returns whether it was an earlier one. A later format is lowered too: this
/// host drops the fields that it does not know when it writes the status, so a later host must migrate it again.
fn set_current_format(format: &mut i64) -> bool {
    std::mem::replace(format, FORMAT) < FORMAT
}

/// Format 1 kept no history, so it is made from the revisions that the status names.
fn add_history(status: &mut ControllerStatus) {
    if !status.history.is_empty() {
        return;
    }
    let named = [
        (&status.previous, Outcome::Complete),
        (&status.current, Outcome::Complete),
        (&status.candidate, history::candidate_outcome(status)),
    ];
    let entries = named
        .into_iter()
        .filter_map(|(record, outcome)| Some(history::entry(record.as_ref()?, outcome)));
    status.history = entries.collect();
}

/// Format 1 showed parents to a plugin without the defaults of the plugin's own CRD. A revision that it rolled out
/// must go on seeing them that way, or an upgrade of the host could change its children. Such a revision is known
/// by its entries in the history, which have no start time. If format 2 has rolled it out again, it has its defaults
/// already, and is left out.
fn list_revisions_without_defaults(status: &mut ControllerStatus) {
    let was_rolled_out_again = |revision: &str| {
        let is_candidate = status
            .candidate
            .as_ref()
            .is_some_and(|it| it.revision == revision);
        let has_served = |entry: &HistoryEntry| {
            entry.outcome == Outcome::Complete || is_candidate || status.is_attempted(revision)
        };
        let mut entries = status
            .history
            .iter()
            .filter(|it| it.record.revision == revision);
        entries.any(|entry| entry.started.is_some() && has_served(entry))
    };
    let untimed = status
        .history
        .iter()
        .filter(|entry| entry.started.is_none());
    let mut revisions: Vec<_> = untimed.map(|entry| entry.record.revision.clone()).collect();
    revisions.retain(|revision| !was_rolled_out_again(revision));
    status.crd.without_defaults = revisions;
}

/// Formats 1 and 2 kept only the last approval that was used, as `REVISION` or `REVISION.NUMBER`. If there is one, any
/// of the `earlier` revisions may have been approved too, so they are recorded as held before. Their next approval
/// is then `REVISION-NUMBER`, which an old annotation cannot match.
fn note_used_approval<'a>(
    holds: &mut Holds,
    used: Option<String>,
    earlier: impl Iterator<Item = &'a str>,
) {
    let Some(used) = used else { return };
    holds.note_held(used.split('.').next().unwrap_or_default());
    for revision in earlier {
        holds.note_held(revision);
    }
}

/// Formats 1 and 2 counted a rehearsal's deletes and did not list them. A rollout that is still held at the gates
/// is rehearsed again. Any other rollout may delete any child.
fn permit_unlisted_deletes(rollout: &mut RolloutStatus) {
    if rollout.delete == 0 || !rollout.deletes.is_empty() {
        return;
    }
    rollout.deletes = RolloutStatus::ANY_DELETE.into();
    if rollout.phase == Phase::Held && Cohort::of(rollout).is_empty() {
        rollout.rehearsed_for = None;
    }
}

/// The CRD of formats 1 and 2 stored `[{percent: 100}]` as the default steps. A controller that has those, though
/// nobody has [chosen](chooses_steps) them, gets today's default. The host never writes a spec, so this is done at
/// each reading.
pub(crate) fn drop_unchosen_steps(spec: &mut ControllerSpec) {
    spec.rollout
        .steps
        .take_if(|steps| *steps == [RolloutStep::of_percent(100)]);
}

/// Whether an entry of a WasmController's managedFields shows that its manager has written `spec.rollout.steps`.
/// Whoever creates an object without server-side apply also owns its defaults, which in formats 1 and 2 included
/// `stepTimeout` and neither `minReady` nor `onFailure`.
pub(crate) fn chooses_steps(operation: &str, fields: &Value) -> bool {
    let owns = |field: &str| !fields["f:spec"]["f:rollout"][field].is_null();
    let has_old_defaults = operation == "Update"
        && owns("f:stepTimeout")
        && !(owns("f:minReady") && owns("f:onFailure"));
    owns("f:steps") && !has_old_defaults
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn record(revision: &str) -> Value {
        json!({"revision": revision, "sha256": "", "plugin": {}})
    }

    fn entry(revision: &str, outcome: &str, started: Option<&str>) -> Value {
        let mut entry = record(revision);
        entry["outcome"] = outcome.into();
        entry["started"] = started.into();
        entry
    }

    /// Also checks that a second run changes nothing, as after a host of format 2 has dropped the number.
    fn migrated(stored: Value) -> ControllerStatus {
        let mut status: ControllerStatus = serde_json::from_value(stored).unwrap();
        of_controller(&mut status);
        assert_eq!(status.format, FORMAT);
        let mut again = ControllerStatus {
            format: 0,
            ..status.clone()
        };
        of_controller(&mut again);
        assert_eq!(again, status);
        status
    }

    #[test]
    fn format_1_gets_a_history_and_its_revisions_get_no_defaults() {
        let status = migrated(json!({
            "previous": record("a"), "current": record("b"), "candidate": record("c"),
            "rollout": {"phase": "RolledBack", "spentApproval": "b.2"},
        }));
        let outcomes: Vec<_> = status.history.iter().map(|it| it.outcome).collect();
        assert_eq!(
            outcomes,
            [Outcome::Complete, Outcome::Complete, Outcome::RolledBack]
        );
        assert_eq!(status.crd.without_defaults, ["a", "b", "c"]);
        assert_eq!(status.holds.revisions, ["b", "a", "c"]);
        assert!(status.crd.widened);
    }

    #[test]
    fn a_revision_that_format_2_has_rolled_out_keeps_its_defaults() {
        let time = Some("2026-01-01T00:00:00Z");
        let history = [
            entry("untouched", "Complete", None),
            entry("abandoned", "Complete", None),
            entry("again", "Complete", None),
            entry("abandoned", "Abandoned", time),
            entry("again", "Complete", time),
            entry("new", "Complete", time),
        ];
        let status = migrated(json!({"current": record("new"), "history": history}));
        assert_eq!(status.crd.without_defaults, ["untouched", "abandoned"]);
    }

    #[test]
    fn unlisted_deletes_are_rehearsed_again_unless_the_rollout_has_begun() {
        for (percent, rehearsed_for) in [(0, None), (10, Some(1))] {
            let rollout =
                json!({"phase": "Held", "delete": 2, "rehearsedFor": 1, "percent": percent});
            let rollout = migrated(json!({"candidate": record("a"), "rollout": rollout}))
                .rollout
                .unwrap();
            assert_eq!(
                (&*rollout.deletes, rollout.rehearsed_for),
                ("*", rehearsed_for)
            );
        }
    }

    #[test]
    fn a_status_of_todays_format_is_left_as_it_is() {
        let stored = json!({"format": FORMAT, "current": record("a"), "rollout": {"phase": "RolledBack", "delete": 1}});
        let stored: ControllerStatus = serde_json::from_value(stored).unwrap();
        let mut status = stored.clone();
        of_controller(&mut status);
        assert_eq!(status, stored);
    }
}
