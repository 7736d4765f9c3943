//! `oarlock rollout diff` rehearses the stored candidate again, and prints what it has yet to change.

use anyhow::Context;
use oarlock_core::model::Managed;
use oarlock_kube::Api;
use oarlock_live::Extent;
use oarlock_manifests::install::Draft;

use crate::cli::{
    CommandResult, Global, live, preview,
    preview::{Outlook, PageOutput, Preview, PreviewOptions, VerdictGroups},
    target::Target,
};

/// The candidate is the one in the status, and runs under the stored grant. A tag or a file may hold another module by
/// now.
pub async fn of_candidate(
    global: &Global,
    api: &Api,
    target: &Target,
    stored: &Managed,
    output: &PageOutput,
) -> CommandResult {
    let record = stored.candidate().with_context(|| {
        format!(
            "{target} has no rollout under way; `oarlock diff` shows what a plugin would change"
        )
    })?;
    let plugin = live::cluster(global, api)?.recall(record).await?.plugin;
    let mut resource = Draft::of(stored)?;
    resource.spec.config = (*record.config).clone();
    let outlook = Outlook::Begun(Vec::from_iter(stored.obstacle().map(|it| it.message)));

    if stored.policy().is_some() {
        let mut groups = VerdictGroups::default();
        let add = |change| groups.add(change);
        preview::rehearse_policy(global, api, &resource, plugin, Extent::All, add).await?;
        groups.print(&outlook, output);
        return Ok(groups.is_empty());
    }
    let options = PreviewOptions {
        at: None,
        is_granted: true,
    };
    let mut preview = Preview::of(global, api, &resource, plugin, options).await?;
    preview.outlook = outlook;
    output.print(&preview.page(), &preview.to_json());
    Ok(preview.is_empty())
}
