//! All the caches that one grant needs, presented to the engine as a [`View`].

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt};
use oarlock_core::api::{API_VERSION, PatchRule};
use oarlock_core::model::{
    Grant, GroupKind, Namespaces, Object, ObjectKey, ParentScope, Problem, Query, Selector, View,
    marks,
    reason::{LOADING, READ_FAILED},
};

use crate::{Api, Cache, Listener, Loading, Resource, Scope, cluster_info::Follower};

/// What one of a grant's [`Caches`] holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CacheRole {
    Parents,
    Children,
    Reads,
}

/// The watch caches of one controller or policy: of its parents, its children and the kinds that it reads.
#[derive(Clone, Default)]
pub struct Caches {
    pub parents: Option<Arc<Cache>>,
    children: BTreeMap<GroupKind, Arc<Cache>>,
    /// The child kinds that have left the grant. Their objects are only pruned.
    retired: Vec<GroupKind>,
    reads: Vec<Arc<Cache>>,
    /// Set if PersistentVolumeClaims are among the children. Decisions go on without this cache if
    /// it cannot be loaded.
    storage_classes: Option<Arc<Cache>>,
    cluster_info: Option<Arc<Follower>>,
}

impl Caches {
    /// Starts the caches for a grant. It reuses each `old` cache whose scope is unchanged, so a
    /// change of the grant lists only what is new. `parent` is `None` for a policy.
    pub fn start(
        api: &Api,
        grant: &Grant,
        parent: Option<&Resource>,
        old: &Self,
        listener: impl Fn(CacheRole) -> Listener,
    ) -> Self {
        let reuse_or_start =
            |role: CacheRole, scope: Scope, candidates: &mut dyn Iterator<Item = &Arc<Cache>>| {
                let kept = candidates
                    .filter(|cache| cache.scope == scope)
                    .last()
                    .cloned();
                match kept {
                    // For a controller, this call means that the grant has changed. Its RBAC may have changed
                    // too, so a failing cache retries at once. For a policy, this function is called after each
                    // event, so retrying here would defeat the backoff.
                    Some(cache) => {
                        if parent.is_some() {
                            cache.retry_now();
                        }
                        cache
                    }
                    None => Cache::start(api, scope, listener(role)),
                }
            };

        let parent_is_namespaced = parent.is_none_or(|parent| parent.namespaced);
        let parent_scope = parent.map(|_| Scope {
            namespaces: Namespaces::listed(&grant.parent.watch_namespaces),
            streams_first_list: true,
            // The watch has no label selector, since a parent that stops matching must be told
            // apart from one that is deleted.
            content_for: Some((ParentScope::of(&grant.parent), grant.controller.clone())),
            ..Scope::all(&grant.parent.api_version, &grant.parent.kind)
        });

        let mut child_scopes: BTreeMap<_, Scope> = BTreeMap::new();
        for rule in grant.children.iter().chain(&grant.retired) {
            let scope = child_scopes
                .entry(rule.group_kind())
                .or_insert_with(|| Scope {
                    namespaces: Namespaces::none(),
                    labels: Selector::equals(marks::CONTROLLER, &grant.controller),
                    parent: Some((grant.parent.group_kind(), parent_is_namespaced)),
                    ..Scope::all(&rule.api_version, &rule.kind)
                });
            scope.namespaces = scope
                .namespaces
                .clone()
                .union(grant.span(&rule.namespaces, parent_is_namespaced));
        }

        let of_records = |kind: &GroupKind| Scope {
            namespaces: Namespaces::Only([grant.host_namespace.clone()].into()),
            ..Scope::all(API_VERSION, &kind.kind)
        };
        for kind in grant.record_kinds() {
            let scope = Scope {
                labels: Selector::equals(marks::CONTROLLER, &grant.controller),
                parent: Some((grant.parent.group_kind(), parent_is_namespaced)),
                ..of_records(&kind)
            };
            child_scopes.insert(kind, scope);
        }
        let mut read_rules = grant.reads.clone();
        for targets in grant.patches.iter().map(PatchRule::targets) {
            if !read_rules.contains(&targets) {
                read_rules.push(targets);
            }
        }
        // A patch depends on every controller's patches of the same object.
        let all_patches = grant.record_kinds().filter(GroupKind::is_patch);
        let read_scopes = read_rules.iter().map(|rule| Scope {
            namespaces: grant.span(&rule.namespaces, parent_is_namespaced),
            names: rule.literal_names().unwrap_or_default().to_vec(),
            labels: (&rule.selector).into(),
            content_on_demand: true,
            ..Scope::all(&rule.api_version, &rule.kind)
        });

        // StorageClasses are read as the host and not as the controller's service account. Only the
        // host needs to know how a PersistentVolumeClaim binds, and no plugin is shown the answer.
        let storage_classes = if child_scopes.keys().any(GroupKind::is_volume_claim) {
            let scope = Scope::all("storage.k8s.io/v1", "StorageClass");
            Some(old.storage_classes.clone().unwrap_or_else(|| {
                Cache::start(&api.unimpersonated(), scope, listener(CacheRole::Reads))
            }))
        } else {
            None
        };

        let is_granted = |kind: &GroupKind| {
            kind.is_record() || grant.children.iter().any(|rule| rule.group_kind() == *kind)
        };
        let retired = child_scopes
            .keys()
            .filter(|kind| !is_granted(kind))
            .cloned()
            .collect();

        let parents = parent_scope
            .map(|scope| reuse_or_start(CacheRole::Parents, scope, &mut old.parents.iter()));
        let mut children = BTreeMap::new();
        for (kind, scope) in child_scopes {
            let cache = reuse_or_start(CacheRole::Children, scope, &mut old.children.values());
            children.insert(kind, cache);
        }
        let reads = read_scopes
            .chain(all_patches.map(|kind| of_records(&kind)))
            .map(|scope| reuse_or_start(CacheRole::Reads, scope, &mut old.reads.iter()))
            .collect();

        let cluster_info = old
            .cluster_info
            .clone()
            .unwrap_or_else(|| Arc::new(Follower::new(api, listener(CacheRole::Reads))));
        Self {
            parents,
            children,
            retired,
            reads,
            storage_classes,
            cluster_info: Some(cluster_info),
        }
    }

