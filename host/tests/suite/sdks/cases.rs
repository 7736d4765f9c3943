//! Runs the cases that need no cluster.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::modules::conformance;
use crate::support::*;

/// The time in a case of `oarlock test`.
const NOW: &str = "2026-01-01T00:00:00Z";

#[derive(Clone, Copy)]
enum Role {
    Reconciler,
    Policy,
}

pub struct Case {
    folder: PathBuf,
    role: Role,
}

impl Case {
    pub fn all() -> Vec<Self> {
        let mut cases = Vec::new();
        for (name, role) in [("reconciler", Role::Reconciler), ("policy", Role::Policy)] {
            for entry in fs::read_dir(conformance(&format!("cases/{name}"))).unwrap() {
                let folder = entry.unwrap().path();
                cases.push(Self { folder, role });
            }
        }
        cases.sort_by(|a, b| a.folder.cmp(&b.folder));
        cases
    }

    pub fn input(&self) -> String {
        fs::read_to_string(self.folder.join("input.yaml")).unwrap()
    }

    /// Returns how the result differs from the expected one.
    pub fn run(&self, module: &str) -> Result<(), String> {
        let called = self.call(module, "input.yaml", "yaml");
        match self.role {
            Role::Reconciler => {
                let tested = self.oarlock(&["test", module, self.folder.to_str().unwrap()]);
                if tested.code != 0 {
                    return Err(tested.out + &tested.err);
                }
            }
            // `test` would take a module that has both exports for a reconciler.
            Role::Policy => self.compare("expected.yaml", &called.out)?,
        }
        // `test` compares only objects. `render` also tells of the log, waits, deletes, events and requeues.
        self.compare("remarks.txt", &called.err)
    }

    /// All that [`Self::run`] would compare if the case had this input, except for the parent's own list of steps.
    pub fn effects(&self, module: &str, input: &str) -> (Value, String) {
        let scratch = Scratch::default();
        let called = self.call(module, &scratch.write("input.yaml", input), "json");
        let mut printed = called.json();
        let objects = printed.get_mut("items").and_then(Value::as_array_mut);
        let parent = objects.and_then(|objects| objects.last_mut());
        match (self.role, parent) {
            (Role::Reconciler, Some(parent)) => parent["spec"] = Value::Null,
            (Role::Reconciler, None) => printed["spec"] = Value::Null,
            (Role::Policy, _) => {}
        }
        (printed, called.err)
    }

    /// Runs `render` or `check` on `input` and the case's other files.
    fn call(&self, module: &str, input: &str, format: &str) -> Ran {
        let command = match self.role {
            Role::Reconciler => "render",
            Role::Policy => "check",
        };
        let mut arguments = vec![command, module, "-f", input, "-o", format, "--now", NOW];
        for [flag, file] in [
            ["--children", "children.yaml"],
            ["--reads", "reads.yaml"],
            ["--replies", "replies.yaml"],
            ["--config", "config.yaml"],
        ] {
            if self.folder.join(file).exists() {
                arguments.extend([flag, file]);
            }
        }
        self.oarlock(&arguments)
    }

    fn oarlock(&self, arguments: &[&str]) -> Ran {
        run(binary().args(arguments).current_dir(&self.folder))
    }

    fn compare(&self, file: &str, actual: &str) -> Result<(), String> {
        let path = self.folder.join(file);
        let expected = read_or_empty(&path);
        if expected == actual {
            return Ok(());
        }
        let difference = similar::TextDiff::from_lines(&*expected, actual);
        Err(format!(
            "{}:\n{}",
            path.display(),
            difference.unified_diff()
        ))
    }
}

/// A case with no remarks has no file for them.
fn read_or_empty(path: &Path) -> String {
    match path.exists() {
        true => fs::read_to_string(path).unwrap(),
        false => String::new(),
    }
}
