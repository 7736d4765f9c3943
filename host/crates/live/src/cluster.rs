//! Loads revisions and policies from a cluster.

use std::sync::Arc;

use anyhow::{Context, Result};
use oarlock_core::{
    api::{RevisionRecord, WasmPolicy},
    model::{Grant, Snapshot, View},
    rollout::terms::spec_in_force,
};
use oarlock_engine::{NotLoaded, Policies, Policy, Revision};
use oarlock_kube::{Api, Cache, Caches, Resource, Scope};
use oarlock_modules::Sources;
use oarlock_sandbox::Runtime;

use crate::managed;

/// Returns the client with which to read for a service account.
type ClientFor = Box<dyn Fn(&str) -> Result<Api> + Send + Sync>;

/// The clients, the sources of modules and the runtime with which a command or a policy's rehearsal reads a cluster.
pub struct LiveCluster {
    /// Reads Oarlock's own resources, and Namespaces.
    pub api: Api,
    pub client_for: ClientFor,
    pub sources: Sources,
    pub runtime: Arc<Runtime>,
}

/// Starts the caches for a grant and waits until they have loaded. Later changes trigger nothing.
pub(crate) async fn load_caches(
    api: &Api,
    grant: &Grant,
    parent: Option<&Resource>,
) -> Result<Arc<Caches>> {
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

/// The scope of a cache that is kept only for the labels of Namespaces.
pub fn namespaces_scope() -> Scope {
    Scope {
        metadata_only: true,
        ..Scope::all("v1", "Namespace")
    }
}

/// A view of the Namespaces, which is empty unless one of these policies selects by their labels.
pub(crate) async fn namespaces_for(api: &Api, policies: &[&Policy]) -> Result<Arc<dyn View>> {
    let selects = |policy: &&Policy| !policy.spec.matches.namespace_selector.is_empty();
    if !policies.iter().any(selects) {
        return Ok(Arc::new(Snapshot::default()));
    }
    let namespaces = Cache::signalling(api, namespaces_scope(), || {});
    let view = loaded(Caches::reading(namespaces)).await?;
    view.check_readable("v1", "Namespace")?;
    Ok(view)
}

impl LiveCluster {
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
        revision: Result<Revision, NotLoaded>,
    ) -> Result<Policy> {
        let spec = resource.spec.clone();
        let grant = Policy::grant(resource.name(), &spec, &self.sources.namespace);
        let api = (self.client_for)(&resource.service_account())?;
        let view = load_caches(&api, &grant, None).await?;
        Ok(Policy::new(grant, spec, revision, view))
    }

    /// Loads the policies that are in force and for which `is_wanted` returns true. Each gets the spec that is in
    /// force, which may be older than the resource's own.
    pub async fn policies(&self, is_wanted: impl Fn(&WasmPolicy) -> bool) -> Result<Policies> {
        let mut all = Vec::new();
        for mut resource in managed::policies(&self.api).await? {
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
                    None => Err(NotLoaded::Failed("no revision of it has loaded".into())),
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
