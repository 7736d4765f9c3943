//! One controller's parents and children, as they are now.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use anyhow::{Context, Result};
use oarlock_core::{
    api::{RolloutStep, WasmController},
    model::{Object, OtherControllers, grant_of},
    rollout::history,
};
use oarlock_endpoints::{Endpoints, Surroundings};
use oarlock_engine::{Converter, DecisionInput, DeleteGate, Policies, Revision};
use oarlock_kube::{Caches, Resource};

use crate::{Fleet, LiveCluster, cluster::load_caches, parent_kind::parent_resource};

/// One controller with its loaded caches. Its revisions are loaded only when they are asked for.
pub struct LiveController {
    pub controller: WasmController,
    pub fleet: Fleet,
    pub caches: Arc<Caches>,
    pub parent_resource: Arc<Resource>,
    cluster: Arc<LiveCluster>,
}

impl LiveController {
    /// `all` is every WasmController, and `policies` are those that judge children.
    pub async fn open(
        cluster: Arc<LiveCluster>,
        controller: WasmController,
        all: &[WasmController],
        policies: Policies,
    ) -> Result<Self> {
        let api = (cluster.client_for)(&controller.service_account())?;
        let others = OtherControllers::of(&controller, all);
        let mut grant = grant_of(&controller, &others, &cluster.sources.namespace);
        let parent_resource = parent_resource(&api, &controller).await?;
        grant.parent.api_version = parent_resource.api_version.clone();
        let caches = load_caches(&api, &grant, Some(&parent_resource)).await?;

        let converter = match controller
            .status
            .as_ref()
            .and_then(|it| it.crd.converter.as_ref())
        {
            _ if !grant.parent.manages_crd() => Converter::Unused,
            Some(record) => cluster
                .recall(record)
                .await
                .map_or(Converter::Lost, Converter::Plugin),
            None => Converter::Identity,
        };
        let surroundings = Surroundings::read_only(&cluster.api, &cluster.sources.namespace);
        let endpoints = Endpoints::new(surroundings).with(&grant.endpoints)?;
        Ok(Self {
            fleet: Fleet::new(&controller, grant, policies, converter, endpoints),
            controller,
            caches,
            parent_resource,
            cluster,
        })
    }

    pub fn parents(&self) -> Vec<Object> {
        let parents = self.caches.parents.as_ref();
        parents.map(|cache| cache.all()).unwrap_or_default()
    }

    /// The Namespaces of these parents by name, if one of the steps selects by their labels.
    pub async fn namespaces_for(
        &self,
        steps: &[RolloutStep],
        parents: &[Object],
    ) -> Result<HashMap<Arc<str>, Object>> {
        let mut namespaces = HashMap::new();
        if steps.iter().all(|step| step.namespace_selector.is_empty()) {
            return Ok(namespaces);
        }
        let names: HashSet<_> = parents.iter().map(|it| &it.key.namespace).collect();
        for name in names.into_iter().filter(|it| !it.is_empty()) {
            if let Some(found) = self.cluster.api.namespace(name).await? {
                namespaces.insert(name.clone(), Object::parse(found)?);
            }
        }
        Ok(namespaces)
    }

    /// Groups parents by the id of the revision that serves them. One that no revision serves is left out.
    pub async fn by_revision(&self, parents: Vec<Object>) -> Result<Vec<(String, Vec<Object>)>> {
        let steps = &self.fleet.assignment.cohort.selected;
        let namespaces = self.namespaces_for(steps, &parents).await?;
        let mut groups = Vec::<(String, Vec<Object>)>::new();
        for parent in parents {
            let namespace = namespaces.get(&parent.key.namespace);
            let Some(id) = self.fleet.revision_id_for(&parent, namespace) else {
                continue;
            };
            match groups.iter_mut().find(|(it, _)| it == id) {
                Some((_, group)) => group.push(parent),
                None => groups.push((id.to_owned(), vec![parent])),
            }
        }
        Ok(groups)
    }

    /// Fetches and compiles a revision that the controller's status names. For the candidate it also loads the current
    /// revision, if it can, since the candidate's checks compare with that.
    pub async fn load(&mut self, id: &str) -> Result<Revision> {
        let revision = self.load_one(id).await?;
        let current = self
            .controller
            .status
            .as_ref()
            .and_then(|it| it.current.clone());
        if self.fleet.is_candidate(&revision)
            && let Some(current) = current
        {
            self.load_one(&current.revision).await.ok();
        }
        Ok(revision)
    }

    async fn load_one(&mut self, id: &str) -> Result<Revision> {
        if let Some(loaded) = self.fleet.revision(id) {
            return Ok(loaded.clone());
        }
        let record = self
            .controller
            .status
            .as_ref()
            .and_then(|status| history::find(status, id));
        let record = record.with_context(|| format!("its history has no revision {id}"))?;
        let revision = self.cluster.recall(&record).await?;
        self.fleet.add(revision.clone());
        Ok(revision)
    }

    /// What the host checks this parent's deletes against, as far as the controller's status shows that. It first
    /// loads the parent's baseline revision into the fleet. If that fails, the baseline counts as unknown.
    pub async fn gate_for(&mut self, parent: &Object, revision: &Revision) -> DeleteGate {
        if let Some(baseline) = self
            .fleet
            .baseline_id_for(parent, revision, None)
            .map(str::to_owned)
        {
            self.load_one(&baseline).await.ok();
        }
        self.fleet.gate_for(parent, revision, None)
    }

    /// The input for a decision on the live objects. The plugin's random bytes are the same each time.
    pub fn input(
        &self,
        revision: &Revision,
        parent: Object,
        now: jiff::Timestamp,
    ) -> DecisionInput {
        DecisionInput {
            seed: Some(0),
            ..self.fleet.input(revision, parent, self.caches.clone(), now)
        }
    }
}
