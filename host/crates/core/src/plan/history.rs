//! Keeps `status.history`, which has one entry for each recent rollout.

use jiff::Timestamp;
use serde_json::Value;

use super::rollout::ParentProgress;
use crate::{
    api::{
        Attempt, ControllerSpec, ControllerStatus, HistoryEntry, Outcome, Phase, RevisionRecord,
        config_size,
    },
    model::fields::items,
};

/// The most entries that the CRD allows, whatever is pinned.
const MOST_ENTRIES: usize = 100;
/// The most bytes of config in the entries. Beyond it the oldest are dropped.
const MOST_CONFIG_BYTES: usize = 256 << 10;
/// The most bytes of config in a whole WasmController, which etcd limits to 1.5 MiB. That of the spec
/// counts twice, since its managedFields or kubectl's annotation may be as large.
const MOST_CONFIG_BYTES_IN_ALL: usize = 1200 << 10;

/// The history, oldest first, with each entry's config. If the status has none, as after an upgrade
/// from the first release, the entries are made from the revisions that it does name.
pub fn entries(status: &ControllerStatus) -> Vec<HistoryEntry> {
    if status.history.is_empty() {
        let named = [
            (&status.previous, Outcome::Complete),
            (&status.current, Outcome::Complete),
            (&status.candidate, candidate_outcome(status)),
        ];
        return named
            .into_iter()
            .filter_map(|(record, outcome)| Some(entry(record.as_ref()?, outcome)))
            .collect();
    }

    let mut entries = status.history.clone();
    for entry in &mut entries {
        if let Some(record) = named_record(status, &entry.record.revision) {
            entry.record.config = record.config.clone();
        }
    }
    entries
}

/// Whether Oarlock's first release began this revision's rollout. That release kept no history, so
/// the revision has no entry with a start time.
///
/// It also showed parents to a plugin without the defaults of the plugin's own CRD. Such a revision
/// must still see them that way, or an upgrade of the host could change its children.
pub fn is_from_first_release(status: &ControllerStatus, revision: &str) -> bool {
    let is_timed =
        |entry: &HistoryEntry| entry.record.revision == revision && entry.started.is_some();
    let is_candidate = status
        .candidate
        .as_ref()
        .is_some_and(|it| it.revision == revision);
    !status
        .history
        .iter()
        .filter(|entry| {
            is_candidate || status.is_attempted(revision) || entry.outcome == Outcome::Complete
        })
        .any(is_timed)
}

/// Brings `next.history` up to date with what has happened since the `stored` status. `parents` is
/// `None` while they are not all known.
pub(super) fn update(
    stored: &ControllerStatus,
    next: &mut ControllerStatus,
    controller: &ControllerSpec,
    parents: Option<&[ParentProgress]>,
    now: Timestamp,
) {
    let spec = &controller.rollout;
    let id = |record: &Option<RevisionRecord>| record.as_ref().map(|it| it.revision.clone());
    let has_other_candidate = id(&stored.candidate) != id(&next.candidate);
    let has_changed = has_other_candidate || candidate_outcome(stored) != candidate_outcome(next);
    if stored.history.is_empty() && !has_changed && !spec.allow_pins {
        return;
    }

    let now = format!("{now:.0}");
    let mut entries = entries(stored);
    if let Some(last) = entries.last_mut()
        && last.outcome == Outcome::Underway
    {
        if !has_other_candidate {
            last.outcome = candidate_outcome(next);
        } else if id(&next.current) == id(&stored.candidate) {
            last.outcome = Outcome::Complete;
        } else {
            last.outcome = Outcome::Abandoned;
        }
        last.ended = (last.outcome != Outcome::Underway).then(|| now.clone());
    }
    if has_other_candidate && let Some(candidate) = &next.candidate {
        entries.push(HistoryEntry {
            started: Some(now),
            ..entry(candidate, Outcome::Underway)
        });
    }

    drop_repeats(&mut entries);
    if let Some(parents) = parents {
        count_pins(&mut entries, parents);
    }
    if room_for_configs(controller, next).is_none() {
        next.previous = None;
    }
    for entry in &mut entries {
        if let Some(record) = named_record(next, &entry.record.revision) {
            entry.record = record.clone();
            entry.record.config = Default::default();
        }
    }
    trim(&mut entries, next, controller, parents.is_some());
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
        .map(|it| config_size(&it.config))
        .sum();
    let room = MOST_CONFIG_BYTES_IN_ALL.checked_sub(named + 2 * config_size(&spec.config))?;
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

fn entry(record: &RevisionRecord, outcome: Outcome) -> HistoryEntry {
    HistoryEntry {
        record: record.clone(),
        outcome,
        started: None,
        ended: None,
        requested_by: None,
        pinned_parents: 0,
    }
}

fn candidate_outcome(status: &ControllerStatus) -> Outcome {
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

/// Of the entries with the same revision and the same outcome, keeps only the latest.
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
    for entry in entries
        .iter_mut()
        .filter(|it| it.outcome == Outcome::Complete)
    {
        let is_pinned_here =
            |parent: &&ParentProgress| parent.pin.as_deref() == Some(&entry.record.revision);
        entry.pinned_parents = parents.iter().filter(is_pinned_here).count() as i64;
    }
}

/// Drops the oldest entries that are beyond the limits, except those that are still in use.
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
            is_current || (spec.allow_pins && (entry.pinned_parents > 0 || !knows_pins))
        }
        Outcome::RolledBack => status
            .candidate
            .as_ref()
            .is_some_and(|it| it.revision == entry.record.revision),
        Outcome::Abandoned => false,
    };
    let is_too_long = |entries: &[HistoryEntry]| {
        let with_config = entries.iter().filter(|it| !it.record.config.is_empty());
        let bytes: usize = with_config.map(|it| config_size(&it.record.config)).sum();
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
    use crate::{model::ObjectKey, plan::assignment::RolloutBucket};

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
            ..ParentProgress::new(ObjectKey::of_namespace("p"), RolloutBucket::of("p"))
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
    fn a_status_of_the_first_release_gets_a_history_only_with_its_next_rollout() {
        let spec = spec_with(json!({}));
        let stored = ControllerStatus {
            previous: Some(record("a")),
            current: Some(record("b")),
            ..Default::default()
        };
        let mut status = stored.clone();
        update(&stored, &mut status, &spec, None, Timestamp::UNIX_EPOCH);
        assert_eq!(status, stored);

        roll_out(&mut status, &spec, "c", None);
        assert_eq!(records(&status), ["a", "b", "c"].map(record));
        assert!(is_from_first_release(&status, "b"));
        assert!(!is_from_first_release(&status, "c"));
    }
}
