//! The objects of one kind as the host last saw them, its own writes included.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::{
    Api, ApiError, Resource,
    follower::Follower,
    store::{Store, Swap},
    watch::{Sighting, Slice},
};
use crate::model::{GroupKind, Namespaces, Object, ObjectKey, Query, Selector};

/// What a cache holds.
#[derive(Clone, Debug, PartialEq)]
pub struct Scope {
    pub api_version: String,
    pub kind: String,
    pub namespaces: Namespaces,
    /// Empty: all.
    pub names: Vec<String>,
    pub labels: Selector,
    pub metadata_only: bool,
    /// Show the first list as it arrives, so that work can begin before its last page.
    pub early: bool,
    /// Hold the content only of objects with these labels or this finalizer.
    pub content_for: Option<(Selector, String)>,
    /// Index by the parent of this kind, namespaced or not, that an object claims.
    pub parent: Option<(GroupKind, bool)>,
}

impl Scope {
    pub fn all(api_version: &str, kind: &str) -> Self {
        Self {
            api_version: api_version.into(),
            kind: kind.into(),
            namespaces: Namespaces::All,
            names: Vec::new(),
            labels: Selector::default(),
            metadata_only: false,
            early: false,
            content_for: None,
            parent: None,
        }
    }

    pub(super) fn slices<'a>(&'a self, resource: &Resource, labels: &'a str) -> Vec<Slice<'a>> {
        let namespaces = if resource.namespaced { self.namespaces.each() } else { vec![None] };
        let names: Vec<_> = if self.names.is_empty() {
            vec![None]
        } else {
            self.names.iter().map(|name| Some(&**name)).collect()
        };
        let slice = |namespace: Option<&'a str>, name| Slice {
            namespace: namespace.unwrap_or_default(),
            name,
            labels,
            metadata_only: self.metadata_only,
        };
        namespaces
            .into_iter()
            .flat_map(|namespace| names.iter().map(move |name| slice(namespace, *name)))
            .collect()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Loading {
    Underway,
    Done,
    /// The API server has no such kind, so there are no such objects.
    NotServed,
    /// It has never loaded.
    Failed(ApiError),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    List,
    Watch,
    /// A reply to one of the host's own requests.
    Reply,
}

pub enum Notice<'a> {
    Changed {
        old: Option<&'a Object>,
        new: Option<&'a Object>,
        origin: Origin,
    },
    /// [`Cache::loading`] or [`Cache::fault`] has changed.
    Loading,
}

