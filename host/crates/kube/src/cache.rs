//! The objects of one kind as the host last saw them, its own writes included.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use oarlock_core::model::{
    GroupKind, Namespaces, Object, ObjectKey, ParentScope, Query, Selector, marks,
};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Api, ApiError, Resource,
    outage::Outage,
    store::{Store, Transition},
    watch::{Partition, WatchEvent},
};

/// With [`Scope::content_on_demand`], how long a large object's content is kept after its last
/// read.
const CONTENT_KEPT_FOR: Duration = Duration::from_secs(1800);

/// How long a read waits for a cache that is catching up.
const READ_PATIENCE: Duration = Duration::from_secs(4);

/// What a cache holds.
#[derive(Clone, Debug, PartialEq)]
pub struct Scope {
    pub api_version: String,
    pub kind: String,
    pub namespaces: Namespaces,
    /// Empty means all names.
    pub names: Vec<String>,
    pub labels: Selector,
    pub metadata_only: bool,
    /// Store the objects of the first list as they arrive, so that work can begin before its last page.
    pub streams_first_list: bool,
    /// Keep the content only of the parents in this scope, and of those that still have the finalizer
    /// or the conditions of the controller with this name.
    pub content_for: Option<(ParentScope, String)>,
    /// Keep the content of a large object only if it has been read recently. Otherwise
    /// [`Cache::with_content`] fetches it.
    pub content_on_demand: bool,
    /// Index the objects by the parent that they name. This is the parent's kind, and whether that
    /// kind is namespaced.
    pub parent: Option<(GroupKind, bool)>,
}

impl Scope {
    /// Whether the cache may watch its kind in this API version. A cache of children accepts any,
    /// since a grant covers a kind in every version. This matters for charts, which often name optional
    /// kinds in a version that the cluster lacks. Any other cache accepts only the scope's own version.
    pub(crate) fn accepts(&self, api_version: &str) -> bool {
        self.parent.is_some() || self.api_version == api_version
    }

    /// Every object of a kind, with its content.
    pub fn all(api_version: &str, kind: &str) -> Self {
        Self {
            api_version: api_version.into(),
            kind: kind.into(),
            namespaces: Namespaces::All,
            names: Vec::new(),
            labels: Selector::default(),
            metadata_only: false,
            streams_first_list: false,
            content_for: None,
            content_on_demand: false,
            parent: None,
        }
    }

    /// Splits the scope into the parts that each need their own list and watch: one for each
    /// combination of a namespace and a name.
    /// `labels` is the scope's label selector as text, which the partitions borrow.
    pub(super) fn partitions<'a>(
        &'a self,
        resource: &Resource,
        labels: &'a str,
    ) -> Vec<Partition<'a>> {
        let namespaces = if resource.namespaced {
            self.namespaces.each()
        } else {
            vec![None]
        };
        let names: Vec<_> = if self.names.is_empty() {
            vec![None]
        } else {
            self.names.iter().map(|name| Some(&**name)).collect()
        };

        let partition = |namespace: Option<&'a str>, name| Partition {
            namespace: namespace.unwrap_or_default(),
            name,
            labels,
            metadata_only: self.metadata_only,
        };
        namespaces
            .into_iter()
            .flat_map(|namespace| names.iter().map(move |name| partition(namespace, *name)))
            .collect()
    }
}

/// Whether a cache can be relied on.
#[derive(Clone, Debug, PartialEq)]
pub enum Loading {
    Underway,
    Done,
    /// The API server has no such kind, so there are no such objects.
    NotServed,
    /// The cache was loaded but has lost its watch. No decision may use it until it has been listed
    /// again.
    Stale,
    /// The cache has never loaded, or its requests have been forbidden for some time.
    Failed(ApiError),
}

/// How a cache learned of a change.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    List,
    Watch,
    /// A reply to one of the host's own requests.
    Reply,
}

/// What a [`Cache`] tells its listener: that an object has changed, or that its own state has.
pub enum CacheEvent<'a> {
    Changed {
        old: Option<&'a Object>,
        new: Option<&'a Object>,
        origin: Origin,
    },
    /// [`Cache::loading`], [`Cache::fault`] or [`Cache::is_down`] has changed.
    Loading,
}

