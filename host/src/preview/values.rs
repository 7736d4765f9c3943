//! Shows how one field would change, so that the change itself is always in view however long the value is.

use std::time::Duration;

use oarlock_core::model::text;
use serde_json::Value;
use similar::{ChangeTag, TextDiff};

use super::page::Line;
use crate::output::{BOLD, DIM, PLAIN};

const SHOWN_FIELDS: usize = 20;
/// The most lines that are shown of the difference between two texts.
const SHOWN_LINES: usize = 60;
/// The most bytes that are shown of a line, and how many of those come before its first difference.
const LONGEST_LINE: usize = 400;
const LEAD: usize = 60;
const INDENT: usize = 6;
const SEE_JSON: &str = "`oarlock diff -o json` has them all";

/// Each field is a path, with its value before and after.
pub fn field_lines<'a>(
    fields: impl ExactSizeIterator<Item = (&'a str, &'a Value, &'a Value)>,
) -> Vec<Line> {
    let more = fields.len().saturating_sub(SHOWN_FIELDS);
    let mut lines = Vec::new();
    for (path, old, new) in fields.take(SHOWN_FIELDS) {
        lines.push(Line::new(4, BOLD, path));
        lines.extend(value_lines(old, new));
    }
    if more > 0 {
        lines.push(Line::new(4, PLAIN, format!("and {more} more; {SEE_JSON}")));
    }
    lines
}

fn value_lines(old: &Value, new: &Value) -> Vec<Line> {
    let has_lines = |text: &str| text.trim_end().contains('\n');
    let as_text = |value| match value {
        &Value::Null => Some(""),
        value => value.as_str(),
    };
    // Two texts are equal here if they differ only in what is masked.
    if let Some((old, new)) = as_text(old).zip(as_text(new))
        && (has_lines(old) || has_lines(new))
    {
        return match old == new {
            true => vec![Line::new(
                INDENT,
                DIM,
                "only the value of a Secret in it changes",
            )],
            false => text_lines(old, new),
        };
    }
    let [old_json, new_json] = [old, new].map(Value::to_string);
    let removed = (!old.is_null()).then(|| Line::removed(INDENT, &excerpt(&old_json, &new_json)));
    let added = (!new.is_null()).then(|| Line::added(INDENT, &excerpt(&new_json, &old_json)));
    removed.into_iter().chain(added).collect()
}

/// A diff of the lines of two texts.
fn text_lines(old: &str, new: &str) -> Vec<Line> {
    let diff = TextDiff::configure()
        .timeout(Duration::from_secs(2))
        .diff_lines(old, new);
    let mut lines = Vec::new();
    for hunk in diff.grouped_ops(2) {
        let first_line = hunk[0].new_range().start + 1;
        lines.push(Line::new(INDENT, DIM, format!("from line {first_line}:")));
        for operation in &hunk {
            let of_tag = |tag| {
                let changes = diff
                    .iter_changes(operation)
                    .filter(move |it| it.tag() == tag);
                changes.map(|it| it.value()).collect::<Vec<_>>()
            };
            let [same, removed, added] =
                [ChangeTag::Equal, ChangeTag::Delete, ChangeTag::Insert].map(of_tag);
            lines.extend(
                same.iter()
                    .map(|it| Line::new(INDENT + 2, DIM, excerpt(it, ""))),
            );
            lines.extend(beside(&removed, &added).map(|it| Line::removed(INDENT, &it)));
            lines.extend(beside(&added, &removed).map(|it| Line::added(INDENT, &it)));
        }
    }
    if lines.len() > SHOWN_LINES {
        let more = lines.split_off(SHOWN_LINES).len();
        lines.push(Line::new(
            INDENT,
            PLAIN,
            format!("and {more} more lines; {SEE_JSON}"),
        ));
    }
    lines
}

/// Each of the lines, as it is shown beside the one in the same place among the `others`.
fn beside<'a>(lines: &'a [&str], others: &'a [&str]) -> impl Iterator<Item = String> + 'a {
    lines.iter().enumerate().map(|(index, line)| {
        let other = others.get(index).copied().unwrap_or_default();
        // A change of the spaces or the line break at the end would not be seen.
        match line.trim_end() == other.trim_end() && !other.is_empty() {
            true => excerpt(&format!("{line:?}"), &format!("{other:?}")),
            false => excerpt(line, other),
        }
    })
}

/// The line or, if that is too long, the part of it in which it begins to differ from the `other`.
fn excerpt(line: &str, other: &str) -> String {
    let common = line
        .bytes()
        .zip(other.bytes())
        .take_while(|(a, b)| a == b)
        .count();
    if line.len().max(other.len()) <= LONGEST_LINE || common <= LEAD {
        return text::clipped(line, LONGEST_LINE);
    }
    let start = line.floor_char_boundary(common - LEAD);
    text::clipped(&format!("…{}", &line[start..]), LONGEST_LINE)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(old: &str, new: &str) -> Vec<String> {
        let lines = value_lines(&old.into(), &new.into());
        let plain = |line: &Line| anstream::adapter::strip_str(&line.to_text()).to_string();
        lines.iter().map(|it| plain(it).trim().to_owned()).collect()
    }

    #[test]
    fn the_changed_line_of_a_long_text_is_shown_with_its_neighbours() {
        let text: String = (1..=500).map(|number| format!("line {number}\n")).collect();
        let lines = shown(&format!("{text}old\n"), &format!("{text}new\n"));
        assert_eq!(
            lines,
            ["from line 499:", "line 499", "line 500", "- old", "+ new"]
        );
    }

    #[test]
    fn the_end_of_a_long_line_is_shown_if_that_is_what_changes() {
        let start = "é".repeat(5000);
        for lead in ["", "first\n"] {
            let lines = shown(&format!("{lead}{start}old"), &format!("{lead}{start}new"));
            let [.., old, new] = &lines[..] else {
                panic!("{lines:?}")
            };
            assert!(
                old.contains("éold") && new.contains("énew") && new.len() < 100,
                "{lines:?}"
            );
        }
    }

    #[test]
    fn a_change_of_only_the_line_ending_can_be_seen() {
        let lines = shown("a\nb\n", "a\nb\r\n");
        assert_eq!(lines[2..], [r#"- "b\n""#, r#"+ "b\r\n""#]);
    }
}
