//! Feeds a cache: finds where its kind is served, lists it, watches it, and starts over when it must.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use tokio::sync::Notify;

use super::{
    Api, ApiError, Cache, Resource, Scope,
    cache::State,
    store::Swap,
    watch::{Sighting, Slice},
};

pub(super) struct Follower {
    pub api: Api,
    pub scope: Scope,
    pub hurry: Arc<Notify>,
    pub cache: Weak<Cache>,
}

impl Follower {
    fn change(&self, change: impl FnOnce(&mut State) -> Vec<Swap>) {
        self.cache.upgrade().inspect(|cache| cache.change(change));
    }

    fn set_fault(&self, slice: usize, fault: Option<ApiError>) {
        self.change(|state| {
            match fault {
                Some(fault) => state.faults.insert(slice, fault),
                None => state.faults.remove(&slice),
            };
            Vec::new()
        });
    }

    async fn pause(&self, attempts: &mut u32) {
        let longest = Duration::from_millis(50 << (*attempts).min(6));
        *attempts += 1;
        tokio::time::timeout(longest.mul_f64(0.5 + fastrand::f64() / 2.0), self.hurry.notified()).await.ok();
    }

    pub async fn run(self) {
        let (labels, mut attempts) = (self.scope.labels.to_string(), 0);
        loop {
            match self.api.discover_in_group(&self.scope.api_version, &self.scope.kind).await {
                // The objects live on, so the cache must not pass for an empty one.
                Ok(Some(other)) if other.api_version != self.scope.api_version => self.change(|state| {
                    let message = format!(
                        "it is served in {}, not in {}; correct the grant",
                        other.api_version, self.scope.api_version
                    );
                    (state.resource, state.not_served, state.faults) =
                        (None, false, [(0, ApiError { code: 404, message })].into());
                    Vec::new()
                }),
                Ok(Some(resource)) => {
                    let slices = self.scope.slices(&resource, &labels);
                    self.change(|state| {
                        (state.resource, state.not_served) = (Some(resource.clone()), false);
                        (state.progress, state.faults) = (vec![None; slices.len()], Default::default());
                        Vec::new()
                    });
                    let follow = slices
                        .into_iter()
                        .enumerate()
                        .map(|(index, slice)| self.follow(&resource, index, slice));
                    if futures::future::try_join_all(follow).await.is_ok() {
                        // The scope has no namespace, so there is nothing to follow.
                        return;
                    }
                }
                Ok(None) => self.change(|state| {
                    (state.resource, state.not_served, state.faults) = (None, true, Default::default());
                    state.store.replace(Vec::new(), u64::MAX, |_| true)
                }),
                Err(fault) => self.set_fault(0, Some(fault)),
            }
            self.pause(&mut attempts).await;
        }
    }

    /// Ends when the kind is no longer served.
    async fn follow(&self, resource: &Resource, index: usize, slice: Slice<'_>) -> Result<(), ApiError> {
        let (mut version, mut attempts) = (String::new(), 0);
        loop {
            let started = tokio::time::Instant::now();
            let ended = async {
                if version.is_empty() {
                    version = self.list(resource, index, slice).await?;
                }
                let see = |seen: Sighting<'_>| {
                    drop(self.cache.upgrade().inspect(|cache| cache.see(index, resource, &seen)))
                };
                self.api.watch(resource, slice, &mut version, || self.set_fault(index, None), see).await
            };
            match ended.await {
                Ok(()) => {}
                Err(fault) if fault.is_not_found() => return Err(fault),
                Err(fault) if fault.is_namespace_terminating() => self.change(|state| {
                    version.clear();
                    state.progress[index] = Some(0);
                    state.faults.remove(&index);
                    state.store.replace(Vec::new(), u64::MAX, |key| slice.holds(key))
                }),
                Err(fault) if fault.code == 410 || fault.message.contains("Too large resource version") => {
                    version.clear()
                }
                Err(fault) => {
                    tracing::debug!("the watch of {} failed: {fault}", resource.kind);
                    self.set_fault(index, Some(fault));
                }
            }
            if started.elapsed() > Duration::from_secs(5) {
                attempts = 0;
            }
            self.pause(&mut attempts).await;
        }
    }

    async fn list(&self, resource: &Resource, index: usize, slice: Slice<'_>) -> Result<String, ApiError> {
        let mut listed = Vec::new();
        let keep = |object| {
            let Some(cache) = self.cache.upgrade() else { return };
            let object = cache.trim(object);
            if self.scope.early {
                cache.change(|state| match state.progress[index] {
                    None => Vec::from_iter(state.store.put(object.clone())),
                    Some(_) => Vec::new(),
                });
            }
            listed.push(object);
        };
        let version = self.api.list_slice(resource, slice, keep).await?;
        let number = version.parse().unwrap_or(u64::MAX);
        self.change(|state| {
            // Versions go back when etcd is restored, and then nothing that was known holds.
            let mut swaps = match state.progress[index].replace(number).is_some_and(|before| before > number)
            {
                true => state.store.replace(Vec::new(), u64::MAX, |key| slice.holds(key)),
                false => Vec::new(),
            };
            swaps.extend(state.store.replace(listed, number, |key| slice.holds(key)));
            swaps
        });
        Ok(version)
    }
}
