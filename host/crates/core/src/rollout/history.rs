//! Keeps `status.history`, which has one entry for each recent rollout.

use std::collections::HashSet;

use jiff::Timestamp;
use serde_json::Value;

use super::facts::ParentProgress;
use crate::{
    api::{
        Attempt, ControllerSpec, ControllerStatus, HistoryEntry, Outcome, Phase, RevisionRecord,
        config_size,
    },
    model::fields::items,
};

/// The most entries that the CRD allows, whatever is pinned.
const MOST_ENTRIES: usize = 100;
/// The most bytes of config and inline files in the entries. Beyond it the oldest are dropped.
pub(super) const MOST_CONFIG_BYTES: usize = 256 << 10;
/// The most bytes of config in a whole WasmController, which etcd limits to 1.5 MiB. That of the spec
/// counts twice, since its managedFields or kubectl's annotation may be as large.
const MOST_CONFIG_BYTES_IN_ALL: usize = 1200 << 10;

/// The history, oldest first, with each entry's config.
pub fn entries(status: &ControllerStatus) -> Vec<HistoryEntry> {
    let mut entries = status.history.clone();
    for entry in &mut entries {
        if let Some(record) = named_record(status, &entry.record.revision) {
            entry.record.config = record.config.clone();
        }
    }
    entries
}

/// The record of a revision that the status names anywhere, with its config.
pub fn find(status: &ControllerStatus, revision: &str) -> Option<RevisionRecord> {
    let listed = status
        .history
        .iter()
        .map(|entry| &entry.record)
        .find(|it| it.revision == revision);
    named_record(status, revision).or(listed).cloned()
}

/// The revisions that parents are pinned to, stay on, or were last served by. They may lack their config.
pub fn with_parents(status: &ControllerStatus) -> impl Iterator<Item = &RevisionRecord> {
    let has_parents = |entry: &&HistoryEntry| {
        let revision = &entry.record.revision;
        let is_behind = status.behind.iter().any(|it| it.revision == *revision);
        entry.pinned_parents > 0 || is_behind || status.is_attempted(revision)
    };
    status
        .history
        .iter()
        .filter(has_parents)
        .map(|entry| &entry.record)
}

/// Brings `next.history` up to date with what has happened since the `stored` status. `parents` is
/// `None` while they are not all known.
pub(crate) fn update(
    stored: &ControllerStatus,
    next: &mut ControllerStatus,
    controller: &ControllerSpec,
    parents: Option<&[ParentProgress]>,
    now: Timestamp,
) {
    let id = |record: &Option<RevisionRecord>| record.as_ref().map(|it| it.revision.clone());
    let has_candidate_changed = id(&stored.candidate) != id(&next.candidate);
    let now = format!("{now:.0}");
    let mut entries = entries(stored);
    if let Some(last) = entries.last_mut()
        && last.outcome == Outcome::Underway
    {
        if !has_candidate_changed {
            last.outcome = candidate_outcome(next);
        } else if id(&next.current) == id(&stored.candidate) {
            last.outcome = Outcome::Complete;
        } else {
            last.outcome = Outcome::Abandoned;
        }
        last.ended = (last.outcome != Outcome::Underway).then(|| now.clone());
    }
    if has_candidate_changed && let Some(candidate) = &next.candidate {
        entries.push(HistoryEntry {
            started: Some(now),
            ..entry(candidate, Outcome::Underway)
        });
    }

    drop_repeats(&mut entries);
    if let Some(parents) = parents {
        count_pins(&mut entries, parents);
    }
    // If the configs would make the WasmController too large, the previous revision's record is dropped.
    if room_for_configs(controller, next).is_none() {
        next.previous = None;
    }
    for entry in &mut entries {
        // A config that the status already has elsewhere is not stored twice. `entries` puts it back on reading.
        if let Some(record) = named_record(next, &entry.record.revision) {
            entry.record = record.clone();
            entry.record.config = Default::default();
        }
    }
    trim(&mut entries, next, controller, parents.is_some());
    let is_listed = |revision: &String| entries.iter().any(|it| it.record.revision == *revision);
    next.crd.without_defaults.retain(is_listed);
    next.history = entries;
}

