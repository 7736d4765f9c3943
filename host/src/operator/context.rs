//! What every task of a running host shares.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use oarlock_core::model::{Problem, reason};
use oarlock_kube::{Api, Fence, source::Sources};
use oarlock_sandbox::Runtime;
use tokio::sync::{Semaphore, watch};

use super::{policy::PolicySet, telemetry::Series};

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
    pub runtime: Runtime,
    pub sources: Sources,
    pub leading: watch::Receiver<bool>,
    /// Only the policy task sends here. `None` until the policies are known.
    pub policies: watch::Sender<Option<PolicySet>>,
    /// Only the webhook sends here: the policies whose webhooks the API server refuses, with the
    /// cause. `None` if the webhook is off.
    pub refused_webhooks: watch::Sender<Option<BTreeMap<String, String>>>,
}

impl HostContext {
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
