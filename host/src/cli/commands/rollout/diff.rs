//! `oarlock rollout diff` rehearses the stored candidate again, to show what it has yet to change.

use anyhow::{Context, Result};
use oarlock_core::model::Managed;
use oarlock_live::Extent;
use oarlock_manifests::install::Draft;
use serde_json::Value;

use crate::{
    preview,
    preview::{Outlook, Page, Preview, PreviewOptions, VerdictGroups},
    reader::ClusterReader,
};

pub const NO_CANDIDATE: &str =
    "it has no rollout under way; `oarlock diff` shows what a plugin would change";

/// What a candidate has yet to change.
pub struct CandidateDiff {
    pub page: Page,
    pub report: Value,
    pub is_empty: bool,
}

/// The candidate is the one in the status, and runs under the stored grant. A tag or a file may hold another module by
/// now.
pub async fn of_candidate(reader: &ClusterReader, stored: &Managed) -> Result<CandidateDiff> {
    let record = stored.candidate().context(NO_CANDIDATE)?;
    let plugin = reader.cluster.recall(record).await?.plugin;
    let mut resource = Draft::of(stored)?;
    resource.spec.config = (*record.config).clone();
    let outlook = Outlook::Begun(Vec::from_iter(stored.obstacle().map(|it| it.message)));

    if stored.policy().is_some() {
        let mut groups = VerdictGroups::default();
        let add = |change| groups.add(change);
        preview::rehearse_policy(reader, &resource, plugin, Extent::All, add).await?;
        let (page, report) = groups.shown(&outlook);
        return Ok(CandidateDiff {
            page,
            report,
            is_empty: groups.is_empty(),
        });
    }
    let options = PreviewOptions {
        at: None,
        is_granted: true,
    };
    let mut preview = Preview::of(reader, &resource, plugin, options).await?;
    preview.outlook = outlook;
    Ok(CandidateDiff {
        page: preview.page(),
        report: preview.to_json(),
        is_empty: preview.is_empty(),
    })
}