pub type Listener = Arc<dyn Fn(CacheEvent<'_>) + Send + Sync>;

/// A watch cache of one kind. Its watches end when it is dropped.
pub struct Cache {
    pub scope: Scope,
    api: Api,
    state: Mutex<CacheState>,
    /// When each large object was last read.
    read_at: Mutex<HashMap<ObjectKey, Instant>>,
    listener: Listener,
    retry_now: Arc<Notify>,
    _task: AbortOnDropHandle<()>,
}

/// All that changes in a [`Cache`], behind one lock: its objects, and how its lists and watches are doing.
#[derive(Default)]
pub(super) struct CacheState {
    pub store: Store,
    pub resource: Option<Arc<Resource>>,
    pub not_served: bool,
    /// One for each of [`Scope::partitions`], in the same order.
    pub partitions: Vec<PartitionState>,
    /// The last error of each failing partition, by its index. An error of discovery is at 0.
    pub faults: BTreeMap<usize, ApiError>,
    pub outage: Option<Outage>,
}

/// How far the list and the watch of one partition have come.
#[derive(Clone, Default)]
pub(super) struct PartitionState {
    /// The resourceVersion up to which the store has seen every change. `None` until the first list
    /// has ended.
    pub progress: Option<u64>,
    pub watch: WatchState,
    /// While a list is under way, the keys for which a reply has arrived since it began.
    pub replies: Option<HashSet<ObjectKey>>,
}

/// The state of a partition's watch.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum WatchState {
    #[default]
    Live,
    Lost,
    /// The watch is lost, and has been refused with a 403 for too long to expect it back.
    Forbidden,
}

impl Drop for Cache {
    fn drop(&mut self) {
        if self.loading() == Loading::Stale {
            self.api.observer.stale_watches_changed(-1);
        }
    }
}

impl Cache {
    /// Makes an empty cache. [`Cache::start`] also starts the task that fills it.
    pub(crate) fn new(
        api: &Api,
        scope: Scope,
        listener: Listener,
        retry_now: Arc<Notify>,
        task: AbortOnDropHandle<()>,
    ) -> Self {
        let state = CacheState {
            store: Store::indexed_by(scope.parent.clone()),
            ..CacheState::default()
        };
        Self {
            scope,
            api: api.clone(),
            state: Mutex::new(state),
            read_at: Mutex::default(),
            listener,
            retry_now,
            _task: task,
        }
    }

    pub fn loading(&self) -> Loading {
        let state = self.state.lock();
        let is_listed =
            |part: &PartitionState| part.progress.is_some() && part.watch != WatchState::Forbidden;
        let has_loaded = state.resource.is_some() && state.partitions.iter().all(is_listed);
        let is_live = |part: &PartitionState| part.watch == WatchState::Live;
        if has_loaded && state.partitions.iter().all(is_live) {
            return Loading::Done;
        }
        if has_loaded {
            return Loading::Stale;
        }
        if state.not_served {
            return Loading::NotServed;
        }
        match state.faults.values().next() {
            Some(fault) => Loading::Failed(fault.clone()),
            None => Loading::Underway,
        }
    }

    /// Returns the error that keeps the cache from being up to date, if there is one.
    pub fn fault(&self) -> Option<ApiError> {
        self.state.lock().faults.values().next().cloned()
    }

    pub fn is_up_to_date(&self) -> bool {
        matches!(self.loading(), Loading::Done | Loading::NotServed)
    }

    /// Whether the cache has failed for so long that nothing should wait for it.
    pub fn is_down(&self) -> bool {
        self.state
            .lock()
            .outage
            .as_ref()
            .is_some_and(|it| it.is_down)
    }

