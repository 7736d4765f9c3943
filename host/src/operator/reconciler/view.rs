//! The view of one pass: the caches, corrected by a live look at whatever is in doubt.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use futures::{StreamExt, TryStreamExt};
use oarlock_core::model::{GroupKind, Object, ObjectKey, Problem, Query, View};
use oarlock_kube::{ApiError, Cache, Caches};

use super::{Reconciler, ServingConfig};

pub struct ReconcileView {
    reconciler: Arc<Reconciler>,
    caches: Arc<Caches>,
    parent: ObjectKey,
    /// Objects that exist, and that the caches do not hold since they lack the controller's label.
    pub strays: HashMap<ObjectKey, Object>,
    /// Taken once, so that the pass knows exactly what it decided on.
    pub claimants: Vec<Object>,
}

impl ReconcileView {
    pub async fn new(
        reconciler: &Arc<Reconciler>,
        config: &ServingConfig,
        parent: &ObjectKey,
        stale_keys: &HashSet<ObjectKey>,
    ) -> Result<Self, ApiError> {
        let mut strays = HashMap::new();
        if !stale_keys.is_empty() {
            let watched = stale_keys
                .iter()
                .filter_map(|key| Some((key, config.caches.children(&key.kind)?)));
            let looks: Vec<_> = watched
                .filter(|(key, _)| *key != parent)
                .map(|(key, cache)| look(config, cache, key))
                .collect();
            let found: Vec<_> = futures::stream::iter(looks)
                .buffer_unordered(16)
                .try_collect()
                .await?;
            strays.extend(
                found
                    .into_iter()
                    .flatten()
                    .map(|stray| (stray.key.clone(), stray)),
            );
            // Last, so that it is no older than what its children show.
            look(config, &config.parents, parent).await?;
        }
        let mut claimants = config.caches.claimants(parent);
        claimants.retain(|child| !strays.contains_key(&child.key));
        claimants.extend(
            strays
                .values()
                .filter(|stray| claims(stray, parent))
                .cloned(),
        );
        Ok(Self {
            reconciler: reconciler.clone(),
            caches: config.caches.clone(),
            parent: parent.clone(),
            strays,
            claimants,
        })
    }
}

pub fn claims(object: &Object, parent: &ObjectKey) -> bool {
    object
        .claimed_parent(&parent.kind, !parent.namespace.is_empty())
        .as_ref()
        == Some(parent)
}

/// Brings the cache up to date on one object. Returns it if the cache cannot hold it.
async fn look(
    config: &ServingConfig,
    cache: &Cache,
    key: &ObjectKey,
) -> Result<Option<Object>, ApiError> {
    let Some(resource) = cache
        .resource()
        .filter(|it| it.namespaced != key.namespace.is_empty())
    else {
        return Ok(None);
    };
    let cached = cache.get(key);
    let live = match config.api.get(&resource, key).await {
        // A kind that has left the grant may have left the RBAC too.
        Err(error) if error.code == 403 && cache.fault().is_some() => return Ok(None),
        live => live?.and_then(|live| Object::parse(live).ok()),
    };
    if cached
        .as_ref()
        .zip(live.as_ref())
        .is_some_and(|(cached, live)| live.version < cached.version)
    {
        config.api.distrust_caches();
        return Err(ApiError::new(
            410,
            format!("{key} has gone back to an earlier version"),
        ));
    }
    if let Some(gone) =
        cached.filter(|cached| live.as_ref().is_none_or(|live| live.uid != cached.uid))
    {
        config.caches.forget(&gone);
    }
    Ok(live.filter(|live| {
        config.caches.learn(live);
        !cache.learn(live)
    }))
}

impl View for ReconcileView {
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
        let is_settled = |object: &Object| {
            !claims(object, &self.parent) || self.claimants.iter().any(|it| it.key == *key)
        };
        self.strays
            .get(key)
            .cloned()
            .or_else(|| self.caches.occupant(key).filter(is_settled))
    }

    fn read(&self, query: &Query) -> Vec<Object> {
        self.reconciler.subscribe(&self.parent, query);
        self.caches.read(query)
    }

    fn has_status(&self, kind: &GroupKind) -> bool {
        self.caches.has_status(kind)
    }

    fn with_content(&self, objects: Vec<Object>) -> Result<Vec<Object>, Problem> {
        self.caches.with_content(objects)
    }
}
