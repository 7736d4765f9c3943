//! The rehearsal of a policy's candidate, which runs in the background.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use oarlock_core::api::Denied;
use oarlock_engine::Policy;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::PolicySet;
use crate::operator::{
    HostContext,
    backoff::backoff,
    live::{Extent, Reader},
    telemetry::Series,
};

/// This many failures in a row are not reported, since new RBAC takes a moment to come into effect.
pub(super) const QUIET_FAILURES: u32 = 2;

/// A running or finished rehearsal. Dropping it cancels the rehearsal.
pub struct Rehearsal {
    /// The candidate's revision, and the generation of the spec.
    pub subject: (String, Option<i64>),
    result: Arc<Mutex<Option<Result<Denied, String>>>>,
    _task: AbortOnDropHandle<()>,
}

impl Rehearsal {
    /// It is repeated for as long as it fails. `wake` is notified of each result.
    pub fn start(
        host: Arc<HostContext>,
        subject: (String, Option<i64>),
        candidate: Policy,
        account: String,
        wake: Arc<Notify>,
    ) -> Self {
        let result = Arc::<Mutex<_>>::default();
        let slot = result.clone();
        let work = async move {
            for failures in 0.. {
                let rehearsed = rehearse(&host, candidate.clone(), &account).await;
                let is_done = rehearsed.is_ok();
                if is_done || failures >= QUIET_FAILURES {
                    *slot.lock() = Some(rehearsed.map_err(|error| format!("{error:#}")));
                    wake.notify_one();
                }
                if is_done {
                    return;
                }
                let pause = backoff(
                    failures,
                    Duration::from_millis(500),
                    Duration::from_secs(60),
                );
                tokio::time::sleep(pause).await;
            }
        };
        Self {
            subject,
            result,
            _task: oarlock_kube::task::spawn("rehearses a policy", work),
        }
    }

    pub fn result(&self) -> Option<Result<Denied, String>> {
        self.result.lock().clone()
    }
}

async fn rehearse(host: &Arc<HostContext>, candidate: Policy, account: &str) -> Result<Denied> {
    // A policy that is still loading denies everything, and would hide what the candidate denies.
    let is_known =
        |set: &Option<PolicySet>| set.as_ref().is_some_and(PolicySet::can_judge_children);
    let mut policies = host.policies.subscribe();
    let set = policies.wait_for(is_known).await?.clone();
    let today = set.context("the policies are not known")?.policies;

    let series = Series::of_host();
    let impersonator = host.clone();
    let reader = Arc::new(Reader {
        api: host.api.clone(),
        client_for: Box::new(move |account| Ok(impersonator.impersonate(account, &series)?)),
        sources: host.sources.clone(),
        runtime: host.runtime.clone(),
    });
    let mut denied = Denied::default();
    let count = |change: oarlock_engine::policy_rehearsal::Change| change.add_to(&mut denied);
    reader
        .rehearse_policy(today, candidate, account, Extent::Denials, count)
        .await?;
    Ok(denied)
}
