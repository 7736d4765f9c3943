//! Keeps a grant and its RBAC in step with a rollout. The grant is widened for a revision before its rollout starts. It
//! is narrowed only once the rollout has ended, since the previous revision needs its access until then.

use std::sync::Arc;

use anyhow::{Context, Result};
use oarlock_core::{
    api::{HistoryEntry, RevisionRecord},
    guest::Guest,
    model::{Managed, Snapshot},
};
use oarlock_kube::Api;
use oarlock_manifests::{
    crd::child::ChildCrds,
    install::{AccessRequest, Draft, Dropped, Install, withdraw_child_crds},
};
use oarlock_sandbox::Runtime;
use serde_json::Value;

use crate::{
    cli::{
        Global,
        install::{apply::apply_all, prerequisites, rights, rights::Added},
        target::Target,
    },
    output::warn,
};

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

    fn request(&self) -> AccessRequest {
        AccessRequest::of(self.plugin.description(), self.target.plugin_type)
    }

    pub async fn discover_kinds(&self, resource: &Draft) -> Result<Snapshot> {
        prerequisites::discover_kinds(self.api, self.plugin.description(), resource).await
    }

    fn install(&self) -> Install<'_> {
        Install {
            target: self.target,
            host_namespace: self.host_namespace,
        }
    }

    fn rights(&self, resource: &Draft, kinds: &Snapshot) -> Result<Vec<Value>> {
        self.install()
            .rights(resource, self.plugin.finalizes(), kinds)
    }

    /// Adds to the RBAC whatever `resource` needs and lacks.
    pub async fn restore_rights(&self, resource: &Draft) -> Result<()> {
        let kinds = self.discover_kinds(resource).await?;
        rights::widen(self.api, &self.rights(resource, &kinds)?)
            .await
            .map(drop)
    }

    /// Removes the RBAC that a command has `added` for a change that it could not store. The RBAC that the live
    /// resource needs is kept.
    pub async fn take_back(&self, added: Added) -> Result<()> {
        let mut needed = Vec::new();
        if let Some(live) = self.target.get(self.api).await? {
            let live = Draft::of(&live)?;
            let kinds = prerequisites::look_up_kinds(self.api, self.plugin.description(), &live)
                .await?
                .0;
            // Someone else has chosen its plugin, which may finalize.
            needed = self.install().rights(&live, true, &kinds)?;
        }
        added.take_back(self.api, &needed).await
    }

    /// Adds to the spec of `resource` what the plugin needs, and applies the RBAC for that. Access that
    /// no `load` has ever granted is added only with `grants_new_access`.
    pub async fn widen(&self, resource: &mut Draft, grants_new_access: bool) -> Result<Added> {
        let mut added = Added::default();
        let mut widened = resource.clone();
        if grants_new_access {
            self.request().merge_into(&mut widened, Dropped::Kept)?;
        } else if !self.request().restore(&mut widened)? {
            warn(
                "the revision asks for access that `oarlock load` has no record of granting; pass --yes to grant it",
            );
        }
        if widened.spec != resource.spec
            || !AccessRequest::granted_by(resource).covers(&AccessRequest::granted_by(&widened))
        {
            let kinds = self.discover_kinds(&widened).await?;
            added = rights::widen(self.api, &self.rights(&widened, &kinds)?).await?;
        }
        *resource = widened;
        Ok(added)
    }

    /// Returns the resource without the access that only other revisions need. Returns it unchanged
    /// while any parent is pinned to another revision.
    pub fn narrowed(&self, serving: &Managed) -> Result<Draft> {
        let is_earlier = |entry: &&HistoryEntry| {
            serving
                .current()
                .is_none_or(|it| it.revision != entry.record.revision)
        };
        let has_pins = match serving {
            Managed::Controller(it) => it
                .status
                .history
                .iter()
                .filter(is_earlier)
                .any(|entry| entry.pinned_parents > 0),
            Managed::Policy(_) => false,
        };
        let mut narrowed = Draft::of(serving)?;
        self.request().narrow(&mut narrowed)?;
        let crds = ChildCrds::of(self.plugin.description(), &self.target.name)?;
        withdraw_child_crds(&mut narrowed, &crds);
        if narrowed.is_changed() && has_pins {
            note!(
                "the grant stays wide for the parents that are pinned to earlier revisions; load again when none is"
            );
            return Draft::of(serving);
        }
        Ok(narrowed)
    }

    /// Stores the `narrowed` resource, and removes the RBAC and the modules that it does not need.
    pub async fn store_narrowed(
        &self,
        serving: &Managed,
        narrowed: &Draft,
        kinds: &Snapshot,
    ) -> Result<()> {
        let stored = self.target.store(self.api, serving, narrowed).await?;
        let needed = self.rights(narrowed, kinds)?;
        self.set_rights(&stored, &needed).await?;
        prerequisites::prune_installed(
            self.api,
            self.target,
            self.host_namespace,
            &needed,
            Some(&stored),
        )
        .await?;
        self.restore_if_superseded(&stored).await
    }

    /// The live resource, if someone has changed its spec since it was `stored`.
    async fn successor_of(&self, stored: &Managed) -> Result<Option<Managed>> {
        let live = self.target.get(self.api).await?;
        Ok(live.filter(|live| !live.has_spec_of(stored)))
    }

    /// Gives the roles exactly these rules. It does nothing if someone has changed the spec since it was `stored`,
    /// since their command sets the rules itself. Call [`Self::restore_if_superseded`] afterwards.
    pub async fn set_rights(&self, stored: &Managed, rights: &[Value]) -> Result<()> {
        match self.successor_of(stored).await? {
            Some(_) => Ok(()),
            None => apply_all(self.api, rights).await,
        }
    }

    /// If someone has changed the spec since it was `stored`, adds the RBAC that the new spec needs. This command may
    /// just have removed some of it.
    pub async fn restore_if_superseded(&self, stored: &Managed) -> Result<()> {
        if let Some(live) = self.successor_of(stored).await? {
            self.restore_rights(&Draft::of(&live)?).await?;
        }
        Ok(())
    }
}
