//! Feeds a cache: finds where its kind is served, lists it, watches it, and starts over when it must.
//!
//! A watch is resumed only after it has run its full time, or was throttled. After any other end the kind
//! is listed again, since etcd may have been restored meanwhile, and then resourceVersions say nothing
//! about what was missed.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use oarlock_core::timers::timers;
use tokio::{sync::Notify, time::Instant};

use crate::{
    Api, ApiError, Cache, Listener, Resource, Scope,
    cache::{CacheState, PartitionState, WatchState},
    outage::Outage,
    store::Transition,
    watch::{Partition, WatchEvent},
};

/// A watch that has opened and lasted this long resets the backoff. It is short because a reconcile
/// needs all of its caches live at once, which may never happen if each waits for seconds after a loss.
const SHORTEST_GOOD_WATCH: Duration = Duration::from_millis(200);

/// How long a throttled watch is retried. After that, the cache lists its kind again to catch up.
const LONGEST_THROTTLING: Duration = Duration::from_secs(60);

impl Cache {
    /// Starts listing and watching. That ends when the cache is dropped.
    pub fn start(api: &Api, scope: Scope, listener: Listener) -> Arc<Self> {
        // The cache owns the task and the task refers to the cache, so the task starts first and is
        // sent its reflector once the cache exists.
        let (send_reflector, reflector) = tokio::sync::oneshot::channel::<Reflector>();
        let task = crate::task::spawn("follows a kind", async move {
            if let Ok(reflector) = reflector.await {
                reflector.run().await;
            }
        });
        let retry_now = Arc::new(Notify::new());
        let cache = Arc::new(Self::new(
            api,
            scope.clone(),
            listener,
            retry_now.clone(),
            task,
        ));
        send_reflector
            .send(Reflector {
                api: api.clone(),
                scope,
                retry_now,
                cache: Arc::downgrade(&cache),
            })
            .ok();
        cache
    }

    /// Like [`Self::start`], but calls `signal` on every event without saying what has changed.
    pub fn signalling(
        api: &Api,
        scope: Scope,
        signal: impl Fn() + Send + Sync + 'static,
    ) -> Arc<Self> {
        Self::start(api, scope, Arc::new(move |_| signal()))
    }
}

struct Reflector {
    api: Api,
    scope: Scope,
    retry_now: Arc<Notify>,
    cache: Weak<Cache>,
}

impl Reflector {
    fn change(&self, change: impl FnOnce(&mut CacheState) -> Vec<Transition>) {
        if let Some(cache) = self.cache.upgrade() {
            cache.change(change);
        }
    }

    /// A client that waits for as long as the API server asks it to, and then repeats the request.
    fn patient_api(&self) -> Api {
        self.api.clone().with_retries()
    }

    fn set_watch_state(&self, partition: usize, watch: WatchState, fault: Option<ApiError>) {
        self.change(|state| {
            state.partitions[partition].watch = watch;
            match fault {
                Some(fault) => state.faults.insert(partition, fault),
                None => state.faults.remove(&partition),
            };
            Vec::new()
        });
    }

    fn is_live(&self, partition: usize) -> bool {
        // This only reads. It uses `change` because that is the reflector's way to reach the cache's state.
        let mut live = false;
        self.change(|state| {
            live = state.partitions[partition].watch == WatchState::Live;
            Vec::new()
        });
        live
    }

    /// Waits before the next attempt: twice as long each time, and about 3 s at most.
    async fn back_off(&self, attempts: &mut u32) {
        let longest = Duration::from_millis(50 << (*attempts).min(6));
        *attempts += 1;
        tokio::time::timeout(
            longest.mul_f64(0.5 + fastrand::f64() / 2.0),
            self.retry_now.notified(),
        )
        .await
        .ok();
    }

    pub async fn run(self) {
        let labels = self.scope.labels.to_string();
        let mut attempts = 0;
        loop {
            match self
                .patient_api()
                .discover_in_group(&self.scope.api_version, &self.scope.kind)
                .await
            {
                // The kind is served only in another version. Its objects still exist, so this is an
                // error and not an empty cache.
                Ok(Some(other)) if !self.scope.accepts(&other.api_version) => {
                    self.change(|state| {
                        let message = format!(
                            "it is served in {}, not in {}; correct the grant",
                            other.api_version, self.scope.api_version
                        );
                        state.resource = None;
                        state.not_served = false;
                        state.faults = [(0, ApiError::new(404, message))].into();
                        state.outage.get_or_insert_with(Outage::new).is_down = true;
                        Vec::new()
                    })
                }
                Ok(Some(resource)) => {
                    let partitions = self.scope.partitions(&resource, &labels);
                    self.change(|state| {
                        state.resource = Some(resource.clone());
                        state.not_served = false;
                        state.partitions = vec![PartitionState::default(); partitions.len()];
                        state.faults.clear();
                        Vec::new()
                    });
                    let follow = partitions
                        .into_iter()
                        .enumerate()
                        .map(|(index, partition)| self.follow(&resource, index, partition));
                    if futures::future::try_join_all(follow).await.is_ok() {
                        // The scope has no namespace, so there is nothing to follow.
                        return;
                    }
                }
                // The kind is not served in any version, so it has no objects.
                Ok(None) => self.change(|state| {
                    state.resource = None;
                    state.not_served = true;
                    state.faults.clear();
                    state.store.clear(|_| true)
                }),
                Err(fault) => self.change(|state| {
                    state.faults.insert(0, fault);
                    Vec::new()
                }),
            }
            self.back_off(&mut attempts).await;
        }
    }