/// How many bytes of config the entries may have, or `None` if the rest is too large already.
fn room_for_configs(spec: &ControllerSpec, status: &ControllerStatus) -> Option<usize> {
    let named = [
        &status.current,
        &status.candidate,
        &status.previous,
        &status.crd.converter,
    ];
    let named: usize = named
        .into_iter()
        .flatten()
        .map(|it| config_size(&it.config) + it.plugin.inline_size())
        .sum();
    let in_spec = config_size(&spec.config) + spec.plugin.inline_size();
    let room = MOST_CONFIG_BYTES_IN_ALL.checked_sub(named + 2 * in_spec)?;
    Some(room.min(MOST_CONFIG_BYTES))
}

/// The field manager that last set one of these `fields` of a WasmController's spec.
pub fn last_manager_of(managed_fields: &Value, fields: &[&str]) -> Option<String> {
    let owns_one = |entry: &&Value| {
        let spec = &entry["fieldsV1"]["f:spec"];
        fields
            .iter()
            .any(|field| !spec[format!("f:{field}")].is_null())
    };
    let latest = items(managed_fields)
        .filter(owns_one)
        .max_by_key(|entry| entry["time"].as_str())?;
    latest["manager"].as_str().map(str::to_owned)
}

pub(crate) fn entry(record: &RevisionRecord, outcome: Outcome) -> HistoryEntry {
    HistoryEntry {
        record: record.clone(),
        outcome,
        started: None,
        ended: None,
        requested_by: None,
        pinned_parents: 0,
    }
}

pub(crate) fn candidate_outcome(status: &ControllerStatus) -> Outcome {
    match &status.rollout {
        Some(rollout) if rollout.phase == Phase::RolledBack => Outcome::RolledBack,
        _ => Outcome::Underway,
    }
}

/// The revision's record, if it is the candidate, the current or the previous one.
fn named_record<'a>(status: &'a ControllerStatus, revision: &str) -> Option<&'a RevisionRecord> {
    [&status.candidate, &status.current, &status.previous]
        .into_iter()
        .flatten()
        .find(|record| record.revision == revision)
}

/// Drops an earlier entry that has the same revision and the same outcome as the last entry.
fn drop_repeats(entries: &mut Vec<HistoryEntry>) {
    let Some((last, earlier)) = entries.split_last() else {
        return;
    };
    let repeated = earlier
        .iter()
        .position(|it| it.record.revision == last.record.revision && it.outcome == last.outcome);
    if let Some(index) = repeated {
        entries.remove(index);
    }
}

fn count_pins(entries: &mut [HistoryEntry], parents: &[ParentProgress]) {
    let mut versions = HashSet::new();
    let newest_first = entries.iter_mut().rev();
    for entry in newest_first.filter(|it| it.outcome == Outcome::Complete) {
        let record = &entry.record;
        let is_newest_of_version = versions.insert(record.version.clone());
        let is_pinned_here = |parent: &&ParentProgress| match &parent.pin {
            Some(pin) => **pin == *record.revision,
            None => is_newest_of_version && parent.version.as_deref() == Some(&record.version),
        };
        entry.pinned_parents = parents.iter().filter(is_pinned_here).count() as i64;
    }
}

