//! `oarlock rollout history` lists the recent rollouts of a controller or a policy.

use oarlock_core::{
    api::{HistoryEntry, PolicyHistoryEntry},
    model::{Managed, text},
    rollout::{history, policy_history},
};
use serde_json::json;

use crate::output::{Output, table};

const HEADER: [&str; 7] = [
    "REVISION",
    "VERSION",
    "SHA256",
    "STARTED",
    "ENDED",
    "OUTCOME",
    "REQUESTED BY",
];

pub fn print(resource: &Managed, output: &Output) {
    let header = HEADER.map(String::from);
    let (report, lines) = match resource {
        Managed::Controller(stored) => {
            let entries = history::entries(&stored.status);
            let rows = [header].into_iter().chain(entries.iter().map(row));
            (json!(entries), table(&Vec::from_iter(rows)))
        }
        Managed::Policy(stored) => {
            let entries = policy_history::entries(&stored.status);
            let rows = [header]
                .into_iter()
                .chain(entries.iter().map(|it| row(&it.rollout)));
            let last_cells = ["SETTINGS".into()]
                .into_iter()
                .chain(entries.iter().map(settings));
            let with_last =
                |([a, b, c, d, e, f, g], last): ([String; 7], String)| [a, b, c, d, e, f, g, last];
            (
                json!(entries),
                table(&Vec::from_iter(rows.zip(last_cells).map(with_last))),
            )
        }
    };
    if !output.report(&json!({"history": report})) {
        for line in lines {
            say!("{line}");
        }
    }
}

fn row(entry: &HistoryEntry) -> [String; 7] {
    let mut outcome = format!("{:?}", entry.outcome);
    if entry.pinned_parents > 0 {
        outcome += &format!(", {} pinned", entry.pinned_parents);
    }
    let or_dash = |value: Option<&String>| value.map_or("-".into(), |it| text::printable(it));
    [
        entry.record.revision.clone(),
        or_dash(Some(&entry.record.version).filter(|it| !it.is_empty())),
        entry.record.sha256.chars().take(12).collect(),
        or_dash(entry.started.as_ref()),
        or_dash(entry.ended.as_ref()),
        outcome,
        or_dash(entry.requested_by.as_ref()),
    ]
}

fn settings(entry: &PolicyHistoryEntry) -> String {
    let terms = &entry.terms;
    let mut words = vec![format!("{:?}", terms.mode)];
    words.extend(terms.applies_to.iter().map(|it| format!("{it:?}")));
    words.extend(terms.matches.pod_templates.then(|| "podTemplates".into()));
    if !terms.exceptions.is_empty() {
        words.push(text::count(
            terms.exceptions.len(),
            "exception",
            "exceptions",
        ));
    }
    words.join(", ")
}
