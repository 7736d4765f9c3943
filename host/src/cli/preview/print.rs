//! A preview as text.

use oarlock_core::model::text;
use oarlock_engine::diff::Group;
use serde_json::Value;

use super::{
    Preview,
    crds::{CrdAction, CrdPreview},
};
use crate::cli::output::{BOLD, DIM, GREEN, PLAIN, RED, YELLOW, paint};

const SHOWN_FIELDS: usize = 20;

impl Preview {
    pub fn lines(&self) -> Vec<String> {
        let mut lines: Vec<_> = self.crds.iter().flat_map(crd_lines).collect();
        lines.extend(self.groups.iter().flat_map(group_lines));
        for (name, count) in &self.finalizers {
            let parents = text::count(count, "parent keeps", "parents keep");
            let words = format!(
                "{parents} the finalizer {name}; if its controller is gone, pass --take-over finalizer={name}"
            );
            lines.push(paint(YELLOW, words));
        }
        if self.of_other_versions > 0 {
            let parents = text::count(self.of_other_versions, "parent names", "parents name");
            let words =
                format!("{parents} another version in oarlock.dev/version, and would not move");
            lines.push(paint(YELLOW, words));
        }
        if self.skipped > self.of_other_versions {
            let parents = text::count(
                self.skipped - self.of_other_versions,
                "parent is",
                "parents are",
            );
            let words = format!(
                "{parents} paused or pinned, and not rehearsed; any delete there is held when the revision gets to it"
            );
            lines.push(paint(YELLOW, words));
        }
        lines.push(self.summary() + &self.crd_summary());
        lines
    }

    fn crd_summary(&self) -> String {
        let mut words = String::new();
        for (action, outcome) in [
            (CrdAction::Create, "to create"),
            (CrdAction::Update, "to update"),
            (CrdAction::Fail, "failing"),
        ] {
            let count = self.crds.iter().filter(|it| it.action == action).count();
            if count > 0 {
                words += &format!("; {} {outcome}", text::count(count, "CRD", "CRDs"));
            }
        }
        words
    }

    fn summary(&self) -> String {
        let sum = &self.sum;
        let parents = text::count(sum.parents, "parent", "parents");
        if self.groups.is_empty() {
            return format!("{parents}: no change");
        }
        let objects = |action: &str| -> usize {
            let groups = self.groups.iter().filter(|group| group.action == action);
            groups.map(|group| group.objects.len()).sum()
        };
        let adopted = objects("adopt");
        let blocked = objects("block");

        let mut line = format!("{parents}: ");
        if adopted + blocked > 0 {
            line += &format!("{adopted} to adopt, {blocked} in the way, ");
        }
        let updated = sum.update - adopted as i64;
        line + &format!(
            "{} to create, {updated} to update, {} to delete or recreate, {} failing",
            sum.create, sum.delete, sum.failed
        )
    }
}

fn group_lines(group: &Group) -> Vec<String> {
    let count = text::count(group.parents, "parent", "parents");
    let subject = &group.subject;
    let (style, headline) = match group.action {
        "fail" => (RED, format!("{count} would fail: {subject}")),
        "block" => (RED, format!("{count}: a {subject} is in the way")),
        _ if group.is_unretained => (RED, format!("{count}: a {subject} can now be deleted")),
        "adopt" if group.fields.is_empty() => {
            (GREEN, format!("{count}: a {subject} is adopted as it is"))
        }
        "adopt" => (
            YELLOW,
            format!("{count}: a {subject} is adopted, and changes"),
        ),
        "update" => (YELLOW, format!("{count}: a {subject} changes")),
        "create" => (GREEN, format!("{count}: a {subject} is created")),
        action => (RED, format!("{count}: a {subject} is {action}d")),
    };

    let mut names = group.names.join(", ");
    if group.parents > group.names.len() {
        names += ", …";
    }
    let mut lines = vec![
        paint(style.bold(), headline),
        format!("  {}", paint(DIM, names)),
        format!("  {}", paint(PLAIN, &group.example)),
    ];

    lines.extend(field_lines(
        group.fields.iter().map(|it| (&*it.path, &it.old, &it.new)),
    ));
    if group.objects.len() > 1 {
        let others = format!("and likewise {}", text::some_of(&group.objects[1..]));
        lines.push(format!("  {}", paint(PLAIN, others)));
    }
    lines.push(String::new());
    lines
}

fn crd_lines(crd: &CrdPreview) -> Vec<String> {
    let (style, outcome) = match crd.action {
        CrdAction::Create => (GREEN, "is created"),
        CrdAction::Update => (YELLOW, "changes"),
        CrdAction::Keep => (YELLOW, "differs from the plugin's, and stays as it is"),
        CrdAction::Fail => (RED, "cannot be upgraded"),
    };
    let mut lines = vec![paint(
        style.bold(),
        format!("the CRD {} {outcome}", crd.name),
    )];
    if !crd.message.is_empty() {
        lines.push(format!(
            "  {}",
            paint(PLAIN, text::clipped(&crd.message, 1024))
        ));
    }
    let changes = &crd.changes;
    lines.extend(field_lines(
        changes
            .fields
            .iter()
            .map(|it| (&*it.path, &it.old, &it.new)),
    ));
    if changes.descriptions > 0 {
        let count = text::count(
            changes.descriptions,
            "description changes",
            "descriptions change",
        );
        lines.push(format!("    {count}"));
    }
    if !changes.kept.is_empty() {
        let kept = format!(
            "it keeps what the plugin's CRD lacks: {}",
            text::some_of(&changes.kept)
        );
        lines.push(format!("  {}", paint(PLAIN, kept)));
    }
    lines.push(String::new());
    lines
}

/// Each field is a path, with its value before and after.
fn field_lines<'a>(
    fields: impl ExactSizeIterator<Item = (&'a str, &'a Value, &'a Value)>,
) -> Vec<String> {
    let more = fields.len().saturating_sub(SHOWN_FIELDS);
    let mut lines = Vec::new();
    for (path, old, new) in fields.take(SHOWN_FIELDS) {
        lines.push(format!("    {}", paint(BOLD, path)));
        for (style, sign, value) in [(RED, '-', old), (GREEN, '+', new)] {
            if !value.is_null() {
                let line = text::clipped(&format!("{sign} {value}"), 400);
                lines.push(format!("      {}", paint(style, line)));
            }
        }
    }
    if more > 0 {
        lines.push(format!(
            "    and {more} more; `oarlock diff -o json` has them all"
        ));
    }
    lines
}