pub type Listener = Arc<dyn Fn(Notice<'_>) + Send + Sync>;

/// The watch ends when this is dropped.
pub struct Cache {
    pub scope: Scope,
    state: Mutex<State>,
    listener: Listener,
    hurry: Arc<Notify>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
pub(super) struct State {
    pub store: Store,
    pub resource: Option<Arc<Resource>>,
    pub not_served: bool,
    /// For each slice, the version up to which the store has heard of everything, once it has loaded.
    pub progress: Vec<Option<u64>>,
    pub faults: BTreeMap<usize, ApiError>,
}

impl Cache {
    pub fn start(api: &Api, scope: Scope, listener: Listener) -> Arc<Self> {
        let (started, ready) = tokio::sync::oneshot::channel();
        let hurry = Arc::new(Notify::new());
        let follower = (api.clone(), scope.clone(), hurry.clone());
        let task = tokio::spawn(async move {
            if let Ok(cache) = ready.await {
                Follower { api: follower.0, scope: follower.1, hurry: follower.2, cache }.run().await;
            }
        });
        let state = Mutex::new(State { store: Store::indexed_by(scope.parent.clone()), ..State::default() });
        let cache = Arc::new(Self { scope, state, listener, hurry, _task: AbortOnDropHandle::new(task) });
        started.send(Arc::downgrade(&cache)).ok();
        cache
    }

    /// A cache that only signals that something has changed.
    pub fn signalling(api: &Api, scope: Scope, signal: impl Fn() + Send + Sync + 'static) -> Arc<Self> {
        Self::start(api, scope, Arc::new(move |_| signal()))
    }

    pub fn loading(&self) -> Loading {
        let state = self.state.lock();
        match state.faults.values().next() {
            _ if state.resource.is_some() && state.progress.iter().all(Option::is_some) => Loading::Done,
            _ if state.not_served => Loading::NotServed,
            Some(fault) => Loading::Failed(fault.clone()),
            None => Loading::Underway,
        }
    }

    /// Why it is falling behind, if it is.
    pub fn fault(&self) -> Option<ApiError> {
        self.state.lock().faults.values().next().cloned()
    }

    pub fn resource(&self) -> Option<Arc<Resource>> {
        self.state.lock().resource.clone()
    }

    /// Cuts short a wait after a failure, or for the kind to be served.
    pub fn hurry(&self) {
        self.hurry.notify_waiters();
    }

    pub fn get(&self, key: &ObjectKey) -> Option<Object> {
        self.state.lock().store.objects.get(key).cloned()
    }

    pub fn all(&self) -> Vec<Object> {
        self.state.lock().store.objects.values().cloned().collect()
    }

    pub fn claimants(&self, parent: &ObjectKey) -> Vec<Object> {
        self.state.lock().store.claimants(parent).cloned().collect()
    }

    pub fn read(&self, query: &Query) -> Vec<Object> {
        let (kind, namespace) = match query {
            Query::Get(key) => return self.get(key).into_iter().collect(),
            Query::Select { kind, namespace, .. } => (kind, namespace.as_deref()),
        };
        let state = self.state.lock();
        let from =
            state.store.objects.range(ObjectKey::new(kind.clone(), namespace.unwrap_or_default(), "")..);
        let within =
            from.take_while(|(key, _)| namespace.is_none_or(|namespace| *key.namespace == *namespace));
        within.map(|(_, object)| object).filter(|object| query.matches(object)).cloned().collect()
    }

    /// Shows at once what a reply said. Returns false if it is not for this cache to hold.
    pub fn learn(&self, object: &Object) -> bool {
        let mut state = self.state.lock();
        let Some(resource) = &state.resource else { return false };
        let slice = self.scope.slices(resource, "").iter().position(|slice| slice.holds(&object.key));
        let fits = *object.api_version == *resource.api_version && object.key.kind == resource.kind;
        let Some(slice) = slice.filter(|_| fits && object.matches(&self.scope.labels)) else { return false };
        // If the watch is past this version and does not hold it, it has gone since.
        let overtaken = state.progress[slice].is_some_and(|progress| progress >= object.version);
        if overtaken && !state.store.objects.contains_key(&object.key) {
            return true;
        }
        let swap = state.store.put(self.trim(object.clone()));
        drop(state);
        self.tell(swap, Origin::Reply);
        true
    }

    /// Shows at once that an object is gone.
    pub fn forget(&self, gone: &Object) {
        let swap = self.state.lock().store.bury(&gone.key, &gone.uid);
        self.tell(swap, Origin::Reply);
    }

    pub(super) fn trim(&self, object: Object) -> Object {
        match &self.scope.content_for {
            Some((labels, finalizer)) if !object.matches(labels) && !object.has_finalizer(finalizer) => {
                object.without_content()
            }
            _ => object,
        }
    }

    fn tell(&self, swaps: impl IntoIterator<Item = Swap>, origin: Origin) {
        for (old, new) in swaps {
            (self.listener)(Notice::Changed { old: old.as_ref(), new: new.as_ref(), origin });
        }
    }

    pub(super) fn change(&self, change: impl FnOnce(&mut State) -> Vec<Swap>) {
        let before = (self.loading(), self.fault());
        let swaps = change(&mut self.state.lock());
        self.tell(swaps, Origin::List);
        if before != (self.loading(), self.fault()) {
            (self.listener)(Notice::Loading);
        }
    }

    pub(super) fn see(&self, slice: usize, resource: &Resource, seen: &Sighting<'_>) {
        let is_news = !seen.deleted && !self.state.lock().store.knows(&seen.key, &seen.uid, seen.version);
        let object = is_news.then(|| seen.parse(resource)).flatten();
        let mut state = self.state.lock();
        state.progress[slice] = Some(seen.version);
        let swap = match object {
            Some(object) => state.store.put(self.trim(object)),
            None if seen.deleted => state.store.saw_deletion(&seen.key, &seen.uid, seen.version),
            None => None,
        };
        drop(state);
        self.tell(swap, Origin::Watch);
    }
}
