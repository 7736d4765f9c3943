//! The view of one pass: the caches, corrected by a live look at whatever is in doubt.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use futures::{StreamExt, TryStreamExt};

use super::fleet::{Fleet, Setup};
use crate::{
    cluster::{ApiError, Cache, Caches},
    model::{GroupKind, Object, ObjectKey, Problem, Query, View},
};

pub struct PassView {
    fleet: Arc<Fleet>,
    caches: Arc<Caches>,
    parent: ObjectKey,
    /// Objects that exist, and that the caches do not hold since they lack the controller's label.
    pub strays: HashMap<ObjectKey, Object>,
    /// Taken once, so that the pass knows exactly what it decided on.
    pub claimants: Vec<Object>,
}

impl PassView {
    pub async fn new(
        fleet: &Arc<Fleet>,
        setup: &Setup,
        parent: &ObjectKey,
        doubts: &HashSet<ObjectKey>,
    ) -> Result<Self, ApiError> {
        let mut strays = HashMap::new();
        if !doubts.is_empty() {
            let watched = doubts.iter().filter_map(|key| Some((key, setup.caches.children(&key.kind)?)));
            let looks: Vec<_> = watched
                .filter(|(key, _)| *key != parent)
                .map(|(key, cache)| look(setup, cache, key))
                .collect();
            let found: Vec<_> = futures::stream::iter(looks).buffer_unordered(16).try_collect().await?;
            strays.extend(found.into_iter().flatten().map(|stray| (stray.key.clone(), stray)));
            // Last, so that it is no older than what its children show.
            look(setup, &setup.parents, parent).await?;
        }
        let mut claimants = setup.caches.claimants(parent);
        claimants.retain(|child| !strays.contains_key(&child.key));
        claimants.extend(strays.values().filter(|stray| claims(stray, parent)).cloned());
        Ok(Self {
            fleet: fleet.clone(),
            caches: setup.caches.clone(),
            parent: parent.clone(),
            strays,
            claimants,
        })
    }
}

pub fn claims(object: &Object, parent: &ObjectKey) -> bool {
    object.claimed_parent(&parent.kind, !parent.namespace.is_empty()).as_ref() == Some(parent)
}

/// Brings the cache up to date on one object. Returns it if the cache cannot hold it.
async fn look(setup: &Setup, cache: &Cache, key: &ObjectKey) -> Result<Option<Object>, ApiError> {
    let Some(resource) = cache.resource().filter(|it| it.namespaced != key.namespace.is_empty()) else {
        return Ok(None);
    };
    let cached = cache.get(key);
    let live = match setup.api.get(&resource, key).await {
        // A kind that has left the grant may have left the RBAC too.
        Err(error) if error.code == 403 && cache.fault().is_some() => return Ok(None),
        live => live?.and_then(|live| Object::parse(live).ok()),
    };
    if cached.as_ref().zip(live.as_ref()).is_some_and(|(cached, live)| live.version < cached.version) {
        setup.api.distrust_caches();
        return Err(ApiError::new(410, format!("{key} has gone back to an earlier version")));
    }
    if let Some(gone) = cached.filter(|cached| live.as_ref().is_none_or(|live| live.uid != cached.uid)) {
        setup.caches.forget(&gone);
    }
    Ok(live.filter(|live| {
        setup.caches.learn(live);
        !cache.learn(live)
    }))
}

impl View for PassView {
    fn is_namespaced(&self, kind: &GroupKind) -> Option<bool> {
        self.caches.is_namespaced(kind)
    }

    fn plural(&self, kind: &GroupKind) -> String {
        self.caches.plural(kind)
    }

    fn claimants(&self, _: &ObjectKey) -> Vec<Object> {
        self.claimants.clone()
    }

    fn occupant(&self, key: &ObjectKey) -> Option<Object> {
        // A child of this parent that has only just appeared is not a name that is taken.
        let is_settled =
            |object: &Object| !claims(object, &self.parent) || self.claimants.iter().any(|it| it.key == *key);
        self.strays.get(key).cloned().or_else(|| self.caches.occupant(key).filter(is_settled))
    }

    fn read(&self, query: &Query) -> Vec<Object> {
        self.fleet.subscriptions.lock().add(&self.parent, query);
        self.caches.read(query)
    }

    fn has_status(&self, kind: &GroupKind) -> bool {
        self.caches.has_status(kind)
    }

    fn with_content(&self, objects: Vec<Object>) -> Result<Vec<Object>, Problem> {
        self.caches.with_content(objects)
    }
}
