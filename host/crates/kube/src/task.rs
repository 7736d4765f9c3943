//! Starts the tasks that the host cannot do without.
//!
//! A host that has lost such a task would keep answering its probes while some of its work is never
//! done. So a panic in one ends the process, and whatever runs the host starts a new one.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use tokio_util::task::AbortOnDropHandle;

/// Runs `work` until it ends or the handle is dropped. `name` completes "the task that …".
pub fn spawn(
    name: &'static str,
    work: impl Future<Output = ()> + Send + 'static,
) -> AbortOnDropHandle<()> {
    // An async block around `work` would hold it twice, and so double the memory of each task.
    let guarded = AssertUnwindSafe(work).catch_unwind().map(move |ended| {
        if ended.is_err() {
            exit(&format!("the task that {name} has panicked"));
        }
    });
    AbortOnDropHandle::new(tokio::spawn(guarded))
}

/// Ends the process with the exit status for "could not run".
pub fn exit(cause: &str) -> ! {
    tracing::error!("exiting, since {cause}");
    std::process::exit(2)
}

#[cfg(test)]
mod tests {
    const IS_CHILD: &str = "OARLOCK_TEST_TASK_PANICS";

    /// The test runs itself in a child process, since it expects that process to exit.
    #[tokio::test]
    async fn a_panic_ends_the_process() {
        if std::env::var_os(IS_CHILD).is_some() {
            super::spawn("is tested", async { panic!("on purpose") })
                .await
                .ok();
            return;
        }
        let mut child = std::process::Command::new(std::env::current_exe().unwrap());
        child
            .arg("task::tests::a_panic_ends_the_process")
            .env(IS_CHILD, "1");
        assert_eq!(child.output().unwrap().status.code(), Some(2));
    }
}
