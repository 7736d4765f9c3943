//! A preview as people read it: a verdict, and sections of lines. It is printed for a terminal, or as Markdown.

use anstyle::Style;
use oarlock_core::model::text;
use oarlock_manifests::install::Access;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::output::{BOLD, Format, GREEN, Output, RED, paint};

/// GitHub takes comments of up to 65,536 characters, and other forges take more.
const LONGEST_MARKDOWN: usize = 60_000;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum PageFormat {
    Yaml,
    Json,
    Markdown,
}

#[derive(clap::Args)]
pub struct PageOutput {
    /// Print in this format; markdown is a diff as a comment for a pull request
    #[arg(short, long, value_name = "FORMAT")]
    pub output: Option<PageFormat>,
}

impl PageOutput {
    /// The same flag for a result that has no page, or `None` if it asks for Markdown.
    pub fn for_data(&self) -> Option<Output> {
        let output = match self.output {
            Some(PageFormat::Markdown) => return None,
            Some(PageFormat::Yaml) => Some(Format::Yaml),
            Some(PageFormat::Json) => Some(Format::Json),
            None => None,
        };
        Some(Output { output })
    }

    pub fn print(&self, page: &Page, report: &Value) {
        match self.for_data() {
            None => say!("{}", page.to_markdown()),
            Some(output) if output.report(report) => {}
            Some(_) => say!("{}", page.to_text()),
        }
    }
}

/// One line of a page. Its words may come from a cluster or a plugin.
#[derive(Serialize, Deserialize)]
pub struct Line {
    #[serde(with = "crate::output::style_names")]
    style: Style,
    indent: usize,
    /// `-` for what is removed, and `+` for what is added.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sign: Option<char>,
    words: String,
}

impl Line {
    pub fn new(indent: usize, style: Style, words: impl ToString) -> Self {
        Self {
            style,
            indent,
            sign: None,
            words: words.to_string(),
        }
    }

    pub fn blank() -> Self {
        Self::new(0, Style::new(), "")
    }

    pub fn removed(indent: usize, words: &str) -> Self {
        Self {
            sign: Some('-'),
            ..Self::new(indent, RED, words)
        }
    }

    pub fn added(indent: usize, words: &str) -> Self {
        Self {
            sign: Some('+'),
            ..Self::new(indent, GREEN, words)
        }
    }

    pub fn to_text(&self) -> String {
        let sign = self.sign.map(|it| format!("{it} ")).unwrap_or_default();
        let words = paint(self.style, format!("{sign}{}", self.words));
        format!("{}{words}", " ".repeat(self.indent))
    }

    /// A forge colours the lines of a `diff` block by their first character.
    fn to_markdown(&self) -> String {
        let indent = " ".repeat(self.indent);
        text::printable(&format!(
            "{}{indent}{}",
            self.sign.unwrap_or(' '),
            self.words
        ))
    }
}

/// A part of a page. It is left out if it has no lines.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Section {
    pub title: String,
    pub lines: Vec<Line>,
    /// Whether Markdown shows it only on a click.
    pub is_folded: bool,
}

impl Section {
    /// The access that `load` would ask for. The rest of the page takes it as granted.
    pub fn of_access(asked: &[Access]) -> Self {
        let lines_of = |it: &Access| {
            let dangers = it
                .dangers
                .iter()
                .map(|it| Line::new(2, RED, format!("danger: {it}")));
            Vec::from_iter([Line::new(0, BOLD, &it.access)].into_iter().chain(dangers))
        };
        Self {
            title: "What more `oarlock load` would ask to allow".into(),
            lines: asked.iter().flat_map(lines_of).collect(),
            is_folded: false,
        }
    }
}

/// The line of a summary that says that a plugin asks for more access, if it does.
pub fn access_summary(asked: &[Access]) -> Option<Line> {
    (!asked.is_empty()).then(|| {
        Line::new(
            0,
            RED,
            "it asks for more than is granted; this is what it would do once that is",
        )
    })
}

