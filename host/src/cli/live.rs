//! One controller's world as the caller may see it, to decide in without the host and without writing.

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
    output::{YELLOW, paint, spinner},
};
use crate::operator::policy::namespaces_scope;

pub struct Live {
    pub controller: WasmController,
    pub grant: Arc<Grant>,
    pub caches: Arc<Caches>,
    policies: Policies,
    sources: Sources,
    runtime: Runtime,
}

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
        let (grant, parent) = (
            grant_of(
                &controller,
                &OtherControllers::of(&controller, all),
                &global.host_namespace,
            ),
            &controller.spec.parent,
        );
        let resource = api
            .find(&parent.api_version, &parent.kind)
            .await?
            .with_context(|| format!("the cluster serves no {}", parent.kind))?;
        let caches = loaded(Caches::start(
            api,
            &grant,
            Some(&resource),
            &Caches::default(),
            |_| Arc::new(|_| {}),
        ))
        .await?;
        let (sources, runtime) = (global.sources(api)?, Runtime::new(global.cache())?);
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
            Err(error) => note!(
                "{}",
                paint(YELLOW, format!("the policies are left out: {error:#}"))
            ),
        }
        Ok(live)
    }

    async fn load_policies(&self, api: &Api) -> Result<Policies> {
        let (mut all, mut policies) = (Vec::new(), Policies::default());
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
            let view = loaded(Caches::start(api, &grant, None, &Caches::default(), |_| {
                Arc::new(|_| {})
            }))
            .await?;
            all.push(Arc::new(Policy::new(grant, spec, revision, view)));
        }
        if all
            .iter()
            .any(|policy| !policy.spec.matches.namespace_selector.is_empty())
        {
            policies.namespaces = loaded(Caches::reading(Cache::signalling(
                api,
                namespaces_scope(),
                || {},
            )))
            .await?;
        }
        Ok(Policies {
            all: all.into(),
            ..policies
        })
    }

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
        let (revision, policies, grant, view) = (
            revision.clone(),
            self.policies.clone(),
            self.grant.clone(),
            self.caches.clone(),
        );
        DecisionInput {
            revision,
            policies,
            grant,
            limits: self.controller.spec.limits,
            parent,
            view,
            now,
            seed: Some(0),
            resync: false,
            memory: Default::default(),
        }
    }
}
