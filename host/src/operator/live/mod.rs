//! Reads a cluster afresh, to call plugins on its objects as a running host would. It uses none of a
//! host's caches and writes nothing, so the commands use it too, with their user's credentials.

use oarlock_core::model::Managed;
mod background;
mod controller;
mod scan;
mod verdicts;

use std::sync::Arc;

use anyhow::{Context, Result};
use oarlock_core::{
    api::{RevisionRecord, WasmPolicy},
    model::{Grant, Object, Snapshot, View},
    rollout::terms::spec_in_force,
};
use oarlock_engine::{Policies, Policy, Revision};
use oarlock_kube::{Api, Cache, Caches, Resource, source::Sources};
use oarlock_sandbox::Runtime;
use serde::de::DeserializeOwned;

pub use self::{
    background::ThreadPriority,
    controller::{Live, parent_resource},
    scan::Scan,
    verdicts::Extent,
};
use super::policy::namespaces_scope;

/// Returns the client with which to read for a service account.
type ClientFor = Box<dyn Fn(&str) -> Result<Api> + Send + Sync>;

pub struct Reader {
    /// Reads Oarlock's own resources, and Namespaces.
    pub api: Api,
    pub client_for: ClientFor,
    pub sources: Sources,
    pub runtime: Arc<Runtime>,
}

/// Lists the WasmControllers or the WasmPolicies. There are none if their CRD is missing.
pub async fn list_objects(api: &Api, kind: &str) -> Result<Vec<Object>> {
    match api.list(&Resource::own(kind), "", "").await {
        Err(error) if error.is_not_found() => Ok(Vec::new()),
        listed => listed.with_context(|| format!("{kind} cannot be listed")),
    }
}

/// Like [`list_objects`], but parses them, and skips any that cannot be parsed.
pub async fn list_own<T: DeserializeOwned>(api: &Api, kind: &str) -> Result<Vec<T>> {
    let parse = |object: &Object| match Managed::parse(object).ok()? {
        Managed::Controller(it) => {
            serde_json::from_value(serde_json::json!(it.resource.ok()?)).ok()
        }
        Managed::Policy(it) => serde_json::from_value(serde_json::json!(it.resource.ok()?)).ok(),
    };
    Ok(list_objects(api, kind)
        .await?
        .iter()
        .filter_map(parse)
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

/// A view of the Namespaces, which is empty unless one of these policies selects by their labels.
pub async fn namespaces_for(api: &Api, policies: &[&Policy]) -> Result<Arc<dyn View>> {
    let selects = |policy: &&Policy| !policy.spec.matches.namespace_selector.is_empty();
    if !policies.iter().any(selects) {
        return Ok(Arc::new(Snapshot::default()));
    }
    let namespaces = Cache::signalling(api, namespaces_scope(), || {});
    let view = loaded(Caches::reading(namespaces)).await?;
    view.check_readable("v1", "Namespace")?;
    Ok(view)
}

impl Reader {
    /// Fetches and compiles a revision that is recorded in a resource's status.
    pub async fn recall(&self, record: &RevisionRecord) -> Result<Revision> {
        let module = self
            .sources
            .recall(record)
            .await
            .with_context(|| format!("{} cannot be fetched from here", record.plugin))?;
        Revision::new(self.runtime.load(&module).await?, &record.config)
    }

    /// The policy with this spec and revision, once what it reads has loaded.
    pub async fn policy(
        &self,
        resource: &WasmPolicy,
        revision: Result<Revision, String>,
    ) -> Result<Policy> {
        let spec = resource.spec.clone();
        let grant = Policy::grant(resource.name(), &spec, &self.sources.namespace);
        let api = (self.client_for)(&resource.service_account())?;
        let view = load_caches(&api, &grant, None).await?;
        Ok(Policy::new(grant, spec, revision, view))
    }

    /// The policies that are in force, as far as `is_wanted` picks them.
    pub async fn policies(&self, is_wanted: impl Fn(&WasmPolicy) -> bool) -> Result<Policies> {
        let mut all = Vec::new();
        for mut resource in list_own::<WasmPolicy>(&self.api, "WasmPolicy").await? {
            let status = resource.status.take().unwrap_or_default();
            let Some(spec) = spec_in_force(&resource.spec, &status) else {
                continue;
            };
            resource.spec = spec;
            if !is_wanted(&resource) {
                continue;
            }
            let load = async {
                let revision = match &status.current {
                    Some(record) => Ok(self.recall(record).await?),
                    None => Err("no revision of it has loaded".into()),
                };
                self.policy(&resource, revision).await
            };
            let policy = load.await;
            all.push(policy.with_context(|| format!("policy/{}", resource.name()))?);
        }
        Ok(Policies {
            namespaces: namespaces_for(&self.api, &Vec::from_iter(&all)).await?,
            all: all.into_iter().map(Arc::new).collect(),
        })
    }
}