    /// Waits up to [`READ_PATIENCE`] for the cache to catch up, and returns whether it is up to date. A wait
    /// that fails marks the outage as overdue, and later calls in the same outage do not wait.
    pub(super) async fn catch_up(&self) -> bool {
        let started = Instant::now();
        let has_waited_in_vain = |outage: &Outage| outage.is_overdue;
        if self
            .state
            .lock()
            .outage
            .as_ref()
            .is_some_and(has_waited_in_vain)
        {
            return self.is_up_to_date();
        }
        self.retry_now();
        while !self.is_up_to_date() {
            // Stop early only if the API server has answered with an error. Code 0 means that there was no
            // reply, and the API server may be back by now, as after a restart.
            let is_refused = self.is_down() && self.fault().is_some_and(|it| it.code != 0);
            if is_refused || started.elapsed() > READ_PATIENCE {
                self.state
                    .lock()
                    .outage
                    .get_or_insert_with(Outage::new)
                    .is_overdue = true;
                return false;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        true
    }

    /// Ends the outage if the cache is up to date. Otherwise starts or continues one, which the current faults
    /// may mark as down.
    fn update_outage(&self) {
        let is_up_to_date = self.is_up_to_date();
        let state = &mut *self.state.lock();
        if is_up_to_date {
            state.outage = None;
            return;
        }
        let outage = state.outage.get_or_insert_with(Outage::new);
        state.faults.values().for_each(|fault| outage.note(fault));
    }

    pub fn resource(&self) -> Option<Arc<Resource>> {
        self.state.lock().resource.clone()
    }

    /// Ends the backoff after a failure, or the wait for the kind to be served, so that the cache
    /// tries again at once.
    pub fn retry_now(&self) {
        self.retry_now.notify_waiters();
    }

    pub fn get(&self, key: &ObjectKey) -> Option<Object> {
        self.state.lock().store.objects.get(key).cloned()
    }

    pub fn all(&self) -> Vec<Object> {
        self.state.lock().store.objects.values().cloned().collect()
    }

    pub fn count(&self) -> usize {
        self.state.lock().store.objects.len()
    }

    pub fn in_namespace(&self, namespace: &str) -> Vec<ObjectKey> {
        let state = self.state.lock();
        let keys = state.store.objects.keys();
        keys.filter(|key| *key.namespace == *namespace)
            .cloned()
            .collect()
    }

    /// Returns the objects that name `parent` as their parent.
    pub fn claimants(&self, parent: &ObjectKey) -> Vec<Object> {
        self.state.lock().store.claimants(parent).cloned().collect()
    }

    pub fn read(&self, query: &Query) -> Vec<Object> {
        query.find_in(&self.state.lock().store.objects)
    }

    /// Stores an object from a reply, without waiting for the watch. Returns false if the object is
    /// outside this cache's scope.
    pub fn learn(&self, object: &Object) -> bool {
        let mut state = self.state.lock();
        let Some(resource) = &state.resource else {
            return false;
        };

        let partition = self
            .scope
            .partitions(resource, "")
            .iter()
            .position(|partition| partition.holds(&object.key));
        let fits = *object.api_version == *resource.api_version && object.key.kind == resource.kind;
        let Some(partition) = partition.filter(|_| fits && object.matches(&self.scope.labels))
        else {
            return false;
        };

        // If the watch is past this version and the store lacks the object, then the object has
        // been deleted since, and the reply must not bring it back.
        let part = &mut state.partitions[partition];
        let overtaken = part.watch == WatchState::Live
            && part
                .progress
                .is_some_and(|progress| progress >= object.version);
        if let Some(replies) = &mut part.replies {
            replies.insert(object.key.clone());
        }
        if overtaken && !state.store.objects.contains_key(&object.key) {
            return true;
        }

        let transition = state.store.put(self.trim(object.clone()));
        drop(state);
        self.notify(transition, Origin::Reply);
        true
    }

    /// Sets [`Object::orphaning`] on the cached object. Call it when the object is known to be deleted with the
    /// orphan policy, although no version that the cache saw had the `orphan` finalizer.
    pub fn note_orphaning(&self, seen: &Object) {
        let mut state = self.state.lock();
        if let Some(object) = state
            .store
            .objects
            .get_mut(&seen.key)
            .filter(|it| it.uid == seen.uid)
        {
            object.orphaning = true;
        }
    }

    /// Removes an object that a reply has shown to be deleted, without waiting for the watch.
    pub fn forget(&self, gone: &Object) {
        let transition = self.state.lock().store.mark_deleted(&gone.key, &gone.uid);
        self.notify(transition, Origin::Reply);
    }

    /// Drops the object's content if the scope does not call for keeping it.
    pub(super) fn trim(&self, object: Object) -> Object {
        match &self.scope.content_for {
            Some((scope, controller))
                if !scope.selects(&object)
                    && !object.has_finalizer(&marks::finalizer(controller))
                    && !object.has_manager(&marks::decorator_manager(controller)) =>
            {
                object.without_content()
            }
            _ if self.scope.content_on_demand
                && object.is_large()
                && !self.read_at.lock().contains_key(&object.key) =>
            {
                object.without_content()
            }
            _ => object,
        }
    }

    /// Notes that an object is being read, so that its content is kept for [`CONTENT_KEPT_FOR`].
    pub(super) fn note_read(&self, key: &ObjectKey) {
        self.read_at.lock().insert(key.clone(), Instant::now());
    }

    /// Fetches an object whose content the cache has dropped. The result may be a later version, or
    /// `None` if the object is gone.
    pub(super) async fn with_content(&self, known: &Object) -> Result<Option<Object>, ApiError> {
        let resource = self
            .resource()
            .ok_or_else(|| ApiError::new(404, "its kind is no longer served"))?;
        let live = self.api.get(&resource, &known.key).await?;
        let live = live
            .map(Object::parse)
            .transpose()
            .map_err(ApiError::no_reply)?;

        match &live {
            Some(live) => _ = self.learn(live),
            None => self.forget(known),
        }
        Ok(live)
    }

    /// Drops the content of the large objects that have not been read for [`CONTENT_KEPT_FOR`].
    pub(super) fn drop_unread_content(&self) {
        let unread: Vec<_> = self
            .read_at
            .lock()
            .extract_if(|_, at| at.elapsed() > CONTENT_KEPT_FOR)
            .collect();
        let mut state = self.state.lock();
        for (key, _) in unread {
            if let Some(object) = state.store.objects.get_mut(&key) {
                *object = self.trim(object.clone());
            }
        }
    }

    fn notify(&self, transitions: impl IntoIterator<Item = Transition>, origin: Origin) {
        for (old, new) in transitions {
            (self.listener)(CacheEvent::Changed {
                old: old.as_ref(),
                new: new.as_ref(),
                origin,
            });
        }
    }

    /// Runs `change` under the lock, and then tells the listener what has changed.
    pub(super) fn change(&self, change: impl FnOnce(&mut CacheState) -> Vec<Transition>) {
        let before = (self.loading(), self.fault(), self.is_down());
        let transitions = change(&mut self.state.lock());
        self.notify(transitions, Origin::List);

        self.update_outage();
        let after = (self.loading(), self.fault(), self.is_down());
        if before != after {
            // The observer counts the stale caches, so it is given 1, -1 or 0.
            let was_stale = before.0 == Loading::Stale;
            let is_stale = after.0 == Loading::Stale;
            self.api
                .observer
                .stale_watches_changed(i64::from(is_stale) - i64::from(was_stale));
            (self.listener)(CacheEvent::Loading);
        }
    }

    /// Applies a watch event. The object is parsed only if it is new to the store, and outside the
    /// lock.
    pub(super) fn apply_event(&self, partition: usize, resource: &Resource, seen: &WatchEvent<'_>) {
        let is_new = !seen.deleted
            && !self
                .state
                .lock()
                .store
                .knows(&seen.key, &seen.uid, seen.version);
        let object = if is_new { seen.parse(resource) } else { None };

        let mut state = self.state.lock();
        state.partitions[partition].progress = Some(seen.version);
        let transition = match object {
            Some(object) => state.store.put(self.trim(object)),
            None if seen.deleted => state.store.saw_deletion(&seen.key, &seen.uid, seen.version),
            None => None,
        };
        drop(state);
        self.notify(transition, Origin::Watch);
    }
}
