//! Keeps one policy task running for each WasmPolicy. On the leader, it also deletes the reports of the policies that are
//! no longer audited.

use std::sync::Arc;

use oarlock_core::api::API_VERSION;
use oarlock_kube::{Cache, CacheEvent, Scope};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::{board::Board, reports::ReportCleanup, task::PolicyTask};
use crate::operator::{HostContext, driver::Driver, fitness::LackReporter};

/// Never returns, since the webhook needs the policies until the process ends. `startup` keeps a new host unready until
/// every policy has settled for the first time.
pub async fn supervise(host: Arc<HostContext>, startup: LackReporter) {
    let driver = Driver::new(CancellationToken::new());
    let changed = Arc::new(Notify::new());
    let (tasks, signal) = (driver.clone(), changed.clone());
    let listen = move |event: CacheEvent<'_>| {
        if let CacheEvent::Changed { new: Some(new), .. } = event {
            tasks.wake(new);
        }
        signal.notify_one();
    };
    let policies = Cache::start(
        &host.api,
        Scope::all(API_VERSION, "WasmPolicy"),
        Arc::new(listen),
    );
    let board = Arc::new(Board::new(host.clone(), changed.clone(), startup));
    let mut leading = host.leading.clone();
    let mut cleanup: Option<ReportCleanup> = None;

    loop {
        tokio::select! {
            () = changed.notified() => {}
            Ok(()) = leading.changed() => {}
        }
        if !policies.is_up_to_date() {
            board.mark_stale();
            continue;
        }

        let objects = policies.all();
        for unposted in board.set_policies(&objects) {
            driver.wake(unposted);
        }
        driver.keep_only(|uid| objects.iter().any(|object| *object.uid == *uid));
        for object in &objects {
            driver.start(object, |wake| {
                let task = PolicyTask::new(&host, &policies, &board, object, wake);
                (
                    task,
                    tracing::info_span!("policy", policy = &*object.key.name),
                )
            });
        }

        // Dropping a clean-up aborts it. One that has finished is kept, so that it is not repeated.
        if !host.leads_policies() {
            cleanup = None;
        } else if let Some(audited) = board.audited()
            && cleanup.as_ref().is_none_or(|it| it.audited != audited)
        {
            cleanup = Some(ReportCleanup::start(&host.api, audited));
        }
    }
}