    /// Wraps one cache, so that its objects can be read through [`View`].
    pub fn reading(cache: Arc<Cache>) -> Self {
        Self {
            reads: vec![cache],
            ..Self::default()
        }
    }

    /// All the reads of several policies' caches, for [`Self::start`] to reuse.
    pub fn reads_of<'a>(all: impl Iterator<Item = &'a Self>) -> Self {
        let mut joined = Self::default();
        for caches in all {
            for cache in &caches.reads {
                if !joined.is_for_reads(cache) {
                    joined.reads.push(cache.clone());
                }
            }
            joined.cluster_info = joined.cluster_info.or(caches.cluster_info.clone());
        }
        joined
    }

    /// Iterates over the caches that decisions depend on, which leaves out the StorageClasses.
    fn all(&self) -> impl Iterator<Item = &Arc<Cache>> {
        self.parents
            .iter()
            .chain(self.children.values())
            .chain(&self.reads)
    }

    pub fn children(&self, kind: &GroupKind) -> Option<&Arc<Cache>> {
        self.children.get(kind)
    }

    /// Returns the most serious reason why decisions must wait, or `None` if they need not. A cache of reads
    /// that is down is no such reason, since it fails only the plugin calls that read its kind.
    pub fn unready(&self) -> Option<Problem> {
        self.unready_among(self.all())
    }

    /// Whether only the first list of parents is still under way. The parents that have arrived so
    /// far can then be decided on.
    pub fn lack_only_parents(&self) -> bool {
        self.parents
            .as_ref()
            .is_some_and(|parents| parents.loading() == Loading::Underway)
            && self
                .unready_among(self.children.values().chain(&self.reads))
                .is_none()
    }

    fn unready_among<'a>(&self, caches: impl Iterator<Item = &'a Arc<Cache>>) -> Option<Problem> {
        let problem = |cache: &Arc<Cache>| match cache.loading() {
            _ if self.is_for_reads(cache) && cache.is_down() => None,
            Loading::Underway => Some(Problem::waiting(
                LOADING,
                format!("listing {}", cache.scope.kind),
            )),
            // If a retired kind cannot be watched, the only harm is that its objects are not
            // pruned.
            Loading::Failed(_) if self.is_retired(cache) => None,
            Loading::Stale
                if self.is_retired(cache)
                    && cache.fault().is_some_and(|fault| fault.code == 403) =>
            {
                None
            }
            Loading::Stale => Some(match cannot_watch(cache) {
                Some((_, message)) => Problem::waiting(LOADING, message),
                None => Problem::waiting(LOADING, format!("listing {} again", cache.scope.kind)),
            }),
            Loading::Failed(_) => watch_problem(cache),
            Loading::Done | Loading::NotServed => None,
        };
        caches
            .filter_map(problem)
            // A stalled problem ranks highest, then any other failure, and then mere loading.
            .max_by_key(|problem| (problem.stalled, problem.reason != LOADING))
    }

    fn is_retired(&self, cache: &Arc<Cache>) -> bool {
        self.retired
            .iter()
            .any(|kind| Arc::ptr_eq(&self.children[kind], cache))
    }

    /// Whether this cache serves one of the grant's read rules, and not the parents or the children.
    fn is_for_reads(&self, cache: &Arc<Cache>) -> bool {
        self.reads.iter().any(|it| Arc::ptr_eq(it, cache))
    }

    /// The reads that are down: the API version and kind of each, with the cause.
    pub fn down_reads(&self) -> Vec<((&str, &str), Problem)> {
        let down = self.reads.iter().filter(|cache| cache.is_down());
        down.map(|cache| {
            let Scope {
                api_version, kind, ..
            } = &cache.scope;
            let again = || Problem::waiting("WatchFailed", format!("{kind} is being listed again"));
            let problem = watch_problem(cache).unwrap_or_else(again);
            (
                (&**api_version, &**kind),
                Problem {
                    stalled: true,
                    ..problem
                },
            )
        })
        .collect()
    }

    /// The cause of the first read that is down, among those that `counts` accepts.
    pub fn down_read(&self, counts: impl Fn((&str, &str)) -> bool) -> Option<Problem> {
        let mut down = self.down_reads().into_iter();
        down.find(|(read, _)| counts(*read))
            .map(|(_, problem)| problem)
    }

    /// Waits until all caches have loaded, and fails as soon as one cannot. A cache of reads that has an error
    /// is skipped, unless the error is a 403.
    pub async fn loaded(self) -> Result<Self, String> {
        let is_needed = |cache: &&Arc<Cache>| {
            !self.is_for_reads(cache) || cache.fault().is_none_or(|it| it.code == 403)
        };
        let needed = || self.all().filter(is_needed);
        while let Some(problem) = self.unready_among(needed()) {
            let has_fault = |cache: &Arc<Cache>| cache.fault().is_some() && !self.is_retired(cache);
            if problem.reason != LOADING || needed().any(has_fault) {
                let failure = needed().find_map(cannot_watch);
                return Err(failure.map_or(problem.message, |(_, message)| message));
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(self)
    }

    /// Returns the problem of a watch of parents or children that has failed with a 403 or a 404. Unlike
    /// [`Self::unready`], it includes retired kinds, without which decisions go on.
    pub fn refused(&self) -> Option<Problem> {
        let failed = self.all().filter(|cache| {
            !self.is_for_reads(cache) && matches!(cache.loading(), Loading::Failed(_))
        });
        failed
            .filter_map(watch_problem)
            .find(|problem| problem.stalled)
    }

    /// Stores an object from a reply in every cache whose scope includes it. Returns whether a
    /// cache of children does.
    pub fn learn(&self, object: &Object) -> bool {
        for cache in self.parents.iter().chain(&self.reads) {
            cache.learn(object);
        }
        self.children
            .get(&object.key.kind)
            .is_some_and(|cache| cache.learn(object))
    }

    /// Removes an object that a reply has shown to be deleted from every cache.
    pub fn forget(&self, gone: &Object) {
        for cache in self.all() {
            cache.forget(gone);
        }
    }

    fn resource(&self, kind: &GroupKind) -> Option<Arc<Resource>> {
        let of_kind = self.all().filter(|cache| *cache.scope.kind == *kind.kind);
        of_kind
            .filter_map(|cache| cache.resource())
            .find(|resource| resource.kind == *kind)
    }
}

/// Returns the status code and a message for the cache's fault, if it has one.
fn cannot_watch(cache: &Arc<Cache>) -> Option<(u16, String)> {
    let fault = cache.fault()?;
    let message = format!("{} cannot be watched: {fault}", cache.scope.kind);
    Some((fault.code, message))
}

fn watch_problem(cache: &Arc<Cache>) -> Option<Problem> {
    Some(match cannot_watch(cache)? {
        (403, message) => Problem::stalled(
            "Forbidden",
            message + "; add the RBAC, as `oarlock load` does",
        ),
        (404, message) => Problem::stalled("WatchFailed", message),
        (_, message) => Problem::waiting("WatchFailed", message),
    })
}

impl View for Caches {
    fn is_namespaced(&self, kind: &GroupKind) -> Option<bool> {
        self.resource(kind).map(|resource| resource.namespaced)
    }

    fn plural(&self, kind: &GroupKind) -> String {
        self.resource(kind)
            .map_or_else(|| kind.usual_plural(), |resource| resource.plural.clone())
    }

    fn claimants(&self, parent: &ObjectKey) -> Vec<Object> {
        self.children
            .values()
            .flat_map(|cache| cache.claimants(parent))
            .collect()
    }

    fn occupant(&self, key: &ObjectKey) -> Option<Object> {
        self.children.get(&key.kind)?.get(key)
    }

    fn read(&self, query: &Query) -> Vec<Object> {
        self.reads
            .iter()
            .chain(&self.storage_classes)
            .flat_map(|cache| cache.read(query))
            .collect()
    }

    fn check_readable(&self, api_version: &str, kind: &str) -> Result<(), Problem> {
        let is_of_kind = |cache: &&Arc<Cache>| {
            cache.scope.api_version == api_version && cache.scope.kind == kind
        };
        for cache in self.reads.iter().filter(is_of_kind) {
            if !cache.is_up_to_date() && !block_on(cache.catch_up()) {
                let cause = cache
                    .fault()
                    .map_or("it is still being listed".into(), |it| it.message);
                let message = format!("{kind} ({api_version}) cannot be read: {cause}");
                return Err(Problem::waiting(READ_FAILED, message).retried());
            }
        }
        Ok(())
    }

    fn cluster_info(&self) -> Result<Option<Object>, Problem> {
        let Some(follower) = &self.cluster_info else {
            return Ok(None);
        };
        let found = block_on(follower.get()).map_err(|error| {
            let message = format!("the cluster's API versions cannot be read: {error}");
            Problem::waiting(READ_FAILED, message).retried()
        })?;
        Ok(Some(found))
    }

    fn has_status(&self, kind: &GroupKind) -> bool {
        self.resource(kind)
            .is_some_and(|resource| resource.has_status)
    }

    fn with_content(&self, objects: Vec<Object>) -> Result<Vec<Object>, Problem> {
        let holders = |key: ObjectKey| {
            self.reads
                .iter()
                .filter(move |cache| cache.get(&key).is_some())
        };
        for large in objects.iter().filter(|object| object.is_large()) {
            for cache in holders(large.key.clone()) {
                cache.note_read(&large.key);
            }
        }
        if objects.iter().all(|object| object.has_content()) {
            return Ok(objects);
        }

        let fetch = async |object: Object| {
            if object.has_content() {
                return Ok(Some(object));
            }
            match holders(object.key.clone())
                .find(|cache| *cache.scope.api_version == *object.api_version)
            {
                Some(cache) => cache.with_content(&object).await.map_err(|error| {
                    Problem::waiting(
                        READ_FAILED,
                        format!("{} cannot be read: {error}", object.key),
                    )
                    .retried()
                }),
                None => Ok(None),
            }
        };
        let fetches = futures::stream::iter(objects)
            .map(fetch)
            .buffered(16)
            .try_collect::<Vec<_>>();
        Ok(block_on(fetches)?.into_iter().flatten().collect())
    }
}

/// Runs a request from synchronous code, and blocks the thread meanwhile. [`View`] needs this, since it
/// is used from inside a plugin call.
pub fn block_on<T>(request: impl Future<Output = T>) -> T {
    tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(request))
}
