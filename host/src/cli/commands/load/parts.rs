//! The writes of a `load`. Other commands may be at work on the same controller or policy, and only the write
//! of the resource itself decides between them.

use std::time::Duration;

use anyhow::{Context, Result};
use oarlock_core::model::Managed;
use oarlock_manifests::install::Draft;
use serde_json::Value;

use crate::{
    cli::install::{
        apply::address, crd, grant::PluginGrant, placement::Placement, prerequisites, rights,
    },
    output::warn,
};

/// What the resource depends on.
pub struct Dependencies<'a> {
    pub grant: &'a PluginGrant<'a>,
    pub placement: &'a Placement,
    pub module: &'a [u8],
    pub rights: &'a [Value],
}

impl Dependencies<'_> {
    /// Writes the parts and then `resource`, which was worked out from `old`. If that cannot be stored, as when
    /// someone else has come first, nothing that is in use has changed.
    pub async fn store(
        &self,
        old: Option<&Managed>,
        resource: &Draft,
        crds: &[&Value],
    ) -> Result<()> {
        let PluginGrant {
            api,
            target,
            host_namespace,
            ..
        } = *self.grant;
        prerequisites::prepare(api, host_namespace).await?;
        // The user may have taken a while to agree.
        let live = target.get(api).await?;
        target.check_unchanged(old, live.as_ref())?;

        self.placement.store(api, self.module).await?;
        let mut changed_crds = Vec::new();
        for crd in crds {
            if !crd::create(api, crd).await? {
                changed_crds.push(crd);
            }
        }
        let added = rights::widen(api, self.rights).await?;
        let stored = match old {
            Some(old) => target.store(api, old, resource).await,
            None => target.create(api, resource).await,
        };
        if stored.is_err()
            && let Err(error) = self.take_back(added).await
        {
            warn(format!(
                "its RBAC may be wider than needed, until the next `oarlock load`: {error:#}"
            ));
        }
        let stored = stored.with_context(|| format!("{target} cannot be stored"))?;
        self.grant.set_rights(&stored, self.rights).await?;
        self.grant.restore_if_superseded(&stored).await?;

        for crd in changed_crds {
            crd::apply(api, crd).await.with_context(|| {
                format!("{target} is stored, but not {}", crd["metadata"]["name"])
            })?;
        }
        self.put_back().await
    }

    /// Removes the RBAC and the module's ConfigMap that were written for a resource that could not be stored. A module
    /// that is stored in several ConfigMaps is left for a host to delete.
    async fn take_back(&self, added: rights::Added) -> Result<()> {
        let PluginGrant { api, target, .. } = *self.grant;
        self.grant.take_back(added).await?;
        if let Placement::ConfigMap(map) = self.placement {
            let (resource, key) = address(map)?;
            let live = target.get(api).await?;
            if !live.is_some_and(|it| prerequisites::takes_module_from(&it, &key.name)) {
                api.delete(&resource, &key, None).await?;
            }
        }
        Ok(())
    }

    /// Writes the module's ConfigMaps and the RBAC again if they are missing. Another command may have pruned them
    /// before the stored resource named them.
    async fn put_back(&self) -> Result<()> {
        let api = self.grant.api;
        for map in self.placement.config_maps() {
            let (resource, key) = address(map)?;
            if !api.exists(&resource, &key).await? {
                self.placement.store(api, self.module).await?;
            }
        }
        rights::widen(api, self.rights).await.map(drop)
    }

    /// Follows the rollout of `resource`. Whenever the host reports that it lacks the RBAC or the module, this writes
    /// them again.
    pub async fn follow(&self, resource: &Draft) -> Result<Option<Managed>> {
        let PluginGrant {
            api,
            target,
            host_namespace,
            ..
        } = *self.grant;
        let mend = async {
            loop {
                tokio::time::sleep(Duration::from_millis(500)).await;
                let Some(live) = target.get(api).await? else {
                    continue;
                };
                let is_missed = live
                    .obstacle()
                    .is_some_and(|it| ["Forbidden", "SourceFailed"].contains(&&*it.reason));
                if is_missed && live.plugin() == resource.spec.plugin && !live.object().deleting {
                    self.put_back().await?;
                }
            }
        };
        tokio::select! {
            serving = target.follow(api, host_namespace) => serving,
            failed = mend => failed,
        }
    }
}
