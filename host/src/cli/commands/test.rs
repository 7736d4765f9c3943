//! `oarlock test` runs a plugin on saved cases, and compares each result with the expected one.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, Result, ensure};
use oarlock_cases::case::{Case, CaseResult, Remark};
use oarlock_core::{guest::Guest, model::text};
use oarlock_manifests::files::documents_to_yaml;

use crate::{
    cli::{CommandResult, Global},
    output,
    output::{GREEN, PLAIN, RED, YELLOW, difference, log_line, paint},
};

/// Run a plugin's cases; needs no cluster
///
/// A case is a folder with an input.yaml and an expected.yaml, and perhaps children.yaml,
/// reads.yaml, config.yaml and options.yaml. The clock and the random bytes are fixed.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oarlock test webapp.wasm cases
  oarlock test webapp.wasm cases/scaled --update")]
pub struct Args {
    /// A .wasm file, or oci://REFERENCE
    plugin: String,
    /// A case, or a folder with cases below it
    dir: PathBuf,
    /// Write each result to expected.yaml
    #[arg(long)]
    update: bool,
}

impl Args {
    pub async fn run(self, global: &Global) -> CommandResult {
        let cases = Case::find_all(&self.dir).with_context(|| self.dir.display().to_string())?;
        ensure!(
            !cases.is_empty(),
            "{} has no case; a case is a folder with an input.yaml",
            self.dir.display()
        );
        let plugin: Arc<dyn Guest> = global.open(&self.plugin, None).await?.plugin;

        // `failed` counts the cases that ran and did not pass, and `broken` those that could not be run.
        let mut failed = 0;
        let mut broken = 0;
        for case in &cases {
            let result = case.run(&plugin, &global.host_namespace);
            match result.and_then(|result| self.report(case, result)) {
                Ok(passed) => failed += usize::from(!passed),
                Err(error) => {
                    say!("{} {}", paint(RED, "ERROR  "), case.folder.display());
                    output::error(&error);
                    broken += 1;
                }
            }
        }

        say!(
            "{} passed, {} failed",
            cases.len() - failed - broken,
            failed + broken
        );
        ensure!(
            broken == 0,
            "{} could not be run",
            text::count(broken, "case", "cases")
        );
        Ok(failed == 0)
    }

    /// Prints how the case went, and returns whether it has passed.
    fn report(&self, case: &Case, result: CaseResult) -> Result<bool> {
        let folder = case.folder.display();
        // With --update, an expectation that cannot be read is simply replaced.
        let expected = if self.update {
            case.expected(&result).ok().flatten()
        } else {
            case.expected(&result)?
        };
        let faults = match expected {
            _ if !result.misconduct.is_empty() => misconduct_lines(&result),
            Some(expected) if result.equals(&expected) => Vec::new(),
            _ if self.update => {
                case.write_expected(&result)?;
                say!("{} {folder}", paint(YELLOW, "updated"));
                print_indented(remark_lines(&result));
                return Ok(true);
            }
            Some(expected) => {
                let mut lines = vec!["- expected, + actual".to_owned()];
                lines.extend(difference(
                    &documents_to_yaml(&expected),
                    &documents_to_yaml(&result.values),
                ));
                lines
            }
            None => vec![
                "it has no expected.yaml; when the result is right, --update writes that".into(),
            ],
        };
        if faults.is_empty() {
            say!("{} {folder}", paint(GREEN, "ok     "));
            return Ok(true);
        }
        say!("{} {folder}", paint(RED, "FAILED "));
        print_indented(remark_lines(&result).chain(faults));
        Ok(false)
    }
}

fn print_indented(lines: impl Iterator<Item = String>) {
    for line in lines {
        say!("    {line}");
    }
}

fn remark_lines(result: &CaseResult) -> impl Iterator<Item = String> {
    result.remarks.iter().map(|remark| match remark {
        Remark::Log(line) => log_line(line),
        Remark::Failure(failure) => paint(RED, failure),
    })
}

fn misconduct_lines(result: &CaseResult) -> Vec<String> {
    let mut lines = Vec::new();
    for misconduct in &result.misconduct {
        lines.push(paint(PLAIN, &misconduct.description));
        if let Some([one, other]) = &misconduct.answers {
            lines.extend(difference(
                &documents_to_yaml(one),
                &documents_to_yaml(other),
            ));
        }
    }
    lines
}
