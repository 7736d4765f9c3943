//! Rehearses a policy on what is live, with the user's credentials.

use std::sync::Arc;

use anyhow::Result;
use oarlock_core::{
    api::{AppliesTo, WasmPolicy},
    guest::Guest,
};
use oarlock_engine::{Revision, policy_rehearsal::VerdictChange};
use oarlock_live::Extent;
use oarlock_manifests::install::Draft;

use crate::reader::ClusterReader;

/// Calls `on_change` for each verdict that would change if this WasmPolicy were stored, with `plugin` as
/// its module.
pub async fn rehearse_policy(
    reader: &ClusterReader,
    resource: &Draft,
    plugin: Arc<dyn Guest>,
    extent: Extent,
    on_change: impl FnMut(VerdictChange),
) -> Result<()> {
    let _spinner = reader.spinner("rehearsing");
    let resource = resource.policy()?;
    let revision = Revision::new(plugin, &resource.spec.config)?;
    let cluster = &reader.cluster;
    let is_relevant = |other: &WasmPolicy| {
        other.name() == resource.name() || other.spec.applies_to.contains(&AppliesTo::Children)
    };
    let today = cluster.policies(is_relevant).await?;
    let candidate = cluster.policy(&resource, Ok(revision)).await?;
    cluster
        .rehearse_policy(
            today,
            candidate,
            &resource.service_account(),
            extent,
            on_change,
        )
        .await
}
