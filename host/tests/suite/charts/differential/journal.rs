//! Watches the objects of all releases, and keeps what happened to them in the order of etcd's revisions.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures::{AsyncBufReadExt, StreamExt};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::{
    chart::Kind,
    observe::{Change, Key, Object, Objects, Record},
    stand_in::{self, Failure},
    templates::{SIDE_LABEL, blank},
};
use crate::support::*;

/// The side of the objects that [`Journal::catch_up`] writes to.
const MARKERS: &str = "shop";

/// What is known of one release.
#[derive(Default)]
pub struct Side {
    /// The release's parent, if Oarlock has the release.
    pub parent: Option<Value>,
    /// The hook that is to fail.
    pub failure: Option<Failure>,
    /// The objects as they are now, including those that are being deleted.
    pub live: Objects,
    /// The objects at the last [`Journal::take`].
    before: Objects,
    /// The changes since then, by resourceVersion.
    changes: BTreeMap<u64, Change>,
}

/// The watches, and what they have seen. Dropping it ends them.
pub struct Journal {
    client: Client,
    sides: Arc<Mutex<HashMap<String, Side>>>,
    /// For each kind, the last resourceVersion that its watch has delivered.
    delivered: HashMap<Kind, Arc<AtomicU64>>,
    marks: AtomicU64,
    watches: Vec<tokio::task::JoinHandle<()>>,
}

impl Journal {
    pub fn start(client: &Client) -> Self {
        let mut journal = Self {
            client: client.clone(),
            sides: Arc::default(),
            delivered: HashMap::new(),
            marks: AtomicU64::new(0),
            watches: Vec::new(),
        };
        for kind in Kind::ALL {
            client.apply(marker(kind));
            let delivered = journal.delivered.entry(kind).or_default().clone();
            let client = client.clone();
            journal.watch(&kind.name(), move |side, event, object| {
                stand_in::react(&client, kind, event, object, &mut side.failure);
                side.note(kind, event, object);
                delivered.store(resource_version(object), Ordering::SeqCst);
            });
        }
        journal.watch("Shop", |side, event, parent| {
            side.parent = (event != "DELETED").then(|| parent.clone());
        });
        journal
    }

    fn watch(&mut self, kind: &str, handle: impl Fn(&mut Side, &str, &Value) + Send + 'static) {
        let (client, sides) = (self.client.clone(), self.sides.clone());
        let path = Client::path(kind, "") + "?watch=1&labelSelector=" + SIDE_LABEL;
        self.watches.push(RUNTIME.spawn(async move {
            let mut since = String::new();
            loop {
                let request = http::Request::get(format!("{path}&resourceVersion={since}"));
                let request = request.body(Vec::new()).unwrap();
                let Ok(stream) = client.0.request_stream(request).await else {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                };
                let mut lines = std::pin::pin!(stream.lines());
                while let Some(Ok(line)) = lines.next().await {
                    let event: Value = serde_json::from_str(&line).unwrap();
                    let object = &event["object"];
                    // Loading a chart can change a CRD, which ends its watches. No release is in play then.
                    if event["type"] == "ERROR" {
                        since.clear();
                        break;
                    }
                    since = resource_version(object).to_string();
                    let side = text(&object["metadata"]["labels"][SIDE_LABEL]).to_owned();
                    let mut sides = sides.lock();
                    handle(sides.entry(side).or_default(), text(&event["type"]), object);
                }
            }
        }));
    }

    /// `name` is the release's namespace.
    pub fn side(&self, name: &str) -> MappedMutexGuard<'_, Side> {
        MutexGuard::map(self.sides.lock(), |all| all.entry(name.into()).or_default())
    }

    /// Waits until every earlier write to these kinds has been seen. A watch keeps its kind's order,
    /// so it is enough to write to one more object of each kind, and to wait for that.
    pub fn catch_up(&self, kinds: &BTreeSet<Kind>) {
        let mark = self.marks.fetch_add(1, Ordering::SeqCst).to_string();
        let patch = json!({"metadata": {"annotations": {"mark": mark}}});
        let write = |kind: &Kind| {
            let name = Client::name_of(&marker(*kind));
            let written = self.client.patch(&kind.name(), &name, patch.clone());
            (&self.delivered[kind], resource_version(&written))
        };
        let awaited: Vec<_> = kinds.iter().map(write).collect();
        eventually("the watches have caught up", || {
            (awaited.iter())
                .all(|(delivered, version)| delivered.load(Ordering::SeqCst) >= *version)
        });
    }

    /// Waits until the cluster's own controllers have finished with the objects of these sides.
    pub fn settle(&self, sides: [&str; 2], kinds: &BTreeSet<Kind>) {
        let unsettled = || sides.iter().find_map(|side| self.side(side).unsettled());
        until("the objects have settled", || {
            if unsettled().is_none() {
                self.catch_up(kinds);
            }
            unsettled().map_or(Ok(()), |key| Err(format!("{key} has not")))
        });
    }

    /// Returns what has happened to a side since the last call.
    pub fn take(&self, side: &str) -> Record {
        let mut side = self.side(side);
        let record = Record {
            before: std::mem::take(&mut side.before),
            changes: std::mem::take(&mut side.changes).into_values().collect(),
        };
        side.before = record.after();
        record
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        self.watches.iter().for_each(|watch| watch.abort());
    }
}

impl Side {
    fn note(&mut self, kind: Kind, event: &str, manifest: &Value) {
        let key = Key::of(kind, manifest);
        let object = Arc::new(Object::of(kind, manifest));
        // An object counts as gone from the moment at which its deletion begins.
        let is_gone = event == "DELETED" || object.is_terminating;
        let change = Change {
            key: key.clone(),
            object: (!is_gone).then(|| object.clone()),
        };
        self.changes.insert(resource_version(manifest), change);
        match event {
            "DELETED" => self.live.remove(&key),
            _ => self.live.insert(key, object),
        };
    }

    /// Names an object that is being deleted, that the garbage collector will delete, or that still runs.
    fn unsettled(&self) -> Option<Key> {
        let parent = self.parent.as_ref().map(uid);
        let is_unsettled = |object: &Object| {
            object.is_terminating
                || object.progress == Some("running")
                || (object.owner.is_some() && object.owner != parent)
        };
        let found = self.live.iter().find(|(_, object)| is_unsettled(object));
        found.map(|(key, _)| key.clone())
    }
}

fn marker(kind: Kind) -> Value {
    let namespace = if kind.is_namespaced() { MARKERS } else { "" };
    let name = match kind {
        Kind::CustomResourceDefinition => "markers.marker.test.example",
        _ => "marker",
    };
    blank(kind, namespace, name, MARKERS)
}

pub fn resource_version(object: &Value) -> u64 {
    let version = text(&object["metadata"]["resourceVersion"]);
    version.parse().unwrap()
}