/// Drops the oldest entries that are beyond the limits, except those that are still in use. Only [`MOST_ENTRIES`] can
/// drop one that is in use. `knows_pins` is false while the parents are not all known, and any completed revision may
/// then have a parent pinned to it.
fn trim(
    entries: &mut Vec<HistoryEntry>,
    status: &ControllerStatus,
    controller: &ControllerSpec,
    knows_pins: bool,
) {
    let spec = &controller.rollout;
    let room = room_for_configs(controller, status).unwrap_or(0);
    let latest_entry = |attempt: &Attempt| {
        entries
            .iter()
            .rfind(|it| it.record.revision == attempt.revision)
            .cloned()
    };
    let attempted: Vec<_> = status.attempts.iter().filter_map(latest_entry).collect();
    let is_in_use = |entry: &HistoryEntry| match entry.outcome {
        _ if attempted.contains(entry) => true,
        Outcome::Underway => true,
        Outcome::Complete => {
            let is_current = status
                .current
                .as_ref()
                .is_some_and(|it| it.revision == entry.record.revision);
            // A parent that waits for a version must be able to return to the revision that last served it.
            let has_served_last = status
                .behind
                .iter()
                .any(|it| it.revision == entry.record.revision);
            let is_wanted = entry.pinned_parents > 0 || has_served_last || !knows_pins;
            is_current || (spec.allow_pins && is_wanted)
        }
        Outcome::RolledBack => status
            .candidate
            .as_ref()
            .is_some_and(|it| it.revision == entry.record.revision),
        Outcome::Abandoned => false,
    };
    let is_too_long = |entries: &[HistoryEntry]| {
        let with_config = entries.iter().filter(|it| !it.record.config.is_empty());
        let configs = with_config.map(|it| config_size(&it.record.config));
        let inline_files = entries.iter().map(|it| it.record.plugin.inline_size());
        let bytes: usize = configs.chain(inline_files).sum();
        entries.len() as i64 > spec.history_limit || bytes > room
    };
    while is_too_long(entries)
        && let Some(oldest) = entries.iter().position(|entry| !is_in_use(entry))
    {
        entries.remove(oldest);
    }
    if entries.len() > MOST_ENTRIES {
        entries.remove(0);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::{ObjectKey, UidHash};

    fn spec_with(rollout: serde_json::Value) -> ControllerSpec {
        let parent = json!({"apiVersion": "example.com/v1", "kind": "App"});
        serde_json::from_value(json!({"plugin": {}, "parent": parent, "rollout": rollout})).unwrap()
    }

    fn record(id: &str) -> RevisionRecord {
        let record = json!({"revision": id, "sha256": "", "plugin": {}, "config": {"name": id}});
        serde_json::from_value(record).unwrap()
    }

    /// Proposes a revision and then completes it, with one parent that has this pin.
    fn roll_out(status: &mut ControllerStatus, spec: &ControllerSpec, id: &str, pin: Option<&str>) {
        let parents = [ParentProgress {
            pin: pin.map(Into::into),
            ..ParentProgress::new(ObjectKey::of_namespace("p"), UidHash::of("p"))
        }];
        let stored = status.clone();
        status.candidate = Some(record(id));
        update(&stored, status, spec, Some(&parents), Timestamp::UNIX_EPOCH);

        let stored = status.clone();
        status.previous = std::mem::replace(&mut status.current, status.candidate.take());
        update(&stored, status, spec, Some(&parents), Timestamp::UNIX_EPOCH);
    }

    fn records(status: &ControllerStatus) -> Vec<RevisionRecord> {
        entries(status).into_iter().map(|it| it.record).collect()
    }

    #[test]
    fn the_oldest_entries_go_unless_they_are_pinned_and_the_others_keep_their_configs() {
        let spec = spec_with(json!({"historyLimit": 4, "allowPins": true}));
        let mut status = ControllerStatus::default();
        for id in ["a", "b", "c", "d", "e", "f"] {
            roll_out(&mut status, &spec, id, Some("a"));
        }
        assert_eq!(records(&status), ["a", "d", "e", "f"].map(record));
        assert_eq!(status.history[0].pinned_parents, 1);

        roll_out(&mut status, &spec, "g", None);
        assert_eq!(records(&status), ["d", "e", "f", "g"].map(record));
    }

    #[test]
    fn a_revision_is_listed_as_without_defaults_for_as_long_as_the_history_has_it() {
        let spec = spec_with(json!({"historyLimit": 3}));
        let mut status = ControllerStatus {
            previous: Some(record("a")),
            current: Some(record("b")),
            ..Default::default()
        };
        crate::migration::resources::of_controller(&mut status);
        roll_out(&mut status, &spec, "c", None);
        assert_eq!(records(&status), ["a", "b", "c"].map(record));
        assert_eq!(status.crd.without_defaults, ["a", "b"]);

        roll_out(&mut status, &spec, "d", None);
        assert_eq!(status.crd.without_defaults, ["b"]);
    }
}