/// All that a preview says.
#[derive(Serialize, Deserialize)]
pub struct Page {
    /// The verdict in a few words, none of which come from a cluster.
    pub title: String,
    /// The verdict in full, and the counts.
    pub summary: Vec<Line>,
    pub sections: Vec<Section>,
}

impl Page {
    fn sections(&self) -> impl Iterator<Item = &Section> {
        self.sections.iter().filter(|it| !it.lines.is_empty())
    }

    /// Keeps as many of the sections' first lines as take about `room` bytes in JSON, and says how many more there are.
    pub fn shorten(&mut self, mut room: usize) {
        for Section { lines, .. } in &mut self.sections {
            let fits = |line: &&Line| {
                room = room.saturating_sub(serde_json::json!(line).to_string().len());
                room > 0
            };
            let dropped = lines.split_off(lines.iter().take_while(fits).count());
            if !dropped.is_empty() {
                let more = text::count(dropped.len(), "more line", "more lines");
                lines.push(Line::new(0, BOLD, format!("and {more}")));
            }
        }
    }

    pub fn to_text(&self) -> String {
        let mut text = Vec::from_iter(self.summary.iter().map(Line::to_text)).join("\n");
        for section in self.sections() {
            let title = paint(BOLD.underline(), &section.title);
            let lines =
                Vec::from_iter(without_last_blank(&section.lines).iter().map(Line::to_text));
            text += &format!("\n\n{title}\n\n{}", lines.join("\n"));
        }
        text
    }

    /// All words from the cluster are in code blocks, where they can be neither markup nor a mention.
    fn to_markdown(&self) -> String {
        let mut room = LONGEST_MARKDOWN;
        let mut text = format!(
            "### Oarlock: {}\n\n{}",
            self.title,
            code_block(&self.summary, &mut room)
        );
        for section in self.sections() {
            let (title, block) = (
                &section.title,
                code_block(without_last_blank(&section.lines), &mut room),
            );
            text += &match section.is_folded {
                true => format!("\n\n<details><summary>{title}</summary>\n\n{block}\n\n</details>"),
                false => format!("\n\n#### {title}\n\n{block}"),
            };
        }
        text
    }
}

fn without_last_blank(lines: &[Line]) -> &[Line] {
    match lines {
        [rest @ .., last] if last.words.is_empty() && last.sign.is_none() => rest,
        _ => lines,
    }
}

/// A code block with as many of the lines as there is `room` for. Its fence is longer than any that those hold.
fn code_block(lines: &[Line], room: &mut usize) -> String {
    let mut body = String::new();
    for (index, line) in lines.iter().map(Line::to_markdown).enumerate() {
        let Some(left) = room.checked_sub(line.len() + 1) else {
            let more = text::count(lines.len() - index, "more line", "more lines");
            body += &format!(" and {more}; run `oarlock diff` to see them\n");
            *room = 0;
            break;
        };
        *room = left;
        body += &(line + "\n");
    }
    let longest_run = body.split(|it| it != '`').map(str::len).max();
    let fence = "`".repeat(longest_run.unwrap_or(0).max(2) + 1);
    format!("{fence}diff\n{body}{fence}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::output::PLAIN;

    fn markdown(lines: Vec<Line>) -> String {
        let section = Section {
            title: "What would fail".into(),
            lines,
            is_folded: false,
        };
        let page = Page {
            title: "held".into(),
            summary: vec![Line::new(0, PLAIN, "1 parent")],
            sections: vec![section],
        };
        page.to_markdown()
    }

    #[test]
    fn no_words_from_a_cluster_can_end_their_code_block() {
        let text = markdown(vec![
            Line::new(0, PLAIN, "````\n@everyone"),
            Line::added(2, "new"),
        ]);
        assert!(
            text.ends_with("`````diff\n ```` @everyone\n+  new\n`````"),
            "{text}"
        );
    }

    #[test]
    fn a_long_page_is_cut_to_fit_a_comment_and_says_so() {
        let text = markdown(
            (0..5000)
                .map(|_| Line::new(0, PLAIN, "x".repeat(99)))
                .collect(),
        );
        assert!(text.len() < 65_536);
        assert!(text.contains("and 4,407 more lines"), "{}", &text[59_900..]);
    }
}
