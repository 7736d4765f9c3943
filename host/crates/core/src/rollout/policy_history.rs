//! Keeps a policy's `status.history`. It has one entry for each recent change to the revision or to the settings.

use jiff::Timestamp;

use super::history::{MOST_CONFIG_BYTES, entry};
use crate::api::{
    AppliesTo, ImmediateSettings, Outcome, PolicyHistoryEntry, PolicySpec, PolicyStatus,
    RevisionRecord, Terms,
};

const MOST_ENTRIES: usize = 10;

/// The history, oldest first, with each entry's config. A policy from a release that kept none has its current revision.
pub fn entries(status: &PolicyStatus) -> Vec<PolicyHistoryEntry> {
    let mut entries = status.history.clone();
    if entries.is_empty()
        && let Some((current, terms)) = status.current.as_ref().zip(status.terms.clone())
    {
        let rollout = entry(current, Outcome::Complete);
        entries.push(PolicyHistoryEntry {
            rollout,
            terms,
            settings: None,
        });
    }
    for entry in &mut entries {
        if let Some(record) = named_record(status, &entry.rollout.record.revision) {
            entry.rollout.record.config = record.config.clone();
        }
    }
    entries
}

/// The changes that have taken effect, newest first.
pub fn completed(status: &PolicyStatus) -> impl Iterator<Item = PolicyHistoryEntry> {
    let newest_first = entries(status).into_iter().rev();
    newest_first.filter(|it| it.rollout.outcome == Outcome::Complete)
}

/// Brings `next.history` up to date with what has happened since the `stored` status. Call it only once the spec's revision
/// has loaded, so that an edit is one entry even if a part of it takes effect at once. `editor` is the field manager that
/// last changed the WasmPolicy.
pub fn update(
    stored: &PolicyStatus,
    next: &mut PolicyStatus,
    spec: &PolicySpec,
    editor: Option<&str>,
    now: Timestamp,
) {
    let now = Some(format!("{now:.0}"));
    let mut entries = entries(stored);
    let (wanted, outcome) = match (&next.candidate, &next.current) {
        (Some(candidate), _) => (candidate, Outcome::Underway),
        (None, Some(current)) => (current, Outcome::Complete),
        (None, None) => return,
    };
    let terms = Terms::of(spec);
    let settings = Some(ImmediateSettings {
        limits: spec.limits,
        service_account_name: spec.service_account_name.clone(),
        audits: spec.applies_to.contains(&AppliesTo::Audit),
    });
    let is_wanted = |it: &PolicyHistoryEntry| {
        it.rollout.record.revision == wanted.revision
            && it.terms.differ_at_most_by_dropped_reads(&terms)
            && (it.settings.is_none() || it.settings == settings)
    };

    if let Some(last) = entries.last_mut()
        && last.rollout.outcome == Outcome::Underway
    {
        last.rollout.outcome = if is_wanted(last) {
            outcome
        } else {
            Outcome::Abandoned
        };
        last.rollout.ended = now
            .clone()
            .filter(|_| last.rollout.outcome != Outcome::Underway);
    }
    match entries.iter_mut().rfind(|it| it.rollout.outcome == outcome) {
        Some(latest) if is_wanted(latest) => {
            latest.rollout.record = wanted.clone();
            latest.terms = terms;
            latest.settings = settings;
        }
        _ => {
            let mut rollout = entry(wanted, outcome);
            rollout.ended = now.clone().filter(|_| outcome == Outcome::Complete);
            rollout.started = now;
            // With an unchanged spec, it is the module's file, ConfigMap or tag that has changed.
            let is_edit = entries.last().is_none_or(|it| {
                it.terms != terms
                    || it.settings != settings
                    || it.rollout.record.plugin != wanted.plugin
                    || it.rollout.record.config != wanted.config
            });
            rollout.requested_by = editor.filter(|_| is_edit).map(String::from);
            entries.push(PolicyHistoryEntry {
                rollout,
                terms,
                settings,
            });
        }
    }

    for entry in &mut entries {
        // A config that the status has elsewhere is not stored twice. `entries` puts it back on reading.
        if named_record(next, &entry.rollout.record.revision).is_some() {
            entry.rollout.record.config = Default::default();
        }
    }
    trim(&mut entries);
    next.history = entries;
}

fn named_record<'a>(status: &'a PolicyStatus, revision: &str) -> Option<&'a RevisionRecord> {
    (status.candidate.iter().chain(&status.current)).find(|it| it.revision == revision)
}

/// Drops what was abandoned before what took effect, and the oldest first. The change in force and the latest stay.
fn trim(entries: &mut Vec<PolicyHistoryEntry>) {
    while entries.len() > MOST_ENTRIES
        || serde_json::json!(entries).to_string().len() > MOST_CONFIG_BYTES
    {
        let in_force = entries
            .iter()
            .rposition(|it| it.rollout.outcome == Outcome::Complete);
        let others = (0..entries.len() - 1).filter(|it| Some(*it) != in_force);
        let Some(first) = others.min_by_key(|it| entries[*it].rollout.outcome == Outcome::Complete)
        else {
            return;
        };
        entries.remove(first);
    }
}
