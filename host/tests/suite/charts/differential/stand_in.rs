//! Writes the status that kubelets and the workload controllers would, which costs far less than running those.

use std::time::Duration;

use super::chart::Kind;
use crate::support::*;

/// How long a Job or a Pod runs. A player that does not wait for one has time to show that.
const RUN_TIME: Duration = Duration::from_millis(60);

/// A Job or a Pod that is to fail once.
pub struct Failure {
    pub name: String,
    /// How many of its runs succeed first.
    pub after_runs: usize,
}

/// Answers one event of a watch.
pub fn react(
    client: &Client,
    kind: Kind,
    event: &str,
    object: &Value,
    failure: &mut Option<Failure>,
) {
    let generation = &object["metadata"]["generation"];
    let status = match (kind, event) {
        (Kind::Job | Kind::Pod, "ADDED") => ending(kind, fails(object, failure)),
        (Kind::PersistentVolumeClaim, "ADDED") => json!({"phase": "Bound"}),
        (Kind::Deployment, "ADDED" | "MODIFIED")
            if object["status"]["observedGeneration"] != *generation =>
        {
            let conditions = [
                json!({"type": "Available", "status": "True"}),
                json!({"type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable"}),
            ];
            json!({"observedGeneration": generation, "conditions": conditions})
        }
        _ => return,
    };
    let path = Client::path(&kind.name(), &Client::name_of(object)) + "/status";
    let patch = json!({"metadata": {"uid": uid(object)}, "status": status});
    let client = client.clone();
    RUNTIME.spawn(async move {
        if kind.runs() {
            tokio::time::sleep(RUN_TIME).await;
        }
        // The object may be gone by now. A second try gets past a connection that the server has just closed.
        for _ in 0..2 {
            let body = Some(("merge-patch+json", &patch));
            if client.send("PATCH", &path, body).await.is_ok() {
                break;
            }
        }
    });
}

fn fails(object: &Value, failure: &mut Option<Failure>) -> bool {
    match failure {
        Some(it) if object["metadata"]["name"] != it.name => false,
        Some(it) if it.after_runs > 0 => {
            it.after_runs -= 1;
            false
        }
        _ => failure.take().is_some(),
    }
}

fn ending(kind: Kind, fails: bool) -> Value {
    let now = format!("{:.0}", jiff::Timestamp::now());
    let conditions = |names: [&str; 2]| names.map(|it| json!({"type": it, "status": "True"}));
    match (kind, fails) {
        (Kind::Pod, false) => json!({"phase": "Succeeded"}),
        (Kind::Pod, true) => json!({"phase": "Failed"}),
        (_, false) => {
            json!({"conditions": conditions(["SuccessCriteriaMet", "Complete"]), "succeeded": 1, "startTime": now, "completionTime": now})
        }
        (_, true) => {
            json!({"conditions": conditions(["FailureTarget", "Failed"]), "failed": 1, "startTime": now})
        }
    }
}
