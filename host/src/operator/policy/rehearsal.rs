//! The rehearsal of a policy's candidate, which runs in the background.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use oarlock_core::api::Denied;
use oarlock_engine::Policy;
use oarlock_live::{Extent, LiveCluster};
use tokio::sync::Notify;

use super::PolicySet;
use crate::operator::{HostContext, backoff::backoff, job::Job, telemetry::Series};

/// This many failures in a row are not reported, since new RBAC takes a moment to come into effect.
pub(super) const QUIET_FAILURES: u32 = 2;

/// Its subject is the candidate's id, and the generation of the spec. An error says why it cannot be made.
pub type Rehearsal = Job<(String, Option<i64>), Result<Denied, String>>;

/// The rehearsal is repeated for as long as it fails. `wake` is notified of each result.
pub fn start(
    host: Arc<HostContext>,
    subject: (String, Option<i64>),
    candidate: Policy,
    account: String,
    wake: &Arc<Notify>,
) -> Rehearsal {
    Job::start(subject, wake, move |latest| {
        let (host, candidate, account) = (host.clone(), candidate.clone(), account.clone());
        async move {
            for failures in 0.. {
                match rehearse(&host, candidate.clone(), &account).await {
                    Ok(denied) => return latest.set(Ok(denied)),
                    Err(_) if failures < QUIET_FAILURES => {}
                    Err(error) => latest.set(Err(format!("{error:#}"))),
                }
                let pause = backoff(
                    failures,
                    Duration::from_millis(500),
                    Duration::from_secs(60),
                );
                tokio::time::sleep(pause).await;
            }
        }
    })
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
    let cluster = Arc::new(LiveCluster {
        api: host.api.clone(),
        client_for: Box::new(move |account| Ok(impersonator.impersonate(account, &series)?)),
        sources: host.sources.clone(),
        runtime: host.runtime.clone(),
    });
    let mut denied = Denied::default();
    let count =
        |change: oarlock_engine::policy_rehearsal::VerdictChange| change.add_to(&mut denied);
    cluster
        .rehearse_policy(today, candidate, account, Extent::Denials, count)
        .await?;
    Ok(denied)
}
