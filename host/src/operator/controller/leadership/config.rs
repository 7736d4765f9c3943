//! Builds the config that the reconciler serves by, and starts the caches that it needs.

use std::sync::Arc;

use oarlock_core::model::{Problem, marks, reason};
use oarlock_engine::Converter;
use oarlock_kube::{Cache, Caches, Loading, Resource};
use oarlock_live::{Fleet, namespaces_scope, parent_kind::ParentKind};

use super::Leadership;
use crate::operator::{
    controller::{
        crd::{ManagedCrd, creation},
        input::SyncInput,
        logins::LoginTrial,
    },
    reconciler::ServingConfig,
    revisions::Load,
};

impl Leadership {
    /// Returns the API resource through which the parents are watched. If the spec or the CRD's storage version has
    /// changed, it closes the reconciler, looks the resource up again, and starts or stops the watch on a managed CRD.
    async fn refresh_parent_resource(
        &mut self,
        input: &SyncInput<'_>,
    ) -> Result<Arc<Resource>, Problem> {
        self.crd.take_if(|crd| !crd.is_watched_by(&input.api));
        if let Some(crd) = &mut self.crd {
            crd.observe();
        }
        let storage = self.crd.as_ref().and_then(ManagedCrd::storage);
        if let Some(known) = &self.parent_kind
            && known.generation == input.controller.metadata.generation
            && storage.is_none_or(|storage| known.managed_storage.as_ref() == Some(storage))
        {
            return Ok(known.resource.clone());
        }

        // Stop reconciling first, so that the old grant is not used while this request is in flight.
        self.reconciler.close();
        creation::create_if_missing(input).await?;
        let found = ParentKind::find(&input.api, input.controller).await?;
        if found.managed_storage.is_none() {
            self.crd = None;
        } else if self.crd.is_none() {
            self.crd = Some(ManagedCrd::start(
                &input.api,
                &found.resource,
                self.wake.clone(),
            ));
        }
        self.fitting = None;
        Ok(self.parent_kind.insert(found).resource.clone())
    }

    /// Builds the reconciler's config. It starts new caches if the service account, the grant or the parents' resource
    /// has changed since the last sync.
    pub(super) async fn serving_config(
        &mut self,
        input: &SyncInput<'_>,
    ) -> Result<ServingConfig, Problem> {
        let spec = &input.controller.spec;
        let resource = self.refresh_parent_resource(input).await?;
        let mut grant = input.grant.clone();
        grant.parent.api_version = resource.api_version.clone();

        if !input.needs_namespaces() {
            self.namespaces = None;
        } else if self.namespaces.is_none() {
            let listener = self.reconciler.namespace_listener();
            self.namespaces = Some(Cache::start(&self.host.api, namespaces_scope(), listener));
        }

        let is_same_user = self.user.as_deref() == input.api.user();
        if !is_same_user {
            self.user = input.api.user().map(str::to_owned);
            self.caches = Arc::default();
        }
        let is_same_scope = self
            .reconciler
            .config()
            .is_some_and(|last| *last.fleet.grant == grant && last.resource == resource);
        if !is_same_user || !is_same_scope {
            let listener = |role| self.reconciler.listener(role, &resource);
            self.caches = Arc::new(Caches::start(
                &input.api,
                &grant,
                Some(&resource),
                &self.caches,
                listener,
            ));
        }

        let Some(parents) = self
            .caches
            .parents
            .clone()
            .filter(|parents| parents.loading() != Loading::NotServed)
        else {
            self.parent_kind = None;
            return Err(Problem::waiting(
                reason::LOADING,
                "looking up the parent kind",
            ));
        };

        let policies = self.host.policies.borrow().clone();
        let converter = match &input.converter {
            _ if self.crd.is_none() => Converter::Unused,
            None => Converter::Identity,
            Some(load) => load.revision().map_or(Converter::Lost, Converter::Plugin),
        };
        let in_force = policies
            .as_ref()
            .map(|set| set.policies.clone())
            .unwrap_or_default();
        self.endpoints = self.endpoints.with(&grant.endpoints)?;
        self.logins = LoginTrial::of(
            self.logins.take(),
            &grant.endpoints,
            &self.endpoints,
            &self.wake,
        );
        let endpoints = self.endpoints.clone();
        let mut fleet = Fleet::new(input.controller, grant, in_force, converter, endpoints);
        let loads = input
            .current
            .iter()
            .chain(&input.candidate)
            .chain(input.earlier());
        for revision in loads.filter_map(Load::revision) {
            fleet.add(revision);
        }
        Ok(ServingConfig {
            controller: input.object.clone(),
            generation: input.controller.metadata.generation,
            api: input.api.clone(),
            fleet,
            min_ready: spec.rollout.min_ready.0,
            caches: self.caches.clone(),
            parents,
            resource,
            knows_policies: policies
                .as_ref()
                .is_some_and(|set| !set.is_pending_for(&input.grant, &*self.caches)),
            policy_fingerprint: policies
                .as_ref()
                .map_or(0, |set| set.fingerprint_for(&input.grant, &*self.caches)),
            down_reads: self.caches.down_reads().len(),
            is_loading_baseline: input.baselines.iter().any(Load::is_pending),
            namespaces: self.namespaces.clone(),
            has_release_parents_finalizer: input.object.has_finalizer(marks::RELEASE_PARENTS),
            settings_hash: Default::default(),
        })
    }
}
