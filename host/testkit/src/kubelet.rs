//! Stands in for the kubelets: it runs nothing, and reports on Pods as it is told to.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{Client, RUNTIME};

#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    /// The Pod becomes ready, or succeeds if its restart policy is not `Always`.
    Ready,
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
        Fate::Failed => "Failed",
        Fate::Ready if pod["spec"]["restartPolicy"] == "Always" => "Running",
        Fate::Ready => "Succeeded",
    };
    let ready = json!({"type": "Ready", "status": if phase == "Running" { "True" } else { "False" }, "lastTransitionTime": format!("{:.0}", jiff::Timestamp::now())});
    let is_settled = [phase, "Failed", "Succeeded"]
        .iter()
        .any(|settled| pod["status"]["phase"] == *settled);
    (!is_settled).then(|| json!({"phase": phase, "conditions": [ready]}))
}
