//! Keeps one policy task running for each WasmPolicy, and has the reports deleted that none of them needs.

use std::sync::Arc;

use oarlock_core::api::API_VERSION;
use oarlock_kube::{Cache, CacheEvent, Scope};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::{board::Board, reports::ReportCleanup, task::PolicyTask};
use crate::operator::{HostContext, driver::Driver, fitness::LackReporter};

/// Never returns, since the webhook needs the policies until the process ends.
pub async fn supervise(host: Arc<HostContext>, first_list: LackReporter) {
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
    let board = Arc::new(Board::new(host.clone(), changed.clone(), first_list));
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
        for awaited in board.list(&objects) {
            driver.wake(awaited);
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

        let audited = board.audited();
        let leads = host.leads_policies();
        cleanup
            .take_if(|cleanup| !leads || audited.as_ref().is_some_and(|it| *it != cleanup.audited));
        if leads && let Some(audited) = audited {
            cleanup.get_or_insert_with(|| ReportCleanup::start(&host.api, audited));
        }
    }
}
