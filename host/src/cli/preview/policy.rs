//! Rehearses a policy on what is live, with the user's credentials.

use std::sync::Arc;

use anyhow::Result;
use oarlock_core::{
    api::{AppliesTo, WasmPolicy},
    guest::Guest,
};
use oarlock_engine::{Revision, policy_rehearsal::VerdictChange};
use oarlock_kube::Api;
use oarlock_live::Extent;
use oarlock_manifests::install::Draft;

use crate::cli::{Global, live, output::spinner};

/// Calls `on_change` for each verdict that would change if this WasmPolicy were stored, with `plugin` as
/// its module.
pub async fn rehearse_policy(
    global: &Global,
    api: &Api,
    resource: &Draft,
    plugin: Arc<dyn Guest>,
    extent: Extent,
    on_change: impl FnMut(VerdictChange),
) -> Result<()> {
    let _spinner = spinner("rehearsing");
    let resource = resource.policy()?;
    let revision = Revision::new(plugin, &resource.spec.config)?;
    let cluster = live::cluster(global, api)?;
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