    /// Lists and watches one partition, and starts over whenever its watch is lost. Returns only when
    /// the kind is no longer served.
    async fn follow(
        &self,
        resource: &Resource,
        index: usize,
        partition: Partition<'_>,
    ) -> Result<(), ApiError> {
        let mut attempts = 0;
        let mut forbidden_since = None;
        loop {
            let started = Instant::now();
            let fault = tokio::select! {
                fault = self.list_and_watch(resource, index, partition) => fault,
                () = self.api.caches_distrusted() => None,
            };
            if started.elapsed() > SHORTEST_GOOD_WATCH && self.is_live(index) {
                attempts = 0;
                forbidden_since = None;
            }
            match fault {
                Some(fault) if fault.is_not_found() => {
                    self.set_watch_state(index, WatchState::Lost, None);
                    return Err(fault);
                }
                // A namespace that is missing or being deleted counts as listed and empty.
                Some(fault) if fault.is_namespace_gone() => self.change(|state| {
                    state.partitions[index] = PartitionState {
                        progress: Some(0),
                        ..PartitionState::default()
                    };
                    state.faults.remove(&index);
                    state.store.clear(|key| partition.holds(key))
                }),
                Some(fault) if fault.code == 403 => {
                    let is_forbidden_too_long =
                        forbidden_since.get_or_insert_with(Instant::now).elapsed()
                            > timers().patience;
                    let watch = if is_forbidden_too_long {
                        WatchState::Forbidden
                    } else {
                        WatchState::Lost
                    };
                    self.set_watch_state(index, watch, Some(fault));
                }
                fault => {
                    tracing::debug!("the watch of {} is lost: {fault:?}", resource.kind);
                    forbidden_since = None;
                    // A 410 only means that the resourceVersion has expired, which the next list cures.
                    self.set_watch_state(
                        index,
                        WatchState::Lost,
                        fault.filter(|fault| fault.code != 410),
                    );
                }
            }
            self.back_off(&mut attempts).await;
        }
    }

    /// Returns when the watch is lost, with the error if there was one.
    async fn list_and_watch(
        &self,
        resource: &Resource,
        index: usize,
        partition: Partition<'_>,
    ) -> Option<ApiError> {
        let mut version = match self.list(resource, index, partition).await {
            Ok(version) => version,
            Err(fault) => return Some(fault),
        };
        let mut throttled_since = None;
        loop {
            let opened = || self.set_watch_state(index, WatchState::Live, None);
            let see = |seen: WatchEvent<'_>| {
                if let Some(cache) = self.cache.upgrade() {
                    cache.apply_event(index, resource, &seen);
                }
            };
            match self
                .api
                .watch(resource, partition, &mut version, opened, see)
                .await
            {
                // The watch has run its full time, so it is resumed from `version`.
                Ok(true) => {
                    throttled_since = None;
                    self.cache.upgrade()?.drop_unread_content();
                }
                // The watch is throttled. Keep the cache in use and retry the watch, since a list would only
                // add to the load that the API server is shedding.
                Err(fault) if fault.code == 429 => {
                    self.set_watch_state(index, WatchState::Live, None);
                    let since = *throttled_since.get_or_insert_with(Instant::now);
                    let wait = fault.retry_after.unwrap_or_default();
                    tokio::time::sleep(wait.clamp(Duration::from_secs(1), LONGEST_THROTTLING))
                        .await;
                    if since.elapsed() > LONGEST_THROTTLING {
                        return None;
                    }
                }
                ended => return ended.err(),
            }
        }
    }

    /// Replaces the partition's objects with a fresh list, and returns the list's resourceVersion.
    async fn list(
        &self,
        resource: &Resource,
        index: usize,
        partition: Partition<'_>,
    ) -> Result<String, ApiError> {
        self.change(|state| {
            state.partitions[index].replies = Some(Default::default());
            state.store.drop_tombstones(|key| partition.holds(key));
            Vec::new()
        });
        let mut listed = Vec::new();
        let keep = |object| {
            let Some(cache) = self.cache.upgrade() else {
                return;
            };
            let object = cache.trim(object);
            if self.scope.streams_first_list {
                // `progress` is `None` only during the first list, whose objects are stored as they arrive.
                cache.change(|state| match state.partitions[index].progress {
                    None => Vec::from_iter(state.store.put(object.clone())),
                    Some(_) => Vec::new(),
                });
            }
            listed.push(object);
        };
        let version = self
            .patient_api()
            .list_partition(resource, partition, keep)
            .await?;
        let number = version.parse().unwrap_or(u64::MAX);
        self.change(|state| {
            let part = &mut state.partitions[index];
            part.progress = Some(number);
            let replies = part.replies.take().unwrap_or_default();
            state
                .store
                .replace(listed, number, |key| partition.holds(key), &replies)
        });
        Ok(version)
    }
}
