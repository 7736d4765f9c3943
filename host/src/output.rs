//! Prints results to standard output and remarks to standard error, in colour only on a terminal.

use std::{
    fmt::Display,
    io::{IsTerminal, Write},
    time::Duration,
};

use anstyle::{AnsiColor, Style};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use oarlock_core::model::{LogLine, text};
use oarlock_manifests::{
    files::{documents_to_yaml, to_compact_yaml},
    install::Access,
};
use serde_json::{Value, json};
use similar::TextDiff;

/// Like `println!`, except that it does not panic if the pipe is closed.
macro_rules! say {
    ($($words:tt)*) => {{
        use std::io::Write;
        _ = writeln!(anstream::stdout(), $($words)*);
    }};
}

/// Like `say!`, but to standard error.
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

/// Styles the words. It also makes control characters harmless, since the words may come from a
/// plugin.
pub fn paint(style: Style, words: impl Display) -> String {
    format!("{style}{}{style:#}", text::printable(&words.to_string()))
}

/// Words with their style, for a result that both a terminal and the web view show.
#[derive(Clone, serde::Serialize)]
pub struct Phrase {
    #[serde(with = "style_names")]
    pub style: Style,
    pub words: String,
}

impl Phrase {
    pub fn new(style: Style, words: impl Display) -> Self {
        Self {
            style,
            words: words.to_string(),
        }
    }
}

impl Display for Phrase {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&paint(self.style, &self.words))
    }
}

/// Serializes a style as names such as `red bold`, which are the web view's classes.
pub mod style_names {
    use anstyle::Style;
    use serde::{Deserialize, Deserializer, Serializer};

    use super::{BOLD, DIM, GREEN, RED, YELLOW};

    const NAMES: [(&str, Style); 5] = [
        ("red", RED),
        ("green", GREEN),
        ("yellow", YELLOW),
        ("bold", BOLD),
        ("dim", DIM),
    ];

    pub fn serialize<S: Serializer>(style: &Style, serializer: S) -> Result<S::Ok, S::Error> {
        let is_part = |part: &Style| match part.get_fg_color() {
            Some(colour) => style.get_fg_color() == Some(colour),
            None => style.get_effects().contains(part.get_effects()),
        };
        let names = NAMES.iter().filter(|it| is_part(&it.1)).map(|it| it.0);
        serializer.serialize_str(&Vec::from_iter(names).join(" "))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Style, D::Error> {
        let names = String::deserialize(deserializer)?;
        let parts = NAMES
            .iter()
            .filter(|it| names.split(' ').any(|name| name == it.0));
        let add = |style: Style, part: Style| {
            style.fg_color(part.get_fg_color().or(style.get_fg_color())) | part.get_effects()
        };
        Ok(parts.map(|it| it.1).fold(Style::new(), add))
    }
}

/// Prints a warning to standard error.
pub fn warn(words: impl Display) {
    note!("{}", paint(YELLOW, words));
}

pub fn error(error: &anyhow::Error) {
    let lines: Vec<_> = format!("{error:#}").lines().map(text::printable).collect();
    note!("{} {}", paint(RED.bold(), "error:"), lines.join("\n"));
}

pub fn log_words(line: &LogLine) -> String {
    let level = format!("{:?}", line.level).to_lowercase();
    format!("{level}: {}", line.text)
}

pub fn log_line(line: &LogLine) -> String {
    paint(DIM, log_words(line))
}

/// Starts a spinner. It shows only on a terminal, and is erased when it is dropped.
pub fn spinner(message: &str) -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {msg} {elapsed}")
        .unwrap_or_else(|_| ProgressStyle::default_spinner());
    let spinner = ProgressBar::new_spinner()
        .with_style(style)
        .with_message(text::printable(message));
    spinner.enable_steady_tick(Duration::from_millis(200));
    spinner.with_finish(ProgressFinish::AndClear)
}

/// Pads the cells so that the columns line up, and returns one line for each row.
pub fn table<const COLUMNS: usize>(rows: &[[String; COLUMNS]]) -> Vec<String> {
    let widths: [usize; COLUMNS] = std::array::from_fn(|column| {
        let widths = rows.iter().map(|row| row[column].chars().count());
        widths.max().unwrap_or(0)
    });
    let line = |row: &[String; COLUMNS]| {
        let cells = row.iter().zip(widths);
        let padded: String = cells
            .map(|(cell, width)| format!("{cell:width$}  "))
            .collect();
        text::printable(&padded)
    };
    rows.iter().map(line).collect()
}

/// Returns the lines of a coloured unified diff.
pub fn difference(old: &str, new: &str) -> Vec<String> {
    let diff = TextDiff::configure()
        .timeout(Duration::from_secs(2))
        .diff_lines(old, new);
    let text = diff.unified_diff().context_radius(3).to_string();
    let style = |line: &str| match line.chars().next() {
        Some('-') => RED,
        Some('+') => GREEN,
        Some('@') => DIM,
        _ => PLAIN,
    };
    text.lines().map(|line| paint(style(line), line)).collect()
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
    /// Objects as YAML documents, or as JSON, where several objects become one List.
    pub fn text(&self, objects: &[Value]) -> String {
        match (self.output, objects) {
            (Some(Format::Json), [only]) => format!("{only:#}"),
            (Some(Format::Json), _) => {
                format!(
                    "{:#}",
                    json!({"apiVersion": "v1", "kind": "List", "items": objects})
                )
            }
            _ => {
                // Any further line breaks at the end belong to the last value.
                let yaml = documents_to_yaml(objects);
                yaml.strip_suffix('\n').unwrap_or(&yaml).into()
            }
        }
    }

    /// Like [`Self::objects`], but YAML takes as few lines as it can.
    pub fn compact_objects(&self, objects: &[Value]) {
        if matches!(self.output, Some(Format::Json)) {
            return self.objects(objects);
        }
        let yaml = Vec::from_iter(objects.iter().map(to_compact_yaml)).join("---\n");
        say!("{}", yaml.strip_suffix('\n').unwrap_or(&yaml));
    }

    pub fn objects(&self, objects: &[Value]) {
        say!("{}", self.text(objects));
    }

    /// Prints the report if --output was given, and returns whether it did. If it did not, the
    /// caller prints the result as text.
    pub fn report(&self, report: &Value) -> bool {
        if self.output.is_none() {
            return false;
        }
        self.objects(std::slice::from_ref(report));
        true
    }
}

/// Says that a revision serves, with its version if it has one.
pub fn serves(revision: &str, version: &str) -> String {
    let mut words = format!("the revision {revision} serves");
    if !version.is_empty() {
        words += &format!(" (version {version})");
    }
    words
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

/// Whether there is a person to ask.
pub fn is_interactive() -> bool {
    std::io::stdin().is_terminal()
}

/// Asks a question on the terminal, and returns whether the answer is yes.
pub fn ask(question: &str) -> std::io::Result<bool> {
    write!(anstream::stderr(), "{question} [y/N] ")?;
    let answer = std::io::stdin().lines().next().transpose()?;
    Ok(["y", "yes"].contains(&&*answer.unwrap_or_default().trim().to_lowercase()))
}
