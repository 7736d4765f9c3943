//! A report as text.

use anstyle::Style;
use oarlock_core::{
    api::{UnreadyGroup, UnreadyParent},
    model::text,
};

use super::report::{Report, StatusEntry};
use crate::{
    cli::remedy,
    output::{BOLD, DIM, GREEN, PLAIN, RED, YELLOW, paint, serves, table},
};

/// These limits keep the details of any fleet to about one screen.
const SHOWN_GROUPS: usize = 5;
const SHOWN_PARENTS: usize = 10;
const SHOWN_SAMPLES: usize = 3;
const LONGEST_MESSAGE: usize = 400;
const LONGEST_MESSAGE_IN_TABLE: usize = 120;

const HEADER: [&str; 7] = [
    "NAME", "STATE", "VERSION", "PARENTS", "READY", "STALLED", "MESSAGE",
];

/// A line for each controller and policy.
pub fn overview(report: &Report) -> Vec<String> {
    if report.entries().next().is_none() {
        return vec!["no controller or policy is loaded; `oarlock load` installs one".into()];
    }
    let mut lines = rows(report);
    if let Some(entry) = report.entries().find(|entry| entry.needs_a_person()) {
        let hint = format!(
            "`oarlock status {}` shows the causes and remedies.",
            entry.name_in_commands()
        );
        lines.extend([String::new(), paint(DIM, hint)]);
    }
    lines
}

/// The lines of the overview that have changed since `shown`.
pub fn changes(report: &Report, shown: &Report) -> Vec<String> {
    let mut lines = Vec::new();
    for (entry, line) in report.entries().zip(rows(report).into_iter().skip(1)) {
        if !shown.entries().any(|old| row(old) == row(entry)) {
            lines.push(line);
        }
    }
    for name in shown.entries().map(StatusEntry::full_name) {
        if !report.entries().any(|entry| entry.full_name() == name) {
            lines.push(paint(DIM, format!("{name} is unloaded")));
        }
    }
    lines
}

/// The table, with its header.
fn rows(report: &Report) -> Vec<String> {
    let mut rows = vec![HEADER.map(String::from)];
    rows.extend(report.entries().map(row));
    let style = |entry: &StatusEntry| if entry.needs_a_person() { RED } else { PLAIN };
    let styles = [BOLD].into_iter().chain(report.entries().map(style));
    styles
        .zip(table(&rows))
        .map(|(style, line)| paint(style, line))
        .collect()
}

fn row(entry: &StatusEntry) -> [String; 7] {
    let [total, ready, stalled] = match entry.parents {
        Some(counts) => [counts.total, counts.ready, counts.stalled].map(|count| count.to_string()),
        None => ["-"; 3].map(String::from),
    };
    let version = if entry.version.is_empty() {
        "-"
    } else {
        &entry.version
    };
    let message = match entry.violations {
        Some(count) if entry.ready => violations(count),
        _ => {
            let first_sentence = entry.message.split(". ").next().unwrap_or_default();
            text::clipped(first_sentence, LONGEST_MESSAGE_IN_TABLE)
        }
    };
    [
        entry.full_name(),
        state(entry).1.into(),
        version.into(),
        total,
        ready,
        stalled,
        message,
    ]
}

fn violations(count: i64) -> String {
    format!(
        "its last audit found {}",
        text::count(count, "violation", "violations")
    )
}

fn state(entry: &StatusEntry) -> (Style, &str) {
    if entry.ready {
        (GREEN, "Ready")
    } else if entry.stalled {
        (RED, &entry.reason)
    } else {
        (YELLOW, &entry.reason)
    }
}

/// The details of the controller or policy that was named, which is the report's only entry.
pub fn details(report: &Report) -> Vec<String> {
    let mut lines = Vec::new();
    for entry in report.entries() {
        lines.extend(summary(entry));
        lines.extend(unready_parents(entry));
    }
    lines
}

/// Like [`details`], but leaves out the parents unless a reason has come or gone. During a rollout they
/// change all the time, and would push its progress off the screen.
pub fn changed_details(report: &Report, shown: &Report) -> Vec<String> {
    let reasons = |entry: &StatusEntry| {
        let groups = entry.unready.iter().flatten();
        let mut reasons = Vec::from_iter(groups.map(|it| (it.reason.clone(), it.stalled)));
        reasons.sort();
        reasons
    };
    let mut lines = Vec::new();
    for (entry, old) in report.entries().zip(shown.entries()) {
        let has_other_reasons = reasons(entry) != reasons(old);
        if has_other_reasons || summary(entry) != summary(old) {
            lines.push(String::new());
            lines.extend(summary(entry));
        }
        if has_other_reasons {
            lines.extend(unready_parents(entry));
        }
    }
    lines
}

