//! One controller's parents and children, as they are now.

use std::{collections::HashMap, sync::Arc};

use anyhow::{Context, Result};
use oarlock_core::{
    api::{RevisionRecord, WasmController},
    model::{Grant, Object, ObjectKey, OtherControllers, grant_of},
    rollout::{
        assignment::{Assigned, Assignment},
        delete_gate::DeleteGates,
        history,
    },
};
use oarlock_engine::{Baseline, Converter, DecisionInput, Gate, Policies, Revision};
use oarlock_kube::{Api, Caches, Resource};

use super::{Reader, load_caches};
use crate::operator::controller::parent_kind::ParentKind;

/// One controller with its grant, its loaded caches, and the policies that judge its children.
pub struct Live {
    pub controller: WasmController,
    pub grant: Arc<Grant>,
    pub caches: Arc<Caches>,
    pub parent_resource: Arc<Resource>,
    converter: Converter,
    policies: Policies,
    reader: Arc<Reader>,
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

impl Live {
    pub async fn open(
        reader: Arc<Reader>,
        controller: WasmController,
        all: &[WasmController],
        policies: Policies,
    ) -> Result<Self> {
        let api = (reader.client_for)(&controller.service_account())?;
        let others = OtherControllers::of(&controller, all);
        let mut grant = grant_of(&controller, &others, &reader.sources.namespace);
        let resource = parent_resource(&api, &controller).await?;
        grant.parent.api_version = resource.api_version.clone();
        let caches = load_caches(&api, &grant, Some(&resource)).await?;

        let mut live = Self {
            controller,
            grant: Arc::new(grant),
            caches,
            parent_resource: resource,
            converter: Converter::Unused,
            policies,
            reader,
        };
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

    pub fn parents(&self) -> Vec<Object> {
        let parents = self.caches.parents.as_ref();
        parents.map(|cache| cache.all()).unwrap_or_default()
    }

    /// Groups parents by the revision that serves them. One that no revision serves is left out.
    pub async fn by_revision(
        &self,
        parents: Vec<Object>,
    ) -> Result<Vec<(RevisionRecord, Vec<Object>)>> {
        let status = self.controller.status.clone().unwrap_or_default();
        let assignment = Assignment::new(&self.controller, &status);
        let history = history::entries(&status);
        let mut steps = assignment.cohort.selected.iter();
        let selects_namespaces = steps.any(|step| !step.namespace_selector.is_empty());

        let mut namespaces = HashMap::new();
        let mut groups = Vec::<(RevisionRecord, Vec<Object>)>::new();
        for parent in parents {
            let name = &parent.key.namespace;
            if selects_namespaces && !name.is_empty() && !namespaces.contains_key(name) {
                let resource = Resource::known("v1", "Namespace", false);
                let found = self
                    .reader
                    .api
                    .get(&resource, &ObjectKey::of_namespace(name))
                    .await?;
                namespaces.insert(name.clone(), found.map(Object::parse).transpose()?);
            }
            let namespace = namespaces.get(name).and_then(Option::as_ref);
            let record = match assignment.of(&parent, namespace) {
                Assigned::Current => status.current.as_ref(),
                Assigned::Candidate => status.candidate.as_ref(),
                Assigned::Earlier(id) => {
                    let mut records = history.iter().map(|entry| &entry.record);
                    records.find(|record| record.revision == id)
                }
            };
            let Some(record) = record else {
                continue;
            };
            match groups
                .iter_mut()
                .find(|(it, _)| it.revision == record.revision)
            {
                Some((_, group)) => group.push(parent),
                None => groups.push((record.clone(), vec![parent])),
            }
        }
        Ok(groups)
    }

    /// Fetches and compiles a revision that is recorded in the controller's status.
    pub async fn recall(&self, record: &RevisionRecord) -> Result<Revision> {
        self.reader.recall(record).await
    }

    /// What the host checks this parent's deletes against, as far as the controller's status shows that.
    pub async fn gate_for(&self, parent: &Object, revision: &Revision) -> Gate {
        let status = self.controller.status.clone().unwrap_or_default();
        let gates = DeleteGates::new(&self.controller.spec, &status);
        let mut baseline = None;
        if let Some(id) = gates.baseline_of(parent, &revision.id, None) {
            let mut records = history::entries(&status)
                .into_iter()
                .map(|entry| entry.record);
            baseline = Some(match records.find(|record| record.revision == id) {
                Some(record) => self
                    .recall(&record)
                    .await
                    .map_or(Baseline::Unknown, Baseline::Loaded),
                None => Baseline::Unknown,
            });
        }
        Gate {
            released: gates.released_for(&revision.id),
            baseline,
        }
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
            without_defaults: self
                .controller
                .status
                .iter()
                .flat_map(|it| it.crd.without_defaults.clone())
                .collect(),
            trial: None,
            gate: Gate::default(),
            reuse: None,
        }
    }
}
