//! A plugin's test case: a folder of inputs, with the result that they should give.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, anyhow, ensure};
use oarlock_core::{
    guest::{Guest, PluginType},
    migration,
    model::{LogLine, Problem},
};
use oarlock_manifests::{files, files::documents_to_yaml};
use serde_json::{Map, Value, json};

use super::{Inputs, Misconduct, Options, Scenario, verdicts};

/// The clock's value in a case whose options do not set `now`.
const NOW: &str = "2026-01-01T00:00:00Z";
const DEEPEST_FOLDER: usize = 8;

/// One test case of `oarlock test`, known by its folder.
pub struct Case {
    pub folder: PathBuf,
}

/// What running a [`Case`] has given.
#[derive(Default)]
pub struct CaseResult {
    /// What is compared with the case's expected.yaml.
    pub values: Vec<Value>,
    pub misconduct: Vec<Misconduct>,
    /// What helps to explain a case that fails.
    pub remarks: Vec<Remark>,
}

/// A line that the plugin logged during a case, or a failure that the case ran into.
pub enum Remark {
    Log(LogLine),
    Failure(Problem),
}

impl CaseResult {
    pub fn equals(&self, expected: &[Value]) -> bool {
        documents_to_yaml(expected) == documents_to_yaml(&self.values)
    }
}

impl Case {
    /// The folder itself if it is a case, or else the cases below it, sorted by path.
    pub fn find_all(folder: &Path) -> Result<Vec<Self>> {
        Self::find_within(folder, DEEPEST_FOLDER)
    }

    fn find_within(folder: &Path, levels: usize) -> Result<Vec<Self>> {
        let case = Self {
            folder: folder.into(),
        };
        if case.file("input").is_some() {
            return Ok(vec![case]);
        }
        ensure!(
            case.file("expected").is_none(),
            "{} has an expected.yaml and no input.yaml",
            folder.display()
        );
        let mut below: Vec<_> = std::fs::read_dir(folder)?
            .map(|entry| Ok(entry?.path()))
            .collect::<Result<_>>()?;
        below.sort();
        let mut cases = Vec::new();
        for path in below.iter().filter(|path| path.is_dir() && levels > 0) {
            cases.extend(Self::find_within(path, levels - 1)?);
        }
        Ok(cases)
    }

    fn file(&self, stem: &str) -> Option<PathBuf> {
        let mut candidates = ["yaml", "yml", "json"]
            .iter()
            .map(|ending| self.folder.join(stem).with_extension(ending));
        candidates.find(|path| path.exists())
    }

    /// `None` if it has no expected.yaml. The file may also be what `render -o json` or `check -o` prints.
    /// A file without a format header may leave out null fields, which are then taken from `result`.
    pub fn expected(&self, result: &CaseResult) -> Result<Option<Vec<Value>>> {
        let Some(path) = self.file("expected") else {
            return Ok(None);
        };
        let unwrap_list = |value: Value| {
            let list = match value["kind"].as_str() {
                Some("List") => &value["items"],
                Some(_) => return vec![value],
                None => &value["results"],
            };
            list.as_array()
                .cloned()
                .unwrap_or_else(|| vec![value.clone()])
        };
        let documents = files::documents(&path)?.into_iter();
        let mut expected: Vec<_> = documents
            .flat_map(|document| unwrap_list(document.value))
            .collect();
        let text = std::fs::read(&path)?;
        migration::cases::of_expected(
            &String::from_utf8_lossy(&text),
            &mut expected,
            &result.values,
        );
        Ok(Some(expected))
    }

    /// Writes the result as the one that is expected.
    pub fn write_expected(&self, result: &CaseResult) -> Result<()> {
        let existing = self
            .file("expected")
            .filter(|path| path.extension().is_some_and(|ending| ending != "json"));
        let path = existing.unwrap_or(self.folder.join("expected.yaml"));
        std::fs::write(
            &path,
            migration::cases::header() + &documents_to_yaml(&result.values),
        )
        .with_context(|| path.display().to_string())
    }

