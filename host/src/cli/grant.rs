//! Keeps a grant and its RBAC in step with a rollout. The grant is widened for a revision before its
//! rollout starts, and is narrowed only once that has ended, since the revision before needs its own.

use std::sync::Arc;

use anyhow::{Context, Result};
use oarlock_core::{
    api::RevisionRecord,
    guest::Guest,
    model::{Snapshot, fields::items},
};
use oarlock_kube::Api;
use oarlock_manifests::install::{Dropped, Install, Request};
use oarlock_sandbox::Runtime;
use serde_json::Value;

use super::{Global, apply::apply_all, output::warn, prerequisites, target::Target};

/// The grant of one controller or policy, as one plugin needs it.
pub struct PluginGrant<'a> {
    pub api: &'a Api,
    pub target: &'a Target,
    pub host_namespace: &'a str,
    pub plugin: Arc<dyn Guest>,
}

impl<'a> PluginGrant<'a> {
    /// Fetches the plugin of a revision that the status names.
    pub async fn of_revision(
        global: &'a Global,
        api: &'a Api,
        target: &'a Target,
        record: &RevisionRecord,
    ) -> Result<Self> {
        let module = global.sources(api)?.recall(record).await;
        let module =
            module.with_context(|| format!("{} cannot be fetched from here", record.plugin))?;
        Ok(Self {
            api,
            target,
            host_namespace: &global.host_namespace,
            plugin: Runtime::new(global.cache())?.load(&module).await?,
        })
    }

    fn request(&self) -> Request {
        Request::of(self.plugin.description(), self.target.plugin_type)
    }

    pub async fn discover_kinds(&self, resource: &Value) -> Result<Snapshot> {
        prerequisites::discover_kinds(self.api, self.plugin.description(), resource).await
    }

    fn rights(&self, resource: &Value, kinds: &Snapshot) -> Result<Vec<Value>> {
        let install = Install {
            target: self.target,
            host_namespace: self.host_namespace,
        };
        install.rights(resource, self.plugin.finalizes(), kinds)
    }

    /// Adds to the spec of `resource` what the plugin needs, and applies the RBAC for that. Access that
    /// no `load` has ever granted is added only with `grants_new_access`.
    pub async fn widen(&self, resource: &mut Value, grants_new_access: bool) -> Result<()> {
        let mut widened = resource.clone();
        if grants_new_access {
            self.request().merge_into(&mut widened, Dropped::Kept)?;
        } else if !self.request().restore(&mut widened)? {
            warn(
                "the revision asks for access that `oarlock load` has no record of granting; pass --yes to grant it",
            );
        }
        if widened["spec"] != resource["spec"]
            || !Request::granted_by(resource).covers(&Request::granted_by(&widened))
        {
            let kinds = self.discover_kinds(&widened).await?;
            apply_all(self.api, &self.rights(&widened, &kinds)?).await?;
        }
        *resource = widened;
        Ok(())
    }

    /// Returns the resource without the access that only other revisions need. Returns it unchanged
    /// while any parent is pinned to another revision.
    pub fn narrowed(&self, serving: &Value) -> Result<Value> {
        let status = &serving["status"];
        let has_pins = |entry: &Value| {
            entry["pinnedParents"].is_number() && entry["revision"] != status["current"]["revision"]
        };
        let mut narrowed = serving.clone();
        self.request().narrow(&mut narrowed)?;
        if narrowed != *serving && items(&status["history"]).any(has_pins) {
            note!(
                "the grant stays wide for the parents that are pinned to earlier revisions; load again when none is"
            );
            return Ok(serving.clone());
        }
        Ok(narrowed)
    }

    /// Stores the `narrowed` resource, and removes the RBAC and the modules that it does not need.
    pub async fn store_narrowed(
        &self,
        serving: &Value,
        narrowed: &Value,
        kinds: &Snapshot,
    ) -> Result<()> {
        self.target.store(self.api, serving, narrowed).await?;
        let needed = self.rights(narrowed, kinds)?;
        apply_all(self.api, &needed).await?;
        prerequisites::prune_installed(
            self.api,
            self.target,
            self.host_namespace,
            &needed,
            narrowed,
        )
        .await?;
        Ok(())
    }
}
