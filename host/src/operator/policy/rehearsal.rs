//! The rehearsal of a policy's candidate, which runs in the background.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use oarlock_core::api::Denied;
use oarlock_engine::Policy;
use oarlock_live::Extent;
use tokio::sync::Notify;

use crate::operator::{HostContext, backoff::backoff, job::Job};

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
    let today = host.policies_for_children().await?;
    let cluster = host.live_cluster(host.sources.clone());
    let mut denied = Denied::default();
    let count =
        |change: oarlock_engine::policy_rehearsal::VerdictChange| change.add_to(&mut denied);
    cluster
        .rehearse_policy(today, candidate, account, Extent::Denials, count)
        .await?;
    Ok(denied)
}
