//! Reads a controller's objects with the user's credentials, so that `diff` and `why` can call a
//! plugin as the host would. It needs no running host, and writes nothing to the cluster.

use std::sync::Arc;

use anyhow::{Context, Result};
use oarlock_core::{
    api::{RevisionRecord, Target, WasmController, WasmPolicy},
    model::{Grant, Object, OtherControllers, grant_of, parse_resource},
    plan::history,
};
use oarlock_engine::{Converter, DecisionInput, Policies, Policy, Revision};
use oarlock_kube::{Api, Cache, Caches, Resource, source::Sources};
use oarlock_sandbox::Runtime;

use super::{
    Global,
    output::{spinner, warn},
};
use crate::operator::{controller::parent_kind::ParentKind, policy::namespaces_scope};

/// One controller with its grant, its loaded caches, and the policies that judge its children.
pub struct Live {
    pub controller: WasmController,
    pub grant: Arc<Grant>,
    pub caches: Arc<Caches>,
    converter: Converter,
    policies: Policies,
    sources: Sources,
    runtime: Runtime,
}

/// Lists the WasmControllers, skipping any that cannot be parsed.
pub async fn controllers(api: &Api) -> Result<Vec<WasmController>> {
    let listed = match api.list(&Resource::own("WasmController"), "", "").await {
        Err(error) if error.is_not_found() => Vec::new(),
        listed => listed.context("WasmControllers cannot be listed")?,
    };
    Ok(listed
        .iter()
        .filter_map(|object| parse_resource(object).ok())
        .collect())
}

/// The resource through which to read a controller's parents. It is the one that the host watches,
/// unless the user may not read the CRD.
pub async fn parent_resource(api: &Api, controller: &WasmController) -> Result<Arc<Resource>> {
    let parent = &controller.spec.parent;
    if parent.manages_crd()
        && let Ok(found) = ParentKind::find(api, controller).await
    {
        return Ok(found.resource);
    }
    let found = api
        .discover_in_group(&parent.api_version, &parent.kind)
        .await?;
    found.with_context(|| format!("the cluster serves no {}", parent.kind))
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
        let mut grant = grant_of(&controller, &others, &global.host_namespace);
        let resource = parent_resource(api, &controller).await?;
        grant.parent.api_version = resource.api_version.clone();
        let caches = load_caches(api, &grant, Some(&resource)).await?;

        let sources = global.sources(api)?;
        let runtime = Runtime::new(global.cache())?;
        let mut live = Self {
            controller,
            grant: Arc::new(grant),
            caches,
            converter: Converter::Unused,
            policies: Policies::default(),
            sources,
            runtime,
        };
        match live.load_policies(api).await {
            Ok(policies) => live.policies = policies,
            Err(error) => warn(format!("the policies are left out: {error:#}")),
        }
        if live.grant.parent.manages_crd() {
            let status = live.controller.status.as_ref();
            live.converter = match status.and_then(|it| it.crd.converter.as_ref()) {
                Some(record) => live
                    .recall(record)
                    .await
                    .map_or(Converter::Lost, Converter::Plugin),
                None => Converter::Identity,
            };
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
        let mut revision = Revision::new(self.runtime.load(&module).await?, &record.config)?;
        let status = self.controller.status.as_ref();
        revision.uses_own_crd =
            status.is_some_and(|it| !history::is_from_first_release(it, &record.revision));
        Ok(revision)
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
            converter: self.converter.clone(),
            trial: None,
        }
    }
}
