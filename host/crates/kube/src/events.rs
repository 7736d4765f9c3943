//! Sends events off the critical path: rate-limited, warnings first, and dropped when too many wait.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use oarlock_core::model::{Digest, Event, Object, text};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{sync::Notify, time::Instant};
use tokio_util::task::AbortOnDropHandle;

use crate::{Api, ApiError, Patch, Resource};

const MOST_WAITING: usize = 256;
const BURST: u32 = 25;
const INTERVAL: Duration = Duration::from_millis(200);

/// One for each controller, so that one cannot crowd out another's.
pub struct Recorder {
    source: String,
    waiting: Arc<Waiting>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Waiting {
    /// Warnings, then the others. With each, whether it is to be sent only if it is not there.
    queues: Mutex<[VecDeque<(Value, bool)>; 2]>,
    added: Notify,
}

impl Recorder {
    pub fn start(api: Api, source: String) -> Self {
        let waiting = Arc::<Waiting>::default();
        Self {
            source,
            _task: crate::task::spawn("sends events", drain(api, waiting.clone())),
            waiting,
        }
    }

    /// With `may_be_recorded`, an earlier host may have sent it already, and then it is not repeated.
    pub fn record(&self, about: &Object, event: &Event, may_be_recorded: bool) {
        let (key, now) = (&about.key, format!("{:.0}", jiff::Timestamp::now()));
        let reason = if text::is_reason(&event.reason) {
            &event.reason
        } else {
            "Plugin"
        };
        let message = text::clipped(&event.message, 1024);
        let stem: String = key
            .name
            .to_lowercase()
            .chars()
            .filter(char::is_ascii_alphanumeric)
            .take(63)
            .collect();
        let id = Digest::of(format!(
            "{}\n{}\n{reason}\n{message}",
            about.uid, self.source
        ))
        .short();
        let manifest = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {
                "name": format!("{}.{id}", if stem.is_empty() { "object" } else { &stem }),
                "namespace": if key.namespace.is_empty() { "default" } else { &*key.namespace },
            },
            "involvedObject": {
                "apiVersion": *about.api_version, "kind": *key.kind.kind,
                "namespace": *key.namespace, "name": *key.name, "uid": *about.uid,
            },
            "type": if event.warning { "Warning" } else { "Normal" },
            "reason": reason,
            "message": message,
            "source": {"component": self.source},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        });
        let queue = &mut self.waiting.queues.lock()[usize::from(!event.warning)];
        if queue.len() < MOST_WAITING
            && queue
                .iter()
                .all(|(other, _)| other["metadata"] != manifest["metadata"])
        {
            queue.push_back((manifest, may_be_recorded));
            self.waiting.added.notify_one();
        }
    }
}

async fn drain(api: Api, waiting: Arc<Waiting>) {
    // When the allowance will be whole again.
    let mut repaid = Instant::now();
    loop {
        tokio::time::sleep(
            repaid
                .duration_since(Instant::now())
                .saturating_sub(INTERVAL * BURST),
        )
        .await;
        let next = waiting
            .queues
            .lock()
            .iter_mut()
            .find_map(VecDeque::pop_front);
        let Some((manifest, may_be_recorded)) = next else {
            waiting.added.notified().await;
            continue;
        };
        repaid = repaid.max(Instant::now()) + INTERVAL;
        if let Err(error) = send(&api, &manifest, may_be_recorded).await {
            tracing::debug!("an event was not recorded: {error}");
        }
    }
}

async fn send(api: &Api, manifest: &Value, may_be_recorded: bool) -> Result<(), ApiError> {
    let (events, text) = (Resource::known("v1", "Event", true), |field: &str| {
        manifest["metadata"][field].as_str().unwrap_or_default()
    });
    let key = events.key(text("namespace"), text("name"));
    if may_be_recorded && api.get(&events, &key).await?.is_some() {
        return Ok(());
    }
    match api.create(&events, manifest, false).await {
        Err(error) if error.is_conflict() => {
            let count = api
                .get(&events, &key)
                .await?
                .and_then(|event| event["count"].as_i64())
                .unwrap_or(1);
            let again = json!({"count": count + 1, "lastTimestamp": manifest["lastTimestamp"]});
            api.patch(&events, &key, "oarlock", Patch::Merge(&again))
                .await
                .map(drop)
        }
        other => other.map(drop),
    }
}