    fn settings(&self, stem: &str) -> Result<Map<String, Value>> {
        self.file(stem)
            .map_or(Ok(Map::new()), |path| files::settings(&path))
    }

    fn inputs(&self) -> Result<Inputs> {
        let objects = |stem| {
            let recursive = false;
            let mut ignored_remarks = Vec::new();
            files::objects(self.file(stem).as_slice(), recursive, &mut ignored_remarks)
        };
        let settings = Value::Object(self.settings("options")?);
        let mut options: Options = serde_path_to_error::deserialize(settings)
            .map_err(|error| anyhow!("{}: {error}", self.folder.join("options.yaml").display()))?;
        options.now.get_or_insert(NOW.into());
        options.seed.get_or_insert(0);
        let subjects = objects("input")?;
        ensure!(!subjects.is_empty(), "its input.yaml holds no object");
        Ok(Inputs {
            subjects,
            children: objects("children")?,
            reads: objects("reads")?,
            replies: self
                .file("replies")
                .map_or(Ok(Vec::new()), |path| files::documents(&path))?,
            config: self.settings("config")?,
            options,
            namespace: "default".into(),
        })
    }

    pub fn run(&self, plugin: &Arc<dyn Guest>, host_namespace: &str) -> Result<CaseResult> {
        match plugin.plugin_type() {
            PluginType::Policy => self.run_policy(plugin, host_namespace),
            PluginType::Reconciler => self.run_reconciler(plugin, host_namespace),
        }
    }

    /// Judges the inputs twice, with different random seeds. A verdict that differs between the two is misconduct.
    fn run_policy(&self, plugin: &Arc<dyn Guest>, host_namespace: &str) -> Result<CaseResult> {
        let first = verdicts(plugin, None, self.inputs()?, host_namespace)?;
        let mut reseeded = self.inputs()?;
        reseeded.options.seed = reseeded.options.seed.map(|seed| seed.wrapping_add(1));
        let second = verdicts(plugin, None, reseeded, host_namespace)?;

        let mut result = CaseResult::default();
        for (verdict, again) in first.iter().zip(second) {
            let log = verdict
                .judgement
                .iter()
                .flat_map(|judgement| &judgement.log);
            result.remarks.extend(log.cloned().map(Remark::Log));
            if verdict.to_value() != again.to_value() {
                result.misconduct.push(Misconduct::new(format!(
                    "two runs give different verdicts on {}",
                    verdict.key
                )));
            }
            result.values.push(verdict.to_value());
        }
        Ok(result)
    }

    fn run_reconciler(&self, plugin: &Arc<dyn Guest>, host_namespace: &str) -> Result<CaseResult> {
        let mut result = CaseResult::default();
        for scenario in Scenario::all(plugin, self.inputs()?, host_namespace)? {
            let scenario = scenario?;
            let rendered = scenario.render();
            let failure = rendered.failure().cloned();
            result
                .remarks
                .extend(rendered.decision.log.iter().cloned().map(Remark::Log));
            result.remarks.extend(failure.clone().map(Remark::Failure));
            result.misconduct.extend(scenario.misconduct(&rendered));
            // A decorator's parent has no conditions to show a failure in. The failure is then
            // added as a value, so that it cannot pass for an empty answer.
            let has_no_conditions = rendered
                .objects
                .last()
                .is_some_and(|parent| parent["status"]["conditions"].is_null());
            result.values.extend(rendered.objects);
            if has_no_conditions && let Some(failure) = failure {
                result.values.push(json!({"failure": failure.to_string()}));
            }
        }
        Ok(result)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expected_from(document: &Value) -> Vec<Value> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("expected.json"), document.to_string()).unwrap();
        let case = Case {
            folder: folder.path().into(),
        };
        case.expected(&CaseResult::default()).unwrap().unwrap()
    }

    #[test]
    fn the_output_of_check_is_unwrapped_but_a_child_that_has_results_is_not() {
        let result = json!({"verdict": "denied"});
        let report = json!({"kind": "PolicyReport", "results": [result]});
        assert_eq!(expected_from(&json!({"results": [result]})), [result]);
        assert_eq!(expected_from(&report), [report]);
    }
}
