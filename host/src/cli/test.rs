//! `oarlock test`.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;

use super::{
    Global, Outcome, files,
    offline::{Inputs, Options, Scenario, verdicts},
    output::{self, GREEN, PLAIN, RED, YELLOW, difference, documents, log_line, paint},
};
use crate::{
    model::{nulls, text},
    sandbox::{Plugin, World},
};

const NOW: &str = "2026-01-01T00:00:00Z";
const DEEPEST_FOLDER: usize = 8;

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

/// What a case gave.
#[derive(Default)]
struct Run {
    values: Vec<Value>,
    /// Fails the case whatever it expects.
    misconduct: Vec<String>,
    /// Shown if the case fails.
    context: Vec<String>,
}

impl Args {
    pub async fn run(self, global: &Global) -> Outcome {
        let mut cases = Vec::new();
        find_cases(&self.dir, 0, &mut cases).with_context(|| self.dir.display().to_string())?;
        ensure!(
            !cases.is_empty(),
            "{} has no case; a case is a folder with an input.yaml",
            self.dir.display()
        );
        let plugin = global.open(&self.plugin, None).await?.plugin;
        let (mut failed, mut broken) = (0, 0);
        for case in &cases {
            match run(&plugin, case, &global.host_namespace).and_then(|run| self.compare(case, run)) {
                Ok(passed) => failed += usize::from(!passed),
                Err(error) => {
                    say!("{} {}", paint(RED, "ERROR  "), case.display());
                    output::error(&error);
                    broken += 1;
                }
            }
        }
        say!("{} passed, {} failed", cases.len() - failed - broken, failed + broken);
        ensure!(broken == 0, "{} could not be run", text::count(broken, "case", "cases"));
        Ok(failed == 0)
    }

    fn compare(&self, case: &Path, run: Run) -> Result<bool> {
        let path = file(case, "expected");
        let expected = path.as_deref().map(expectation).transpose();
        let expected = if self.update { expected.ok().flatten() } else { expected? };
        let actual = documents(&run.values);
        // Cases of format 1 were written without the nulls of custom children.
        let mut without_nulls = run.values.clone();
        without_nulls.iter_mut().filter(|value| is_child(value)).for_each(nulls::remove_all);
        let faults = match expected.map(|expected| documents(&expected)) {
            _ if !run.misconduct.is_empty() => run.misconduct,
            Some(expected) if expected == actual => Vec::new(),
            Some(expected) if !self.update && expected == documents(&without_nulls) => Vec::new(),
            _ if self.update => {
                let path = path
                    .filter(|path| path.extension().is_some_and(|end| end != "json"))
                    .unwrap_or(case.join("expected.yaml"));
                std::fs::write(&path, actual).with_context(|| path.display().to_string())?;
                say!("{} {}", paint(YELLOW, "updated"), case.display());
                run.context.iter().for_each(|line| say!("    {line}"));
                return Ok(true);
            }
            Some(expected) => ["- expected, + actual".to_owned()]
                .into_iter()
                .chain(difference(&expected, &actual))
                .collect(),
            None => vec!["it has no expected.yaml; when the result is right, --update writes that".into()],
        };
        if faults.is_empty() {
            say!("{} {}", paint(GREEN, "ok     "), case.display());
        } else {
            say!("{} {}", paint(RED, "FAILED "), case.display());
            run.context.iter().chain(&faults).for_each(|line| say!("    {line}"));
        }
        Ok(faults.is_empty())
    }
}

/// A parent is printed with a status, and a policy's verdict has no metadata.
fn is_child(value: &Value) -> bool {
    value["status"].is_null() && value["metadata"].is_object()
}

fn file(case: &Path, stem: &str) -> Option<PathBuf> {
    ["yaml", "yml", "json"].iter().map(|end| case.join(stem).with_extension(end)).find(|path| path.exists())
}

fn find_cases(folder: &Path, depth: usize, cases: &mut Vec<PathBuf>) -> Result<()> {
    if file(folder, "input").is_some() {
        cases.push(folder.into());
        return Ok(());
    }
    ensure!(
        file(folder, "expected").is_none(),
        "{} has an expected.yaml and no input.yaml",
        folder.display()
    );
    let mut below: Vec<_> =
        std::fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
    below.sort();
    below
        .iter()
        .filter(|path| path.is_dir() && depth < DEEPEST_FOLDER)
        .try_for_each(|path| find_cases(path, depth + 1, cases))
}

/// Also in the forms that `render -o json` and `check -o` print.
fn expectation(path: &Path) -> Result<Vec<Value>> {
    let items = |value: Value| {
        let list = if value["kind"] == "List" { &value["items"] } else { &value["results"] };
        list.as_array().cloned().unwrap_or_else(|| vec![value.clone()])
    };
    Ok(files::documents(path)?.into_iter().flat_map(|document| items(document.value)).collect())
}

fn read(case: &Path) -> Result<Inputs> {
    let objects = |stem| files::objects(file(case, stem).as_slice(), false);
    let settings =
        |stem| anyhow::Ok(file(case, stem).as_deref().map(files::settings).transpose()?.unwrap_or_default());
    let options = serde_path_to_error::deserialize(Value::Object(settings("options")?));
    let options: Options =
        options.map_err(|error| anyhow!("{}: {error}", case.join("options.yaml").display()))?;
    let options =
        Options { now: options.now.or(Some(NOW.into())), seed: options.seed.or(Some(0)), ..options };
    let subjects = objects("input")?;
    ensure!(!subjects.is_empty(), "its input.yaml holds no object");
    Ok(Inputs {
        subjects,
        children: objects("children")?,
        reads: objects("reads")?,
        config: settings("config")?,
        options,
        namespace: "default".into(),
    })
}

fn run(plugin: &Arc<Plugin>, case: &Path, host_namespace: &str) -> Result<Run> {
    let (mut run, inputs) = (Run::default(), read(case)?);
    if plugin.world() == World::Policy {
        let mut again = read(case)?;
        again.options.seed = again.options.seed.map(|seed| seed.wrapping_add(1));
        for (verdict, again) in
            verdicts(plugin, inputs, host_namespace)?.iter().zip(verdicts(plugin, again, host_namespace)?)
        {
            run.context.extend(verdict.judgement.iter().flat_map(|judgement| &judgement.log).map(log_line));
            run.misconduct.extend((verdict.to_value() != again.to_value()).then(|| {
                paint(PLAIN, format!("two runs give different verdicts on {}", verdict.object.key))
            }));
            run.values.push(verdict.to_value());
        }
        return Ok(run);
    }
    for scenario in Scenario::all(plugin, inputs, host_namespace)? {
        let scenario = scenario?;
        let rendered = scenario.render();
        run.context.extend(
            rendered
                .decision
                .log
                .iter()
                .map(log_line)
                .chain(rendered.failure().iter().map(|failure| paint(RED, failure))),
        );
        run.misconduct.extend(scenario.misconduct(&rendered).unwrap_or_default());
        // A decorator's parent has no status to show it in, and a failure must not pass for an empty answer.
        let has_no_status =
            rendered.objects.last().is_some_and(|parent| parent["status"]["conditions"].is_null());
        let failure = rendered.failure().filter(|_| has_no_status);
        let failure = failure.map(|failure| serde_json::json!({"failure": failure.to_string()}));
        run.values.extend(rendered.objects.into_iter().chain(failure));
    }
    Ok(run)
}
