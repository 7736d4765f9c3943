//! Tells the user what a load would allow and what it would do, and asks whether to go on.

use std::sync::Arc;

use anyhow::{Result, ensure};
use oarlock_core::{api::Denied, guest::Guest};
use oarlock_engine::policy_rehearsal::VerdictChange;
use oarlock_live::Extent;
use oarlock_manifests::install::{Access, Draft};

use crate::{cli::target::Target, output, preview, preview::Preview, reader::ClusterReader};

/// Prints the access that is asked for, and asks the user to grant it unless `is_granted` is set, as
/// by --yes. Fails if it is not granted.
pub fn confirm(target: &Target, is_first: bool, asked: &[Access], is_granted: bool) -> Result<()> {
    if asked.is_empty() {
        return Ok(());
    }
    note!("{target} asks{} to:", if is_first { "" } else { " also" });
    for access in asked {
        note!("{}", output::access_lines(access));
    }
    if is_granted {
        return Ok(());
    }

    ensure!(
        output::is_interactive(),
        "this access is not granted yet; pass --yes to grant it"
    );
    ensure!(output::ask("Grant this?")?, "nothing was changed");
    Ok(())
}

/// Says how much a policy would deny that passes today. It is only advice, so it cannot fail.
pub async fn preview_denials(reader: &ClusterReader, resource: &Draft, plugin: Arc<dyn Guest>) {
    let mut denied = Denied::default();
    let count = |change: VerdictChange| change.add_to(&mut denied);
    match preview::rehearse_policy(reader, resource, plugin, Extent::Denials, count).await {
        Ok(()) if denied == Denied::default() => note!("it would deny nothing that passes today"),
        Ok(()) => output::warn(format!("{}; `oarlock diff` names them", denied.describe())),
        Err(error) => output::warn(format!("what it would deny is not known: {error:#}")),
    }
}

/// Says what a controller would do to the objects that exist. It is only advice, so it cannot fail.
pub async fn preview_changes(reader: &ClusterReader, resource: &Draft, plugin: Arc<dyn Guest>) {
    match Preview::of(reader, resource, plugin, Default::default()).await {
        Ok(preview) if preview.has_parents() => note!("{}", preview.page().to_text()),
        Ok(_) => {}
        Err(error) => output::warn(format!(
            "what it would do to the objects that exist is not known: {error:#}"
        )),
    }
}
