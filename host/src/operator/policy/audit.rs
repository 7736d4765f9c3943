//! The audits of one policy, which run in the background on the leader.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use oarlock_core::{
    api::{AuditStatus, PolicySpec},
    model::{Problem, text},
};
use oarlock_engine::{
    Policy,
    audit::{AuditMemory, AuditTally},
};
use oarlock_kube::{Api, ApiError, clock};
use oarlock_live::{Scan, ThreadPriority};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{rehearsal::QUIET_FAILURES, reports::Reports};
use crate::operator::{HostContext, backoff::backoff, job::Job, telemetry::Series};

const SHORTEST_PERIOD: Duration = Duration::from_secs(1);
/// The longest pause after an audit that could not start. `oarlock load` waits a little longer than
/// this for the RBAC that it has added to be noticed.
const LONGEST_RETRY: Duration = Duration::from_secs(3);

/// What an auditor audits. When any of this changes, the policy's task starts a new auditor.
#[derive(Clone, PartialEq)]
pub struct Audited {
    /// The revision that judges.
    pub revision: String,
    pub generation: Option<i64>,
    /// The spec in force. The generation is not enough, since an approval changes this spec without a new generation.
    pub spec: PolicySpec,
    pub expired_exceptions: usize,
}

/// Repeats the audit until it is dropped.
pub type Auditor = Job<Audited, Result<AuditStatus, Problem>>;

/// Audits at once, unless `stored` is a recent audit of the same subject. `api` acts as the policy's account, and
/// `wake` is notified of each result.
pub fn start(
    host: Arc<HostContext>,
    api: Api,
    series: Arc<Series>,
    policy: &Policy,
    subject: Audited,
    stored: Option<&AuditStatus>,
    wake: &Arc<Notify>,
) -> Auditor {
    let policy = Arc::new(policy.as_if_enforced());
    let period = policy.spec.audit_period().0.max(SHORTEST_PERIOD);
    let (revision, observed_generation) = (subject.revision.clone(), subject.generation);
    let age = stored
        .filter(|it| it.revision == revision && it.observed_generation == observed_generation)
        .and_then(|it| it.ended.parse::<jiff::Timestamp>().ok())
        .filter(|ended| policy.spec.expired_exceptions(*ended) == subject.expired_exceptions)
        .map(|ended| clock::now().duration_since(ended).unsigned_abs());
    let first_pause = period.saturating_sub(age.unwrap_or(period));

    Job::start(subject, wake, move |latest| {
        let (host, api, policy, revision) =
            (host.clone(), api.clone(), policy.clone(), revision.clone());
        let series = series.clone();
        async move {
            let (mut pause, mut failures) = (first_pause, 0);
            let memory = Arc::default();
            loop {
                tokio::time::sleep(pause).await;
                let began = Instant::now();
                let result = audit(&host, &api, &policy, &memory)
                    .await
                    .map(|sum| AuditStatus {
                        revision: revision.clone(),
                        observed_generation,
                        ended: format!("{:.0}", clock::now()),
                        ..sum
                    });
                if result.is_ok() {
                    series.audit_ended(began.elapsed());
                }
                (pause, failures) = match result {
                    Ok(_) => (period, 0),
                    Err(_) => (
                        backoff(failures, Duration::from_millis(500), LONGEST_RETRY),
                        failures + 1,
                    ),
                };
                if result.is_ok() || failures > QUIET_FAILURES {
                    latest.set(result);
                }
            }
        }
    })
}

async fn audit(
    host: &HostContext,
    api: &Api,
    policy: &Arc<Policy>,
    memory: &Arc<Mutex<AuditMemory>>,
) -> Result<AuditStatus, Problem> {
    let scan = Scan::start(api.clone(), &[policy], &host.api, ThreadPriority::Lowest).await;
    let mut scan = scan.map_err(cannot_start)?;

    let mut reports = Reports::open(&host.api, &policy.name).await;
    let mut tally = AuditTally::default();
    while let Some(page) = scan.next_audited(policy, memory).await {
        for (object, findings) in page {
            tally.add(&object.key, &findings);
            reports.write(&object, &findings).await;
        }
    }

    memory.lock().end_audit();
    // Delete old reports only after a complete scan, since an object that was not listed may still need its report.
    if scan.faults.is_empty() {
        reports.delete_the_rest().await;
    }
    let faults = scan.faults.into_iter().chain(reports.fault);
    Ok(AuditStatus {
        message: text::clipped(&text::some_of(faults), 1024),
        ..tally.finish()
    })
}

fn cannot_start(error: anyhow::Error) -> Problem {
    if error
        .downcast_ref::<ApiError>()
        .is_none_or(|error| error.code != 403)
    {
        return incomplete(&format!("{error:#}"));
    }
    let message = format!("it cannot audit: {error}; add the RBAC, as `oarlock load` does");
    Problem::stalled("Forbidden", message)
}

pub fn incomplete(cause: &str) -> Problem {
    Problem::stalled("AuditFailed", format!("its audit is not complete: {cause}"))
}
