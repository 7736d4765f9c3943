//! What every task of a running host shares.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use oarlock_core::model::{Problem, reason};
use oarlock_engine::Policies;
use oarlock_kube::{Api, Fence};
use oarlock_live::LiveCluster;
use oarlock_manifests::crd::versions::CONVERT_PATH;
use oarlock_modules::{SharedCode, Sources};
use oarlock_sandbox::Runtime;
use tokio::sync::{Semaphore, watch};

use super::{address::Address, fitness::Lacks, policy::PolicySet, telemetry::Series};

/// Whether this host's webhook is serving, and if so how the API server can reach and trust it.
#[derive(Clone, PartialEq)]
pub enum WebhookState {
    Off,
    /// It has no certificate yet.
    Starting,
    /// `bundle` holds the certificates to trust: PEM, in base64.
    Serving {
        address: Address,
        bundle: String,
    },
}

/// What has come of registering one policy's webhooks with the API server.
#[derive(Clone, PartialEq)]
pub struct Registration {
    /// A hash of the spec that was registered.
    pub spec_hash: u64,
    /// The API server's words, if it has refused one of the policy's webhooks.
    pub refusal: Option<String>,
}

/// The clients, settings and channels of a running host. There is one, and every task holds it.
pub struct HostContext {
    /// The client with the host's own identity. It sends no write while the fence is closed.
    pub api: Api,
    /// Open only while this host holds the lease.
    pub fence: Fence,
    /// The host's user name. It is set once the API server has reported it.
    pub user: OnceLock<String>,
    pub namespace: String,
    pub shard: Option<String>,
    /// How many reconciles each controller may run at once.
    pub workers: usize,
    pub runtime: Arc<Runtime>,
    pub sources: Sources,
    /// `None` unless the hosts share their compiled code.
    pub shared_code: Option<Arc<SharedCode>>,
    /// Limits how many packs are loaded at once, since each takes some 30 MiB while it loads.
    pub module_permits: Semaphore,
    /// Limits how many WasmPreviews are rehearsed at once, since each reads a whole fleet.
    pub preview_permits: Semaphore,
    /// The revisions and lists that this host has yet to load, or has failed to load; see `fitness.rs`.
    pub lacks: Lacks,
    pub leading: watch::Receiver<bool>,
    /// Only the policies' board (`policy/board.rs`) sends here. `None` until the policies are known.
    pub policies: watch::Sender<Option<PolicySet>>,
    /// Only the webhook sends here.
    pub webhook: watch::Sender<WebhookState>,
    /// Only the webhook sends here: what has come of registering each policy with the API server. `None` if the
    /// webhook is off.
    pub registrations: watch::Sender<Option<BTreeMap<String, Registration>>>,
}

impl HostContext {
    /// The `clientConfig` with which a CRD calls this controller's converter.
    pub fn conversion_client(&self, controller: &str) -> Result<serde_json::Value, Problem> {
        let remedy = match &*self.webhook.borrow() {
            WebhookState::Serving { address, bundle } => {
                let path = format!("{CONVERT_PATH}{controller}");
                return Ok(address.client_config(&self.namespace, &path, bundle));
            }
            WebhookState::Starting => {
                return Err(Problem::waiting(
                    reason::LOADING,
                    "the webhook has no certificate yet",
                ));
            }
            WebhookState::Off if self.shard.is_some() => {
                "a shard has none, so remove the label oarlock.dev/shard"
            }
            WebhookState::Off => {
                "set the chart's webhook.enabled, or run the host with --webhook-listen"
            }
        };
        let message = format!("the plugin's converter needs the host's webhook; {remedy}");
        Err(Problem::stalled("InvalidParent", message))
    }

    /// Reads the cluster afresh, as the service account of each controller and policy.
    pub fn live_cluster(self: &Arc<Self>, sources: Sources) -> Arc<LiveCluster> {
        let (host, series) = (self.clone(), Series::of_host());
        Arc::new(LiveCluster {
            api: self.api.clone(),
            client_for: Box::new(move |account| Ok(host.impersonate(account, &series)?)),
            sources,
            runtime: self.runtime.clone(),
        })
    }

    /// Waits until the policies have loaded. One that is still loading denies everything.
    pub async fn policies_for_children(&self) -> anyhow::Result<Policies> {
        let is_known =
            |set: &Option<PolicySet>| set.as_ref().is_some_and(PolicySet::can_judge_children);
        let set = self.policies.subscribe().wait_for(is_known).await?.clone();
        Ok(set.map(|it| it.policies).unwrap_or_default())
    }

    /// Whether this host writes the policies' status, and so audits and rehearses them.
    pub fn leads_policies(&self) -> bool {
        *self.leading.borrow() && self.shard.is_none()
    }

    /// The client for a controller or a policy. It never has the host's own rights.
    pub fn impersonate(&self, service_account: &str, series: &Arc<Series>) -> Result<Api, Problem> {
        let Some(user) = self.user.get() else {
            return Err(Problem::waiting(
                reason::LOADING,
                "the API server has not said who the host is",
            ));
        };
        let api = self
            .api
            .impersonating(&self.namespace, service_account, series.clone());
        if api.user() == Some(user) {
            let message = format!(
                "{service_account} is the host's own service account; name another in serviceAccountName"
            );
            return Err(Problem::stalled("InvalidSpec", message));
        }
        Ok(api)
    }
}

/// One permit for each thread on which a controller or a policy may call its plugin. Each has its
/// own, so that a plugin that spins delays no other.
pub fn plugin_threads() -> Semaphore {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    Semaphore::new(cores.clamp(2, 8))
}
