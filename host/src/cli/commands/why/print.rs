//! An explanation as text.

use anstyle::Style;

use super::explanation::{Explanation, Row};
use crate::output::{BOLD, DIM, PLAIN, paint};

pub fn print(explanation: &Explanation) {
    let Explanation {
        parent,
        controller,
        state,
        children,
        blockers,
        remedy,
        reads,
        log,
    } = explanation;
    say!(
        "{}  {state}  {}",
        paint(BOLD, parent),
        paint(DIM, format!("controller/{controller}"))
    );
    let width = children.iter().map(|it| it.name.chars().count()).max();
    print_tree(children, "", width.unwrap_or(0));
    section("Blocked by", PLAIN, blockers);
    section("Remedy", PLAIN, remedy.as_slice());
    section("Read", PLAIN, reads);
    section("Log", DIM, log);
}

fn print_tree(rows: &[Row], trunk: &str, width: usize) {
    for (index, row) in rows.iter().enumerate() {
        let (branch, below) = if index + 1 == rows.len() {
            ("└─", "   ")
        } else {
            ("├─", "│  ")
        };
        let padding = " ".repeat(width.saturating_sub(row.name.chars().count()));
        say!(
            "{trunk}{branch} {}{padding}  {}",
            paint(PLAIN, &row.name),
            row.state
        );
        print_tree(&row.pods, below, 0);
    }
}

fn section(title: &str, style: Style, lines: &[impl std::fmt::Display]) {
    if !lines.is_empty() {
        let lines = Vec::from_iter(lines.iter().map(|it| paint(style, it)));
        say!(
            "\n{}\n  {}",
            paint(BOLD, format!("{title}:")),
            lines.join("\n  ")
        );
    }
}
