//! Follows the cluster's version and API versions. Neither can be watched, so they are polled, and
//! only once a plugin has asked for them.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use http::Method;
use oarlock_core::model::{Object, cluster_info};
use tokio::{
    sync::{Mutex, OnceCell},
    time::Instant,
};
use tokio_util::task::AbortOnDropHandle;

use crate::{Api, ApiError, CacheEvent, Listener, Origin};

const POLL_EVERY: Duration = Duration::from_secs(5);

/// The last answer of the API server. All clients of a process share it, so that many controllers
/// poll no more than one does.
#[derive(Default)]
pub(super) struct LastFetchedInfo(Mutex<Option<FetchedInfo>>);

struct FetchedInfo {
    at: Instant,
    api_versions: BTreeSet<String>,
    object: Object,
}

impl Api {
    /// Returns the cluster's version and API versions as one object, and asks the API server at most once per
    /// [`POLL_EVERY`]. After asking, the leader also updates its ConfigMap of the served APIs.
    async fn cluster_info(&self) -> Result<Object, ApiError> {
        let mut last = self.cluster_info.0.lock().await;
        if let Some(answer) = last.as_ref().filter(|it| it.at.elapsed() < POLL_EVERY) {
            return Ok(answer.object.clone());
        }

        let version: serde_json::Value = self.send(Method::GET, "/version", None).await?;
        let version = version["gitVersion"].as_str().unwrap_or_default();
        let mut api_versions = BTreeSet::new();
        // These are the API versions that are down and whose kinds have never been seen.
        let mut unknown = Vec::new();
        for served in self.served_versions().await? {
            for resource in served.resources.iter().flatten() {
                let kinds = resource.other_kinds.iter().chain([&resource.kind]);
                let kinds = kinds.filter(|kind| !kind.is_empty());
                api_versions.extend(kinds.map(|kind| format!("{}/{kind}", served.api_version)));
            }
            if served.resources.is_none() {
                unknown.push(served.api_version.clone());
            }
            api_versions.insert(served.api_version);
        }
        self.store_served_versions().await;

        // An API server that has just started may leave groups out, and a plugin would then drop
        // children. So an API version counts as gone only when two answers in a row lack it.
        let shown = match &*last {
            Some(earlier) => &api_versions | &earlier.api_versions,
            None => api_versions.clone(),
        };
        let object = cluster_info::object(version, &shown, &unknown).map_err(ApiError::no_reply)?;
        *last = Some(FetchedInfo {
            at: Instant::now(),
            api_versions,
            object: object.clone(),
        });
        Ok(object)
    }
}

/// One controller's or policy's copy of the cluster info. Its listener hears of each change.
pub(super) struct Follower {
    api: Api,
    listener: Listener,
    /// The latest cluster info and the task that polls for it. The first successful [`Self::get`] sets both.
    started: OnceCell<(Arc<parking_lot::Mutex<Object>>, AbortOnDropHandle<()>)>,
}

impl Follower {
    pub fn new(api: &Api, listener: Listener) -> Self {
        Self {
            api: api.unimpersonated(),
            listener,
            started: OnceCell::new(),
        }
    }

    /// Only the first call makes a request. It also starts the polling.
    pub async fn get(&self) -> Result<Object, ApiError> {
        let start = async || {
            let known = Arc::new(parking_lot::Mutex::new(self.api.cluster_info().await?));
            let polling = poll(self.api.clone(), known.clone(), self.listener.clone());
            Ok((known, crate::task::spawn("follows API versions", polling)))
        };
        let started: Result<_, ApiError> = self.started.get_or_try_init(start).await;
        Ok(started?.0.lock().clone())
    }
}

async fn poll(api: Api, known: Arc<parking_lot::Mutex<Object>>, listener: Listener) {
    loop {
        tokio::time::sleep(POLL_EVERY).await;
        // While the API server is down the watches are lost too, which stops all decisions.
        let Ok(new) = api.cluster_info().await else {
            continue;
        };
        let old = std::mem::replace(&mut *known.lock(), new.clone());
        if old.json() != new.json() {
            listener(CacheEvent::Changed {
                old: Some(&old),
                new: Some(&new),
                origin: Origin::Watch,
            });
        }
    }
}
