//! The live loop.
//!
//! ```text
//! supervisor ─► a steward for each WasmController ─► Setup ─► Fleet ─► a pass for each parent
//!                 loads, rolls out, reports                   queue     decide, execute, report
//! policies ─► the PolicySet that passes and the webhook judge by
//! ```
//!
//! A steward is level-triggered like a pass: each step reads its WasmController anew, serves what
//! the stored status says, and then stores the next status.

mod apply;
mod claim;
mod execute;
mod fleet;
mod grants;
mod pace;
mod parent_kind;
mod pass;
mod policies;
mod policy_set;
mod queue;
mod rehearsal;
mod report;
mod shelf;
mod steward;
mod subscriptions;
mod supervisor;
mod sweep;
mod term;
mod verify;

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

pub use grants::{Kin, grant_of, parse};
pub use policies::{keep_policies, namespaces_scope};
pub use policy_set::PolicySet;
pub use rehearsal::rehearse_fleet;
pub use supervisor::supervise;
pub use sweep::{release_controller, sweep};
use tokio::sync::{Semaphore, watch};

use crate::{
    cluster::{Api, Fence},
    model::{Problem, reason},
    sandbox::Runtime,
    source::Sources,
    telemetry::Series,
};

/// What every part of a running host shares.
pub struct Host {
    /// In the host's own name, and fenced.
    pub api: Api,
    pub fence: Fence,
    /// The name under which the API server knows the host, once it has said.
    pub user: OnceLock<String>,
    pub namespace: String,
    pub shard: Option<String>,
    pub workers: usize,
    pub runtime: Runtime,
    pub sources: Sources,
    pub leading: watch::Receiver<bool>,
    /// `None` until the policies are known.
    pub policies: watch::Sender<Option<PolicySet>>,
    /// The policies whose webhooks the API server refuses, with the cause. `None` if the webhook is off.
    pub refused_webhooks: watch::Sender<Option<BTreeMap<String, String>>>,
}

impl Host {
    fn impersonate(&self, service_account: &str, series: &Arc<Series>) -> Result<Api, Problem> {
        let Some(user) = self.user.get() else {
            return Err(Problem::waiting(reason::LOADING, "the API server has not said who the host is"));
        };
        let api = self.api.impersonating(&self.namespace, service_account, series.clone());
        if api.user() == Some(user) {
            let message = format!(
                "{service_account} is the host's own service account; name another in serviceAccountName"
            );
            return Err(Problem::stalled("InvalidSpec", message));
        }
        Ok(api)
    }
}

/// The threads on which one controller or policy may call its plugin.
fn lane() -> Semaphore {
    Semaphore::new(cores().clamp(2, 8))
}

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
