//! Results go to standard output and remarks to standard error, with colour only on a terminal.

use std::{fmt::Display, time::Duration};

use anstyle::{AnsiColor, Style};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use oarlock_core::model::{LogLine, text};
use oarlock_manifests::{files::documents_to_yaml, install::Access};
use serde_json::{Value, json};
use similar::TextDiff;

/// Like `println!`, except that a closed pipe is no reason to panic.
macro_rules! say {
    ($($words:tt)*) => {{
        use std::io::Write;
        _ = writeln!(anstream::stdout(), $($words)*);
    }};
}

macro_rules! note {
    ($($words:tt)*) => {{
        use std::io::Write;
        _ = writeln!(anstream::stderr(), $($words)*);
    }};
}

pub const RED: Style = AnsiColor::Red.on_default();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const PLAIN: Style = Style::new();

/// Also defuses any escapes in the words, which may be a plugin's.
pub fn paint(style: Style, words: impl Display) -> String {
    format!("{style}{}{style:#}", text::printable(&words.to_string()))
}

pub fn error(error: &anyhow::Error) {
    let lines: Vec<_> = format!("{error:#}").lines().map(text::printable).collect();
    note!("{} {}", paint(RED.bold(), "error:"), lines.join("\n"));
}

pub fn log_line(line: &LogLine) -> String {
    paint(
        DIM,
        format!(
            "{}: {}",
            format!("{:?}", line.level).to_lowercase(),
            line.text
        ),
    )
}

/// It shows only on a terminal, and leaves nothing behind.
pub fn spinner(message: &str) -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {msg} {elapsed}")
        .unwrap_or_else(|_| ProgressStyle::default_spinner());
    let spinner = ProgressBar::new_spinner()
        .with_style(style)
        .with_message(text::printable(message));
    spinner.enable_steady_tick(Duration::from_millis(200));
    spinner.with_finish(ProgressFinish::AndClear)
}

/// The lines that differ, with a few around them.
pub fn difference(old: &str, new: &str) -> Vec<String> {
    let diff = TextDiff::configure()
        .timeout(Duration::from_secs(2))
        .diff_lines(old, new);
    let text = diff.unified_diff().context_radius(3).to_string();
    let style = |line: &str| {
        [('-', RED), ('+', GREEN), ('@', DIM)]
            .into_iter()
            .find(|(sign, _)| line.starts_with(*sign))
    };
    text.lines()
        .map(|line| paint(style(line).map_or(PLAIN, |(_, style)| style), line))
        .collect()
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Yaml,
    Json,
}

#[derive(clap::Args)]
pub struct Output {
    /// Print in this format
    #[arg(short, long, value_name = "FORMAT")]
    pub output: Option<Format>,
}

impl Output {
    pub fn objects(&self, objects: &[Value]) {
        match (self.output, objects) {
            (Some(Format::Json), [only]) => say!("{only:#}"),
            (Some(Format::Json), _) => {
                say!(
                    "{:#}",
                    json!({"apiVersion": "v1", "kind": "List", "items": objects})
                )
            }
            _ => say!("{}", documents_to_yaml(objects).trim_end_matches('\n')),
        }
    }

    /// Returns false if no format was asked for, so the result is still to be told in words.
    pub fn report(&self, report: &Value) -> bool {
        self.output
            .inspect(|_| self.objects(std::slice::from_ref(report)))
            .is_some()
    }
}

/// One line of what a plugin asks for, with a line for each danger.
pub fn access_lines(access: &Access) -> String {
    let sign = if access.dangers.is_empty() {
        " ".to_owned()
    } else {
        paint(RED.bold(), "!")
    };
    let mut lines = format!("  {sign} {}", paint(PLAIN, &access.access));
    for danger in &access.dangers {
        lines += &format!("\n      {}", paint(RED, format!("danger: {danger}")));
    }
    lines
}
