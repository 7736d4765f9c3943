//! `oarlock rollout` follows a rollout, after approving or reverting it if asked to.

use anyhow::{Context, Result, ensure};
use oarlock_core::{
    api::{ControllerStatus, Phase},
    guest::PluginType,
    model::marks,
    plan::rollout::approval_for,
};
use serde_json::{Value, json};

use super::{Global, Outcome, target::Target};

/// Follow, release or revert a rollout
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oarlock rollout status webapp
  oarlock rollout approve webapp
  oarlock rollout undo webapp")]
pub struct Args {
    /// What to do; each then waits until the rollout has ended or is held
    verb: Verb,
    /// controller/NAME, policy/NAME or NAME
    name: String,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Verb {
    /// Change nothing
    Status,
    /// Release a held revision
    Approve,
    /// Give up the candidate if there is one, or else return to the previous revision
    Undo,
}

impl Args {
    pub async fn run(self, global: &Global) -> Outcome {
        let api = global.connect().await?;
        let (target, object) = Target::find(&api, &self.name).await?;
        let old = object.with_context(|| format!("{target} is not loaded"))?;
        ensure!(
            self.verb == Verb::Status || target.plugin_type == PluginType::Reconciler,
            "a policy swaps at once and has no rollout; to go back, load its earlier module"
        );

        let status = serde_json::from_value(old["status"].clone()).unwrap_or_default();
        let mut new = old.clone();
        match self.verb {
            Verb::Status => {}
            Verb::Approve => approve(&mut new, &status)
                .with_context(|| format!("{target} cannot be approved"))?,
            Verb::Undo => {
                undo(&mut new, &status).with_context(|| format!("{target} cannot be reverted"))?
            }
        }
        target.store(&api, &old, &new).await?;
        Ok(target.follow(&api, &global.host_namespace).await?.is_some())
    }
}

fn approve(object: &mut Value, status: &ControllerStatus) -> Result<()> {
    let (candidate, rollout) = status
        .candidate
        .as_ref()
        .zip(status.rollout.as_ref())
        .context("it has no rollout under way")?;
    ensure!(
        rollout.phase == Phase::Held,
        "its rollout is {:?}, not Held",
        rollout.phase
    );
    ensure!(
        object["spec"]["suspend"] != true,
        "it is suspended; set spec.suspend to false"
    );
    object["metadata"]["annotations"][marks::APPROVE] =
        approval_for(&candidate.revision, rollout).into();
    Ok(())
}

/// Points the spec at the last good revision. It is pinned by digest, so that a tag or file that
/// has changed since cannot bring the unwanted revision back.
fn undo(object: &mut Value, status: &ControllerStatus) -> Result<()> {
    let spec = &mut object["spec"];
    // The spec may be unchanged while its tag or file holds a module that does not load.
    let is_refused = status.conditions.first().is_some_and(|it| {
        [
            "SourceFailed",
            "InvalidPlugin",
            "InvalidConfig",
            "InvalidParent",
        ]
        .contains(&&*it.reason)
    });
    let spec_is_current = status.current.as_ref().is_some_and(|it| {
        json!(it.plugin) == spec["plugin"]
            && it.config == spec["config"].as_object().cloned().unwrap_or_default()
    });
    // If a change is pending or has failed, return to the revision that serves. Otherwise return
    // to the one before it.
    let record = if spec_is_current && !is_refused && status.candidate.is_none() {
        &status.previous
    } else {
        &status.current
    };
    let record = record.as_ref().context("it has no earlier revision")?;

    let mut source = record.plugin.clone();
    source.sha256 = Some(record.sha256.clone());
    if let Some(oci) = &mut source.oci
        && let Some(manifest) = &record.manifest
    {
        let image = oci.image.split('@').next().unwrap_or_default();
        oci.image = format!("{image}@{manifest}");
        if oci.poll_interval.take().is_some() {
            note!(
                "it no longer follows its tag; to resume, restore spec.plugin.oci.image and pollInterval, and remove sha256"
            );
        }
    }
    spec["plugin"] = json!(source);
    spec["config"] = json!(record.config);
    Ok(())
}
