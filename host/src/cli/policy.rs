//! What `load` and `diff` share for a policy: the flags that set its spec, and its rehearsal.

use std::sync::Arc;

use anyhow::{Result, ensure};
use oarlock_core::{
    api::{Mode, Target, WasmPolicy},
    guest::{Guest, PluginType},
};
use oarlock_engine::{Revision, policy_rehearsal::Change};
use oarlock_kube::Api;
use serde_json::{Value, json};

use super::{Global, live, output::spinner};
use crate::operator::live::Extent;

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
    pub fn set_in(&self, spec: &mut Value, plugin_type: PluginType) -> Result<()> {
        ensure!(
            plugin_type == PluginType::Policy
                || (self.mode.is_none() && self.applies_to.is_empty()),
            "--mode and --applies-to are for a policy, and this is a reconcile plugin"
        );
        match self.mode {
            Some(ModeFlag::Warn) => spec["mode"] = json!(Mode::Warn),
            Some(ModeFlag::Enforce) => spec["mode"] = json!(Mode::Enforce),
            None => {}
        }
        if !self.applies_to.is_empty() {
            let all = [
                (TargetFlag::Children, Target::Children),
                (TargetFlag::Admission, Target::Admission),
                (TargetFlag::Audit, Target::Audit),
            ];
            let given = all
                .iter()
                .filter(|(flag, _)| self.applies_to.contains(flag));
            spec["appliesTo"] = given.map(|(_, target)| json!(target)).collect();
        }
        Ok(())
    }
}

/// Calls `on_change` for each verdict that would change if this WasmPolicy were stored, with `plugin` as
/// its module.
pub async fn rehearse(
    global: &Global,
    api: &Api,
    resource: &Value,
    plugin: Arc<dyn Guest>,
    extent: Extent,
    on_change: impl FnMut(Change),
) -> Result<()> {
    let _spinner = spinner("rehearsing");
    let resource: WasmPolicy = serde_json::from_value(resource.clone())?;
    let revision = Revision::new(plugin, &resource.spec.config)?;
    let reader = live::reader(global, api)?;
    let is_relevant = |other: &WasmPolicy| {
        other.name() == resource.name() || other.spec.applies_to.contains(&Target::Children)
    };
    let today = reader.policies(is_relevant).await?;
    let candidate = reader.policy(&resource, Ok(revision)).await?;
    reader
        .rehearse_policy(
            today,
            candidate,
            &resource.service_account(),
            extent,
            on_change,
        )
        .await
}
