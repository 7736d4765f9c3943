//! Does for the children in `shop` what Kubernetes' own controllers would: it makes them ready, and lets claims go.

use std::{
    sync::mpsc::{RecvTimeoutError, Sender, channel},
    time::Duration,
};

use crate::support::*;

/// It works until it is dropped.
pub struct StandIn {
    _stop: Sender<()>,
}

impl StandIn {
    pub fn start(client: &Client) -> Self {
        let (stop, stopped) = channel();
        let client = client.clone();
        std::thread::spawn(move || {
            while stopped.recv_timeout(Duration::from_millis(100)) == Err(RecvTimeoutError::Timeout)
            {
                for (path, patch) in pending(&client) {
                    // The object may have changed since the list, and is then seen again.
                    client
                        .call("PATCH", &path, Some(("merge-patch+json", &patch)))
                        .ok();
                }
            }
        });
        Self { _stop: stop }
    }
}

/// The patches that are due, each with its path.
pub fn pending(client: &Client) -> Vec<(String, Value)> {
    let now = format!("{:.0}", jiff::Timestamp::now());
    let mut all = Vec::new();
    for kind in ["Deployment", "Job", "PersistentVolumeClaim"] {
        let list = client
            .call("GET", &Client::path(kind, "shop/"), None)
            .unwrap_or_default();
        for object in list["items"].as_array().into_iter().flatten() {
            let (metadata, status) = (&object["metadata"], &object["status"]);
            let (subresource, patch) = match kind {
                _ if metadata["deletionTimestamp"].is_string() => {
                    ("", json!({"metadata": {"finalizers": []}}))
                }
                "Deployment" if status["observedGeneration"] != metadata["generation"] => {
                    let count = &object["spec"]["replicas"];
                    let status = json!({"observedGeneration": metadata["generation"], "replicas": count, "updatedReplicas": count, "readyReplicas": count, "availableReplicas": count});
                    ("/status", json!({"status": status}))
                }
                "Job" if status["succeeded"].is_null() => {
                    let conditions = ["SuccessCriteriaMet", "Complete"]
                        .map(|it| json!({"type": it, "status": "True"}));
                    let status = json!({"conditions": conditions, "succeeded": 1, "startTime": now, "completionTime": now});
                    ("/status", json!({"status": status}))
                }
                "PersistentVolumeClaim" if status["phase"] != "Bound" => {
                    ("/status", json!({"status": {"phase": "Bound"}}))
                }
                _ => continue,
            };
            let version = json!({"metadata": {"resourceVersion": metadata["resourceVersion"]}});
            all.push((
                Client::path(kind, &Client::name_of(object)) + subresource,
                merged(patch, version),
            ));
        }
    }
    all
}
