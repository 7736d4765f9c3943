//! Reads a controller's objects with the user's credentials, so that `diff` and `why` can call a
//! plugin as the host would. It needs no running host, and writes nothing to the cluster.

use std::sync::Arc;

use anyhow::{Context, Result};
use oarlock_core::{
    api::{RevisionRecord, Target, WasmController, WasmPolicy},
    model::{Grant, Object, OtherControllers, grant_of, parse_resource},
};
use oarlock_engine::{DecisionInput, Policies, Policy, Revision};
use oarlock_kube::{Api, Cache, Caches, Resource, source::Sources};
use oarlock_sandbox::Runtime;

use super::{
    Global,
    output::{spinner, warn},
};
use crate::operator::policy::namespaces_scope;

/// One controller with its grant, its loaded caches, and the policies that judge its children.
pub struct Live {
    pub controller: WasmController,
    pub grant: Arc<Grant>,
    pub caches: Arc<Caches>,
    policies: Policies,
    sources: Sources,
    runtime: Runtime,
}

/// Lists the WasmControllers, skipping any that cannot be parsed.
pub async fn controllers(api: &Api) -> Result<Vec<WasmController>> {
    let listed = api
        .list(&Resource::own("WasmController"), "", "")
        .await
        .context("WasmControllers cannot be listed")?;
    Ok(listed
        .iter()
        .filter_map(|object| parse_resource(object).ok())
        .collect())
}

/// Starts the caches for a grant and waits until they have loaded. Later changes trigger nothing.
async fn load_caches(api: &Api, grant: &Grant, parent: Option<&Resource>) -> Result<Arc<Caches>> {
    let caches = Caches::start(api, grant, parent, &Caches::default(), |_| Arc::new(|_| {}));
    loaded(caches).await
}

async fn loaded(caches: Caches) -> Result<Arc<Caches>> {
    caches
        .loaded()
        .await
        .map(Arc::new)
        .map_err(anyhow::Error::msg)
}

impl Live {
    pub async fn open(
        global: &Global,
        api: &Api,
        controller: WasmController,
        all: &[WasmController],
    ) -> Result<Self> {
        let _spinner = spinner("reading the cluster");
        let others = OtherControllers::of(&controller, all);
        let grant = grant_of(&controller, &others, &global.host_namespace);
        let parent = &controller.spec.parent;
        let resource = api
            .find(&parent.api_version, &parent.kind)
            .await?
            .with_context(|| format!("the cluster serves no {}", parent.kind))?;
        let caches = load_caches(api, &grant, Some(&resource)).await?;

        let sources = global.sources(api)?;
        let runtime = Runtime::new(global.cache())?;
        let mut live = Self {
            controller,
            grant: Arc::new(grant),
            caches,
            policies: Policies::default(),
            sources,
            runtime,
        };
        match live.load_policies(api).await {
            Ok(policies) => live.policies = policies,
            Err(error) => warn(format!("the policies are left out: {error:#}")),
        }
        Ok(live)
    }

    async fn load_policies(&self, api: &Api) -> Result<Policies> {
        let mut all = Vec::new();
        for object in api.list(&Resource::own("WasmPolicy"), "", "").await? {
            let WasmPolicy { spec, status, .. } = parse_resource(&object)?;
            if !spec.applies_to.contains(&Target::Children) {
                continue;
            }
            let revision = match status.and_then(|status| status.current) {
                Some(record) => Ok(self
                    .recall(&record)
                    .await
                    .with_context(|| object.key.to_string())?),
                None => Err("no revision of it has loaded".into()),
            };
            let grant = Policy::grant(&object.key.name, &spec, &self.sources.namespace);
            let view = load_caches(api, &grant, None).await?;
            all.push(Arc::new(Policy::new(grant, spec, revision, view)));
        }

        let mut policies = Policies::default();
        if all
            .iter()
            .any(|policy| !policy.spec.matches.namespace_selector.is_empty())
        {
            let namespaces = Cache::signalling(api, namespaces_scope(), || {});
            policies.namespaces = loaded(Caches::reading(namespaces)).await?;
        }
        Ok(Policies {
            all: all.into(),
            ..policies
        })
    }

    /// Fetches and compiles a revision that is recorded in a resource's status.
    pub async fn recall(&self, record: &RevisionRecord) -> Result<Revision> {
        let module = self
            .sources
            .recall(record)
            .await
            .with_context(|| format!("{} cannot be fetched from here", record.plugin))?;
        Revision::new(self.runtime.load(&module).await?, &record.config)
    }

    pub fn input(
        &self,
        revision: &Revision,
        parent: Object,
        now: jiff::Timestamp,
    ) -> DecisionInput {
        DecisionInput {
            revision: revision.clone(),
            policies: self.policies.clone(),
            grant: self.grant.clone(),
            limits: self.controller.spec.limits,
            parent,
            view: self.caches.clone(),
            now,
            seed: Some(0),
            resync: false,
            memory: Default::default(),
        }
    }
}
