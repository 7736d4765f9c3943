//! The flags with which `load` and `diff` set a policy's spec.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use oarlock_core::{
    api::{AppliesTo, Description, Exception, Mode},
    guest::PluginType,
};
use oarlock_manifests::{
    files,
    install::{Draft, DraftSpec},
};

#[derive(Clone, Copy, clap::ValueEnum)]
enum ModeFlag {
    Warn,
    Enforce,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum TargetFlag {
    Children,
    Admission,
    Audit,
}

#[derive(clap::Args)]
#[group(id = "policy-flags")]
pub struct Flags {
    /// For a policy: whether it denies or only warns [default: the existing setting, or enforce for a new policy]
    #[arg(long, ignore_case = true)]
    mode: Option<ModeFlag>,
    /// For a policy: what it evaluates, separated by commas [default: the existing setting, or children for a new
    /// policy]
    #[arg(long, ignore_case = true, value_delimiter = ',', value_name = "TARGET")]
    applies_to: Vec<TargetFlag>,
    /// For a policy on Pods: also evaluate the Pod that each workload would make [default: the existing setting]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pod_templates: Option<bool>,
    /// For a policy: replace spec.exceptions with the list in this file
    #[arg(long, value_name = "FILE")]
    exceptions: Option<PathBuf>,
}

impl Flags {
    /// Writes the flags that were given into a spec, which must have its `match`.
    pub fn set_in(&self, spec: &mut DraftSpec, plugin_type: PluginType) -> Result<()> {
        ensure!(
            plugin_type == PluginType::Policy
                || (self.mode.is_none()
                    && self.applies_to.is_empty()
                    && self.pod_templates.is_none()
                    && self.exceptions.is_none()),
            "--mode, --applies-to, --pod-templates and --exceptions are for a policy, and this is a reconcile plugin"
        );
        if let Some((matches, is_on)) = spec.matches.as_mut().zip(self.pod_templates) {
            matches.pod_templates = is_on;
        }
        if let Some(path) = &self.exceptions {
            spec.exceptions = read_exceptions(path)?;
        }
        match self.mode {
            Some(ModeFlag::Warn) => spec.mode = Some(Mode::Warn),
            Some(ModeFlag::Enforce) => spec.mode = Some(Mode::Enforce),
            None => {}
        }
        if !self.applies_to.is_empty() {
            let all = [
                (TargetFlag::Children, AppliesTo::Children),
                (TargetFlag::Admission, AppliesTo::Admission),
                (TargetFlag::Audit, AppliesTo::Audit),
            ];
            let given = all
                .iter()
                .filter(|(flag, _)| self.applies_to.contains(flag));
            spec.applies_to = given.map(|(_, target)| *target).collect();
        }
        Ok(())
    }
}

/// Reads one list. A field that is misspelt is refused, since without it an exception would be for more objects.
fn read_exceptions(path: &Path) -> Result<Vec<Exception>> {
    let documents = files::documents(path)?;
    let [document] = &documents[..] else {
        bail!(
            "{} must hold one list of exceptions; for none, write []",
            path.display()
        );
    };
    let mut unknown = None;
    let mut note = |field: serde_ignored::Path<'_>| _ = unknown.get_or_insert(field.to_string());
    let exceptions = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(
        &document.value,
        &mut note,
    ));
    if let Some(field) = unknown {
        let path: Vec<_> = field.split('.').collect();
        return Err(document.fault(
            &path,
            format!("an exception has no field {}", path[1..].join(".")),
        ));
    }
    for (index, exception) in document.value.as_array().into_iter().flatten().enumerate() {
        if let Some(field) = ["kinds", "names"]
            .into_iter()
            .find(|it| exception[it].as_array().is_some_and(Vec::is_empty))
        {
            return Err(document.fault(
                &[index.to_string().as_str(), field],
                format!("{field} is empty; leave it out to waive the rules for all"),
            ));
        }
    }
    exceptions.map_err(|error| {
        let path: Vec<_> = error
            .path()
            .iter()
            .map(|it| it.to_string().replace(['[', ']'], ""))
            .collect();
        document.fault(&path, error.inner())
    })
}

/// Fails if the host would not put this WasmPolicy in force with this plugin.
pub fn check(resource: &Draft, plugin: &Description) -> Result<()> {
    let checked = resource.policy()?.spec.check_rules(plugin);
    checked.map_err(|cause| anyhow!("policy/{} would be invalid: {cause}", resource.name()))
}
