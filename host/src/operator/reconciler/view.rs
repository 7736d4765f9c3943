//! The cluster as one reconcile sees it: the caches, corrected by reading from the API server each
//! object that they may be wrong about.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use futures::{StreamExt, TryStreamExt};
use oarlock_core::model::{GroupKind, Object, ObjectKey, Problem, Query, View, cluster_info};
use oarlock_kube::{ApiError, Cache, Caches};

use super::{Reconciler, ServingConfig};

/// The [`View`] from which one reconcile of one parent decides.
pub struct ReconcileView {
    reconciler: Arc<Reconciler>,
    caches: Arc<Caches>,
    parent: ObjectKey,
    /// Objects that exist, and that the caches do not hold since they lack the controller's label.
    pub strays: HashMap<ObjectKey, Object>,
    /// The objects that name this parent as theirs. They are copied once, so that the reconcile
    /// knows exactly which versions it decided on.
    pub claimants: Vec<Object>,
}

impl ReconcileView {
    /// Reads the `stale_keys` from the API server, and the parent too if there are any.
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
            let refreshes: Vec<_> = watched
                .filter(|(key, _)| *key != parent)
                .map(|(key, cache)| refresh(config, cache, key))
                .collect();
            let found: Vec<_> = futures::stream::iter(refreshes)
                .buffer_unordered(16)
                .try_collect()
                .await?;
            for stray in found.into_iter().flatten() {
                strays.insert(stray.key.clone(), stray);
            }

            // The parent is read last, so that it is no older than what its children show.
            refresh(config, &config.parents, parent).await?;
        }

        let mut claimants = config.caches.claimants(parent);
        claimants.retain(|child| !strays.contains_key(&child.key));
        claimants.extend(
            strays
                .values()
                .filter(|stray| stray.claims(parent))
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

/// Reads one object from the API server and updates the caches. Returns the object if it exists but
/// `cache` cannot hold it.
async fn refresh(
    config: &ServingConfig,
    cache: &Cache,
    key: &ObjectKey,
) -> Result<Option<Object>, ApiError> {
    // A key names no object if it has a namespace and its kind has none, or the other way round.
    let Some(resource) = cache
        .resource()
        .filter(|it| it.namespaced != key.namespace.is_empty())
    else {
        return Ok(None);
    };
    let cached = cache.get(key);
    let live = match config.api.get(&resource, key).await {
        // A kind that was removed from the grant may have been removed from the RBAC rules too.
        Err(error) if error.code == 403 && cache.fault().is_some() => return Ok(None),
        live => live?.and_then(|live| Object::parse(live).ok()),
    };

    // A resourceVersion only goes back when etcd has been restored.
    if let Some(cached) = &cached
        && let Some(live) = &live
        && live.version < cached.version
    {
        config.api.distrust_caches();
        return Err(ApiError::new(
            410,
            format!("{key} has gone back to an earlier version"),
        ));
    }

    if let Some(cached) = cached
        && live.as_ref().is_none_or(|live| live.uid != cached.uid)
    {
        config.caches.forget(&cached);
    }

    let Some(live) = live else { return Ok(None) };
    config.caches.learn(&live);
    let is_cached = cache.learn(&live);
    Ok(if is_cached { None } else { Some(live) })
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
        // A child of this parent that reached the cache after `claimants` was copied is hidden.
        // Otherwise it would look like a foreign object that has taken the name.
        let is_visible = |object: &Object| {
            !object.claims(&self.parent) || self.claimants.iter().any(|it| it.key == *key)
        };
        self.strays
            .get(key)
            .cloned()
            .or_else(|| self.caches.occupant(key).filter(is_visible))
    }

    fn read(&self, query: &Query) -> Vec<Object> {
        self.reconciler.subscribe(&self.parent, query);
        self.caches.read(query)
    }

    fn check_readable(&self, api_version: &str, kind: &str) -> Result<(), Problem> {
        self.caches.check_readable(api_version, kind)
    }

    fn cluster_info(&self) -> Result<Option<Object>, Problem> {
        let query = Query::Get(cluster_info::key());
        self.reconciler.subscribe(&self.parent, &query);
        self.caches.cluster_info()
    }

    fn has_status(&self, kind: &GroupKind) -> bool {
        self.caches.has_status(kind)
    }

    fn with_content(&self, objects: Vec<Object>) -> Result<Vec<Object>, Problem> {
        self.caches.with_content(objects)
    }
}
