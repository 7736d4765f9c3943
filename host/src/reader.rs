//! Reads a cluster afresh, so that plugins can be called on its objects as the host would call them. It writes nothing.

use std::sync::Arc;

use anyhow::Result;
use indicatif::ProgressBar;
use oarlock_core::api::{AppliesTo, Endpoint, WasmController};
use oarlock_engine::Policies;
use oarlock_kube::Api;
use oarlock_live::{LiveCluster, LiveController};
use parking_lot::Mutex;

use crate::output;

/// Reads with a user's credentials, or in the host with each controller's own.
pub struct ClusterReader {
    pub cluster: Arc<LiveCluster>,
    /// The values of --via.
    via: Vec<(String, String)>,
    /// Set in the host, which has them loaded.
    policies: Option<Policies>,
    /// Set if no terminal shows the work. The warnings are then kept for the result.
    kept_warnings: Option<Mutex<Vec<String>>>,
}

/// The endpoint as it is reached under --via. It is still the same system.
pub fn as_reached(endpoint: &Endpoint, via: &[(String, String)]) -> Endpoint {
    let mut reached = endpoint.clone();
    if let Some((_, url)) = via.iter().find(|it| it.0 == endpoint.name) {
        reached.same_as = Some(endpoint.identity());
        reached.url = url.clone();
    }
    reached
}

impl ClusterReader {
    pub fn of_user(cluster: Arc<LiveCluster>, via: Vec<(String, String)>) -> Self {
        Self {
            cluster,
            via,
            policies: None,
            kept_warnings: None,
        }
    }

    pub fn of_host(cluster: Arc<LiveCluster>, policies: Policies) -> Self {
        Self {
            policies: Some(policies.unobserved()),
            ..Self::of_user(cluster, Vec::new()).without_terminal()
        }
    }

    /// A reader of the same cluster that prints nothing.
    pub fn without_terminal(&self) -> Self {
        Self {
            cluster: self.cluster.clone(),
            via: self.via.clone(),
            policies: self.policies.clone(),
            kept_warnings: Some(Mutex::default()),
        }
    }

    /// The client with the user's own credentials. The host has none.
    pub fn user(&self) -> Option<&Api> {
        self.policies.is_none().then_some(&self.cluster.api)
    }

    pub fn host_namespace(&self) -> &str {
        &self.cluster.sources.namespace
    }

    pub fn spinner(&self, message: &str) -> ProgressBar {
        match self.kept_warnings {
            Some(_) => ProgressBar::hidden(),
            None => output::spinner(message),
        }
    }

    pub fn warn(&self, words: String) {
        match &self.kept_warnings {
            Some(kept) => kept.lock().push(words),
            None => output::warn(words),
        }
    }

    /// The warnings that have not been printed.
    pub fn take_warnings(&self) -> Vec<String> {
        let kept = self.kept_warnings.as_ref();
        kept.map(|it| std::mem::take(&mut *it.lock()))
            .unwrap_or_default()
    }

    /// Reads one controller's objects, and the policies that judge its children. `all` is every WasmController.
    pub async fn open(
        &self,
        mut controller: WasmController,
        all: &[WasmController],
    ) -> Result<LiveController> {
        let _spinner = self.spinner("reading the cluster");
        for endpoint in &mut controller.spec.endpoints {
            *endpoint = as_reached(endpoint, &self.via);
        }
        let policies = match &self.policies {
            Some(loaded) => Ok(loaded.clone()),
            None => {
                self.cluster
                    .policies(|it| it.spec.applies_to.contains(&AppliesTo::Children))
                    .await
            }
        };
        let policies = policies.unwrap_or_else(|error| {
            self.warn(format!("the policies are left out: {error:#}"));
            Policies::default()
        });
        LiveController::open(self.cluster.clone(), controller, all, policies).await
    }
}
