//! Stands in for the kubelets: it runs nothing, and reports on Pods as it is told to.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{Client, RUNTIME};

#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    /// The Pod becomes ready, or succeeds if its restart policy is not `Always`. It seems to have been ready for an
    /// hour, so that no rollout waits for it to stay up.
    Ready,
    /// Like `Ready`, from now on.
    JustStarted,
    /// Its container has exited with the code 3 again and again.
    CrashLooping,
    Failed,
    /// The Pod's status is left unchanged.
    Pending,
}

type Judge = Box<dyn Fn(&Value) -> Fate + Send>;

pub struct Kubelet {
    judge: Arc<Mutex<Judge>>,
    task: tokio::task::JoinHandle<()>,
}

impl Kubelet {
    /// Every Pod becomes ready, until [`Self::judge`] says otherwise.
    pub fn start(client: &Client) -> Self {
        let judge: Arc<Mutex<Judge>> = Arc::new(Mutex::new(Box::new(|_| Fate::Ready)));
        let (client, shared) = (client.clone(), judge.clone());
        let task = RUNTIME.spawn(async move {
            loop {
                let pods = client.send("GET", "/api/v1/pods?resourceVersion=0", None).await.unwrap_or_default();
                for pod in pods["items"].as_array().into_iter().flatten() {
                    let Some(status) = report(pod, shared.lock()(pod)) else { continue };
                    let patch = json!({"metadata": {"resourceVersion": pod["metadata"]["resourceVersion"]}, "status": status});
                    let path = Client::path("Pod", &format!("{}/status", Client::name_of(pod)));
                    client.send("PATCH", &path, Some(("merge-patch+json", &patch))).await.ok();
                }
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        });
        Self { judge, task }
    }

    /// Sets the function that decides what happens to each Pod.
    pub fn judge(&self, judge: impl Fn(&Value) -> Fate + Send + 'static) {
        *self.judge.lock() = Box::new(judge);
    }
}

impl Drop for Kubelet {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Returns the status to write, or `None` if the Pod needs no change or has already ended.
fn report(pod: &Value, fate: Fate) -> Option<Value> {
    let phase = match fate {
        Fate::Pending => return None,
        Fate::CrashLooping => return crash_loop(pod),
        Fate::Failed => "Failed",
        _ if pod["spec"]["restartPolicy"] == "Always" => "Running",
        Fate::Ready | Fate::JustStarted => "Succeeded",
    };
    let age = jiff::SignedDuration::from_hours(i64::from(fate == Fate::Ready));
    let ready = json!({"type": "Ready", "status": if phase == "Running" { "True" } else { "False" }, "lastTransitionTime": format!("{:.0}", jiff::Timestamp::now() - age)});
    let is_settled = [phase, "Failed", "Succeeded"]
        .iter()
        .any(|settled| pod["status"]["phase"] == *settled);
    (!is_settled).then(|| json!({"phase": phase, "conditions": [ready]}))
}

fn crash_loop(pod: &Value) -> Option<Value> {
    let container = &pod["spec"]["containers"][0];
    let status = json!({
        "name": container["name"], "image": container["image"], "imageID": "", "ready": false, "restartCount": 2,
        "state": {"waiting": {"reason": "CrashLoopBackOff"}},
        "lastState": {"terminated": {"exitCode": 3, "reason": "Error"}},
    });
    let ready = json!({"type": "Ready", "status": "False"});
    let is_reported = pod["status"]["containerStatuses"].is_array();
    (!is_reported)
        .then(|| json!({"phase": "Running", "conditions": [ready], "containerStatuses": [status]}))
}
