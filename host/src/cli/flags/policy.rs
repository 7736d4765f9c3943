//! The flags with which `load` and `diff` set a policy's spec.

use anyhow::{Result, ensure};
use oarlock_core::{
    api::{AppliesTo, Mode},
    guest::PluginType,
};
use oarlock_manifests::install::DraftSpec;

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
}

impl Flags {
    /// Writes the flags that were given into a spec.
    pub fn set_in(&self, spec: &mut DraftSpec, plugin_type: PluginType) -> Result<()> {
        ensure!(
            plugin_type == PluginType::Policy
                || (self.mode.is_none() && self.applies_to.is_empty()),
            "--mode and --applies-to are for a policy, and this is a reconcile plugin"
        );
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
