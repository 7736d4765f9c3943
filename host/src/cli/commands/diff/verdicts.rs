//! The output of `oarlock diff` for a policy: the verdicts that would change, in groups.

use std::collections::BTreeMap;

use oarlock_core::{api::Denied, model::text};
use oarlock_engine::policy_rehearsal::{VerdictChange, VerdictKind};
use serde::Serialize;
use serde_json::json;

use crate::cli::output::{DIM, GREEN, Output, PLAIN, RED, YELLOW, paint};

/// How many parents or objects of a group are named in JSON or YAML, and how many in text.
const EXAMPLES: usize = 20;
const SHOWN_EXAMPLES: usize = 5;

/// The parents, or the objects, whose verdict changes in the same way.
#[derive(Serialize)]
struct VerdictGroup {
    of: &'static str,
    before: VerdictKind,
    after: VerdictKind,
    count: usize,
    examples: Vec<Example>,
}

#[derive(Serialize)]
struct Example {
    name: String,
    messages: Vec<String>,
}

/// Collects the verdicts that would change, each in its [`VerdictGroup`], and prints them.
#[derive(Default)]
pub struct VerdictGroups {
    /// The key is the new verdict, whether the group is of objects and not of parents, and the old verdict. That order
    /// puts the gravest changes first.
    groups: BTreeMap<(VerdictKind, bool, VerdictKind), VerdictGroup>,
    denied: Denied,
}

impl VerdictGroups {
    pub fn add(&mut self, change: VerdictChange) {
        change.add_to(&mut self.denied);
        let key = (change.after, !change.is_parent, change.before);
        let group = self.groups.entry(key).or_insert(VerdictGroup {
            of: if change.is_parent { "parent" } else { "object" },
            before: change.before,
            after: change.after,
            count: 0,
            examples: Vec::new(),
        });
        group.count += 1;
        if group.examples.len() < EXAMPLES {
            group.examples.push(Example {
                name: change.key.to_string(),
                messages: change.messages,
            });
        }
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    pub fn print(&self, output: &Output) {
        let changed: usize = self.groups.values().map(|group| group.count).sum();
        let report = json!({
            "changed": changed,
            "stalledParents": self.denied.stalled_parents,
            "deniedObjects": self.denied.denied_objects,
            "groups": Vec::from_iter(self.groups.values()),
        });
        if output.report(&report) {
            return;
        }
        self.groups.values().for_each(print_group);
        if self.is_empty() {
            say!("no verdict would change");
        } else {
            let changed = text::count(changed, "verdict", "verdicts");
            say!("{changed} would change: {}", self.denied.describe());
        }
    }
}

fn print_group(group: &VerdictGroup) {
    let style = match group.after {
        VerdictKind::Denied => RED,
        VerdictKind::Allowed => GREEN,
        _ => YELLOW,
    };
    let word = |verdict: VerdictKind| format!("{verdict:?}").to_lowercase();
    let count = text::count(group.count, group.of, &format!("{}s", group.of));
    let headline = format!("{count}: {} -> {}", word(group.before), word(group.after));
    say!("{}", paint(style.bold(), headline));
    for example in group.examples.iter().take(SHOWN_EXAMPLES) {
        say!("  {}", paint(PLAIN, &example.name));
        for message in &example.messages {
            say!("    {}", paint(DIM, message));
        }
    }
    if group.count > SHOWN_EXAMPLES {
        say!("  and {} more", group.count - SHOWN_EXAMPLES);
    }
    say!();
}
