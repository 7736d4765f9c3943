//! The output of `oarlock diff` for a policy: the verdicts that would change, in groups.

use std::collections::BTreeMap;

use oarlock_core::{
    api::{Denied, PolicySpec},
    model::text,
    rollout::of_policy,
};
use oarlock_engine::policy_rehearsal::{VerdictChange, VerdictKind};
use oarlock_manifests::install::Access;
use serde::Serialize;
use serde_json::json;

use super::{
    Outlook,
    page::{Line, Page, Section, access_summary},
};
use crate::output::{DIM, GREEN, PLAIN, RED, YELLOW};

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
    /// The access that the policy lacks, and `load` would ask for.
    pub asked: Vec<Access>,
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
        self.groups.is_empty() && self.asked.is_empty()
    }

    /// What the gates of a policy with this spec would make of the changes.
    pub fn outlook(&self, spec: &PolicySpec) -> Outlook {
        Outlook::of_objections(Vec::from_iter(of_policy::objection(&self.denied, spec)))
    }

    /// The page and the report.
    pub fn shown(&self, outlook: &Outlook) -> (Page, serde_json::Value) {
        let changed: usize = self.groups.values().map(|group| group.count).sum();
        let report = json!({
            "verdict": outlook,
            "asks": self.asked,
            "changed": changed,
            "stalledParents": self.denied.stalled_parents,
            "deniedObjects": self.denied.denied_objects,
            "groups": Vec::from_iter(self.groups.values()),
        });
        let counts = match changed {
            0 => "no verdict would change".into(),
            _ => format!(
                "{} would change: {}",
                text::count(changed, "verdict", "verdicts"),
                self.denied.describe()
            ),
        };
        let mut summary = outlook.lines();
        summary.push(Line::new(0, PLAIN, counts));
        summary.extend(access_summary(&self.asked));
        let section = Section {
            title: "Which verdicts would change".into(),
            lines: self.groups.values().flat_map(group_lines).collect(),
            is_folded: false,
        };
        let page = Page {
            title: outlook.title().into(),
            summary,
            sections: vec![section, Section::of_access(&self.asked)],
        };
        (page, report)
    }
}

fn group_lines(group: &VerdictGroup) -> Vec<Line> {
    let style = match group.after {
        VerdictKind::Denied => RED,
        VerdictKind::Allowed => GREEN,
        _ => YELLOW,
    };
    let word = |verdict: VerdictKind| format!("{verdict:?}").to_lowercase();
    let count = text::count(group.count, group.of, &format!("{}s", group.of));
    let headline = format!("{count}: {} -> {}", word(group.before), word(group.after));
    let mut lines = vec![Line::new(0, style.bold(), headline)];
    for example in group.examples.iter().take(SHOWN_EXAMPLES) {
        lines.push(Line::new(2, PLAIN, &example.name));
        lines.extend(example.messages.iter().map(|it| Line::new(4, DIM, it)));
    }
    if group.count > SHOWN_EXAMPLES {
        let more = format!("and {} more", group.count - SHOWN_EXAMPLES);
        lines.push(Line::new(2, PLAIN, more));
    }
    lines.push(Line::blank());
    lines
}
