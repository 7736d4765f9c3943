//! Sends Kubernetes Events from a background task, so that no reconcile waits for one.
//!
//! Sending is rate-limited, warnings go first, and new events are dropped while the queue is full.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use k8s_openapi::{
    api::core::v1::{Event as KubeEvent, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
};
use oarlock_core::model::{Digest, Event, Object, text};
use parking_lot::Mutex;
use serde_json::json;
use tokio::{sync::Notify, time::Instant};
use tokio_util::task::AbortOnDropHandle;

use crate::{Api, ApiError, Patch, Resource, clock};

/// The capacity of each of the two queues.
const MOST_WAITING: usize = 256;
/// The rate limit allows a burst of this many events, and then one per [`INTERVAL`].
const BURST: u32 = 25;
const INTERVAL: Duration = Duration::from_millis(200);

/// Queues and sends events. Each controller has its own recorder, so that a noisy controller cannot
/// crowd out the events of another.
pub struct Recorder {
    api: Api,
    source: String,
    waiting: Arc<Waiting>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Waiting {
    /// The queue of warnings, and then the queue of normal events.
    queues: Mutex<[VecDeque<QueuedEvent>; 2]>,
    added: Notify,
}

struct QueuedEvent {
    manifest: KubeEvent,
    /// If set, the event is sent only if the API server does not have it yet.
    may_be_recorded: bool,
}

impl Recorder {
    pub fn start(api: Api, source: String) -> Self {
        let waiting = Arc::<Waiting>::default();
        Self {
            source,
            _task: crate::task::spawn("sends events", drain(api.clone(), waiting.clone())),
            api,
            waiting,
        }
    }

    /// Queues an event about an object, unless the same event is queued already.
    ///
    /// Set `may_be_recorded` if an earlier host process may have sent this event. It is then not
    /// counted a second time.
    pub fn record(&self, about: &Object, event: &Event, may_be_recorded: bool) {
        let manifest = self.manifest(about, event);

        let mut queues = self.waiting.queues.lock();
        let queue = &mut queues[usize::from(!event.warning)];
        let is_same = |queued: &QueuedEvent| queued.manifest.metadata == manifest.metadata;
        if queue.len() < MOST_WAITING && !queue.iter().any(is_same) {
            queue.push_back(QueuedEvent {
                manifest,
                may_be_recorded,
            });
            self.waiting.added.notify_one();
        }
    }

    /// Sends an event at once, past the queue and its rate limit. It is for one that must not be dropped.
    pub async fn record_now(&self, about: &Object, event: &Event) {
        let event = QueuedEvent {
            manifest: self.manifest(about, event),
            may_be_recorded: false,
        };
        if let Err(error) = send(&self.api, &event).await {
            tracing::debug!("an event was not recorded: {error}");
        }
    }

    fn manifest(&self, about: &Object, event: &Event) -> KubeEvent {
        let key = &about.key;
        let now = Time(clock::now());
        let reason = if text::is_reason(&event.reason) {
            &event.reason
        } else {
            "Plugin"
        };
        let message = text::clipped(&event.message, 1024);
        let event_type = if event.warning { "Warning" } else { "Normal" };

        // The name is derived from the content, so a repeat conflicts with the first event and is
        // counted there.
        let stem: String = key
            .name
            .to_lowercase()
            .chars()
            .filter(char::is_ascii_alphanumeric)
            .take(63)
            .collect();
        let stem = if stem.is_empty() { "object" } else { &stem };
        let content = format!("{}\n{}\n{reason}\n{message}", about.uid, self.source);
        let id = Digest::of(content).short();
        let namespace = if key.namespace.is_empty() {
            "default"
        } else {
            &*key.namespace
        };

        KubeEvent {
            metadata: ObjectMeta {
                name: Some(format!("{stem}.{id}")),
                namespace: Some(namespace.into()),
                ..ObjectMeta::default()
            },
            involved_object: ObjectReference {
                api_version: Some(about.api_version.to_string()),
                kind: Some(key.kind.kind.to_string()),
                namespace: Some(key.namespace.to_string()),
                name: Some(key.name.to_string()),
                uid: Some(about.uid.to_string()),
                ..ObjectReference::default()
            },
            type_: Some(event_type.into()),
            reason: Some(reason.into()),
            message: Some(message),
            source: Some(EventSource {
                component: Some(self.source.clone()),
                host: None,
            }),
            first_timestamp: Some(now.clone()),
            last_timestamp: Some(now),
            count: Some(1),
            ..KubeEvent::default()
        }
    }
}

/// Sends the queued events one at a time, as fast as the rate limit allows.
async fn drain(api: Api, waiting: Arc<Waiting>) {
    // The rate limit is a token bucket, and this is the time at which it will be full again.
    let mut full_at = Instant::now();
    loop {
        // Each event that is sent moves `full_at` on by one interval. Sleep only while it is more than a whole
        // burst ahead, which means that the bucket is empty.
        let until_full = full_at.duration_since(Instant::now());
        tokio::time::sleep(until_full.saturating_sub(INTERVAL * BURST)).await;

        let next = waiting
            .queues
            .lock()
            .iter_mut()
            .find_map(VecDeque::pop_front);
        let Some(event) = next else {
            waiting.added.notified().await;
            continue;
        };

        full_at = full_at.max(Instant::now()) + INTERVAL;
        if let Err(error) = send(&api, &event).await {
            tracing::debug!("an event was not recorded: {error}");
        }
    }
}

/// Creates the Event, or raises its count if it exists.
async fn send(api: &Api, event: &QueuedEvent) -> Result<(), ApiError> {
    let manifest = &event.manifest;
    let events = Resource::known("v1", "Event", true);
    let key = events.key(
        manifest.metadata.namespace.as_deref().unwrap_or_default(),
        manifest.metadata.name.as_deref().unwrap_or_default(),
    );
    if event.may_be_recorded && api.get(&events, &key).await?.is_some() {
        return Ok(());
    }

    match api.create(&events, &json!(manifest)).await {
        Err(error) if error.is_conflict() => {
            let count = api
                .get(&events, &key)
                .await?
                .and_then(|event| event["count"].as_i64())
                .unwrap_or(1);
            // A `KubeEvent` would add its required fields to the patch.
            let patch = json!({"count": count + 1, "lastTimestamp": manifest.last_timestamp});
            api.patch(&events, &key, "oarlock", Patch::Merge(&patch))
                .await
                .map(drop)
        }
        other => other.map(drop),
    }
}