fn summary(entry: &StatusEntry) -> Vec<String> {
    let (style, state) = state(entry);
    let mut headline = format!(
        "{}  {}",
        paint(BOLD, entry.full_name()),
        paint(style, state)
    );
    if !entry.revision.is_empty() {
        headline += &format!("  {}", paint(DIM, serves(&entry.revision, &entry.version)));
    }

    if let Some(team) = &entry.delegate {
        headline += &format!("  {}", paint(DIM, format!("delegated to {team}")));
    }

    let mut lines = vec![headline];
    if !entry.ready {
        lines.push(format!("  {}", paint(PLAIN, &entry.message)));
    }
    if entry.stalled {
        let samples = entry.rollout.iter().flat_map(|rollout| &rollout.samples);
        for sample in samples.take(SHOWN_SAMPLES) {
            lines.push(format!("    {}", text::clipped(sample, LONGEST_MESSAGE)));
        }
        lines.extend(entry.remedy().map(remedy_line));
    }
    if let Some(counts) = entry.parents {
        let total = text::count(counts.total, "parent", "parents");
        let ready = text::count(counts.ready, "ready", "ready");
        let stalled = text::count(counts.stalled, "stalled", "stalled");
        let waiting = counts.total - counts.ready - counts.stalled;
        let waiting = text::count(waiting, "waiting", "waiting");
        lines.push(format!("{total}: {ready}, {waiting}, {stalled}"));
    }
    lines.extend(
        entry
            .externals
            .map(|it| text::count(it, "external", "externals")),
    );
    lines.extend(entry.patches.map(|it| text::count(it, "patch", "patches")));
    if let Some(left) = &entry.left_behind {
        let count = text::count(left.count, "has", "have");
        lines.push(format!(
            "{count} no parent; a new parent of the same name would take over:"
        ));
        lines.extend(
            left.samples
                .iter()
                .map(|it| format!("  {}", paint(PLAIN, it))),
        );
    }
    lines.extend(entry.violations.map(violations));
    lines
}

fn remedy_line(remedy: impl std::fmt::Display) -> String {
    format!("  {} {remedy}", paint(BOLD, "Remedy:"))
}

fn unready_parents(entry: &StatusEntry) -> Vec<String> {
    let groups = entry.unready.as_deref().unwrap_or_default();
    let kind = entry.parent_kind.as_deref().unwrap_or_default();
    let (shown, others) = groups.split_at(groups.len().min(SHOWN_GROUPS));

    let mut lines = Vec::new();
    for group in shown {
        lines.push(String::new());
        lines.extend(group_lines(group, kind, SHOWN_PARENTS / shown.len()));
    }
    if !others.is_empty() {
        let others = others
            .iter()
            .map(|it| format!("{} ({})", it.reason, it.count));
        let words = format!("and {}; -o json has them", text::some_of(others));
        lines.extend([String::new(), paint(PLAIN, words)]);
    }
    lines
}

fn group_lines(group: &UnreadyGroup, kind: &str, most_parents: usize) -> Vec<String> {
    let (style, state) = if group.stalled {
        (RED, "stalled")
    } else {
        (YELLOW, "waiting")
    };
    let shown = &group.parents[..group.parents.len().min(most_parents)];
    let mut headline = format!(
        "{}: {}",
        group.reason,
        text::count(group.count, state, state)
    );
    if group.count > shown.len() as i64 {
        headline += "; -o json names more";
    }

    let mut lines = vec![paint(style.bold(), headline)];
    lines.extend(shown.iter().map(|parent| parent_line(parent, kind)));
    let message = shown.first().map_or("", |parent| &parent.message);
    lines.extend(remedy::for_parent(&group.reason, message).map(remedy_line));
    lines
}

fn parent_line(parent: &UnreadyParent, kind: &str) -> String {
    let mut subject = match &*parent.namespace {
        "" => format!("{kind} {}", parent.name),
        namespace => format!("{kind} {namespace}/{}", parent.name),
    };
    if let Some(Ok(since)) = parent.since.as_deref().map(str::parse::<jiff::Timestamp>) {
        let seconds = jiff::Timestamp::now()
            .duration_since(since)
            .as_secs()
            .max(0);
        let age = match seconds {
            ..120 => format!("{seconds}s"),
            120..7200 => format!("{}m", seconds / 60),
            7200..172_800 => format!("{}h", seconds / 3600),
            _ => format!("{}d", seconds / 86_400),
        };
        subject += &format!(", for {age}");
    }
    let message = text::clipped(&parent.message, LONGEST_MESSAGE);
    format!("  {}: {message}", paint(PLAIN, subject))
}
