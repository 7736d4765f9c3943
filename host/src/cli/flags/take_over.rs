//! The flag with which `load` and `diff` set a controller's `spec.takeOver`.

use anyhow::{Result, bail, ensure};
use oarlock_core::{api::TakeOver, guest::PluginType};
use oarlock_manifests::install::DraftSpec;

#[derive(clap::Args)]
#[group(id = "take_over_flags")]
pub struct Flags {
    /// Adopt the children of a stopped controller: manager=FIELD_MANAGER, owner=KIND.GROUP or finalizer=NAME; may
    /// be repeated. The value `none` ends the takeover [default: the existing setting]
    #[arg(long, value_name = "WHAT", value_delimiter = ',')]
    take_over: Vec<String>,
}

impl Flags {
    /// Replaces `takeOver` in a spec, if the flag was given.
    pub fn set_in(&self, spec: &mut DraftSpec, plugin_type: PluginType) -> Result<()> {
        if self.take_over.is_empty() {
            return Ok(());
        }
        ensure!(
            plugin_type == PluginType::Reconciler,
            "--take-over goes with a controller, and this plugin is a policy"
        );
        if self.take_over == ["none"] {
            spec.take_over = None;
            return Ok(());
        }

        let mut take_over = TakeOver::default();
        for word in &self.take_over {
            match word.split_once('=').filter(|(_, name)| !name.is_empty()) {
                Some(("manager", name)) => take_over.field_managers.push(name.into()),
                Some(("finalizer", name)) => take_over.finalizers.push(name.into()),
                Some(("owner", kind))
                    if kind.starts_with(char::is_uppercase) && !kind.contains('/') =>
                {
                    take_over.owners.push(kind.into())
                }
                Some(("owner", kind)) => bail!(
                    "--take-over owner={kind} does not name a kind with its group, as CatSet.example.com does"
                ),
                _ => bail!(
                    "--take-over {word} is not manager=FIELD_MANAGER, owner=KIND.GROUP, finalizer=NAME, or none alone"
                ),
            }
        }
        spec.take_over = Some(take_over);
        Ok(())
    }
}
